"""A thin store holds what the chosen studies read, and no table can tell."""

import pandas as pd
import pytest

import repana
from repana import RepanaError
from repana.store import manifest
from repana.studies import STUDIES
from repana.studies import subject as subjects
from repana.studies.common import state_samples as clouds
from repana.studies.shape import geometry
from repana.studies.tasks import predictions, probes
from repana.studies.tokens import change, influence, projection
from repana.studies.tokens import neighbour_examples as examples
from repana.studies.tokens import neighbour_pools as pools
from tests import support

pytestmark = pytest.mark.usefixtures("undrawn")


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    """As on a large corpus, where a study reads only some rows."""
    for module, name, most in [
        *((module, "MOST_ROWS", 400) for module in (change, clouds, influence, predictions)),
        (change, "MOST_GROUP_ROWS", 320),
        (geometry, "MOST_GROUP_ROWS", 100),
        (examples, "MOST_POOL_ROWS", 50),
        (pools, "MOST_OCCURRENCES", 20),
        (probes, "MOST_WORDS", 500),
        (subjects, "_SCALING_ROWS", 100),
        (subjects, "_AXES_ROWS", 100),
        (projection, "find_spec", lambda name: None),
        (manifest, "SHARD_BYTES", 1 << 19),
    ]:
        monkeypatch.setattr(module, name, most)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return tmp_path_factory.mktemp("whole")


def count_block_parameters(run):
    return sum(path.stat().st_size for path in run.path.glob("states/*/shard-*"))


@pytest.mark.parametrize("study", [name for name, study in STUDIES.items() if study.reads])
def test_each_study_gives_the_same_table_from_less(study, whole, treebank, tmp_path):
    if not (checkpoint := whole / "model").exists():
        support.model("gpt2", support.hf.AutoModelForCausalLM).save_pretrained(checkpoint)
        support.tokenizer("bytes").save_pretrained(checkpoint)
    options = {"only": study, "standardize": True, "group_by": "upos", "types": 20, "clusters": 2}
    usual = repana.analyze(checkpoint, treebank, whole / "run", **options)
    thin = repana.analyze(checkpoint, treebank, tmp_path, thin=True, **options)
    pd.testing.assert_frame_equal(thin.results[study], usual.results[study], check_exact=True)
    assert count_block_parameters(thin) < 0.7 * count_block_parameters(usual)


def test_a_thin_store_refuses_what_it_lacks_until_the_run_needs_more(checkpoint, treebank, tmp_path):
    options = {"types": 20, "clusters": 2, "store_dtype": "float16"}
    run = repana.analyze(checkpoint, treebank, tmp_path, only="information", thin=True, **options)
    store = repana.open_store(tmp_path / "states" / "tiny-gpt")
    assert store.manifest["format_version"] == 2
    for ask in ({"layer": 1}, {"layer": "final"}, {"layer": 1, "pool": "mean"}):
        with pytest.raises(RepanaError, match="without --thin"):
            store.layer(**ask)
    run = repana.analyze(checkpoint, treebank, tmp_path, only="geometry", thin=True, **options)
    assert set(run.results) == {"information", "geometry"}
    repana.analyze(checkpoint, treebank, tmp_path, only="geometry", **options)
    store = repana.open_store(store.path)
    assert store.manifest["format_version"] == 1 and len(store.layer("final")) == len(store.tokens)
    size = count_block_parameters(run)
    assert (
        count_block_parameters(repana.analyze(checkpoint, treebank, tmp_path, only="probes", thin=True, **options))
        == size
    )


def test_a_study_that_cannot_say_what_it_reads_is_refused(checkpoint, treebank, tmp_path):
    with pytest.raises(RepanaError, match="--thin: uniformity may read any state"):
        repana.analyze(checkpoint, treebank, tmp_path / "run", only="change,uniformity", thin=True)
    assert not (tmp_path / "run").exists()
