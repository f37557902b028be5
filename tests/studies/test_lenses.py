import numpy as np
import pytest
import torch
import transformers as hf
from sklearn.linear_model import Ridge

import repana
from repana.measures.tuned_lens import Translator
from tests import support

TEXTS = support.sentences(100)


def divergence(head, targets, states):
    log_p, log_q = head(targets).log_softmax(1), head(states).log_softmax(1)
    return float((log_p.exp() * (log_p - log_q)).sum(1).mean())


def test_the_regression_is_scikit_learns_ridge_on_the_updates():
    torch.manual_seed(0)
    states, targets = 3 + torch.randn(200, 7) * torch.arange(1, 8), torch.randn(200, 7)
    ridge = Ridge(0.1 * 199 * np.median(np.linalg.eigvalsh(np.cov(states.T)))).fit(states, targets - states)
    translated = Translator.by_regression(states, targets)(states)
    np.testing.assert_allclose(translated, states.numpy() + ridge.predict(states), atol=1e-4)


def test_training_lowers_the_divergence_on_other_rows():
    torch.manual_seed(0)
    states, weights = torch.randn(3000, 8), torch.randn(8, 50)
    targets = states @ torch.randn(8, 8) + 2 * torch.randn(3000, 8)

    def head(x):
        return torch.nn.functional.layer_norm(x, (8,)) @ weights

    translator = Translator.by_regression(states[:2000], targets[:2000])
    before = divergence(head, targets[2000:], translator(states[2000:]))
    assert translator.train(head, states[:2000], targets[:2000], steps=12, chunk=50)
    assert divergence(head, targets[2000:], translator(states[2000:])) < before
    assert not translator.train(lambda x: head(x).detach(), states, targets, steps=1, chunk=50)


def test_a_tuned_lens_reads_a_layer_that_a_later_block_only_permutes(tmp_path, monkeypatch):
    model, fitted, fit = support.model("gpt2", hf.AutoModelForCausalLM), [], Translator.by_regression
    model.transformer.h[2].forward = lambda states, *_, **__: states.roll(1, -1)
    monkeypatch.setattr(Translator, "by_regression", lambda *given: fitted.append(len(given[0])) or fit(*given))
    table = support.live_study("predictions", model, TEXTS, tmp_path)[1]
    logit, tuned = (support.cell(table, f"{prefix}lens_kl_divergence", 2) for prefix in ("", "tuned_"))
    assert tuned.high < logit.low / 10
    assert fitted[0] + tuned.n == logit.n == support.cell(table, "loss", 3, site="final").n  # no token does both


@pytest.mark.parametrize(
    ("lenses", "prefixes"), [("none", {""}), ("logit", {"", "lens_"}), ("tuned", {"", "tuned_lens_"})]
)
def test_the_lenses_can_be_switched_off(lenses, prefixes, tmp_path):
    model = support.model("gpt2", hf.AutoModelForCausalLM)
    table = support.live_study("predictions", model, TEXTS, tmp_path, inputs={"layers": "2,3"}, lenses=lenses)[1]
    assert {measure.removesuffix("loss") for measure in table["measure"] if measure.endswith("loss")} == prefixes


@pytest.mark.parametrize(("family", "auto"), [("gpt2", hf.AutoModelForCausalLM), ("bert", hf.AutoModelForMaskedLM)])
def test_the_top_of_the_grid_is_the_models_own_prediction(family, auto, tmp_path, undrawn):
    model, tokenizer = support.model(family, auto), support.tokenizer()
    run = repana.analyze(model, TEXTS, tmp_path, tokenizer=tokenizer, only="predictions", lenses="logit")
    grids = run.examples("predictions")[0]["lens_grids"]
    assert len(grids) == 3
    for grid in grids:
        ids = torch.tensor(tokenizer(grid["text"])["input_ids"])
        for position, row in enumerate(grid["rows"], start=1):
            read = ids if grid["causal"] else ids.index_fill(0, torch.tensor(position), tokenizer.mask_token_id)
            probability, best = model(read[None]).logits[0, position - grid["causal"]].detach().softmax(0).max(0)
            assert row["target"] == tokenizer.decode([ids[position]])
            assert row["predictions"][-1] == [tokenizer.decode([best]), pytest.approx(float(probability), abs=0.006)]
