"""The sites of sublayers, against hooks on modules that are named by hand, one sentence at a time."""

import numpy as np
import pytest
import torch
import transformers as hf
from torch import nn

import repana
from repana.models import ReferenceConfig, ReferenceTransformer
from tests import support
from tests.checkpoints import families

KINDS = ("attention", "mlp")
SOURCES, TARGETS = support.sentences(5), support.sentences(5, seed=1)
TOLERANCE = {"atol": 1e-4, "rtol": 1e-4}


def capture(model, folder, sites=("block", *KINDS), **options):
    return repana.capture(model, SOURCES, folder, tokenizer=support.tokenizer(), sites=sites, **options)


def decoder(name, **changes):
    config = hf.AutoConfig.for_model(name, **families.DECODER | changes)
    torch.manual_seed(0)
    return noisy(hf.AutoModel.from_config(config))


def reference(**changes):
    shape = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "num_hidden_layers": 2}
    torch.manual_seed(0)
    return noisy(ReferenceTransformer(ReferenceConfig(vocab_size=support.VOCABULARY, **shape, **changes)))


def noisy(model):
    return support.altered(model, lambda _, weight: weight.add_(0.1 * torch.randn_like(weight))).eval()


@torch.no_grad()
def outputs_of(model, names, store):
    """Return the sum of the outputs of the named modules, for each token of the store."""
    seen = {model.get_submodule(name): [] for name in names}

    def record(module, _, output):
        seen[module].append((output[0] if isinstance(output, tuple) else output).reshape(-1, 16).clone())

    hooks = [module.register_forward_hook(record) for module in seen]
    for tables in zip(*(store.stack(name).tokens.groupby("sentence") for name in store.stacks), strict=True):
        ids = [torch.tensor([table["token_id"].tolist()]) for _, table in tables]
        model(**dict(zip(("input_ids", "decoder_input_ids"), ids, strict=False)))
    for hook in hooks:
        hook.remove()
    return sum(torch.cat(parts) for parts in seen.values())


LLAMA = "layers.1", "self_attn", "mlp"
BRANCH_NORMS = "layers.1", "post_attention_layernorm", "post_feedforward_layernorm"
OWN = "encoder.blocks.1", "attention.sublayer", "feed_forward.sublayer"
OWN_CROSS = "decoder.blocks.1", "attention.sublayer+cross_attention.sublayer", "feed_forward.sublayer"
# For each case: a function that builds the model, the second block, and the modules whose outputs that block adds.
CASES = {
    "pre-norm: gpt2": (lambda: support.model("gpt2"), "h.1", "attn", "mlp"),
    "pre-norm: llama": (lambda: support.model("llama"), *LLAMA),
    "added inside the sublayer: bloom": (
        lambda: support.model("bloom"),
        *("h.1", "self_attention.dense", "mlp.dense_4h_to_h"),
    ),
    "flattened: opt": (lambda: support.model("opt"), "decoder.layers.1", "self_attn", "fc2"),
    "post-norm: bert": (lambda: support.model("bert"), "encoder.layer.1", "attention.output.dense", "output.dense"),
    "post-norm: distilbert": (lambda: support.model("distilbert"), "transformer.layer.1", "attention", "ffn"),
    "parallel: gpt_neox": (lambda: support.model("gpt_neox"), "layers.1", "attention", "mlp"),
    "parallel, one dropout for both: phi": (lambda: decoder("phi"), *LLAMA),
    "parallel, added in place: falcon": (
        lambda: noisy(hf.FalconModel(hf.FalconConfig(**families.SIZE, **families.IDS))),
        *("h.1", "self_attention", "mlp"),
    ),
    "branch norms: gemma2": (lambda: decoder("gemma2"), *BRANCH_NORMS),
    "branch norms: olmo2": (lambda: decoder("olmo2"), *BRANCH_NORMS),
    "experts: mixtral": (lambda: decoder("mixtral", num_local_experts=3), *LLAMA),
    "shared experts: deepseek_v3": (lambda: families.build("deepseek_v3").model, *LLAMA),
    "cross-attention: t5": (
        lambda: support.model("t5"),
        *("decoder.block.1", "layer.0.SelfAttention+layer.1.EncDecAttention", "layer.2.DenseReluDense"),
    ),
    "cross-attention, post-norm: bart": (
        lambda: support.model("bart"),
        *("decoder.layers.1", "self_attn+encoder_attn", "fc2"),
    ),
    "own: post-norm": (lambda: reference(pre_norm=False), *OWN),
    "own: pre-norm, separate norms": (lambda: reference(pre_norm=True, norm="bn+ln"), *OWN),
    "own: translation": (lambda: reference(decoder_layers=2), *OWN_CROSS),
}


@pytest.mark.parametrize("case", CASES)
def test_a_site_is_its_sublayers_output(tmp_path, case):
    build, block, *modules = CASES[case]
    model = build()
    store = capture(model, tmp_path, target=TARGETS)
    for kind, names in zip(KINDS, modules, strict=True):
        expected = outputs_of(model, [f"{block}.{name}" for name in names.split("+")], store)
        torch.testing.assert_close(store.layer(2, site=kind, stack=store.stacks[-1]), expected, **TOLERANCE)


