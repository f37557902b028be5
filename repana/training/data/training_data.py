"""A recipe's corpora, read once, and its examples, prepared once for all recipes that would prepare them alike."""

import copy
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from repana._utils.errors import RepanaError
from repana.corpus.load import load_corpus
from repana.corpus.sentence import Corpus
from repana.training.data import corpora
from repana.training.objectives.mae import MaskedPatches
from repana.training.objectives.property import Property
from repana.training.objectives.simcse import Contrast
from repana.training.objectives.task import ExampleTask
from repana.training.recipe import Recipe

FEWEST_HELD_OUT = 10
_PREPARING_KEYS = ("objective", "init", "max_length", "batch_size", "image_size", "patch_size", "mask_ratio")
_TASKS: dict[str, Callable[[Recipe, Corpus, Corpus], ExampleTask[Any]]] = {
    "text": Contrast,
    "images": MaskedPatches,
    "molecules": Property,
}


class Material:
    def __init__(self, recipe: Recipe, scratch: Path | None = None) -> None:
        """In `scratch`, recipes that tokenise alike leave their token ids for each other."""
        self.scratch, self.tokenised = scratch, dict[str, dict[str, Any]]()
        self.corpus, self.valid = corpora.read(recipe)
        self.anchors = None if recipe.anchors is None else load_corpus(recipe.anchors)
        self.tokenizers: dict[tuple[Any, ...], Any] = {}
        self._tasks: dict[tuple[Any, ...], ExampleTask[Any]] = {}

    @cached_property
    def parts(self) -> tuple[Corpus, Corpus]:
        """What is trained on, and what is held out."""
        return corpora.split(self.corpus, self.valid)

    def task(self, recipe: Recipe) -> ExampleTask[Any]:
        key = tuple(getattr(recipe, name) for name in _PREPARING_KEYS)
        self._require(*(part.size for part in self.parts))
        if key not in self._tasks:
            self._tasks[key] = _TASKS[recipe.domain](recipe, *self.parts)
        task = copy.copy(self._tasks[key])
        task.recipe = recipe
        self._require(len(task.train), len(task.valid))
        task.check()
        return task

    def _require(self, train: int, held_out: int) -> None:
        if train < 2 or held_out < FEWEST_HELD_OUT:
            more = "molecules of other scaffolds" if self.corpus.domain == "molecules" else "some"
            raise RepanaError(
                f"{self.corpus.name}: gives {train} examples to train on and {held_out} to hold out, "
                f"and needs 2 and {FEWEST_HELD_OUT}. Add {more}, or give --valid."
            )
