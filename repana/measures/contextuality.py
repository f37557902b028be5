"""How much the state of a word depends on its context (Ethayarajh 2019). A zero state has cosine 0 with any other."""

import math

import numpy as np
import torch
from torch import Tensor

from repana.measures import jackknife
from repana.measures.arrays import directions, safe_scale


def gram_matrices(occurrences: Tensor) -> Tensor:
    """Return the (words, k, k) inner products among the (words, k, width) states of each word, up to one factor."""
    scaled = occurrences if (scale := safe_scale(occurrences)) == 1 else occurrences * scale
    return (scaled @ scaled.mT).double()


def self_similarity(grams: Tensor) -> Tensor:
    """Return each word's mean cosine between different occurrences, from (..., k, k) Gram matrices."""
    count, lengths = grams.shape[-1], grams.diagonal(dim1=-2, dim2=-1).sqrt()
    cosines = (grams / lengths[..., None] / lengths[..., None, :]).nan_to_num(0, 0, 0)
    return cosines.triu(1).sum((-2, -1)) / math.comb(count, 2)


def max_explained_variance(grams: Tensor) -> Tensor:
    """Return each word's largest squared singular value over their sum, from (..., k, k) Gram matrices.

    The occurrences are not centred, so it is the share of their squared norm that one static vector can explain. It is
    at least 1 / k, or 0 if they are all zero.
    """
    squares = torch.linalg.eigvalsh(grams)
    return (squares[..., -1] / squares.sum(-1)).nan_to_num(0)


def without_each_occurrence(grams: Tensor) -> Tensor:
    """Return the (words, k, k - 1, k - 1) Gram matrices in which each occurrence is left out in turn."""
    count = grams.shape[-1]
    others = torch.tensor([[index for index in range(count) if index != left_out] for left_out in range(count)])
    return grams[:, others[:, :, None], others[:, None, :]]


def replicates_over_occurrences(values: np.ndarray, left_out: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return jackknife replicates of a mean over words, each of which is measured on k occurrences.

    Simply removing a group would leave some words with fewer occurrences, which by itself raises the explained
    variance. So each replicate adds up how far its group's occurrences move their words, compared with the word's other
    occurrences. The factors give these sums the variance of a delete-one jackknife within each word.

    Args:
        values: (words,) each word's value.
        left_out: (words, k) its value without each occurrence.
        groups: (words, k) the jackknife group of each occurrence.
    """
    words, count = left_out.shape
    effects = (left_out - left_out.mean(1, keepdims=True)) * math.sqrt((count - 1) / count) / words
    shifts = np.bincount(groups.ravel(), effects.ravel(), jackknife.GROUPS) * jackknife.GROUPS / (jackknife.GROUPS - 1)
    return values.mean() + np.array([0, *shifts])


def intra_sentence_similarity(states: Tensor, labellings: Tensor) -> Tensor:
    """Return each sentence's mean cosine between its tokens and their mean.

    Args:
        states: (tokens, width) states.
        labellings: (labellings, tokens) ways to assign the tokens to sentences, which are numbered from 0.

    Returns:
        (labellings, sentences) values.
    """
    scaled, units, count = states * safe_scale(states), directions(states), int(labellings.max()) + 1
    values = []
    for sentences in labellings:
        sums, unit_sums = (x.new_zeros(count, x.shape[1]).index_add_(0, sentences, x) for x in (scaled, units))
        values.append((directions(sums) * unit_sums).sum(1).double() / sentences.bincount(minlength=count))
    return torch.stack(values)
