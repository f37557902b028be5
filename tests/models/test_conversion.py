import copy

import pytest
import torch
import transformers as hf

import repana
from repana.models.norms.layers import BatchNorm
from tests import support

TEXT, VISION = ("bert", "roberta", "distilbert"), ("vit", "vit_mae")
HEADS = {"vit": hf.AutoModelForImageClassification, "vit_mae": hf.AutoModelForPreTraining}


def built(family, with_head=False, **changes):
    auto = HEADS.get(family, hf.AutoModelForMaskedLM) if with_head else hf.AutoModel
    return (support.model if family in TEXT else support.vision_model)(family, auto, **changes)


def inputs(family, length=6, size=4):
    torch.manual_seed(1)
    if family in VISION:
        return {
            "pixel_values": torch.randn(size, 3, 16, 16),
            **({"noise": torch.rand(size, 16)} if "mae" in family else {}),
        }
    real = torch.arange(length) < (torch.arange(size) % 4 + 3)[:, None]
    return {"input_ids": torch.randint(5, 40, (size, 12))[:, :length] * real, "attention_mask": real.long()}


@pytest.mark.parametrize("family", [*TEXT, *VISION])
def test_two_layer_norms_reproduce_the_original(family):
    model, given = built(family), inputs(family)
    expected, before = model(**given).last_hidden_state, sum(weight.numel() for weight in model.parameters())
    assert repana.separate_norms(model, cls="ln", tokens="ln") is model
    torch.testing.assert_close(model(**given).last_hidden_state, expected, rtol=0, atol=0)
    assert sum(weight.numel() for weight in model.parameters()) - before == 32 * (6 if family in TEXT else 5)


@pytest.mark.parametrize("family", [*TEXT, *VISION])
def test_a_converted_model_saves_and_loads_with_its_head_and_for_analysis(family, tmp_path):
    model, given = repana.separate_norms(built(family, with_head=True), "bn", "bn"), inputs(family)
    model.train()(**given)
    model.eval().save_pretrained(tmp_path / "model")
    torch.testing.assert_close(repana.load_model(tmp_path / "model")(**given).logits, model(**given).logits)
    tokenizer = support.tokenizer() if family in TEXT else support.image_processor()
    tokenizer.save_pretrained(tmp_path / "model")
    corpus = support.sentences(5) if family in TEXT else support.image_folder(tmp_path / "images", 5)
    live = repana.capture(model, corpus, tmp_path / "live", tokenizer=tokenizer)
    torch.testing.assert_close(
        repana.capture(tmp_path / "model", corpus, tmp_path / "saved").layer("final"), live.layer("final")
    )


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("family", TEXT)
def test_padding_never_enters_the_statistics(family, attention):
    tight = repana.separate_norms(built(family), "bn", "bn")
    tight.set_attn_implementation(attention)
    loose, outputs = copy.deepcopy(tight), []
    for model, given in ((tight, inputs(family, 6)), (loose, inputs(family, 12))):
        for norm in (module for module in model.modules() if isinstance(module, BatchNorm)):
            norm.train()
        outputs.append(model(**given).last_hidden_state[given["attention_mask"].bool()])
    torch.testing.assert_close(*outputs, atol=1e-3, rtol=0)
    torch.testing.assert_close(tight.state_dict(), loose.state_dict(), atol=1e-4, rtol=0)
    assert all(buffer.any() for name, buffer in tight.named_buffers() if name.endswith("running_mean"))


def test_with_batches_a_batch_norm_starts_with_the_old_mean_and_spread():
    model, given = built("bert"), inputs("bert", size=400)
    before = model(**given).last_hidden_state[:, 0]
    gentle, abrupt = (
        repana.separate_norms(copy.deepcopy(model), batches=batches)(**given).last_hidden_state[:, 0]
        for batches in ([given], None)
    )
    torch.testing.assert_close(gentle.mean(0), before.mean(0), atol=0.02, rtol=0)
    torch.testing.assert_close(gentle.std(0), before.std(0), atol=0.02, rtol=0.3)
    assert (abrupt - before).mean(0).abs().max() > 0.1


def test_what_cannot_be_converted_is_named_and_left_alone():
    for model, options, message in (
        (support.model("gpt2"), {}, "cannot be converted"),
        (built("bert"), {"cls": "rms"}, "not a kind of norm"),
        (built("bert", is_decoder=True), {}, "is causal"),
        (repana.separate_norms(built("bert")), {}, "bn\\+ln already"),
    ):
        before = repr(model)
        with pytest.raises(repana.RepanaError, match=message):
            repana.separate_norms(model, **options)
        assert repr(model) == before


def test_models_that_share_a_configuration_or_a_body_each_load_as_they_are(tmp_path):
    config, given = built("bert").config, inputs("bert")
    models = [hf.BertForMaskedLM(config).eval() for _ in range(2)] + [built("bert", with_head=True)]
    repana.separate_norms(models[0], batches=given)
    repana.separate_norms(models[2].bert, batches=[{name: value.tolist() for name, value in given.items()}])
    for number, model in enumerate(models):
        model.save_pretrained(tmp_path / str(number))
        loaded = repana.load_model(tmp_path / str(number))
        torch.testing.assert_close(loaded(**given).logits, model(**given).logits)
        assert type(loaded) is hf.BertForMaskedLM


def test_a_store_says_if_batch_norms_have_seen_no_data(tmp_path):
    for batches in (None, inputs("bert")):
        model = repana.separate_norms(built("bert"), batches=batches)
        store = repana.capture(model, ["a fox"], tmp_path, tokenizer=support.tokenizer(), overwrite=True)
        assert any("never seen data" in note for note in store.notes) == (batches is None)
