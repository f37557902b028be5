"""Folders as people have them load as the right model, or are refused with the true cause."""

import json

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import save_file

import repana
from repana import RepanaError
from repana.checkpoints.hashes import hash_tokenizer, hash_weights
from tests import support
from tests.checkpoints.families import DECODER, GEMMA3N, IDS, SIZE, build

TEXT = "the old fox likes a red stone"
TOKEN_IDS = torch.tensor([support.tokenizer()(TEXT)["input_ids"]])


def save(folder, model, **config):
    """Save a model with a tokenizer, and add entries to its config.json."""
    for part in (model, support.tokenizer()):
        part.save_pretrained(folder)
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | config))
    return folder


def replace_weights(folder, weights):
    save_file({name: weight.clone() for name, weight in weights.items()}, folder / "model.safetensors")


def capture(folder, texts=(TEXT,), **options):
    return repana.capture(folder, list(texts), folder / "states", **options)


def assert_final_states(store, model):
    torch.testing.assert_close(store.layer("final"), model(TOKEN_IDS, output_hidden_states=True).hidden_states[-1][0])


@pytest.mark.parametrize("family", ["deberta-v2", "bert", "gpt2", "llama", "t5", "qwen2", "xlnet"])
def test_a_folder_without_tokenizer_files_is_refused(family, tmp_path):
    support.model(family).save_pretrained(tmp_path)
    with pytest.raises(RepanaError, match=r"(holds no|cannot load the) tokenizer.*[nN]ame one with `tokenizer`"):
        capture(tmp_path)


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: f"_orig_mod.{name}",
        lambda name: f"module.{name}",
        lambda name: f"module._orig_mod.{name}",
        lambda name: name.replace("layers.1.", "layers.1._orig_mod."),
        lambda name: name.replace("layers.1.", "layers.1._checkpoint_wrapped_module."),
    ],
    ids=["compiled", "parallel", "both", "compiled block", "checkpointed block"],
)
def test_weights_that_were_saved_from_a_training_wrapper(rename, tmp_path, undrawn):
    model = build("llama")
    replace_weights(save(tmp_path, model), {rename(name): weight for name, weight in model.state_dict().items()})
    assert_final_states(capture(tmp_path), model)
    assert not repana.analyze(tmp_path, support.sentences(30), tmp_path / "run", only="predictions").skipped


def test_weights_of_another_model_are_refused(tmp_path):
    replace_weights(save(tmp_path, build("llama")), build("gpt2").state_dict())
    with pytest.raises(RepanaError, match=r"its files lack embed_tokens\.weight"):
        capture(tmp_path)


def test_an_unknown_prefix_is_named(tmp_path):
    model = build("llama")
    replace_weights(save(tmp_path, model), {f"student.{name}": weight for name, weight in model.state_dict().items()})
    with pytest.raises(RepanaError, match=r"They hold student\.model\.embed_tokens\.weight instead"):
        capture(tmp_path)


def test_a_class_that_automodel_does_not_pick(tmp_path):
    model = hf.DPRContextEncoder(hf.DPRConfig(**SIZE, **IDS)).eval()  # AutoModel gives the question encoder
    assert_final_states(capture(save(tmp_path, model)), model)


@torch.no_grad()
def test_gemma_3n_loads_without_its_vision_and_audio_towers(tmp_path, undrawn):
    """Its vision tower needs timm, so the folder is put together from the language model alone."""
    model = build("gemma3n_text")
    save(tmp_path, model)
    config = hf.Gemma3nConfig(text_config=DECODER | GEMMA3N, architectures=["Gemma3nForConditionalGeneration"])
    config.save_pretrained(tmp_path)
    weights = model.model.state_dict()
    replace_weights(tmp_path, {f"model.language_model.{name}": weight for name, weight in weights.items()})
    torch.testing.assert_close(capture(tmp_path).layer("final"), model.model(TOKEN_IDS).last_hidden_state[0])
    assert not repana.analyze(tmp_path, support.sentences(30), tmp_path / "run", only="predictions").skipped


def test_a_class_of_the_checkpoints_own_needs_permission(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    model = support.model("llama")
    folder = save(tmp_path / "model", model, auto_map={"AutoModel": "doubling.Doubling"})
    code = """
from transformers import LlamaModel

class Doubling(LlamaModel):
    def forward(self, input_ids, **kwargs):
        return super().forward(inputs_embeds=2 * self.embed_tokens(input_ids), **kwargs)
"""
    support.write(folder / "doubling.py", code)
    with pytest.raises(RepanaError, match=r"doubling\.Doubling.*trust_remote_code=True"):
        capture(folder)
    assert not (tmp_path / "modules").exists()
    torch.testing.assert_close(capture(folder, trust_remote_code=True).layer(0), 2 * model.embed_tokens(TOKEN_IDS)[0])


def test_code_that_transformers_has_adopted_is_replaced_with_a_note(tmp_path):
    model = build("phi3")
    store = capture(save(tmp_path, model, auto_map={"AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"}))
    assert_final_states(store, model)
    assert "trust_remote_code=True" in " ".join(store.notes)


@pytest.mark.parametrize("name", ["gemma3", "llava", "mistral3"])
def test_text_is_cut_at_the_limit_of_the_text_stack(name, tmp_path):
    """The vision towers have four or five positions."""
    model = build(name)
    model.config.text_config.max_position_embeddings = 40
    store = capture(save(tmp_path, model), ["fox " * 30, "fox " * 90])
    assert store.tokens.groupby("sentence").size().tolist() == [32, 40]


@pytest.mark.parametrize("name", ["clip", "siglip"])
@torch.no_grad()
def test_the_corpus_chooses_the_tower(name, tmp_path):
    model, processor = build(name), hf.ViTImageProcessorPil(size={"height": 8, "width": 8})
    processor.save_pretrained(save(tmp_path / "model", model))
    torch.testing.assert_close(capture(tmp_path / "model").layer("final"), model.text_model(TOKEN_IDS)[0][0])

    images = support.image_folder(tmp_path / "images", 3)
    store = repana.capture(tmp_path / "model", images, tmp_path / "patches")
    arrays = [np.array(Image.open(path).convert("RGB")) for path in sorted(images.glob("*/*.png"))]
    states = model.vision_model(
        **processor(images=arrays, return_tensors="pt"), output_hidden_states=True
    ).hidden_states
    torch.testing.assert_close(store.layer(1), states[1].flatten(0, 1))


def test_hashes_are_those_of_the_first_release():
    """Stores record these hashes, so a change would make every one of them stale."""
    model = support.altered(support.model("bert"), lambda name, weight: weight.fill_(len(name)))
    assert hash_weights(model) == "2a80ea0765cbb2a13cc25e374bf9f1d851198df2492682b3e61c52c2b0db7c8c"
    assert hash_tokenizer(hf.ByT5Tokenizer()) == "c85b1a5d477b6b2be5567838c2c2325200654d2b31411ecee323a87977f70d99"
