"""What the studies that mask or replace tokens share."""

from repana.studies.subject import Subject

MASK_RATE = 0.15
"""The share of tokens that are altered in one pass, as in BERT's training."""


def mask_id(subject: Subject) -> int | None:
    """Return the id of the mask token, or None unless the subject has a masked language model that it can run."""
    return None if subject.replay is None else subject.replay.mask_id
