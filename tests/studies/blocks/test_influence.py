import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import repana
from repana.studies.tokens.influence import match_lengths
from tests import support
from tests.support import cell, live_study


class Listener(nn.Module):
    """A block that attends to the tokens whose first coordinate is high, and adds their states times `gain`."""

    def __init__(self, gain):
        super().__init__()
        self.gain = gain

    def forward(self, states):
        scores = states[:, None, None, :, 0].expand(-1, 1, states.shape[1], -1)
        return states + self.gain * scores.softmax(-1)[:, 0] @ states


@pytest.fixture(scope="module")
def found(tmp_path_factory, treebank):
    """Run the study on a model whose block 1 attends only to prepositions and adjectives, and block 2 to nothing."""
    model = support.Plain([Listener(1), Listener(0)], width=12)
    with torch.no_grad():
        model.embed.weight[:, 0] -= 6
        model.embed.weight[support.tokenizer().convert_tokens_to_ids(support.LEXICON["ADP"]), 0] += 12
    return live_study("influence", model, treebank, tmp_path_factory.mktemp("store"), inputs={"blocks": "blocks"})


def test_finds_the_group_that_is_attended_to_and_no_false_one(found):
    outcome, table = found
    tags = table[table["grouping"] == "pos"]
    assert set(tags["group"]) == set(support.LEXICON) and tags["n"].nunique() == 1
    assert all(
        cell(table, "influence", 1, "ADP").low > cell(table, "influence", 1, tag).high
        for tag in ("DET", "NOUN", "VERB")
    )
    assert table[table["layer"] == 2]["value"].max() < 1e-9 < 0.7 < table["chance"].min()
    assert cell(table, "relative_shift", 1, "ADP").low > 2 * cell(table, "relative_shift", 1, "NOUN").high
    assert [chart.name for chart in outcome.charts] == ["influence", "influence_by_frequency", "influence_by_pos"]


def test_the_sample_is_capped(found):
    assert found[1]["n"].max() == 2560 and cell(found[1], "influence", 1).hidden < 500


def test_the_user_chooses_how_many_tokens_are_hidden(tmp_path, treebank):
    model, inputs = support.Plain([Listener(1)], width=12), {"blocks": "blocks"}
    settings = {"inputs": inputs, "frequency_bands": "3"}
    _, table = live_study("influence", model, treebank, tmp_path, hidden_tokens=400, **settings)
    assert cell(table, "influence", 1).hidden == 400
    assert set(table["group"][table["grouping"] == "frequency"]) == {"ranks 1–3", "ranks 4+"}
    outcome, _ = live_study("influence", model, treebank, tmp_path, hidden_tokens=900, **settings)
    assert "can be hidden, and not 900" in outcome.warnings[0]


def test_earlier_tokens_dilute_a_causal_models_influence(tmp_path, treebank):
    both, later = (
        live_study("influence", support.model("gpt2"), treebank, tmp_path, inputs={"layers": [1]}, later_only=on)[1]
        for on in (False, True)
    )
    assert cell(later, "influence", 1).low > cell(both, "influence", 1).high


def test_a_store_is_skipped_with_the_reason(finished_run, tmp_path):
    run = repana.analyze(finished_run.path / "states" / "tiny-gpt", out=tmp_path, only="influence")
    assert "Analyse the checkpoint itself" in run.skipped["influence"]


def test_groups_are_matched_in_length():
    rng = np.random.default_rng(0)
    short, long = (
        pd.Series(rng.integers(low, high, 300), rng.permutation(300) + low * 300) for low, high in ((4, 20), (10, 40))
    )
    matched = match_lengths({"short": short, "long": long})
    ratios = matched["short"].to_numpy() / matched["long"].to_numpy()
    assert len(ratios) > 50 and 1 / 1.2 < ratios.min() <= ratios.max() < 1.2
    assert matched["long"].index.is_unique and matched["long"].equals(long[matched["long"].index])


def test_groups_whose_lengths_cannot_be_matched_get_a_warning(tmp_path):
    texts = list(dict.fromkeys(support.sentences(400)))
    corpus = pd.DataFrame({"text": texts, "kind": ["long" if len(text.split()) > 9 else "short" for text in texts]})
    corpus = corpus[~corpus["text"].str.split().str.len().between(8, 11)]
    model, inputs = support.Plain([Listener(1)], width=12), {"blocks": "blocks"}
    outcome, table = live_study("influence", model, corpus, tmp_path, inputs=inputs, group_by="kind")
    assert {"long", "short"} <= set(table["group"]) and "in influence by kind, too few" in outcome.warnings[0]
    assert set(table.loc[~table["comparable"], "group"]) == {"long", "short"}
    assert ["matched lengths" in chart.sample for chart in outcome.charts] == [False, True, False]
