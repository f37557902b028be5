import pytest
import torch
from torch import nn

import repana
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
    assert table[table["layer"] == 2]["value"].max() < 1e-9 < 0.8 < table["chance"].min()
    assert [chart.name for chart in outcome.charts] == ["influence", "influence_by_frequency", "influence_by_pos"]


def test_the_sample_is_capped(found):
    assert found[1]["n"].max() == 2560 and cell(found[1], "influence", 1).hidden < 500


def test_earlier_tokens_dilute_a_causal_models_influence(tmp_path, treebank):
    both, later = (
        live_study("influence", support.model("gpt2"), treebank, tmp_path, inputs={"layers": [1]}, later_only=on)[1]
        for on in (False, True)
    )
    assert cell(later, "influence", 1).low > cell(both, "influence", 1).high


def test_a_store_is_skipped_with_the_reason(finished_run, tmp_path):
    run = repana.analyze(finished_run.path / "states" / "tiny-gpt", out=tmp_path, only="influence")
    assert "Analyse the checkpoint itself" in run.skipped["influence"]
