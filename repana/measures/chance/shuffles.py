"""Shuffles that break a pairing of rows but keep the dependence between the rows of one block, such as a sentence.

A shuffle of single rows also removes that dependence. Estimators such as mutual information and PWCCA then have less
bias than they have on the real rows, and their chance level comes out too low.
"""

import numpy as np


def swap_blocks(blocks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a permutation that pairs the rows of each block with the rows of another block of the same size.

    Blocks whose size is unique are laid end to end, and shifted by the length of the longest. If one of them holds
    more than half of those rows, some of its rows are paired with each other.

    >>> blocks = np.array([7, 7, 9, 9])
    >>> blocks[swap_blocks(blocks, np.random.default_rng(0))].tolist()
    [9, 9, 7, 7]
    """
    _, block_of_row, sizes = np.unique(blocks, return_inverse=True, return_counts=True)
    kinds = np.where(np.bincount(sizes)[sizes] > 1, sizes, 0)  # 0 stands for every unique size
    if (kinds == 0).sum() == 1 and len(sizes) > 1:  # a single odd block joins the blocks that are closest in size
        others = np.unique(kinds[kinds > 0])
        kinds[kinds == others[np.abs(others - sizes[kinds == 0]).argmin()]] = 0
    order, partners = _in_random_blocks(block_of_row, rng), np.empty(len(blocks), dtype=int)
    for kind in np.unique(kinds):
        rows = order[kinds[block_of_row[order]] == kind]
        partners[rows] = np.roll(rows, min(sizes[kinds == kind].max(), max(1, len(rows) // 2)))
    return partners


def permute_blocks(blocks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a uniform draw from the permutations that map each block onto a block of its size, possibly itself.

    These permutations form a group, which an exact permutation test needs. Those of `swap_blocks` do not.

    >>> blocks = np.array([7, 7, 7, 9, 9])
    >>> blocks[permute_blocks(blocks, np.random.default_rng(0))].tolist()
    [7, 7, 7, 9, 9]
    """
    _, block_of_row, sizes = np.unique(blocks, return_inverse=True, return_counts=True)
    size_of_row, shuffled = sizes[block_of_row], _in_random_blocks(block_of_row, rng)
    partners = np.empty(len(blocks), dtype=int)
    partners[np.lexsort((block_of_row, size_of_row))] = shuffled[size_of_row[shuffled].argsort(kind="stable")]
    return partners


def donor_rows(blocks: np.ndarray, donor_blocks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Give each row a different row of a larger pool, so that the rows of one block mostly draw from one block.

    Args:
        blocks: The block of each row that needs a donor.
        donor_blocks: The block of each row of the pool. If there are too few, donors are used several times.
        rng: The source of randomness.

    Returns:
        An index into the pool for each row.
    """
    _, block_of_row, sizes = np.unique(blocks, return_inverse=True, return_counts=True)
    pool, order = _in_random_blocks(donor_blocks, rng), _in_random_blocks(block_of_row, rng)
    # Each block takes a run of consecutive donors, and the spare donors fill random gaps between the runs.
    gaps = np.zeros(len(blocks), dtype=int)
    starts = np.flatnonzero(np.diff(block_of_row[order], prepend=-1))
    gaps[starts] = rng.multinomial(max(0, len(pool) - len(blocks)), np.full(len(sizes), 1 / len(sizes)))
    donors = np.empty(len(blocks), dtype=int)
    donors[order] = pool[(np.arange(len(blocks)) + gaps.cumsum()) % len(pool)]
    return donors


def _in_random_blocks(blocks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the rows block by block, with the blocks and the rows of each block in random order."""
    distinct, block_of_row = np.unique(blocks, return_inverse=True)
    return np.lexsort((rng.random(len(blocks)), rng.permutation(len(distinct))[block_of_row]))
