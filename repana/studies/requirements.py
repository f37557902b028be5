"""The vocabulary in which a study declares what it needs, and what a planner knows before any capture."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any

from repana._utils.errors import on_command_line, option
from repana.modalities.base import Modality
from repana.store.sites import Layer


class Need(StrEnum):
    """Something that a study cannot run without."""

    TOKEN_STATES = auto()
    NUMBERED_LAYER = auto()
    LIVE_MODEL = auto()
    HEAD = auto()
    """The language head. The table then depends on its weights, which a store's identity leaves out."""
    PROPERTY_HEAD = auto()
    LANGUAGE = auto()
    MODELS = auto()
    """Several models. The study runs after all of them are captured, on the first stack of each."""
    REFERENCE = auto()
    TRANSLATIONS = auto()
    SUPERSENSES = auto()
    SCORED_PAIRS = auto()
    TREES = auto()

    def description(self) -> str:
        """Return a phrase that completes "The study needs ..."."""
        compare = "repana compare" if on_command_line() else "repana.compare"
        return {
            Need.TOKEN_STATES: "the state of every token",
            Need.NUMBERED_LAYER: "a numbered layer",
            Need.LIVE_MODEL: "the model itself",
            Need.HEAD: "a language model",
            Need.PROPERTY_HEAD: "a model that predicts a property",
            Need.LANGUAGE: "text",
            Need.MODELS: compare,
            Need.REFERENCE: f"{compare} with {option('reference')}",
            Need.TRANSLATIONS: "a checkpoint, and a corpus with translations, such as ud-pud",
            Need.SUPERSENSES: "words with supersenses, as in semcor",
            Need.TREES: "a treebank with heads, such as ud-ewt (an older release's store has none: capture it again)",
            Need.SCORED_PAIRS: "pairs with a score, as in stsb; name their columns with "
            f"{option('pair')} and {option('label')}",
        }[self]

    def allows(self, modality: Modality) -> bool:
        """Return whether a model of this modality could meet the need."""
        return {
            Need.LANGUAGE: modality.has_words,
            Need.HEAD: modality.has_language_head,
            Need.PROPERTY_HEAD: modality.has_property_head,
        }.get(self, True)


CONDITIONS = frozenset(
    {Need.MODELS, Need.REFERENCE, Need.TRANSLATIONS, Need.SUPERSENSES, Need.SCORED_PAIRS, Need.TREES}
)
"""A study that lacks one of these is left out of a run. A study that lacks another need is reported as skipped."""
TOKEN_LAYERS = frozenset({Need.TOKEN_STATES, Need.NUMBERED_LAYER})
"""The needs of a study that reads token states layer by layer."""


class Cost(StrEnum):
    """How long a study takes compared with the others. A training series leaves out `HIGH` ones by default."""

    LOW = auto()
    MEDIUM = auto()
    HIGH = auto()


class Pooling(StrEnum):
    """How well a study that does not need token states works on a store of pooled states."""

    ENOUGH = auto()
    """Pooled states are all that it should make a run capture."""
    FOR_EXAMPLE_LABELS = auto()
    """Pooled states are enough when the user asks only about labels of whole examples."""
    PARTIAL = auto()
    """It runs on pooled states, but part of its table is about tokens."""


@dataclass(frozen=True)
class Preview:
    """What is known about a run before any states are captured. A field that is None is unknown and not checked.

    Attributes:
        modality: The kind of input.
        options: The options of the run. A study's `check` gets them as `Options`.
        layers: The chosen layers.
        has_model: Whether the model can be run, which a bare store does not allow.
        pooled: Whether the store holds pooled states only.
        num_examples: The number of distinct examples.
        word_columns: The names of the word-level labels.
        example_columns: The names of the example-level columns.
    """

    modality: Modality
    options: Any
    layers: Sequence[Layer] | None = None
    has_model: bool = True
    pooled: bool = False
    num_examples: int | None = None
    word_columns: Collection[str] | None = None
    example_columns: Collection[str] | None = None

    def has_too_few_layers(self, count: int, lowest: int = 0) -> bool:
        """Return whether fewer than `count` numbered layers, from `lowest` up, are known to be chosen."""
        if self.layers is None:
            return False
        return sum(isinstance(layer, int) and layer >= lowest for layer in self.layers) < count
