import numpy as np
import torch
from torch import nn

from repana.studies.tokens import replaced_tokens
from tests import support
from tests.support import cell, live_study


class Oracle(nn.Module):
    """Forgets the token, and keeps only what follows it."""

    def forward(self, states):
        return states.roll(-1, dims=1)


def test_layer_0_encodes_the_replacement_and_only_context_reveals_the_original(tmp_path):
    # In pairs of equal words, the second reveals the first.
    words, rng = support.LEXICON["NOUN"], np.random.default_rng(0)
    texts = [" ".join(np.repeat(rng.choice(words, 4), 2)) for _ in range(600)]
    _, table = live_study("information", support.Plain([Oracle()]), texts, tmp_path, inputs={"blocks": "blocks"})
    shown, hidden = cell(table, "replacement_token", 0), cell(table, "original_token", 0)
    assert shown.saturated and shown.n == 50 * shown.clusters
    # A token is never replaced by itself, so the replacement carries ln(9/8) nats about it.
    assert hidden.low < hidden.chance + np.log(9 / 8) < hidden.high
    assert cell(table, "original_token", 1).low > hidden.high + 0.2
    assert cell(table, "replacement_token", 1).high < 0.1


def test_replacing_in_pieces_gives_the_same_table_and_leaves_no_file(tmp_path, monkeypatch, treebank):
    model = support.model("bert", num_hidden_layers=1)
    _, whole = live_study("information", model, treebank, tmp_path)
    monkeypatch.setattr(replaced_tokens, "_CHUNK_ROWS", 100)
    _, pieces = live_study("information", model, treebank, tmp_path)
    assert "original_token" in set(pieces["measure"]) and not list(tmp_path.glob("*.part"))
    np.testing.assert_allclose(pieces["value"], whole["value"], atol=1e-3)


def test_altered_states_equal_a_pass_over_the_altered_text(tmp_path):
    from repana.pipeline.capture import planned_capture
    from repana.pipeline.options import Inputs

    model, tokenizer = support.model("bert"), support.tokenizer()
    inputs = Inputs(tokenizer=tokenizer)
    with planned_capture(model, inputs.read(["the cat", "a red fox"]), inputs) as job:
        replay = job.replay(job.write(tmp_path, overwrite=False), "encoder")
        states = replay.with_tokens(np.array([6, 1]), replay.mask_id, [3])[3]
        expected = [
            model(**tokenizer(text, return_tensors="pt"))[0][0, place]
            for text, place in (("a [MASK] fox", 2), ("[MASK] cat", 1))
        ]
    torch.testing.assert_close(states, torch.stack(expected))
