"""Foresee which studies will be skipped, so that the user learns of it before any states are captured."""

from dataclasses import asdict, replace

import numpy as np

from repana.extraction.reruns.head import NoHead
from repana.pipeline.options import Settings
from repana.studies import Need, Skip, Study
from repana.studies.subject import Subject


def unmet_need(study: Study, subject: Subject, settings: Settings) -> str | None:
    """Return why a study's declared needs or its own check rule it out for a subject, or None if they do not."""
    return study.skip_reason(replace(subject.preview(), options=asdict(settings)))


def foreseen_skip(study: Study, subject: Subject, settings: Settings) -> str | None:
    """Return why a study will be skipped, or None if it may run. The subject's store needs only its tables."""
    if reason := unmet_need(study, subject, settings):
        return reason
    try:
        if Need.HEAD in study.needs and subject.replay:
            subject.replay.load_head()
        if _can_draw_sample(study, subject):
            assert study.reads is not None
            subject.sinks.found = np.zeros(0, dtype=int)  # Finding them needs states, and can only shrink the sample.
            with subject.using(subject.options.updated(**study.parameters)):
                next(iter(study.reads(subject)), None)
    except (Skip, NoHead) as skip:
        return str(skip)
    return None


def _can_draw_sample(study: Study, subject: Subject) -> bool:
    """Return whether the study can draw its first sample now, which shows whether the corpus has enough for it."""
    # A second stack may take its settings from the first one's rows, which do not exist yet.
    awaits_settings = study.matches_first_model and subject.stack.name != subject.store.stacks[0]
    reads_tokens = subject.modality.has_words and not subject.stack.poolings
    return study.reads is not None and reads_tokens and not awaits_settings
