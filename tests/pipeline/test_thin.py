"""A thin store holds only what the chosen studies read, and gives the same tables as a full one."""

import pandas as pd
import pytest

import repana
from repana import RepanaError
from repana.studies import STUDIES
from repana.studies.tokens import projection
from tests import support

pytestmark = pytest.mark.usefixtures("undrawn")


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    """Shrink the sample sizes, so that each study reads only some rows, as on a large corpus."""
    support.use_budget(
        monkeypatch,
        **dict.fromkeys(("cca_tokens", "geometry_states", "influence_tokens", "prediction_tokens"), 400),
        cca_group_tokens=320,
        geometry_group_tokens=100,
        browsing_tokens=50,
        neighbour_occurrences=20,
        probe_words=500,
        scaling_tokens=100,
        axes_tokens=100,
    )
    monkeypatch.setattr(projection, "find_spec", lambda name: None)
    monkeypatch.setattr("repana.store.manifest.SHARD_BYTES", 1 << 19)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return tmp_path_factory.mktemp("whole")


def count_block_parameters(run):
    return sum(path.stat().st_size for path in run.path.glob("states/*/shard-*"))


@pytest.mark.parametrize("study", [name for name, study in STUDIES.items() if study.reads])
def test_each_study_gives_the_same_table_from_a_thin_store(study, whole, treebank, tmp_path):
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
        with pytest.raises(RepanaError, match="without `thin`"):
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
    with pytest.raises(RepanaError, match="`thin`: uniformity may read any state"):
        repana.analyze(checkpoint, treebank, tmp_path / "run", only="change,uniformity", thin=True)
    assert not (tmp_path / "run").exists()