POST_NORM = {"bert", "xlm-roberta", "bart"}
DECLINED = {
    "falcon_h1": "is not its input plus",  # a state-space layer beside attention
    "gemma3n_text": "is not its input plus",  # several streams
    "gemma4": "is not its input plus",  # a third update, from per-layer embeddings
    "mamba": "has no attention site",
    "mamba2": "has no attention site",
}


@pytest.mark.parametrize("name", families.FAMILIES)
def test_each_supported_family_has_the_sites_or_is_declined(tmp_path, name):
    model = families.build(name)
    if name in DECLINED:
        with pytest.raises(repana.RepanaError, match=DECLINED[name]):
            capture(model, tmp_path)
        return
    store, without_attention = capture(model, tmp_path, target=TARGETS), families.FAMILIES[name].without_attention
    listed = ", ".join(map(str, without_attention)) or "1"
    assert any(f"no attention site: {listed}." in note for note in store.notes) == bool(without_attention)
    for stack in map(store.stack, store.stacks):
        blocks = list(range(1, stack.num_layers))
        assert stack.sites["attention"] == [layer for layer in blocks if layer not in without_attention]
        # Each block of Nemotron-H is one sublayer: here a state-space layer, attention, and an MLP.
        assert stack.sites["mlp"] == ([3] if name == "nemotron_h" else blocks)
        for layer in stack.sites["attention"] if name not in POST_NORM else ():
            updates = [stack.layer(layer, site=kind) for kind in KINDS if layer in stack.sites[kind]]
            total = stack.layer(layer - 1) + sum(updates)
            torch.testing.assert_close(total, stack.layer(layer), **TOLERANCE)


@torch.no_grad()
def test_shared_weights_give_a_site_for_each_call(tmp_path):
    model = support.model("albert")
    store, block = capture(model, tmp_path), model.encoder.albert_layer_groups[0].albert_layers[0]
    for layer in range(1, 5):
        middle = block.attention.LayerNorm(store.layer(layer - 1) + store.layer(layer, site="attention"))
        rebuilt = block.full_layer_layer_norm(middle + store.layer(layer, site="mlp"))
        torch.testing.assert_close(rebuilt, store.layer(layer), **TOLERANCE)


@torch.no_grad()
def test_states_with_time_first(tmp_path):
    model = support.model("xlnet")
    store, block = capture(model, tmp_path), model.layer[2]
    middle = block.rel_attn.layer_norm(store.layer(2) + store.layer(3, site="attention"))
    torch.testing.assert_close(block.ff.layer_norm(middle + store.layer(3, site="mlp")), store.layer(3), **TOLERANCE)


def test_images_and_layer_scales(tmp_path):
    model, images = support.vision_model("dinov2", layerscale_value=0.3), support.image_folder(tmp_path / "images", 3)
    store = repana.capture(
        model, images, tmp_path / "store", tokenizer=support.image_processor(), sites=["block", *KINDS]
    )
    total = store.layer(1) + store.layer(2, site="attention") + store.layer(2, site="mlp")
    torch.testing.assert_close(total, store.layer(2), **TOLERANCE)


def test_the_mlp_of_a_hybrid_block_is_not_its_mixer(tmp_path):
    model = families.build("jamba").model
    store = capture(model, tmp_path, sites="mlp")
    expected = outputs_of(model, ["layers.0.feed_forward"], store)
    torch.testing.assert_close(store.layer(1, site="mlp"), expected, **TOLERANCE)
    with pytest.raises(repana.RepanaError, match="has no mlp site"):
        capture(families.build("mamba"), tmp_path / "mamba", sites="mlp")


def test_half_precision_with_massive_activations(tmp_path):
    model = support.model("llama")
    with torch.no_grad():
        model.embed_tokens.weight[:, 0] = 1000
    store = capture(model.bfloat16(), tmp_path, device="cpu")
    for kind, name in zip(KINDS, LLAMA[1:], strict=True):
        expected = outputs_of(model, [f"layers.1.{name}"], store).float()
        assert (store.layer(2, site=kind) - expected).norm() < 0.03 * expected.norm()


@torch.no_grad()
def test_a_plain_module_with_torchs_own_layers(tmp_path):
    model = support.Plain([nn.TransformerEncoderLayer(8, 2, 12, batch_first=True) for _ in range(2)]).eval()
    store = capture(model, tmp_path)
    rows = np.flatnonzero(store.tokens["sentence"] == 0)
    states = store.layer(1)[rows]
    expected = model.blocks[1].self_attn(states, states, states)[0]
    torch.testing.assert_close(store.layer(2, site="attention")[rows], expected, **TOLERANCE)


def test_updates_that_do_not_add_up_are_declined_before_anything_is_written(tmp_path):
    model = decoder("granite", residual_multiplier=0.9)
    with pytest.raises(repana.RepanaError, match=r"output of block 1 of the decoder is not .* Use sites='block'"):
        capture(model, tmp_path / "store")
    assert not (tmp_path / "store").exists()
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())
