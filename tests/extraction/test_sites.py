"""The mechanism for sites inside blocks, tested with a made-up kind that has its own width."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import repana
from repana.extraction import sublayers
from repana.options import InputOptions, declarations
from repana.pipeline.capture import planned_capture
from repana.pipeline.options import Inputs
from repana.store.sites import Site
from repana.store.thinning import Kept, StateRequest
from tests import support

TEXTS = support.sentences(12)


@pytest.fixture(autouse=True)
def neurons(monkeypatch):
    """Add the kind `neurons`: the 24 activations inside a BERT block's MLP."""

    def find(trace):
        return [call for call in trace.calls if call.tap.module is trace.block.intermediate]

    monkeypatch.setitem(sublayers.FINDERS, "neurons", find)
    declared = declarations(InputOptions)["sites"]
    monkeypatch.setitem(vars(declared), "choices", (*declared.choices, "neurons"))


def capture(folder, **options):
    return repana.capture(support.model("bert"), TEXTS, folder, tokenizer=support.tokenizer(), **options)


@torch.no_grad()
def activations(layer):
    model, tokenizer, seen = support.model("bert"), support.tokenizer(), []
    model.encoder.layer[layer - 1].intermediate.register_forward_hook(lambda _, __, output: seen.append(output[0]))
    for text in TEXTS:
        model(torch.tensor([tokenizer(text).input_ids]))
    return seen


def test_a_site_has_its_own_width(tmp_path):
    capture(tmp_path, sites="neurons,block", layers="0,2,3")
    store, expected = repana.open_store(tmp_path), torch.cat(activations(2))
    assert store.sites == {"block": [0, 2, 3], "neurons": [2, 3]} and store.manifest["format_version"] == 3
    assert (store.layer(2).shape[1], expected.shape[1]) == (16, 24)
    torch.testing.assert_close(store.layer(2, site="neurons"), expected)
    torch.testing.assert_close(store.layer(-2, site="neurons"), expected)
    torch.testing.assert_close(store.stack().rows(2, np.array([9, 1]), site="neurons"), expected[[9, 1]])


@pytest.mark.parametrize("options", [{}, {"pool": "mean"}, {"store_dtype": "float16"}], ids=str)
def test_pooled_states(tmp_path, options):
    store = capture(tmp_path, sites="neurons", **options)
    expected = torch.stack([states.mean(0) for states in activations(3)])
    torch.testing.assert_close(store.layer(3, pool="mean", site="neurons"), expected, atol=1e-3, rtol=1e-3)


def test_a_thin_store_keeps_only_the_sites_that_are_read(tmp_path):
    rows, inputs = np.array([3, 20]), Inputs(tokenizer=support.tokenizer(), sites="block,neurons")

    def thinning(store):
        return {"encoder": Kept.for_all([StateRequest([1, Site(2, "neurons")], rows)], store.stack())}

    with planned_capture(support.model("bert"), inputs.read(TEXTS), inputs) as job:
        store = replace(job, thinning=thinning).write(tmp_path, overwrite=False)
    torch.testing.assert_close(store.stack().rows(2, rows, site="neurons"), torch.cat(activations(2))[rows])
    assert store.manifest["format_version"] == 3
    with pytest.raises(repana.RepanaError, match="only the states"):
        store.stack().rows(1, rows, site="neurons")


def test_a_default_store_is_as_it_was_before_there_were_sites(tmp_path):
    store = capture(tmp_path, sites=["block"])
    assert store.manifest["format_version"] == 1 and store.sites == {"block": [0, 1, 2, 3, "final"]}
    assert "sites" not in store.manifest["identity"] and "sites" not in store.manifest["stacks"][0]


@pytest.mark.parametrize(("first", "second"), [("block", "block,neurons"), ("block,neurons", "block")])
def test_a_store_with_other_sites_is_not_reused(tmp_path, first, second):
    written = capture(tmp_path, sites=first).shards[0].stat().st_mtime_ns
    assert capture(tmp_path, sites=first.split(",")[::-1]).shards[0].stat().st_mtime_ns == written
    with pytest.raises(repana.RepanaError, match="differs in: sites"):
        capture(tmp_path, sites=second)


def test_errors_say_what_there_is(tmp_path):
    with pytest.raises(repana.RepanaError, match="sites='heads': not a choice"):
        capture(tmp_path, sites="heads")
    message = r"no neurons site in the chosen layers\. Add one of 1, 2, 3 to `layers`"
    with pytest.raises(repana.RepanaError, match=message):
        capture(tmp_path, sites="neurons", layers="0,final")
    store = capture(tmp_path, sites="neurons")
    for layer, site, message in [
        (1, "block", "holds no block site of the encoder, only neurons. Capture again with sites='neurons,block'"),
        (0, "neurons", "holds no layer 0 of the encoder at its neurons site. Choose from 1, 2, 3"),
        (1, "heads", "There is no site 'heads'"),
    ]:
        with pytest.raises(repana.RepanaError, match=message):
            store.layer(layer, site=site)
