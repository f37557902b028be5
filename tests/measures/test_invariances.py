"""The transformations that each measure is invariant to, and those that it must detect."""

from functools import partial

import numpy as np
import pytest
import torch
from scipy.stats import ortho_group

from repana import RepanaError, measures

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 6)) * [1, 2, 3, 4, 5, 6] + 1
Y = X @ RNG.normal(size=(6, 6)) + 9 * RNG.normal(size=(300, 6))
ORDER = RNG.permutation(300)

CHANGES = {
    "rotation": lambda x, y: (x @ ortho_group.rvs(6, random_state=0), y),
    "scale": lambda x, y: (7 * x, y),
    "shift": lambda x, y: (x + 5, y),
    "row order": lambda x, y: (x[ORDER], y[ORDER]),
    "stretch of y": lambda x, y: (x, y * [1, 9, 1, 1, 30, 1]),
    "swap": lambda x, y: (y, x),
}
OF_X_ALONE = {"rotation", "scale", "row order", "stretch of y"}
MEASURES = {
    "pwcca": (measures.pwcca, {"scale", "shift", "row order", "stretch of y"}),
    "cka": (measures.cka, {"rotation", "scale", "shift", "row order", "swap"}),
    "debiased cka": (partial(measures.cka, debiased=True), {"rotation", "scale", "shift", "row order", "swap"}),
    "rsa": (measures.rsa, {"scale", "shift", "row order", "swap"}),
    "svcca": (measures.svcca, {"rotation", "scale", "shift", "row order", "swap"}),
    "procrustes": (measures.procrustes, {"rotation", "scale", "shift", "row order", "swap"}),
    "distance_correlation": (measures.distance_correlation, {"rotation", "scale", "shift", "row order", "swap"}),
    "mutual_knn": (measures.mutual_knn, {"rotation", "scale", "row order", "swap"}),
    "alignment": (measures.alignment, {"scale", "row order", "swap"}),
    "effective_rank": (lambda x, y: measures.effective_rank(x), OF_X_ALONE),
    "isoscore": (lambda x, y: measures.isoscore(x), {*OF_X_ALONE, "shift"}),
    "intrinsic_dimension": (lambda x, y: measures.intrinsic_dimension(x), {*OF_X_ALONE, "shift"}),
    "matrix_entropy": (lambda x, y: measures.matrix_entropy(x), {*OF_X_ALONE, "shift"}),
    "uniformity": (lambda x, y: measures.uniformity(x), {"rotation", "scale", "row order", "stretch of y"}),
    "kmeans": (lambda x, y: measures.kmeans(x, 1).inertia, {"rotation", "shift", "row order", "stretch of y"}),
    "nearest_neighbours": (
        lambda x, y: float(measures.nearest_neighbours(x, x, 3).distances.mean()),
        {"rotation", "scale", "row order", "stretch of y"},
    ),
}


def test_every_measure_of_states_is_listed():
    assert {*MEASURES, "mutual_information"} == {*measures.__all__, "debiased cka"}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", MEASURES)
def test_invariance(name, change):
    measure, ignored = MEASURES[name]
    assert (measure(*CHANGES[change](X, Y)) == pytest.approx(measure(X, Y), rel=1e-7)) == (change in ignored)


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
)
@pytest.mark.parametrize("name", MEASURES)
def test_tensors_give_what_arrays_give_and_are_left_alone(name, device):
    x, y = (torch.tensor(view, dtype=torch.float32, device=device, requires_grad=True) for view in (X, Y))
    assert MEASURES[name][0](x, y) == pytest.approx(MEASURES[name][0](X[::-1], Y[::-1]), rel=1e-4)
    np.testing.assert_array_equal(x.detach().cpu(), X.astype(np.float32))


@pytest.mark.parametrize("bad", [np.where(X > 15, np.nan, X), np.where(X > 15, np.inf, X), X[:, 0], X[:0]])
@pytest.mark.parametrize("name", MEASURES)
def test_what_is_not_a_finite_matrix_is_refused(name, bad):
    with pytest.raises(RepanaError):
        MEASURES[name][0](bad, Y)
