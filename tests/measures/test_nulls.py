"""The shuffles and the noise behind chance levels, and the measures that refuse or warn of a meaningless value."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from repana import RepanaError, measures
from repana.measures.chance.noise import Noise
from repana.measures.chance.shuffles import donor_rows, swap_blocks

SIZES = st.lists(st.integers(1, 9), min_size=1, max_size=30)


def blocks_of(sizes, rng):
    return rng.permutation(np.repeat(3 * np.arange(len(sizes)), sizes))


@given(SIZES, st.integers(0, 99))
def test_swapping_is_a_permutation(sizes, seed):
    rng = np.random.default_rng(seed)
    assert sorted(swap_blocks(blocks_of(sizes, rng), rng)) == list(range(sum(sizes)))


@given(SIZES, st.integers(0, 99))
def test_a_block_is_swapped_whole_with_another_of_its_size(sizes, seed):
    rng = np.random.default_rng(seed)
    blocks = blocks_of(2 * sizes, rng)
    partners = blocks[swap_blocks(blocks, rng)]
    assert (partners != blocks).all() and len(set(zip(blocks, partners, strict=True))) == 2 * len(sizes)


def test_blocks_of_unique_sizes_are_never_paired_with_themselves():
    rng = np.random.default_rng(0)
    blocks = blocks_of(range(100, 111), rng)
    assert (blocks[swap_blocks(blocks, rng)] != blocks).all()


def test_donors_are_distinct_and_mostly_from_one_block():
    rng = np.random.default_rng(0)
    blocks, pool = blocks_of([3] * 200, rng), blocks_of([20] * 200, rng)
    donors = donor_rows(blocks, pool, rng)
    assert len(set(donors)) == len(blocks) and len(set(zip(blocks, pool[donors], strict=True))) < 1.2 * 200


@pytest.mark.parametrize("centred", [False, True])
def test_the_expected_geometry_of_noise_is_that_of_its_draws(centred):
    noise, rng = Noise(np.repeat(np.arange(10), 20), 32, 0.6), np.random.default_rng(0)
    draws = [noise.draw(rng) for _ in range(100)]
    assert np.mean([Noise.like(draw, noise.blocks).correlation for draw in draws]) == pytest.approx(0.6, abs=0.06)
    found = np.mean([measures.uniformity(draw - centred * draw.mean(0)) for draw in draws])
    independent = Noise(np.arange(200), 32, 0).uniformity(centred)
    assert abs(found - noise.uniformity(centred)) < 0.35 * abs(found - independent)


def test_continuous_values_are_not_labels_but_repeated_floats_are():
    a, b = np.random.default_rng(0).normal(size=(2, 1000))
    with pytest.raises(RepanaError, match="continuous values"):
        measures.mutual_information(a, b)
    for rounded in (a.round(2), torch.tensor(a).bfloat16()):
        with pytest.raises(RepanaError, match="continuous values"):
            measures.mutual_information(rounded, b > 0)
    assert measures.mutual_information(1.0 * (a > 0), 0.5 * (b > 0)) == measures.mutual_information(a > 0, b > 0)


def test_cka_warns_where_it_is_high_by_chance_and_the_debiased_form_is_not():
    x, y = np.random.default_rng(0).normal(size=(2, 50, 768))
    with pytest.warns(UserWarning, match="debiased=True"):
        assert measures.cka(x, y) > 0.9
    assert abs(measures.cka(x, y, debiased=True)) < 0.1


@pytest.mark.parametrize("scale", [2.0**66, 2.0**-66])
def test_clusters_and_neighbours_of_huge_and_tiny_rows_are_those_of_the_unscaled_rows(scale):
    x = torch.randn(300, 8, generator=torch.Generator().manual_seed(0))
    assert torch.equal(measures.kmeans(x * scale, 5).labels, measures.kmeans(x, 5).labels)
    assert torch.equal(*(measures.nearest_neighbours(rows, rows, 3).indices for rows in (x * scale, x)))
