import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from repana.models import ReferenceConfig, ReferenceTransformer
from repana.models.norms.layers import Layout, PowerNorm, make_norm
from repana.specs.norm_variants import NORMS, Variant


def reference(norm, **changes):
    torch.manual_seed(0)
    shape = {"vocab_size": 30, "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    return ReferenceTransformer(ReferenceConfig(**shape, num_hidden_layers=2, dropout=0.0, norm=norm, **changes))


@given(
    st.sampled_from(["bn", "ln+ln", "ln+bn", "bn+ln", "bn+bn", "bn+bn@last"]),
    st.lists(st.integers(2, 6), min_size=3, max_size=5),
)
def test_each_side_matches_torchs_norm_on_its_non_padding_rows(name, lengths):
    torch.manual_seed(0)
    states, lengths = torch.randn(len(lengths), 6, 4, dtype=torch.float64, requires_grad=True), torch.tensor(lengths)
    variant, real = Variant.parse(name), torch.arange(6) < lengths[:, None]
    private = real & (torch.arange(6) == (lengths[:, None] - 1) * variant.last) & bool(variant.private)
    found = make_norm(variant, 4, 2, 0).double()(states, Layout(states, real))
    for kind, rows in ((variant.private, private), (variant.tokens, real & ~private)):
        if kind:
            expected, weights = (
                {"ln": nn.LayerNorm, "bn": nn.BatchNorm1d}[kind](4).double()(states[rows]),
                torch.randn(4, 4).double(),
            )
            torch.testing.assert_close(found[rows], expected)
            mine, theirs = (
                torch.autograd.grad((one @ weights).sin().sum(), states, retain_graph=True)
                for one in (found[rows], expected)
            )
            torch.testing.assert_close(mine, theirs)


@pytest.mark.parametrize("pre_norm", [False, True])
@pytest.mark.parametrize("norm", NORMS)
def test_padding_changes_no_output_gradient_or_running_statistic(norm, pre_norm):
    tight = reference(norm, pre_norm=pre_norm).double()
    loose, ids = copy.deepcopy(tight), torch.randint(3, 30, (4, 9))
    real, outputs = torch.arange(9) < torch.tensor([[5], [3], [4], [2]]), []
    for model, length in ((tight, 5), (loose, 9)):
        outputs.append(model.train()(ids[:, :length], real[:, :length]).logits[real[:, :length]])
        outputs[-1].sin().sum().backward()
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(tight.state_dict(), loose.state_dict())
    torch.testing.assert_close(*([weight.grad for weight in model.parameters()] for model in (tight, loose)))


@pytest.mark.parametrize("norm", NORMS)
def test_a_saved_variant_loads_and_in_evaluation_ignores_its_batch(norm, tmp_path):
    model, ids = reference(norm, pre_norm=True), torch.randint(3, 30, (4, 5))
    model.train()(ids)
    model.save_pretrained(tmp_path)
    again = ReferenceTransformer.from_pretrained(tmp_path)
    torch.testing.assert_close(again(ids[:1]).logits, model.eval()(ids).logits[:1])
    assert again.config.format_version == (1 if norm == "ln" else 2)


def test_variants_of_one_seed_share_all_other_weights():
    plain = reference("ln").state_dict()
    for norm in NORMS:
        shared = {name: weight for name, weight in reference(norm).state_dict().items() if "norm" not in name}
        torch.testing.assert_close(shared, {name: plain[name] for name in plain if "norm" not in name}, rtol=0, atol=0)


def test_cls_keeps_a_layer_norm_before_the_first_attention():
    first, second = reference("bn+bn", pre_norm=True).encoder.blocks
    kinds = [type(part.norm.private).__name__ for part in (first.attention, first.feed_forward, second.attention)]
    assert kinds == ["LayerNorm", "BatchNorm", "BatchNorm"]


def test_a_single_example_trains_on_the_running_statistics():
    assert reference("bn+bn").train()(torch.tensor([[3, 4]])).logits.isfinite().all()


def test_power_norm_follows_its_recurrences():
    torch.manual_seed(0)
    norm, power, correction = PowerNorm(6, groups=2, warmup=1).double(), torch.ones(6).double(), torch.zeros(6).double()
    nn.init.normal_(norm.weight)
    for step in range(3):
        rows, upstream = torch.randn(10, 6).double().requires_grad_(), torch.randn(10, 6).double()
        found = norm(rows)
        x = torch.cat([half / (half.square().mean(1, keepdim=True) + 1e-5).sqrt() for half in rows.chunk(2, 1)], 1)
        q = x.detach().square().mean(0)
        scaled = x.detach() / ((power if step else q) + 1e-5).sqrt()
        g = norm.weight.detach() * upstream - 0.1 * correction * scaled
        power, correction = 0.9 * power + 0.1 * q, correction + (g * scaled).mean(0)
        torch.testing.assert_close(found, norm.weight * scaled)
        torch.testing.assert_close(
            torch.autograd.grad(found, rows, upstream), torch.autograd.grad(x, rows, g / (q + 1e-5).sqrt())
        )
    torch.testing.assert_close(norm.eval()(rows), norm.weight * x / (power + 1e-5).sqrt())
