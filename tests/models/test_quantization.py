import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from repana.models import ReferenceConfig, ReferenceTransformer
from repana.models.quantization import xnor
from repana.models.quantization.dense import PackedLinear, SimulatedLinear
from repana.models.quantization.packing import packed_copy
from repana.models.quantization.rounding import quantize
from repana.specs.quantization_config import PROJECTIONS, SCHEMES, Scheme

ODD = {
    "fixed": Scheme(PROJECTIONS, (*PROJECTIONS, "qk", "pv"), bound=2.0, remedy="scale", centres_attention=False),
    "2-bit": Scheme(PROJECTIONS, ("ffn",), bits=2, shortcut=False),
    "inputs": Scheme(("ffn",), ("qkv",)),
}
EVERY = SCHEMES | ODD


def build(name, **changes):
    torch.manual_seed(0)
    shape = {
        "vocab_size": 30,
        "hidden_size": 12,
        "intermediate_size": 70,
        "num_attention_heads": 2,
        "decoder_layers": 2,
    }
    config = ReferenceConfig(**shape, num_hidden_layers=2, pre_norm=True, binarisation=EVERY[name].as_json(), **changes)
    model = ReferenceTransformer(config).eval()
    with torch.no_grad():  # biases of 0 would leave exact ties
        for weight in model.parameters():
            weight.add_(0.05 * torch.randn_like(weight))
    return model


def test_the_binarizer_gives_half_the_bound_and_passes_gradients_within_it():
    values = torch.tensor([[-3.0, -2.0, -1e-30, 0.0, 1.999, 2.0, 2.5]], requires_grad=True)
    found = quantize(values, bound=2.0)
    assert found.tolist() == [[-1, -1, -1, 1, 1, 1, 1]]
    assert torch.autograd.grad(found.sum(), values)[0].tolist() == [[0, 1, 1, 1, 1, 1, 0]]
    assert quantize(values).abs().unique().tolist() == [1.5] and quantize(torch.zeros(1, 3)).gt(0).all()
    assert torch.autograd.grad(quantize(values).sum(), values)[0].eq(1).all()


@given(st.sampled_from([1, 2, 4, 8]), st.integers(0, 100))
def test_rounding_is_to_the_nearest_of_evenly_spaced_levels(bits, seed):
    values = torch.randn(3, 50, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    for row, found in zip(values, quantize(values, bits), strict=True):
        grid = row.abs().max() * (torch.arange(2**bits) + 0.5 - 2 ** (bits - 1)).double() / 2 ** (bits - 1)
        torch.testing.assert_close(found, grid[(row[:, None] - grid).abs().argmin(1)])


@given(st.integers(1, 330), st.integers(1, 600), st.integers(0, 3))
def test_popcounts_are_the_products_of_signs(inputs, outputs, rows):
    torch.manual_seed(inputs)
    layer = SimulatedLinear(ReferenceConfig(binarisation=SCHEMES["bmt-6"].as_json()), "ffn", inputs, outputs)
    states = torch.randn(2, rows, inputs).round(decimals=1)
    expected = torch.where(states >= 0, 1.0, -1.0) @ torch.where(layer.weight >= 0, 1.0, -1.0).T
    words, ones = xnor.as_words(layer.packed_state()["packed"]), torch.ones(outputs).numpy()
    assert torch.equal(xnor.linear(states, 2.0, words, ones, 0 * ones), expected)
    assert xnor.linear(states * torch.nan, 0.0, words, ones, ones).isnan().all()
    torch.testing.assert_close(layer(states), quantize(states) @ quantize(layer.weight).T + layer.bias)


@pytest.mark.parametrize("name", EVERY)
def test_no_variant_leaks_the_future_padding_or_its_batch(name):
    model, (source, target) = build(name).double(), torch.randint(3, 30, (2, 2, 8))
    real = torch.arange(8) < torch.tensor([[5], [8]])
    alone = model(source[:1, :5], decoder_input_ids=target[:1, :4]).logits[0]
    torch.testing.assert_close(model(source, real, decoder_input_ids=target).logits[0, :4], alone)
    first = model(source[:1, :5], decoder_input_ids=target[:1, :3], use_cache=True)
    cache = next(value for key, value in first.items() if key in ("cache", "past_key_values"))
    torch.testing.assert_close(
        model(source[:1, :5], decoder_input_ids=target[:1, 3:4], cache=cache).logits[0], alone[3:]
    )


@pytest.mark.parametrize("name", [name for name in EVERY if EVERY[name].weights])
def test_packing_changes_no_bit_of_the_output(name, tmp_path):
    model, ids = build(name), torch.randint(3, 30, (3, 6))
    packed_copy(model)[0].save_pretrained(tmp_path)
    loaded = ReferenceTransformer.from_pretrained(tmp_path)
    assert any(isinstance(module, PackedLinear) for module in loaded.modules())
    assert torch.equal(loaded(ids, decoder_input_ids=ids).logits, model(ids, decoder_input_ids=ids).logits)


def test_each_stage_quantizes_its_own_part():
    ids = torch.randint(3, 30, (3, 6))

    def logits(name, stage):
        return build(name, stage=stage)(ids, decoder_input_ids=ids).logits

    assert torch.equal(logits("bmt-8", 1), logits("float", 3)) and torch.equal(logits("bmt-6", 2), logits("bmt-1", 3))
    outputs = [logits(name, 3) for name in SCHEMES]
    assert len({one.sum().item() for one in outputs}) == len(SCHEMES)


def test_every_weight_gets_a_gradient_through_binary_attention():
    model, ids = build("fixed").train(), torch.randint(3, 30, (3, 6))
    model(ids, decoder_input_ids=ids).logits.square().sum().backward()
    assert all(
        weight.grad.isfinite().all() and weight.grad.any()
        for name, weight in model.named_parameters()
        if weight.ndim == 2
    )
