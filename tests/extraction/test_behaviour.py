"""A model that computes something else with the same weights must not get the old states."""

import json

import pytest
import torch

import repana
from repana import RepanaError
from tests import support

TEXTS = support.sentences(20)
CHANGES = {
    "an MLP is zeroed": lambda model: model.h[1].mlp.register_forward_hook(lambda module, args, output: 0 * output),
    "the output is scaled": lambda model: model.ln_f.register_forward_hook(lambda module, args, output: 1.01 * output),
    "an input is steered": lambda model: model.h[2].register_forward_pre_hook(
        lambda module, args: (args[0] + 1e-3 * torch.arange(args[0].shape[-1]), *args[1:])
    ),
    "a method is patched": lambda model: setattr(model.h[0].mlp.act, "forward", torch.relu),
}


def capture(model, folder, **options):
    return repana.capture(model, TEXTS, folder, tokenizer=support.tokenizer("bytes"), **options)


def edit_manifest(folder, edit):
    manifest = json.loads((folder / "manifest.json").read_text())
    edit(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_that_the_weights_do_not_show_is_noticed(change, tmp_path):
    model = support.model("gpt2")
    before = capture(model, tmp_path).layer("final")
    CHANGES[change](model)
    with pytest.raises(RepanaError, match="differs in: behaviour"):
        capture(model, tmp_path)
    assert not torch.equal(capture(model, tmp_path, overwrite=True).layer("final"), before)


def test_a_hook_that_only_watches_is_no_change(tmp_path):
    model = support.model("gpt2")
    written = capture(model, tmp_path).shards[0].stat().st_mtime_ns
    model.h[1].mlp.register_forward_hook(lambda module, args, output: None)
    assert capture(model, tmp_path).shards[0].stat().st_mtime_ns == written


def test_the_rounding_of_another_machine_is_no_change(tmp_path):
    model = support.model("gpt2")
    written = capture(model, tmp_path).shards[0].stat().st_mtime_ns
    edit_manifest(tmp_path, lambda manifest: manifest["behaviour"].update(machine="another"))
    for block in model.h:  # float16 has the ten bits that TF32 keeps
        block.mlp.register_forward_hook(lambda module, args, output: output.half().float())
    assert capture(model, tmp_path).shards[0].stat().st_mtime_ns == written
    CHANGES["an MLP is zeroed"](model)
    with pytest.raises(RepanaError, match="differs in: behaviour"):
        capture(model, tmp_path)


def test_a_store_without_a_signature_is_checked_by_its_states(tmp_path):
    model = support.model("gpt2")
    capture(model, tmp_path)
    edit_manifest(tmp_path, lambda manifest: manifest.pop("behaviour"))
    capture(model, tmp_path)
    CHANGES["an MLP is zeroed"](model)
    with pytest.raises(RepanaError, match="differs in: behaviour"):
        capture(model, tmp_path)
