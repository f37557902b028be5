"""Ablation against plain loops over copies of the model from which a part was really deleted."""

import copy

import numpy as np
import pytest
import torch
import transformers as hf
from scipy.stats import spearmanr
from torch.nn import functional

import repana
from repana.extraction.reruns import removal
from repana.report import kinds
from repana.studies.blocks.removal_cost import Trial
from tests import support
from tests.checkpoints import families

TEXTS = list(dict.fromkeys(support.sentences(50)))


@pytest.fixture
def trials(monkeypatch):
    """Holds the token table and the rows of both samples, once the study has run."""
    seen, pair = [], Trial.pair

    def record(subject, *others):
        drawn = pair(subject, *others)
        seen[:] = subject.tokens, *(trial.rows for trial in drawn)
        return drawn

    monkeypatch.setattr(Trial, "pair", record)
    return seen


@torch.no_grad()
def outputs(model, tokens, rows, masked=False):
    """Run each sentence alone, and return the model's first output at the rows."""
    ids = tokens["token_id"].mask(tokens.index.isin(rows) & masked, support.tokenizer().mask_token_id)
    chosen = tokens["sentence"].isin(tokens["sentence"][rows])
    states = [model(torch.tensor([own.tolist()]))[0][0] for _, own in ids[chosen].groupby(tokens["sentence"])]
    return torch.cat(states)[tokens.index[chosen].get_indexer(rows)]


def loss_of(model, tokens, rows, masked=False):
    logits = outputs(model, tokens, rows if masked else rows - 1, masked)
    return float(functional.cross_entropy(logits, torch.tensor(tokens["token_id"].to_numpy()[rows])))


def without_blocks(model, path, blocks):
    model = copy.deepcopy(model)
    model.config.use_cache = False
    for block in sorted(blocks, reverse=True):
        del model.get_submodule(path)[block - 1]
    return model


def zeroed(model, prefix):
    return support.altered(model, lambda name, weight: name.startswith(prefix) and weight.zero_())


CASES = {
    "gpt2": ("transformer.h", "attn.c_proj", "mlp.c_proj"),
    "gpt_neox": ("gpt_neox.layers", "attention.dense", "mlp.dense_4h_to_h"),
    "bert": ("bert.encoder.layer", "attention.output.dense", "output.dense"),
}


@pytest.mark.parametrize("family", CASES)
def test_each_cost_is_that_of_a_model_without_the_part(family, tmp_path, trials):
    (path, attention, mlp), masked = CASES[family], family == "bert"
    model = support.model(family, hf.AutoModelForMaskedLM if masked else hf.AutoModelForCausalLM)
    table = support.live_study("ablation", model, TEXTS, tmp_path)[1]
    tokens, rows, _ = trials
    read = rows if masked else rows - 1
    intact, log_p = loss_of(model, tokens, rows, masked), outputs(model, tokens, read, masked).log_softmax(1)
    for site, altered in (
        ("block", without_blocks(model, path, [2])),
        ("attention", zeroed(model, f"{path}.1.{attention}")),
        ("mlp", zeroed(model, f"{path}.1.{mlp}")),
    ):
        increase, kl = (support.cell(table, measure, 2, site=site) for measure in ("loss_increase", "kl"))
        assert increase.value == pytest.approx(loss_of(altered, tokens, rows, masked) - intact, abs=1e-5)
        log_q = outputs(altered, tokens, read, masked).log_softmax(1)
        assert kl.value == pytest.approx(float((log_p.exp() * (log_p - log_q)).sum(1).mean()), abs=1e-6)


def test_the_greedy_order_is_that_of_a_plain_search_and_is_scored_on_other_sentences(tmp_path, trials, undrawn):
    model = support.model("llama", hf.AutoModelForCausalLM, num_hidden_layers=4)
    run = repana.analyze(model, TEXTS, tmp_path, tokenizer=support.tokenizer(), only="ablation,updates")
    table, (tokens, rows, held_out), order = run.results["ablation"], trials, []
    assert not set(tokens["sentence"][rows]) & set(tokens["sentence"][held_out])
    for step in table.query("group == 'greedy'").itertuples():
        pruned = {block: without_blocks(model, "model.layers", [*order, block]) for block in {1, 2, 3, 4} - {*order}}
        order.append(min(pruned, key=lambda block: loss_of(pruned[block], tokens, rows)))
        assert (step.layer, step.loss) == (order[-1], pytest.approx(loss_of(pruned[order[-1]], tokens, held_out)))
    assert len(order) == 3 and f"starts with blocks {str(order)[1:-1]}," in kinds.describe(run.plots("ablation")[1])

    influence = run.results["updates"].query("measure == 'block_influence'").set_index("layer")["value"]
    assert table.query("group == 'by block influence'")["layer"].tolist() == influence.nsmallest(3).index.tolist()
    expected = spearmanr(influence, table.query("measure == 'loss_increase' and site == 'block'")["value"]).statistic
    assert table.query("measure == 'updates_spearman'")["value"].item() == pytest.approx(expected)


