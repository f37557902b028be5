"""Phrases that recur in the captions and messages of many studies."""

from repana._utils.errors import option
from repana.measures.jackknife import GROUPS
from repana.modalities.base import Modality


def bands(modality: Modality) -> str:
    """Return the caption sentence that explains the interval bands."""
    return f"Bands are 95% jackknife intervals over {GROUPS} groups of {modality.example.plural}."


def more_data() -> str:
    """Return the hint for a study that has too little data."""
    return f"Use a larger corpus, or raise {option('max_tokens')}."


def pooled_only() -> str:
    """Return the reason for skipping an analysis of token states on a pooled store."""
    return f"The store holds pooled states only. Capture without {option('pool')}."


def swapped_chance(modality: Modality) -> str:
    """Return the caption sentence that explains a chance level from `Sampler.pairing`."""
    return f"Chance is the same measure with whole {modality.example.plural} swapped on one side."
