import pytest
import torch
from torch import nn

import repana
from tests import support
from tests.support import Plain

TEXTS = support.sentences(10)


class Mix(nn.Module):
    """A block that mixes all positions, so that any effect of padding would show."""

    def __init__(self, as_tuple=False):
        super().__init__()
        self.as_tuple = as_tuple

    def forward(self, states):
        states += states.mean(1, keepdim=True)  # in place, as some users' blocks are
        return (states, None) if self.as_tuple else states


def one_by_one(function):
    with torch.no_grad():
        return torch.cat([function(torch.tensor([support.tokenizer()(text).input_ids]))[0] for text in TEXTS])


@pytest.mark.parametrize("as_tuple", [False, True])
@pytest.mark.parametrize(
    "naming", [lambda m: list(m.blocks), lambda m: m.blocks, lambda m: ["blocks.0", "blocks.1"], lambda m: "blocks"]
)
def test_blocks_by_module_or_name_that_return_tensors_or_tuples(tmp_path, naming, as_tuple):
    model = Plain([Mix(as_tuple), Mix(as_tuple)])
    store = repana.capture(model, TEXTS, tmp_path, tokenizer=support.tokenizer(), blocks=naming(model))
    assert store.num_layers == 3
    torch.testing.assert_close(store.layer(0), one_by_one(model.embed))
    torch.testing.assert_close(store.layer(2), one_by_one(model))
    assert torch.equal(store.layer("final"), store.layer(2))


def test_torchs_own_encoder_with_time_first_a_final_norm_and_a_head(tmp_path):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Embedding(support.VOCABULARY, 8), nn.Linear(8, 3)
            layer = nn.TransformerEncoderLayer(8, 2, 16, norm_first=True)
            self.encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(8), enable_nested_tensor=False)

        def body(self, ids):
            return self.encoder(self.embed(ids.T)).transpose(0, 1)

        def forward(self, ids):
            return self.head(self.body(ids))

    model = Model()
    store = repana.capture(model, TEXTS, tmp_path, tokenizer=support.tokenizer().backend_tokenizer)
    assert model.training and store.stacks == ["encoder"]
    torch.testing.assert_close(store.layer("final"), one_by_one(model.eval().body))
    assert not torch.allclose(store.layer("final"), store.layer(2))


def test_a_failure_leaves_only_the_users_hook_and_a_second_capture_is_right(tmp_path):
    model, lengths = Plain([Mix(), Mix()]), set()

    def fail_on_the_second_batch(_, __, output):
        lengths.add(output.shape[1])
        if len(lengths - {5}) == 2 and armed:  # trial passes have five tokens
            raise RuntimeError("the user's hook")

    model.blocks[0].register_forward_hook(fail_on_the_second_batch)
    armed = True
    with pytest.raises(RuntimeError, match="the user's hook"):
        repana.capture(model, TEXTS, tmp_path, tokenizer=support.tokenizer(), blocks="blocks")
    hooks = [
        hook
        for module in model.modules()
        for hook in (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
    ]
    assert hooks == [fail_on_the_second_batch]
    armed = False
    store = repana.capture(model, TEXTS, tmp_path, tokenizer=support.tokenizer(), blocks="blocks")
    torch.testing.assert_close(store.layer(2), one_by_one(model))


@pytest.mark.parametrize(
    ("blocks", "options", "message"),
    [
        ([Mix()], {}, "blocks="),
        ([Mix()], {"blocks": ["layers.0"]}, "'layers.0' is not a module"),
        ([Mix()], {"blocks": "blocks", "tokenizer": None}, "tokenizer="),
        ([nn.AvgPool2d((2, 1))], {"blocks": "blocks"}, "one state for each token"),
        ([nn.Threshold(0, float("nan"))], {"blocks": "blocks"}, "layer 1 .* NaN"),
    ],
)
def test_what_cannot_be_captured_is_refused(tmp_path, blocks, options, message):
    with pytest.raises(repana.RepanaError, match=message):
        repana.capture(Plain(blocks), TEXTS, tmp_path, **{"tokenizer": support.tokenizer(), **options})
