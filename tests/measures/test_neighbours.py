import numpy as np
import pytest
import torch
from sklearn.neighbors import NearestNeighbors

from repana import RepanaError, measures
from repana.measures.kernels import search
from repana.measures.kernels.products import inner, inner_each
from repana.measures.neighbours import nearest_others


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_agrees_with_scikit_learn(metric):
    rng = np.random.default_rng(0)
    queries, pool = rng.normal(size=(900, 32)).astype(np.float32), rng.normal(size=(6000, 32)).astype(np.float32)
    distances, indices = (
        NearestNeighbors(n_neighbors=7, metric=metric).fit(pool.astype(float)).kneighbors(queries.astype(float))
    )
    found = measures.nearest_neighbours(queries, pool, 7, metric)
    np.testing.assert_allclose(found.distances, distances, rtol=1e-5)
    assert (found.indices == indices).mean() > 0.999  # the rest are ties in float32


@pytest.mark.parametrize(("large", "gap"), [(32090, 1), (1858, 0.1)])
def test_expanded_squares_do_not_cancel_even_far_from_the_centre(large, gap):
    pool = np.float32([[0, 0]] * 5 + [[large, 3 * gap], [large, 2 * gap], [large, gap]])
    found = measures.nearest_neighbours(np.float32([[large, 0]]), pool, 1, "euclidean")
    assert found.indices.tolist() == [[7]]
    assert found.distances[0, 0] == pytest.approx(gap)


@pytest.mark.parametrize("size", [4096, 5003])
def test_a_large_pool_gives_the_neighbours_of_a_full_sort(size):
    pool = np.random.default_rng(0).normal(size=(size, 6))
    queries = pool[-40:] + 0.01  # nearest to the columns that fill no bundle
    expected = np.linalg.norm(queries[:, None] - pool, axis=2).argsort(1)[:, :7]
    assert (measures.nearest_neighbours(queries, pool, 7, "euclidean").indices == expected).all()


def _clustered(rng, rows, spread):
    centres = np.random.default_rng(1).normal(size=(200, 24))
    return torch.tensor(centres[rng.integers(200, size=rows)] + spread * rng.normal(size=(rows, 24))).float()


@pytest.mark.parametrize(("spread", "least", "most"), [(1, 0.9, 1), (0.33, 0.05, 0.95), (0.02, 0, 0)])
def test_screening_is_exact_where_certain_and_otherwise_searches_in_full(spread, least, most, monkeypatch):
    rng = np.random.default_rng(0)
    queries, pool = _clustered(rng, 1100, spread), _clustered(rng, 17_000, spread)
    expected = NearestNeighbors(n_neighbors=9).fit(pool.double()).kneighbors(queries.double())[0]
    found, sure = search.screen(queries, pool, 9)
    assert least <= sure.float().mean() <= most
    np.testing.assert_allclose(search.distances_to(queries, pool, found)[sure], expected[sure], rtol=1e-5)
    monkeypatch.setattr(search, "BFLOAT16_IS_FAST", True)
    np.testing.assert_allclose(measures.nearest_neighbours(queries, pool, 9, "euclidean").distances, expected, 1e-3)


def test_a_large_offset_changes_no_neighbour():
    x = np.random.default_rng(0).integers(0, 10, (200, 4)).astype(np.float32)
    before, after = (measures.nearest_neighbours(v, v, 5, "euclidean") for v in (x, x + np.float32([32090, 0, 0, 0])))
    assert (before.indices == after.indices).all()


def test_a_query_is_excluded_by_row_number_and_its_duplicate_is_kept():
    x = torch.tensor([[1.0, 0], [1, 0], [0, 1], [-1, 0.2], [0.1, -1]])
    found = nearest_others(x, 2)
    assert found[:2, 0].tolist() == [1, 0]
    assert not (found == torch.arange(5)[:, None]).any()
    assert not (nearest_others(torch.ones(9, 2), 2) == torch.arange(9)[:, None]).any()


@pytest.mark.parametrize(
    "call",
    [
        lambda x: nearest_others(x, 5),
        lambda x: measures.nearest_neighbours(x, x, 10),
        lambda x: measures.nearest_neighbours(x, x, 1, "manhattan"),
        lambda x: measures.nearest_neighbours(x, x[:, :3], 1),
        lambda x: measures.nearest_neighbours(0 * x, x, 1),
    ],
)
def test_impossible_searches_are_refused(call):
    with pytest.raises(RepanaError):
        call(torch.eye(5))


@pytest.mark.parametrize("arrange", [lambda t: t, lambda t: t.T.contiguous().T, lambda t: t.repeat(1, 2)[:, :256]])
def test_the_fast_product_is_a_float32_product_in_any_layout(arrange):
    a, b = torch.randn(2, 600, 256, generator=torch.Generator().manual_seed(0))
    exact = a.double() @ b.double().T + b[:, 0]
    assert (inner(arrange(a), arrange(b), b[:, 0]) - exact).abs().max() < 2e-4
    assert (torch.cat(list(inner_each(arrange(a).split(140), arrange(b), b[:, 0]))) - exact).abs().max() < 2e-4
