"""What a study tells the report about itself. It is saved in `run.json`, so redrawing needs no study's code."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal


class Question(StrEnum):
    """The sections of a report, in their order."""

    MODELS = "How do the models compare?"
    TASKS = "Which layer should I use?"
    TOKENS = "What does each layer keep about its tokens?"
    BLOCKS = "Which blocks do the work?"
    SHAPE = "How do the states fill their space?"
    ATTENTION = "How do the tokens affect each other?"
    PREDICTIONS = "What does the model predict, and from which layer on?"
    OTHER = "What else was measured?"


@dataclass(frozen=True)
class Headline:
    """A finding that a study offers for the report's summary. A `rule` tests it and fills in its claim.

    | `rule` | Tests | Fields of `claim` |
    |---|---|---|
    | trend | Whether a curve rises or falls | `{trend}`, which is made from `verbs` |
    | layers, blocks | Which layers or blocks are highest and lowest | `{highest}`, `{lowest}` |
    | best | Which layer scores best, and whether it beats chance | `{label}`. The claim only names the task. |
    | above | Whether some row exceeds `threshold` | `{highest}`, which is made from `place` |
    | reaches | The same, for the first such row | The same |
    | models | Which models are highest and lowest at the output | `{highest}`, `{lowest}` |
    | match | Whether the most similar layers of two models beat chance | `{models}`, `{highest}` |
    """

    measure: str
    """A regular expression. The first panel of each chart whose measure matches it is tested."""
    rule: Literal["trend", "layers", "blocks", "best", "above", "reaches", "models", "match"]
    claim: str
    quantity: str
    """What the numbers are, in a few words. It also labels the measure's row in the overview."""
    priority: int
    """The summary takes the lowest first."""
    group: str = ""
    """If set, the panel must have this group."""
    verbs: tuple[str, str] = ("rises", "falls")
    threshold: float = 0.0
    place: str = ""
    """Names a row, from its columns and from `{place}`, its layer."""
    figure: str = ""
    """The figure to link to, if the run has it, in place of the one that was tested."""


@dataclass(frozen=True)
class About:
    """A study's section of the report, its candidates for the summary, and its part of the methods paragraph."""

    question: str = Question.OTHER
    methods: Mapping[str, str] = field(default_factory=dict)
    """Sentences, each under a regular expression. One is used if a measure in the study's table matches.

    `[@key]` cites an entry of `report/paper/library.bib`.
    """
    headlines: tuple[Headline, ...] | None = None
    """With None, the study's first chart gives a finding in general words."""

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> "About":
        """Rebuild a description from its saved form."""
        saved = content.get("headlines")
        headlines = None if saved is None else tuple(Headline(**{**one, "verbs": tuple(one["verbs"])}) for one in saved)
        return cls(content.get("question", Question.OTHER), content.get("methods", {}), headlines)
