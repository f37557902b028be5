"""Load a recipe's corpora once, and share the prepared data between recipes that use the same corpora."""

import copy
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from repana._utils.errors import RepanaError, option
from repana.corpus.load import load_corpus
from repana.corpus.sentence import Corpus
from repana.modalities import modality_named
from repana.training.data import corpora
from repana.training.objectives.mae import MaskedAutoencoderTask
from repana.training.objectives.property import PropertyTask
from repana.training.objectives.simcse import SimCSETask
from repana.training.objectives.task import ExampleTask
from repana.training.recipe import Recipe

MIN_HELD_OUT = 10
_KEYS_AFFECTING_EXAMPLES = ("objective", "init", "max_length", "batch_size", "image_size", "patch_size", "mask_ratio")
_TASKS: dict[str, Callable[[Recipe, Corpus, Corpus], ExampleTask[Any]]] = {
    "simcse": SimCSETask,
    "simcse-supervised": SimCSETask,
    "mae": MaskedAutoencoderTask,
    "property": PropertyTask,
}


class TrainingData:
    """A recipe's corpora, with caches of the tokenizers, token ids and examples made from them."""

    def __init__(self, recipe: Recipe, scratch: Path | None = None) -> None:
        """Load the corpora. If `scratch` is given, token ids are cached in that folder for later recipes."""
        self.scratch = scratch
        self.token_records: dict[str, dict[str, Any]] = {}
        self.corpus, self.valid = corpora.read(recipe)
        self.anchors = None if recipe.anchors is None else load_corpus(recipe.anchors)
        self.tokenizers: dict[tuple[Any, ...], Any] = {}
        self._tasks: dict[tuple[Any, ...], ExampleTask[Any]] = {}

    @cached_property
    def parts(self) -> tuple[Corpus, Corpus]:
        """The training corpus and the held-out corpus."""
        return corpora.split(self.corpus, self.valid)

    def task(self, recipe: Recipe) -> ExampleTask[Any]:
        """Return the task for a simcse, mae or property recipe, reusing examples that were already prepared."""
        key = tuple(getattr(recipe, name) for name in _KEYS_AFFECTING_EXAMPLES)
        self._check_sizes(*(part.size for part in self.parts))
        if key not in self._tasks:
            self._tasks[key] = _TASKS[recipe.objective](recipe, *self.parts)
        task = copy.copy(self._tasks[key])
        task.recipe = recipe
        self._check_sizes(len(task.train), len(task.valid))
        task.check()
        return task

    def _check_sizes(self, train: int, held_out: int) -> None:
        """Raise an error if there are too few training or held-out examples."""
        if train < 2 or held_out < MIN_HELD_OUT:
            raise RepanaError(
                f"{self.corpus.name}: has {train} examples to train on and {held_out} to hold out, "
                f"but needs 2 and {MIN_HELD_OUT}.",
                hint=f"Add more varied {modality_named(self.corpus.domain).example.plural}, or give {option('valid')}.",
            )
