"""What keeps a large model, or a model on a GPU, from wasting time and memory."""

import pytest
import torch

import repana
from repana import RepanaError
from repana.extraction import capture, devices
from repana.extraction.network import Network
from repana.extraction.reruns.head import Head
from repana.models import blocks
from repana.studies.predictions import study as predictions
from tests import support


def test_small_shards_do_not_make_small_batches(checkpoint, treebank, tmp_path, monkeypatch):
    monkeypatch.setattr("repana.store.manifest.SHARD_BYTES", 1)
    sizes, run = [], Network.run
    monkeypatch.setattr(
        Network, "run", lambda self, batch, *rest: sizes.append(sum(map(len, batch[0]))) or run(self, batch, *rest)
    )
    store = repana.capture(checkpoint, treebank, tmp_path, max_tokens=3000)
    assert max(sizes) > 800 and len(store.shards) == 3


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_head_is_found_without_running_a_second_copy_of_the_blocks(treebank, tmp_path, monkeypatch, undrawn, dtype):
    model = support.model("llama", support.hf.AutoModelForCausalLM)
    model.save_pretrained(tmp_path / "model")
    support.tokenizer("bytes").save_pretrained(tmp_path / "model")
    mlp = type(model.model.layers[0].mlp)
    called, forward = set(), mlp.forward
    monkeypatch.setattr(mlp, "forward", lambda self, x: called.add(self) or forward(self, x))
    options = {"only": "predictions", "lenses": "none", "max_tokens": 1000, "dtype": dtype}
    run = repana.analyze(tmp_path / "model", treebank, tmp_path / "run", **options)
    assert "predictions" in run.results and len(called) == len(model.model.layers)


def test_after_running_out_of_memory_the_head_stays_on_the_cpu(checkpoint, treebank, tmp_path, monkeypatch, undrawn):
    asked, build, score = [], Head.of, predictions.score
    monkeypatch.setattr(capture.Head, "of", lambda *given: asked.append(given[-1]) or build(*given))

    def crowded(*given):
        if asked[-1] is None:
            raise RuntimeError("MPS backend out of memory")
        return score(*given)

    monkeypatch.setattr(predictions, "score", crowded)
    run = repana.analyze(checkpoint, treebank, tmp_path, only="predictions", lenses="none", max_tokens=1000)
    assert "predictions" in run.results and asked == [None, torch.device("cpu")]


def test_only_a_users_own_model_is_moved_back():
    for move_back, moves in ((True, ["meta", "cpu"]), (False, ["meta"])):
        model, seen = torch.nn.Linear(2, 2), []
        model.to = lambda device, own=model, seen=seen: seen.append(device.type) or own.to_empty(device=device)
        with devices.evaluating(model, torch.device("meta"), move_back):
            pass
        assert seen == moves


def test_a_model_that_is_too_large_for_mps_gives_one_line():
    def full(device):
        raise RuntimeError("MPS backend out of memory")

    model = torch.nn.Linear(2, 2)
    model.to = full
    with pytest.raises(RepanaError, match="does not fit"), devices.evaluating(model, torch.device("meta")):
        pass


def test_convolutions_keep_float32_and_the_users_setting_is_restored():
    before = torch.backends.cudnn.conv.fp32_precision
    with devices.evaluating(torch.nn.Linear(2, 2), None):
        assert torch.backends.cudnn.conv.fp32_precision == "ieee" != before
    assert torch.backends.cudnn.conv.fp32_precision == before


def test_attention_never_gets_a_bias_that_is_broadcast_over_the_keys(monkeypatch):
    biases, states = [], torch.ones(1, 2, 5, 4)
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", lambda *given: biases.append(given[3]))
    for keys in (1, 5):
        blocks._attend(states, states, states, torch.zeros(1, 1, 1, keys))
    assert biases[0] is None and biases[1].shape[-1] == 5