def test_an_idle_block_costs_nothing_and_is_pruned_first_by_the_drift_of_the_output(tmp_path, trials):
    model = zeroed(support.model("gpt2"), ("h.1.attn.c_proj", "h.1.mlp.c_proj"))
    table = support.live_study("ablation", model, TEXTS, tmp_path)[1]
    assert table.query("measure == 'output_drift' and layer == 2")["value"].tolist() == [0, 0, 0]
    assert table.query("group == 'greedy'")["layer"].iloc[0] == 2
    before, after = (outputs(own, *trials[:2]) for own in (model, without_blocks(model, "h", [3])))
    expected = float(((after - before).norm(dim=1) / before.norm(dim=1)).mean())
    assert support.cell(table, "output_drift", 3).value == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("build", [lambda: support.model("t5"), lambda: support.model("albert")], ids=["t5", "albert"])
def test_starting_from_saved_outputs_changes_nothing(build, tmp_path, monkeypatch):
    """T5's first block passes a position bias to the others, and ALBERT's blocks are one module."""
    tables = []
    for allowed in (True, False):
        monkeypatch.setattr("repana.extraction.reruns.replay.allows_shortcut", lambda *_, allowed=allowed: allowed)
        tables.append(support.live_study("ablation", build(), TEXTS, tmp_path / str(allowed))[1])
    np.testing.assert_allclose(tables[0]["value"], tables[1]["value"], rtol=1e-6)
    assert tables[0].query("measure == 'output_drift'")["value"].nunique() >= 9


def test_blocks_that_share_their_keys_are_all_run(tmp_path, monkeypatch):
    answers, check = [], removal.allows_shortcut
    monkeypatch.setattr(
        "repana.extraction.reruns.replay.allows_shortcut", lambda *given: answers.append(check(*given)) or answers[-1]
    )
    outcome, _ = support.live_study("ablation", families.build("gemma3n_text"), TEXTS, tmp_path, inputs={"layers": "1"})
    assert answers == [False] and not outcome.skipped and "attention and MLPs" in outcome.omissions[0]


def test_a_removal_that_overflows_is_named_and_the_others_are_measured(tmp_path):
    model = support.model("llama", hf.AutoModelForCausalLM, mlp_bias=True)
    for block, sign in zip(model.model.layers, (1, -1, 1), strict=True):
        block.mlp.down_proj.bias.data[0] = sign * 40_000
    outcome, table = support.live_study("ablation", model.half(), TEXTS[:24], tmp_path)
    assert [text.partition(",")[0] for text in outcome.omissions] == ["block 2", "mlp 2"]
    assert np.isfinite(table["value"]).all() and set(table.query("site == 'block' and measure == 'kl'")["layer"]) == {
        1,
        3,
    }


def test_long_examples_are_cut_unless_a_sample_size_is_given(tmp_path):
    model, inputs = support.model("gpt2", hf.AutoModelForCausalLM, n_layer=1), {"context": 140}
    for wanted, sample in (
        (None, "400 tokens from the first 128 of 10 windows."),
        (1300, "1,316 tokens from 10 windows."),
    ):
        texts = support.sentences(500)
        outcome, _ = support.live_study(
            "ablation", model, texts, tmp_path, "bytes", inputs | {"max_tokens": 3000}, ablation_tokens=wanted
        )
        assert outcome.charts[0].sample == sample


def test_a_list_of_single_tokens_is_skipped(tmp_path):
    model, words = support.model("gpt2", hf.AutoModelForCausalLM), list(map(chr, range(65, 91)))
    assert "there are 0" in support.live_study("ablation", model, words, tmp_path, "bytes")[0].skipped
