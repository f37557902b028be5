import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

import repana
from repana.extraction.reruns import attention_summary
from repana.pipeline.capture import planned_capture
from repana.pipeline.options import Inputs
from tests import support
from tests.checkpoints import families

TEXTS = list(dict.fromkeys(support.sentences(24)))


def by_definition(weights):
    """Return each measure's (heads, queries) values for one sentence's (heads, length, length) weights."""
    positions = np.arange(weights.shape[-1])
    return {
        "first_token": weights[:, :, 0],
        "entropy": -(weights * np.log(weights.clip(1e-30))).sum(-1),
        "distance": (weights * abs(positions[:, None] - positions)).sum(-1),
        "previous_token": weights[:, positions[1:], positions[:-1]],
    }


CASES = {
    "gpt2": lambda: support.model("gpt2"),
    "grouped keys": lambda: support.model("qwen2"),
    "eager": lambda: support.model("llama", attn_implementation="eager"),
    "bidirectional": lambda: support.model("bert"),
    "local windows": lambda: support.model("modernbert"),
    "position bias": lambda: support.model("t5").encoder,
    "heads in the batch": lambda: support.model("bloom"),
    "learned sinks": lambda: families.build("gpt_oss"),
}


@pytest.mark.parametrize("case", CASES)
def test_equals_the_models_own_attention_weights(case, tmp_path, monkeypatch):
    monkeypatch.setattr(attention_summary, "_WEIGHTS_AT_ONCE", 3000)  # several chunks of queries
    model = CASES[case]()
    table = support.live_study("attention", model, TEXTS, tmp_path, inputs={"layers": "2"})[1]
    model.set_attn_implementation("eager")
    with torch.no_grad():
        outputs = [
            model(torch.tensor([ids]), output_attentions=True) for ids in support.tokenizer()(TEXTS)["input_ids"]
        ]
    weights = [output.attentions[1][0].double().numpy() for output in outputs]
    uniform = [(own > 0) / (own > 0).sum(-1, keepdims=True) for own in weights]
    for column, maps in (("value", weights), ("chance", uniform)):
        for measure in by_definition(maps[0]):
            expected = np.concatenate([by_definition(own)[measure] for own in maps], axis=1).mean(1)
            np.testing.assert_allclose(table[table["measure"] == measure][column], expected, rtol=1e-4)


class Attention(nn.Module):
    """Head 0 is uniform, head 1 looks at the previous token, and head 2 is an induction head."""

    def forward(self, states):
        positions = 30 * torch.eye(states.shape[1], states.shape[2]).expand_as(states)
        previous = functional.pad(states, (0, 0, 1, -1))
        queries = torch.stack([0 * states, positions.roll(-1, 2), 30 * states], dim=1)
        keys = torch.stack([states, positions, 30 * previous], dim=1)
        return states + functional.scaled_dot_product_attention(queries, keys, keys, is_causal=True).mean(1)


def test_planted_heads_are_found_and_listed_and_a_uniform_head_is_at_chance(tmp_path):
    model = support.Plain([Attention()], support.VOCABULARY)
    model.embed.weight.data = torch.eye(support.VOCABULARY)
    run = repana.analyze(model, TEXTS, tmp_path, tokenizer=support.tokenizer(), blocks="blocks", only="attention")
    table = run.results["attention"]
    uniform = table[table["head"] == 0]
    assert len(uniform) == 5 and uniform["value"].tolist() == pytest.approx(uniform["chance"].tolist(), rel=1e-5)
    assert support.cell(table, "previous_token", 1, head=1).value > 0.99
    assert (
        support.cell(table, "induction", 1, head=2).value
        > 0.99
        > 0.01
        > support.cell(table, "induction", 1, head=1).value
    )
    assert "<td>Induction</td><td>1 of 3</td><td>1.2 (1.00)</td>" in run.report.read_text()


def test_torchs_own_attention(tmp_path):
    torch.manual_seed(0)
    model = support.Plain([nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)]).eval()
    table = support.live_study("attention", model, TEXTS, tmp_path, inputs={"blocks": "blocks"})[1]
    with torch.no_grad():
        states = [model.embed(torch.tensor([ids])) for ids in support.tokenizer()(TEXTS)["input_ids"]]
        maps = [model.blocks[0].self_attn(x, x, x, average_attn_weights=False)[1][0].numpy() for x in states]
    expected = np.concatenate([by_definition(own)["distance"] for own in maps], axis=1).mean(1)
    np.testing.assert_allclose(table[table["measure"] == "distance"]["value"], expected, rtol=1e-4)


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        self.size = max(self.size, result.numel()) if isinstance(result, torch.Tensor) else self.size
        return result


def test_no_tensor_grows_with_the_square_of_a_long_context(tmp_path, monkeypatch):
    monkeypatch.setattr(attention_summary, "_WEIGHTS_AT_ONCE", 1 << 16)
    length, inputs = 1500, Inputs(tokenizer=support.tokenizer(), context=1500, max_tokens=1500)
    with planned_capture(support.model("llama"), inputs.read(support.sentences(1200)), inputs) as job:
        store = job.write(tmp_path, overwrite=False)
        replay = job.replay(store, "decoder")
        with LargestTensor() as largest:
            replay.attention_sums(np.array([0]), [1])
            replay.with_hidden(np.array([5]), np.array([9]), [1])
    assert len(store.tokens) == length and length * 16 <= largest.size < length**2 / 20
