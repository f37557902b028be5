import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import subspace_angles

from repana import RepanaError, measures
from repana.measures.moments import Moments, total
from repana.measures.similarity import View, cka_of


def related(seed=0, n=500, a=8, b=12):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, a)) * rng.uniform(0.5, 5, a)
    return x, x @ rng.normal(size=(a, b)) + 8 * rng.normal(size=(n, b))


def pwcca_by_qr(x, y):
    x, y = x - x.mean(0), y - y.mean(0)
    qx, qy = np.linalg.qr(x)[0], np.linalg.qr(y)[0]
    u, rho, _ = np.linalg.svd(qx.T @ qy, full_matrices=False)
    np.testing.assert_allclose(np.sort(rho), np.cos(subspace_angles(x, y)), atol=1e-9)
    alpha = np.abs((qx @ u).T @ x).sum(1)
    return alpha @ rho / alpha.sum()


@given(st.integers(0, 1000), st.integers(1, 12), st.integers(1, 12))
def test_pwcca_equals_the_direct_form_at_any_widths(seed, a, b):
    x, y = related(seed, a=a, b=b)
    for first, second in ((x, y), (y, x)):
        assert measures.pwcca(first, second) == pytest.approx(pwcca_by_qr(first, second), abs=1e-8)
        assert 0 <= measures.pwcca(first, second) <= 1


def test_pwcca_takes_its_weights_from_the_first_view_and_warns_of_few_rows():
    x, y = [(2, 1), (2, -1), (-2, 1), (-2, -1)], [(1, 1), (1, -1), (-1, -1), (-1, 1)]
    with pytest.warns(UserWarning, match="40 rows"):
        assert (measures.pwcca(x, y), measures.pwcca(y, x)) == pytest.approx((2 / 3, 1 / 2))


def test_layer_norm_costs_one_rank():
    x, y = map(torch.from_numpy, related(a=16))
    normed = torch.nn.functional.layer_norm(x, [16])
    assert measures.pwcca(normed.float(), normed.float()) == pytest.approx(1)
    assert measures.pwcca(normed.float(), y.float()) == pytest.approx(measures.pwcca(normed, y), abs=1e-5)
    for dtype in (torch.float64, torch.float32, torch.float16, torch.bfloat16):
        assert View.of(Moments.of(normed.to(dtype)), torch.finfo(dtype).eps).whitener.shape[1] == 15


def test_a_huge_column_hides_no_other_and_a_constant_one_adds_nothing():
    x, y = related()
    awkward = np.column_stack([y * np.r_[1e7, np.ones(11)], np.full(len(y), 0.1)])
    assert measures.pwcca(x, awkward) == pytest.approx(measures.pwcca(x, y), abs=1e-7)


def test_fewer_rows_than_columns_is_refused():
    x, y = np.random.default_rng(0).normal(size=(2, 20, 64))
    with pytest.raises(RepanaError, match=r"at least 66.*1280 rows"):
        measures.pwcca(x, y)


def test_cka_equals_the_form_with_gram_matrices():
    x, y = related()
    centre = np.eye(len(x)) - 1 / len(x)
    k, m = centre @ x @ x.T @ centre, centre @ y @ y.T @ centre
    assert measures.cka(x, y) == pytest.approx((k * m).sum() / np.linalg.norm(k) / np.linalg.norm(m))


@pytest.mark.parametrize("chunk", [1, 7, 2000])
def test_cka_does_not_overflow_in_chunks_of_any_size(chunk):
    x = torch.randn(2000, 16, generator=torch.Generator().manual_seed(0))
    y = 1e10 * x
    parts = [total(map(Moments.of, a.split(chunk), b.split(chunk))).covariance for a, b in ((x, x), (y, y), (x, y))]
    assert cka_of(*parts) == pytest.approx(1, abs=1e-5)
    assert measures.cka(x, y) == pytest.approx(1, abs=1e-5)


@given(st.integers(0, 400))
def test_moments_add_and_subtract_accurately_with_a_large_mean(cut):
    x, y = (torch.from_numpy(view + 1e6) for view in related())
    head, tail = Moments.of(x[:cut], y[:cut]), Moments.of(x[cut:], y[cut:])
    np.testing.assert_allclose((head + tail).covariance, np.cov(x.T, y.T)[:8, 8:], atol=1e-7)
    np.testing.assert_allclose((head + tail - head).covariance, np.cov(x[cut:].T, y[cut:].T)[:8, 8:], atol=1e-7)


@pytest.mark.parametrize("width", [255, 256, 300])
def test_the_covariance_of_wide_rows_matches_numpy(width):
    x = np.random.default_rng(0).normal(size=(400, width))
    np.testing.assert_allclose(Moments.of(torch.from_numpy(x)).covariance, np.cov(x.T), atol=1e-12)
