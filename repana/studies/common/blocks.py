"""Helpers for the studies that run the model's blocks again."""

import numpy as np
import pandas as pd

from repana._utils.errors import option
from repana.measures.jackknife import GROUPS
from repana.studies.base import Findings, Skip
from repana.studies.requirements import Preview
from repana.studies.subject import Subject


def require_a_block(preview: Preview) -> None:
    """Skip a study unless a block was chosen."""
    if preview.has_too_few_layers(1, lowest=1):
        raise Skip(f"Layer 0 comes before any block. Add a higher one to {option('layers')}.")


def blocks_with_attention(subject: Subject, findings: Findings) -> list[int]:
    """Return the chosen blocks whose attention can be reached, and record those of a hybrid model that have none."""
    assert subject.replay is not None
    chosen = [layer for layer in subject.layers if layer]
    layers = [layer for layer in chosen if layer in subject.replay.attention_layers]
    if not layers:
        raise Skip(str(subject.replay.explain_missing_attention(chosen)))
    if others := [str(layer) for layer in chosen if layer not in layers]:
        findings.omissions.append(f"the blocks without attention between tokens: {', '.join(others)}.")
    return layers


def draw_examples(subject: Subject, sizes: pd.Series, tokens: int, purpose: str) -> np.ndarray:
    """Draw whole examples until they have `tokens` tokens, taking the jackknife groups in turn and each at least once.

    Args:
        subject: The subject whose examples are drawn.
        sizes: The number of tokens that each candidate would contribute, indexed by example.
        tokens: The size of the sample.
        purpose: The name of the random stream.
    """
    examples = subject.draw(sizes.index.to_numpy(), len(sizes), purpose)
    groups = pd.Series(subject.sampler.example_groups[examples])
    examples = examples[np.argsort(groups.groupby(groups).cumcount().to_numpy(), kind="stable")]
    return examples[: max(GROUPS, int(np.searchsorted(sizes[examples].cumsum(), tokens)) + 1)]
