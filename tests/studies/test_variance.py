import pytest
import torch
from torch import nn

from tests import support
from tests.support import cell

TEXTS = support.sentences(60)


@pytest.mark.parametrize(
    ("family", "name", "kind"), [("bert", "intermediate.dense", "wordpiece"), ("gpt2", "mlp.c_fc", "bytes")]
)
def test_the_variance_matches_a_plain_hook(family, name, kind, tmp_path):
    model, seen = support.model(family), []
    table = support.live_study("variance", model, TEXTS, tmp_path, kind)[1]
    blocks = model.h if family == "gpt2" else model.encoder.layer
    blocks[1].get_submodule(name).register_forward_hook(lambda _, __, output: seen.append(output.detach().flatten()))
    for text in TEXTS:
        model(torch.tensor([support.tokenizer(kind)(text).input_ids]))
    row = cell(table, "variance", 2, name)
    assert row.low < row.value == pytest.approx(float(torch.cat(seen).var(correction=0)), rel=1e-4)


def test_weights_that_are_aligned_with_their_inputs_lie_above_chance(tmp_path):
    model = support.Plain([nn.Sequential(nn.Linear(64, 64, bias=False))], width=64)
    with torch.no_grad():
        for aligned in (False, True):
            if aligned:
                model.embed.weight.copy_(torch.randn(support.VOCABULARY, 1).expand(-1, 64))
                model.blocks[0][0].weight.fill_(1)
            row = support.live_study(
                "variance", model, TEXTS, tmp_path / str(aligned), inputs={"blocks": model.blocks}
            )[1].iloc[0]
            assert row.value / row.chance == pytest.approx(64 if aligned else 1, rel=0.3)
