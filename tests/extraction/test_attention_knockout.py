"""After attention to a token is knocked out, changing its input state must not change other tokens' outputs."""

import numpy as np
import pytest
import torch
import transformers as hf
from torch import nn

from repana import RepanaError
from repana.pipeline.capture import planned_capture
from repana.pipeline.options import Inputs
from tests import support
from tests.checkpoints import families

SOURCES, TARGETS = support.sentences(6), support.sentences(6, seed=1)
POSITION = 2


def check(folder, model, kind="wordpiece"):
    inputs = Inputs(tokenizer=support.tokenizer(kind), target=TARGETS)
    with planned_capture(model, inputs.read(SOURCES), inputs) as job:
        store = job.write(folder, overwrite=False)
        for stack in job.network.stacks:
            replay, stored = job.replay(store, stack.name), store.stack(stack.name)
            hidden = np.flatnonzero(stored.tokens["position"] == POSITION)
            for layer in (1, stack.depth):
                rows = np.arange(len(stored.tokens))
                states = replay.with_hidden(hidden, rows, [layer])
                (usual, altered), others = states[layer], ~np.isin(rows, hidden)
                if not (layer == 1 and getattr(getattr(model, "config", None), "conv_kernel_size", 0)):
                    torch.testing.assert_close(usual, stored.layer(layer)[rows], atol=1e-4, rtol=1e-4)
                assert (altered - usual)[others].abs().max() > 1e-3
                # The hidden token itself is unaffected, and so are earlier tokens in a causal model.
                same = ~others | (stack.causal & (stored.tokens["position"].to_numpy()[rows] < POSITION))
                torch.testing.assert_close(altered[same], usual[same], atol=1e-5, rtol=1e-4)

                with disturbing(stack, layer):
                    disturbed_usual, disturbed_altered = replay.with_hidden(hidden, rows, [layer])[layer]
                assert (disturbed_usual - usual)[others].abs().max() > 1e-3
                torch.testing.assert_close(disturbed_altered[others], altered[others], atol=1e-6, rtol=1e-6)


def disturbing(stack, layer):
    """Perturb the hidden token's state at the input of one block."""
    shared, calls = len(stack.blocks) == 1, []

    def disturb(_, args):
        calls.append(None)
        if not shared or (len(calls) - 1) % layer == layer - 1:
            states = args[0].clone()
            stack.batch_first(layer, states)[:, POSITION] += torch.linspace(-3, 3, stack.width)
            return (states, *args[1:])
        return None

    return stack.blocks[0 if shared else layer - 1].register_forward_pre_hook(disturb)


@pytest.mark.parametrize("attention", [None, "eager"])
@pytest.mark.parametrize("family", support.FAMILIES)
def test_every_family(tmp_path, family, attention):
    check(tmp_path, support.model(family, **({"attn_implementation": attention} if attention else {})))


@pytest.mark.parametrize("causal", [False, True])
def test_torchs_own_attention(tmp_path, causal):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = nn.Embedding(support.VOCABULARY, 8)
            self.layers = nn.ModuleList(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True) for _ in range(2))

        def forward(self, ids):
            states = self.embed(ids)
            mask = nn.Transformer.generate_square_subsequent_mask(ids.shape[1]) if causal else None
            for layer in self.layers:
                states = layer(states, mask, is_causal=causal)
            return states

    torch.manual_seed(0)
    check(tmp_path, Model())


def test_a_block_without_attention_is_named(tmp_path):
    inputs = Inputs(tokenizer=support.tokenizer(), blocks="blocks")
    with planned_capture(support.Plain([nn.Linear(8, 8)]), inputs.read(SOURCES), inputs) as job:
        replay = job.replay(job.write(tmp_path, overwrite=False), "decoder")
        with pytest.raises(RepanaError, match="Block 1 computes no attention"):
            replay.with_hidden(np.array([1]), np.array([2]), [1])


def test_attention_with_the_heads_in_the_batch_axis(tmp_path):
    config = hf.MvpConfig(vocab_size=support.VOCABULARY, init_std=0.3, **support.FAMILIES["bart"])
    torch.manual_seed(0)
    check(tmp_path, hf.MvpModel(config).eval())


@pytest.mark.parametrize("name", ["gpt_oss", "gemma3", "deepseek_v3"])
def test_attention_with_sinks_windows_or_latent_keys(tmp_path, name):
    check(tmp_path, families.build(name))
