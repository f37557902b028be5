"""The studies give the same tables on CUDA as on the CPU. Without CUDA, a simulated device is used."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

import repana
from repana.measures.kernels.search import nearest_in_half
from repana.studies import STUDIES
from repana.studies.subject import Subject, states
from tests import support
from tests.gpu import CUDA, PretendGpu

no_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture(scope="module")
def store(tmp_path_factory, checkpoint, treebank):
    return repana.capture(checkpoint, treebank, tmp_path_factory.mktemp("states"), device="cpu", layers="1,2")


def test_the_simulated_device_refuses_what_cuda_would():
    with PretendGpu():
        there = torch.ones(3).to(CUDA)
        for fault in (there.numpy, lambda: there + torch.ones(3), lambda: torch.ones(3)[there.long()]):
            with pytest.raises((RuntimeError, TypeError)):
                fault()
        assert (there[torch.tensor([0])] * 2).cpu().numpy().tolist() == [2]


@pytest.mark.parametrize("real", [False, pytest.param(True, marks=no_gpu)])
@pytest.mark.parametrize(
    ("name", "settings", "operation", "tolerance"),
    [
        ("information", {}, "index_add_", 0.03),
        ("information", {"kmeans": "nearby"}, "half", 0.05),
        ("information", {"kmeans": "split"}, "half", 0.05),
        ("information", {"kmeans": "minibatch"}, "half", 0.05),
        ("change", {"standardize": True}, "linalg_eigh", 1e-4),
        ("neighbours", {}, "topk", 0.01),
        ("geometry", {}, "linalg_eigvalsh", 1e-3),
        ("dimensionality", {}, "topk", 1e-3),
        ("uniformity", {}, "exp_", 1e-4),
    ],
)
def test_a_study_agrees_with_the_cpu(store, monkeypatch, real, name, settings, operation, tolerance):
    expected = support.study(name, store, **settings)[1]
    monkeypatch.setattr(states, "measuring_device", lambda _: CUDA)
    if not real:
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (10**9, 10**9))
    with nullcontext() if real else PretendGpu() as gpu:
        found = support.study(name, store, **settings)[1]
    assert real or operation in gpu.used
    np.testing.assert_allclose(found["value"], expected["value"], atol=tolerance, rtol=tolerance / 10)


def test_a_study_that_does_not_fit_on_the_gpu_is_done_on_the_cpu(store, monkeypatch):
    def full(choice):
        if choice != "cpu":
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return torch.device("cpu")

    monkeypatch.setattr(states, "measuring_device", full)
    crowded = Subject("model", store, store.stack(), [1], {}, device="cuda")
    assert STUDIES["geometry"].run(crowded)[1].rows


def test_models_are_compared_on_the_device(tmp_path, store, monkeypatch, undrawn):
    def compared(out):
        return repana.compare({"a": store, "b": store}, out=tmp_path / out, only="similarity,distance").results

    expected = compared("cpu")
    monkeypatch.setattr(states, "measuring_device", lambda _: CUDA)
    with PretendGpu() as gpu:
        found = compared("gpu")
    assert "linalg_eigh" in gpu.used and set(found) == {"similarity", "distance"}
    for name, table in found.items():
        np.testing.assert_allclose(table["chance"], expected[name]["chance"], atol=1e-4)


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_a_half_precision_product_neither_overflows_nor_underflows(scale):
    rows = scale * torch.randn(2000, 32, generator=torch.Generator().manual_seed(0))
    rows[::50, 0] += 300 * scale  # like GPT-2's first position
    rows -= rows.median(0).values
    distances = cdist(rows[200:], rows[:200], "sqeuclidean")
    chosen = distances[np.arange(len(distances)), nearest_in_half(rows[200:], rows[:200], 1)[:, 0]]
    usual = np.arange(len(chosen)) % 50 > 0
    assert chosen[usual].sum() < 1.001 * distances.min(1)[usual].sum()
    assert (chosen - distances.min(1) < 1e-3 * 2 * rows[200:].square().sum(1).numpy()).all()
