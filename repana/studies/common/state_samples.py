"""The samples of token states and summary states whose geometry is measured.

A *summary state* is the one state that stands for a whole example, such as that of [CLS].
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from repana.options import MODEL_POOLING
from repana.store.sites import Layer
from repana.store.thinning import StateRequest
from repana.studies.common.sentences import choose_pooling
from repana.studies.subject import Subject

SAMPLE_TITLES = {"sentences": "Summary states", "tokens": "Token states"}
"""The title of each sample, by its name in the `group` column. That name is `sentences` for every modality."""
_POOLING_PHRASES = {
    "cls": "first token, [CLS],",
    "mean": "mean",
    "last": "last token",
    MODEL_POOLING: "model's embedding",
}


@dataclass(frozen=True)
class StateSample:
    """The tokens or examples that one `group` of a result table is about."""

    name: str
    read: Callable[[Layer], Tensor]
    """Returns their states in a layer."""
    groups: np.ndarray
    """The jackknife group of each."""
    description: str = ""
    is_first: np.ndarray | None = None
    """Whether each token is the first of its example, if some are and some are not."""
    columns: dict[str, Any] = field(default_factory=dict)
    """Extra columns for its result rows."""
    pooling: str | None = None
    """How summary states were pooled."""
    examples: np.ndarray | None = None
    """The example of each token. Summary states have none, since no two share an example."""

    @property
    def pooling_column(self) -> dict[str, str]:
        """The result column that names the pooling. Token states have none."""
        return {"pooling": self.pooling} if self.pooling else {}


def state_samples(subject: Subject, pooling: str | None = None) -> list[StateSample]:
    """Return a sample of token states, unless the store is pooled, and a sample of summary states."""
    samples = []
    if not subject.stack.poolings:
        rows = sampled_tokens(subject)
        is_first = subject.tokens["position"].to_numpy()[rows] == 0
        description = subject.modality.token.count(len(rows))
        details = {"description": description, "is_first": is_first if 0 < is_first.mean() < 1 else None}
        samples.append(token_sample(subject, "tokens", rows, **details))
    chosen, examples = summary_pooling(subject, pooling), distinct_examples(subject)
    summaries = StateSample(
        "sentences",
        lambda layer: subject.states.pooled(layer, chosen)[examples],
        subject.sampler.example_groups[examples],
        f"{len(examples):,} different {subject.modality.example.plural} (the {_POOLING_PHRASES[chosen]} of each)",
        pooling=chosen,
    )
    return [*samples, summaries]


def samples_request(subject: Subject, layers: Sequence[Layer]) -> StateRequest:
    """Return the states that the `state_samples` for the user's pooling read in some layers."""
    return StateRequest(layers, sampled_tokens(subject), [summary_pooling(subject, subject.options.pool)])


def token_sample(subject: Subject, name: str, rows: np.ndarray, **details: Any) -> StateSample:
    """Return the sample that consists of the given token rows."""
    groups, examples = subject.sampler.token_groups[rows], subject.columns.example_of_row[rows]
    return StateSample(name, lambda layer: subject.states(layer, rows), groups, examples=examples, **details)


def sampled_tokens(subject: Subject) -> np.ndarray:
    """Sample tokens for the geometry measures, and return their row numbers."""
    return subject.draw(subject.ordinary, subject.budget.geometry_states, "geometry tokens")


def distinct_examples(subject: Subject) -> np.ndarray:
    """Draw examples without repeats, since a repeated example would look like a collapse of the space."""
    distinct = np.unique(subject.columns.original_of_example)
    return subject.draw(distinct, subject.budget.geometry_states, "geometry sentences")


def summary_pooling(subject: Subject, wanted: str | None = None) -> str:
    """Choose the pooling of summary states: the wanted one, the model's own, [CLS] or the mean."""
    return choose_pooling(subject, wanted, "cls" if subject.columns.has_cls else "mean")


def describe_samples(subject: Subject, samples: list[StateSample]) -> str:
    """Return the sentence that gives the sample sizes in a caption."""
    return " and ".join(sample.description for sample in samples) + f".{subject.states.scaling_note}"


def sample_noun(subject: Subject, name: str) -> str:
    """Return what captions call a sample's members. Tables call them `sentences` and `tokens` in every modality."""
    return subject.modality.example.plural if name == "sentences" else subject.modality.token.plural
