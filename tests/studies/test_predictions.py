import gc
import weakref

import numpy as np
import pytest
import torch
import transformers as hf
from scipy.special import rel_entr

import repana
from repana.extraction.reruns.head import Head
from repana.studies.predictions import predictor
from repana.studies.predictions import study as predictions
from tests import support

TEXTS = support.sentences(60)


def next_token_logits(model, tokenizer):
    ids = [torch.tensor(one) for one in tokenizer(TEXTS)["input_ids"]]
    with torch.no_grad():
        return torch.cat([model(one[None]).logits[0, :-1] for one in ids]), torch.cat([one[1:] for one in ids])


@pytest.mark.parametrize("family", sorted(support.CAUSAL))
def test_loss_is_that_of_the_models_own_logits(family, tmp_path):
    model = support.model(family, hf.AutoModelForCausalLM)
    logits, labels = next_token_logits(model, support.tokenizer("bytes"))
    _, table = support.live_study("predictions", model, TEXTS, tmp_path, "bytes")
    loss = support.cell(table, "loss", 3, site="final")
    assert (loss.value, loss.n) == (
        pytest.approx(float(torch.nn.functional.cross_entropy(logits, labels))),
        len(labels),
    )
    assert support.cell(table, "lens_top1_agreement", 3).value == 1 > support.cell(table, "lens_top1_agreement", 0).high


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert", "albert", "electra", "modernbert"])
def test_a_masked_models_loss_is_that_of_its_own_logits(family, tmp_path, monkeypatch):
    model, tokenizer, texts = support.model(family, hf.AutoModelForMaskedLM), support.tokenizer(), support.sentences(90)
    seen, output = [], predictions.load_predictor
    monkeypatch.setattr(predictions, "load_predictor", lambda *given: seen.append(output(*given)) or seen[0])
    _, table = support.live_study("predictions", model, texts, tmp_path)
    sentences = tokenizer(texts)["input_ids"]
    ids, targets = torch.tensor(np.concatenate(sentences)), torch.tensor(seen[0].targets)
    masked = ids.index_fill(0, targets, tokenizer.mask_token_id).split(list(map(len, sentences)))
    with torch.no_grad():
        logits = torch.cat([model(one[None]).logits[0] for one in masked])
    expected = float(torch.nn.functional.cross_entropy(logits[targets], ids[targets]))
    assert table.query("measure == 'loss' and group == 'all'")["value"].item() == pytest.approx(expected)


def test_the_lens_is_the_final_norm_and_head_on_a_lower_layer(tmp_path):
    model, tokenizer = support.model("gpt2", hf.AutoModelForCausalLM), support.tokenizer("bytes")
    _, table = support.live_study("predictions", model, TEXTS, tmp_path, "bytes")
    del model.transformer.h[1:]
    logits, labels = next_token_logits(model, tokenizer)
    expected = float(torch.nn.functional.cross_entropy(logits, labels))
    assert support.cell(table, "lens_loss", 1).value == pytest.approx(expected)


def test_a_rounded_copy_against_its_reference_one_model_at_a_time(tmp_path, monkeypatch, undrawn):
    alive, sizes, call = [], [], Head.__call__
    monkeypatch.setattr(predictor, "LOGITS", 20 * support.VOCABULARY)
    monkeypatch.setattr(Head, "__call__", lambda head, states: sizes.append(len(states)) or call(head, states))

    def original():
        gc.collect()
        assert not any(weight() for weight in alive)
        model = support.model("gpt2", hf.AutoModelForCausalLM)
        alive.append(weakref.ref(model.transformer.h[0].mlp.c_fc.weight))
        return model

    def rounded():
        return support.altered(original(), lambda _, weight: weight.copy_(weight.round(decimals=1)))

    tokenizer = support.tokenizer("bytes")
    options = {"corpus": TEXTS, "out": tmp_path, "tokenizer": tokenizer, "only": "predictions"}
    run = repana.compare(original, rounded, reference=original, **options)
    assert max(sizes) < 40
    p, q = (next_token_logits(load(), tokenizer)[0].softmax(1).double().numpy() for load in (original, rounded))
    kl, agreement = (
        support.cell(run.results["predictions"], m, 3, site="final") for m in ("kl_divergence", "top1_agreement")
    )
    assert kl.value == pytest.approx(rel_entr(p, q).sum(1).mean(), rel=1e-3) and kl.high < kl.chance
    assert agreement.value == pytest.approx(np.mean(p.argmax(1) == q.argmax(1)))
    assert [len(run.figure(name).axes) for name in ("predictions", "difference_predictions")] == [4, 2]


@pytest.mark.filterwarnings("ignore")
def test_a_quantised_live_model(tmp_path, undrawn):
    model = support.model("llama", hf.AutoModelForCausalLM)
    quantised = torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear})
    options = {"corpus": TEXTS, "out": tmp_path, "tokenizer": support.tokenizer("bytes"), "only": "predictions"}
    run = repana.compare({"float": model, "int8": quantised}, reference="float", **options)
    kl = support.cell(run.results["predictions"], "kl_divergence", 3, site="final")
    assert 0 < kl.low < kl.high < kl.chance / 10 and not run.warnings


def test_a_decoder_is_scored_on_its_targets(tmp_path, undrawn):
    model, tokenizer = support.model("t5", hf.AutoModelForSeq2SeqLM), support.tokenizer("unigram")
    targets = support.sentences(60, 1)
    run = repana.analyze(model, TEXTS, tmp_path, tokenizer=tokenizer, target=targets, only="predictions")
    losses = []
    for source, target in zip(*(tokenizer(side)["input_ids"] for side in (TEXTS, targets)), strict=True):
        logits = model(torch.tensor([source]), labels=torch.tensor([target])).logits[0].detach()
        losses += torch.nn.functional.cross_entropy(logits, torch.tensor(target), reduction="none")[:-1].tolist()
    assert support.cell(run.results["predictions"], "loss", 2, site="final").value == pytest.approx(np.mean(losses))


def test_a_checkpoint_without_a_head_is_skipped(tmp_path, undrawn):
    run = repana.analyze(support.save_checkpoint(tmp_path / "body"), TEXTS, tmp_path / "run", only="predictions")
    assert "no language head" in run.skipped["predictions"]
