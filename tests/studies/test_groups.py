from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from repana import RepanaError
from repana.studies.common.groups import by_frequency
from repana.studies.options import Options
from tests import support
from tests.support import cell, noise, planted_store, study


def test_finds_the_group_that_changes_at_equal_sizes(tmp_path, treebank):
    def plant(tokens, rng):
        first = noise(tokens, rng, 8)
        return first, first, np.where((tokens[["upos"]] == "VERB").to_numpy(), noise(tokens, rng, 8), first)

    _, table = study("change", planted_store(tmp_path, treebank, plant, layers=3, width=8))
    verbs = cell(table, "pwcca_distance", 2, "VERB")
    assert verbs.low < verbs.chance < verbs.high
    assert all(cell(table, "pwcca_distance", 2, tag).value < 1e-6 for tag in ("DET", "NOUN", "ADJ"))
    assert table.groupby("grouping")["n"].nunique().to_dict() == {"frequency": 1, "pos": 1}
    assert set(table.dropna(subset="grouping")["layer"]) == {2}


def test_small_classes_are_merged_and_a_small_corpus_gets_fewer_bands(tmp_path):
    corpus = support.write(tmp_path / "a.conllu", support.conllu(support.tagged_sentences(480)))
    store = planted_store(
        tmp_path / "s", corpus, lambda tokens, rng: [noise(tokens, rng, 64) for _ in range(3)], layers=3, width=64
    )
    groups = study("change", store)[1].groupby("grouping")["group"].unique()
    assert list(groups["pos"]) == ["content words", "function words"] and 2 <= len(groups["frequency"]) <= 3


def test_the_papers_bands_where_the_corpus_fills_them():
    ids = np.repeat(np.arange(12_000), 1 + 3000 // np.arange(1, 12_001))
    columns = SimpleNamespace(token_ids=ids, frequencies=pd.Series(np.bincount(ids)))
    subject = SimpleNamespace(columns=columns, ordinary=np.arange(len(ids)), options=Options({}))
    bands = by_frequency(subject, 1280, subject.ordinary).rows
    assert list(bands)[:2] == ["ranks 1–10", "ranks 11–25"] and len(bands) == 11
    assert set(ids[bands["ranks 11–25"]]) == set(range(10, 25))
    masses = [len(rows) for rows in by_frequency(subject, 5000, subject.ordinary).rows.values()]
    assert len(masses) == 5 and sum(masses) == len(ids) and max(masses) < 1.1 * min(masses)


def test_the_users_bands_end_at_the_given_ranks_and_small_ones_are_left_out():
    ids = np.repeat(np.arange(100), 100 - np.arange(100))
    columns = SimpleNamespace(token_ids=ids, frequencies=pd.Series(np.bincount(ids)))
    subject = SimpleNamespace(columns=columns, options=Options({"frequency_bands": [50, 1, 10]}))
    grouping = by_frequency(subject, 101, np.arange(len(ids)))
    ranks = {name: (ids[rows].min() + 1, ids[rows].max() + 1) for name, rows in grouping.rows.items()}
    assert ranks == {"ranks 2–10": (2, 10), "ranks 11–50": (11, 50), "ranks 51+": (51, 100)}
    assert grouping.note.startswith("3 of the 4")


@pytest.mark.parametrize("ranks", ["10,x", "0,10", "1.5", -3, "9" * 30])
def test_a_band_must_end_at_a_rank(ranks):
    with pytest.raises(RepanaError, match="not a frequency rank"):
        Options({"frequency_bands": ranks})
