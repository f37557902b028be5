"""A thin store holds only what the chosen studies read, and gives the same tables as a full one."""

import re
from functools import partial

import pandas as pd
import pytest

import repana
from repana import RepanaError
from repana.extraction import capture
from repana.studies import STUDIES
from repana.studies.base import reads_no_states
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
        outlier_tokens=400,
        contextuality_tokens=400,
    )
    monkeypatch.setattr(projection, "find_spec", lambda name: None)
    monkeypatch.setattr("repana.store.manifest.SHARD_BYTES", 1 << 19)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return tmp_path_factory.mktemp("whole")


def stored_bytes(run):
    return sum(path.stat().st_size for path in run.path.glob("states/*/shard-*"))


_READERS = [name for name, one in STUDIES.items() if one.reads not in (None, reads_no_states) and not one.conditions]


@pytest.mark.parametrize("study", _READERS)
def test_each_study_gives_the_same_table_from_a_thin_store(study, whole, treebank, tmp_path):
    if not (checkpoint := whole / "model").exists():
        support.model("gpt2", support.hf.AutoModelForCausalLM).save_pretrained(checkpoint)
        support.tokenizer("bytes").save_pretrained(checkpoint)
    only = "classes,contextuality" if study == "classes" else study  # by itself, it stores only pooled states
    options = {"only": only, "standardize": True, "group_by": "upos", "types": 20, "clusters": 2}
    usual = repana.analyze(checkpoint, treebank, whole / "run", **options)
    thin = repana.analyze(checkpoint, treebank, tmp_path, thin=True, **options)
    pd.testing.assert_frame_equal(thin.results[study], usual.results[study], check_exact=True)
    assert stored_bytes(thin) < 0.7 * stored_bytes(usual)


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
    size = stored_bytes(run)
    assert stored_bytes(repana.analyze(checkpoint, treebank, tmp_path, only="probes", thin=True, **options)) == size


def test_a_study_that_cannot_say_what_it_reads_is_refused(checkpoint, treebank, tmp_path, monkeypatch):
    assert [name for name, study in STUDIES.items() if not study.reads] == ["property"]  # it is not for text
    monkeypatch.setitem(STUDIES, "mine", None)
    repana.register_study("mine")(lambda subject: repana.Findings())
    with pytest.raises(RepanaError, match="`thin`: mine may read any state"):
        repana.analyze(checkpoint, treebank, tmp_path / "run", only="change,mine", thin=True)
    assert not (tmp_path / "run").exists()


def assert_same_tables(run, folder, studies):
    usual, thin = (run(out=folder / str(thin), only=studies, thin=thin, layers="1,2") for thin in (False, True))
    assert set(studies.split(",")) <= set(thin.results)
    for study, table in usual.results.items():
        pd.testing.assert_frame_equal(thin.results[study], table, check_exact=True)
    return stored_bytes(thin) / stored_bytes(usual)


def test_comparisons_at_every_site_give_the_same_tables_from_thin_stores(checkpoint, treebank, tmp_path):
    other = support.save_checkpoint(tmp_path / "other", "gpt2", "bytes", seed=1)
    options = {"corpus": treebank, "reference": checkpoint, "sites": "block,mlp", "max_tokens": 1500}
    assert_same_tables(partial(repana.compare, checkpoint, other, **options), tmp_path, "similarity,distance,drift")


@pytest.mark.parametrize("study", ["relatedness", "retrieval", "senses", "syntax"])
def test_the_studies_of_special_corpora_give_the_same_tables_from_a_thin_store(checkpoint, tmp_path, study):
    texts, tagged = support.sentences(200), support.tagged_sentences(300)
    if study in ("senses", "syntax"):
        text = support.conllu_with_senses(tagged)
        chains = re.sub(
            r"(?m)^(\d+)((?:\t[^\t]*){5})\t[^\t]*", lambda row: f"{row[1]}{row[2]}\t{int(row[1]) - 1}", text
        )
        corpus = support.write(tmp_path / "words.conllu", chains)
    else:
        rows = (
            f"{first}\t{second}\t{number / 7}\n"
            for number, (first, second) in enumerate(zip(texts, texts[::-1], strict=True))
        )
        corpus = support.write(tmp_path / "pairs.tsv", "".join(rows))
    options = {
        "relatedness": {"format": "parallel", "pair": "2", "label": "3"},
        "retrieval": {"format": "parallel"},
    }.get(study, {})
    assert_same_tables(partial(repana.analyze, checkpoint, corpus, **options), tmp_path, study)


def test_a_run_turns_thin_when_the_disk_is_small_and_suggests_it_for_a_large_store(
    checkpoint, treebank, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(capture, "LARGE_STORE", 1000)
    usual = repana.analyze(checkpoint, treebank, tmp_path / "usual", only="geometry")
    assert "thin=True stores only" in capsys.readouterr().err and not any("no room" in note for note in usual.notes)
    monkeypatch.setattr(capture, "free_space", lambda folder: stored_bytes(usual) // 2)
    tight = repana.analyze(checkpoint, treebank, tmp_path / "tight", only="geometry")
    assert any("no room" in note for note in tight.notes) and stored_bytes(tight) < stored_bytes(usual) / 2
    pd.testing.assert_frame_equal(tight.results["geometry"], usual.results["geometry"], check_exact=True)
