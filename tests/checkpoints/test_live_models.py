"""Live, quantized and dispatched models give the right results, and come back exactly as they were."""

import copy

import pytest
import torch
import transformers as hf
from accelerate import dispatch_model

import repana
from repana import RepanaError
from repana.extraction.devices import evaluating
from tests import support
from tests.checkpoints.families import IDS, SIZE, build

TEXTS = support.sentences(45)


@pytest.fixture(autouse=True)
def quick(monkeypatch, undrawn):
    support.use_budget(monkeypatch, influence_tokens=320)


def state_of(model):
    """Describe everything about a model that an analysis could change."""
    tensors = {
        name: (tensor.dtype, tensor.device, tensor.requires_grad, None if tensor.is_meta else tensor.tolist())
        for name, tensor in (*model.named_parameters(), *model.named_buffers())
    }
    modules = {
        name: (module, module.training, set(vars(module)), [*module._forward_hooks], [*module._forward_pre_hooks])
        for name, module in model.named_modules()
    }
    return tensors, modules, model.config.to_dict()


def analyze(model, out, **options):
    """Run the default studies that use the model itself, and not only its stored states."""
    run = repana.analyze(model, TEXTS, out, tokenizer=support.tokenizer(), only="influence,predictions", **options)
    assert not run.skipped
    return run


def loss_of(run):
    return run.table("predictions").query("measure == 'loss' and group == 'all'")["value"].item()


@torch.no_grad()
def own_loss(model):
    """Return the cross-entropy of the model's own logits, on every token but [CLS] and [SEP]."""
    batch = support.tokenizer()(TEXTS, padding=True, return_tensors="pt")
    ids = batch["input_ids"]
    logits, is_word = model(input_ids=ids, attention_mask=batch["attention_mask"]).logits.float(), ids[:, 1:] > 3
    return float(torch.nn.functional.cross_entropy(logits[:, :-1][is_word], ids[:, 1:][is_word]))


@pytest.mark.parametrize(("name", "dtype"), [("gpt2", "float16"), ("gemma3", "bfloat16"), ("qwen3_vl", "float32")])
def test_a_model_in_the_middle_of_training(name, dtype, tmp_path):
    model = build(name).to(getattr(torch, dtype))
    expected = own_loss(copy.deepcopy(model))
    model.train().get_input_embeddings().eval().requires_grad_(False)
    model.lm_head.register_forward_hook(lambda *_: None)
    before = state_of(model)
    assert loss_of(analyze(model, tmp_path)) == pytest.approx(expected, rel=2e-3)
    assert state_of(model) == before


@pytest.mark.parametrize("failure", [KeyboardInterrupt, ZeroDivisionError])
def test_a_model_is_restored_after_a_failure(failure, tmp_path):
    def fail_after_the_trials(_, args):
        if len(args[0]) > 2:
            raise failure

    model = build("gpt2").train()
    model.transformer.h[1].mlp.register_forward_pre_hook(fail_after_the_trials)
    before = state_of(model)
    with pytest.raises(failure):
        analyze(model, tmp_path)
    assert state_of(model) == before


def test_a_model_that_changes_itself_as_it_runs(tmp_path):
    """BigBird switches to full attention when an input is short."""
    model = hf.BigBirdModel(hf.BigBirdConfig(**SIZE, **IDS)).eval()
    before = state_of(model)
    repana.capture(model, TEXTS[:1], tmp_path, tokenizer=support.tokenizer())
    assert state_of(model) == before
    model(torch.arange(5, 13)[None])
    assert state_of(model) != before


def test_a_dispatched_model(tmp_path):
    model = build("llama").to(torch.bfloat16)
    expected = analyze(model, tmp_path / "whole")
    places = dict.fromkeys(["model.layers.0", "model.norm", "model.rotary_emb"], "cpu")
    places |= dict.fromkeys(["model.embed_tokens", "model.layers.1", "lm_head"], "disk")
    dispatch_model(model, places, offload_dir=tmp_path / "offload")
    before = state_of(model)
    assert any(weight.is_meta for weight in model.parameters())
    run = analyze(model, tmp_path / "dispatched")
    assert state_of(model) == before
    for study, table in expected.results.items():
        assert run.table(study)["value"].tolist() == pytest.approx(table["value"].tolist())
    assert loss_of(run) == pytest.approx(own_loss(model), rel=2e-3)


def test_a_dispatched_model_is_not_moved():
    model = build("gpt2")
    dispatch_model(model, {"transformer": "cpu", "lm_head": "cpu"}, force_hooks=True)
    with pytest.raises(RepanaError, match="cannot be moved to meta"), evaluating(model, torch.device("meta")):
        pass


@pytest.mark.parametrize("saved", [False, True], ids=["live", "saved"])
@pytest.mark.parametrize("bits", [4, 8])
def test_a_bitsandbytes_model(bits, saved, tmp_path):
    pytest.importorskip("bitsandbytes")
    support.model("llama", hf.AutoModelForCausalLM, num_hidden_layers=2).save_pretrained(tmp_path / "float")
    quantization = hf.BitsAndBytesConfig(**{f"load_in_{bits}bit": True}, bnb_4bit_quant_type="nf4")
    model = hf.AutoModelForCausalLM.from_pretrained(
        tmp_path / "float", quantization_config=quantization, device_map="cpu"
    )
    model.save_pretrained(tmp_path / "quantized")
    before = state_of(model)
    run = analyze(tmp_path / "quantized" if saved else model, tmp_path / "run", device="cpu")
    assert state_of(model) == before
    unquantized = own_loss(hf.AutoModelForCausalLM.from_pretrained(tmp_path / "float"))
    model.train()  # in evaluation mode, some CPUs get a kernel that refuses such narrow layers
    assert loss_of(run) == pytest.approx(own_loss(model), rel=1e-3) and loss_of(run) != unquantized
