import json

import pytest
import torch
from transformers import LlamaConfig
from transformers.models.llama import modeling_llama as llama

import repana
from repana import RepanaError
from repana.models import ReferenceConfig, ReferenceTransformer
from repana.models.positions import rotate
from tests import support

SHAPE = {"vocab_size": support.VOCABULARY, "hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
KINDS = {"mlm": {}, "lm": {"causal": True}, "mt": {"decoder_layers": 2}}
IDS = torch.randint(5, 100, (3, 7), generator=torch.Generator().manual_seed(0))


def build(kind, **changes):
    torch.manual_seed(0)
    model = ReferenceTransformer(ReferenceConfig(**SHAPE, num_hidden_layers=3, **KINDS[kind], **changes))
    return support.altered(model, lambda _, weight: weight.add_(0.2 * torch.randn_like(weight))).eval()


@pytest.mark.parametrize("pre_norm", [False, True])
def test_a_block_is_torchs_own_encoder_layer(pre_norm):
    model = build("mlm", pre_norm=pre_norm)
    block, layer = (
        model.encoder.blocks[0],
        torch.nn.TransformerEncoderLayer(16, 2, 24, batch_first=True, norm_first=pre_norm),
    )
    attention, inner = block.attention.sublayer, block.feed_forward.sublayer
    for part in ("weight", "bias"):
        joined = torch.cat([getattr(one, part) for one in (attention.query, attention.key, attention.value)])
        setattr(layer.self_attn, f"in_proj_{part}", torch.nn.Parameter(joined))
    layer.self_attn.out_proj, layer.linear1, layer.linear2 = attention.output, inner.expand, inner.contract
    layer.norm1, layer.norm2 = block.attention.norm, block.feed_forward.norm
    states = model(IDS, output_hidden_states=True).encoder_hidden_states
    torch.testing.assert_close(states[1], layer.eval()(states[0]))


@pytest.mark.parametrize("kind", KINDS)
def test_only_a_masked_model_sees_the_future(kind):
    model, changed = build(kind), IDS.index_fill(1, torch.tensor(4), 7)
    a, b = (model(IDS, decoder_input_ids=ids) if kind == "mt" else model(ids) for ids in (IDS, changed))
    assert torch.equal(a.logits[:, :4], b.logits[:, :4]) == (kind != "mlm")
    assert not torch.allclose(a.logits[:, 5:], b.logits[:, 5:])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("side", [(0, 3), (3, 0)])
@pytest.mark.parametrize("positions", ["sinusoidal", "rotary"])
def test_padding_changes_nothing(kind, side, positions):
    model, padded = build(kind, positions=positions), torch.nn.functional.pad(IDS, side)
    found = model(padded, padded != 0, decoder_input_ids=IDS).logits
    found = found if kind == "mt" else found[:, side[0] :][:, :7]
    torch.testing.assert_close(found, model(IDS, decoder_input_ids=IDS).logits)


@pytest.mark.parametrize("kind", ["lm", "mt"])
@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("positions", ["sinusoidal", "rotary"])
def test_cached_decoding_gives_the_same_tokens_from_one_token_per_step(kind, beams, positions):
    model, lengths = build(kind, positions=positions), []
    options = {"max_new_tokens": 8, "min_new_tokens": 8, "num_beams": beams, "attention_mask": IDS != 0}
    expected = model.generate(IDS, use_cache=False, **options)
    model.lm_head.register_forward_pre_hook(lambda _, given: lengths.append(given[0].shape[1]))
    assert torch.equal(model.generate(IDS, **options), expected) and set(lengths[1:]) == {1}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("pre_norm", [False, True])
def test_a_saved_model_is_captured_like_any_checkpoint(kind, pre_norm, tmp_path):
    model, tokenizer = build(kind, pre_norm=pre_norm), support.tokenizer()
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "model")
    store = repana.capture(tmp_path / "model", ["the fox", "a red cat saw the dog"], tmp_path / "store")
    output = model(
        torch.tensor([tokenizer("the fox")["input_ids"]]), decoder_input_ids=IDS[:1], output_hidden_states=True
    )
    for layer, expected in [*enumerate(output.encoder_hidden_states), ("final", output.encoder_last_hidden_state)]:
        torch.testing.assert_close(store.layer(layer)[:4], expected[0])
    assert store.stacks == ["decoder" if kind == "lm" else "encoder"]


def test_rotary_positions_are_llamas():
    heads, config = torch.randn(2, 3, 5, 8), LlamaConfig(hidden_size=24, num_attention_heads=3)
    angles = llama.LlamaRotaryEmbedding(config)(heads, torch.arange(4, 9)[None])
    torch.testing.assert_close(rotate(heads, 4), llama.apply_rotary_pos_emb(heads, heads, *angles)[0])


def test_a_rotary_model_sees_order_without_positions_in_its_embeddings(tmp_path):
    build("mlm", positions="rotary").save_pretrained(tmp_path)
    model = ReferenceTransformer.from_pretrained(tmp_path)
    ahead, back = (model(ids, output_hidden_states=True).encoder_hidden_states for ids in (IDS, IDS.flip(1)))
    assert torch.equal(ahead[0], back[0].flip(1)) and not torch.allclose(ahead[1], back[1].flip(1), atol=1e-3)
    assert model.config.format_version == 3  # an older release would run it with the wrong positions


def test_a_newer_format_is_refused(tmp_path):
    for part in (build("lm"), support.tokenizer()):
        part.save_pretrained(tmp_path)
    path = tmp_path / "config.json"
    assert json.loads(path.read_text())["format_version"] == 1
    support.write(path, json.dumps(json.loads(path.read_text()) | {"format_version": 4}))
    with pytest.raises(RepanaError, match="format 4 is newer"):
        repana.capture(tmp_path, ["a"], tmp_path / "store")
