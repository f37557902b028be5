import numpy as np
import pytest
import torch

import repana
from repana import RepanaError
from repana.extraction import network


def limit_batches(monkeypatch, most, error):
    sizes, forward = [], network.forward

    def limited(model, batch):
        sizes.append(len(batch[0]))
        if len(batch[0]) > most:
            raise error
        return forward(model, batch)

    monkeypatch.setattr(network, "forward", limited)
    return sizes


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("CUDA out of memory."), RuntimeError("DefaultCPUAllocator: can't allocate memory")]
)
def test_a_batch_that_does_not_fit_is_halved(tmp_path, checkpoint, treebank, monkeypatch, undrawn, error):
    def analysed(out):
        run = repana.analyze(checkpoint, treebank, tmp_path / out, only="influence", layers="1", max_tokens=2000)
        return repana.open_store(next((tmp_path / out / "states").iterdir())).layer(1), run.results["influence"]

    states, table = analysed("whole")
    sizes = limit_batches(monkeypatch, 20, error)
    halved_states, halved_table = analysed("halved")
    assert max(sizes) > 40
    torch.testing.assert_close(halved_states, states, atol=1e-5, rtol=1e-4)
    np.testing.assert_allclose(halved_table["value"], table["value"], atol=1e-4)


def test_a_sentence_that_does_not_fit_names_the_options(tmp_path, checkpoint, treebank, monkeypatch):
    limit_batches(monkeypatch, 0, torch.OutOfMemoryError("CUDA out of memory."))
    with pytest.raises(RepanaError, match="dtype='bfloat16'"):
        repana.capture(checkpoint, treebank, tmp_path)


def test_other_errors_are_not_mistaken_for_out_of_memory(tmp_path, checkpoint, treebank, monkeypatch):
    sizes = limit_batches(monkeypatch, 0, RuntimeError("shapes differ"))
    with pytest.raises(RuntimeError, match="shapes differ"):
        repana.capture(checkpoint, treebank, tmp_path)
    assert len(sizes) == 1


@pytest.mark.parametrize(
    ("options", "step"),
    [({"dtype": "bfloat16"}, 2**-7), ({"dtype": torch.float16}, 2**-10), ({"device_map": "auto"}, 2**-23)],
)
def test_a_model_loads_in_half_precision_or_with_a_device_map(tmp_path, checkpoint, treebank, options, step):
    usual, other = (
        repana.capture(checkpoint, treebank, tmp_path / name, max_tokens=500, **own)
        for name, own in (("usual", {}), ("other", options))
    )
    assert other.manifest["precision"] == step
    assert (other.layer(-1) - usual.layer(-1)).norm() <= max(1e-4, 4 * step) * usual.layer(-1).norm()


def test_states_of_another_dtype_are_not_mixed_in(tmp_path, checkpoint, treebank):
    repana.capture(checkpoint, treebank, tmp_path, max_tokens=500)
    with pytest.raises(RepanaError, match="differs in: weights"):
        repana.capture(checkpoint, treebank, tmp_path, max_tokens=500, dtype="bfloat16")


@pytest.mark.parametrize(
    "options", [{"dtype": "int4"}, {"device_map": "all"}, {"device_map": "auto", "workers": 2}, {"workers": -1}]
)
def test_a_bad_choice_is_refused_by_its_option(tmp_path, checkpoint, options):
    with pytest.raises(RepanaError, match="^`?" + next(iter(options))):
        repana.capture(checkpoint, ["a cat"], tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_capture_says_first_how_much_disk_it_takes(tmp_path, checkpoint, treebank, capsys):
    repana.capture(checkpoint, treebank, tmp_path)
    said = capsys.readouterr().err.partition("Capturing")[0]
    written = sum(path.stat().st_size for path in tmp_path.glob("shard-*"))
    assert float(said.partition("will take ")[2].partition(" MB")[0]) == pytest.approx(written / 1e6, rel=0.1)
