"""A recipe's corpora, read once, and its examples, prepared once for all recipes that would prepare them alike."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any

from repana.corpus.sentence import Corpus
from repana.errors import RepanaError
from repana.training import corpora
from repana.training.contrast import Contrast
from repana.training.images import MaskedPatches
from repana.training.molecules import Property
from repana.training.recipe import Recipe
from repana.training.task import ExampleTask

FEWEST_HELD_OUT = 10
_PREPARING_KEYS = ("objective", "init", "max_length", "batch_size", "image_size", "patch_size", "mask_ratio")
_TASKS: dict[str, Callable[[Recipe, Corpus, Corpus], ExampleTask[Any]]] = {
    "text": Contrast,
    "images": MaskedPatches,
    "molecules": Property,
}


class Material:
    def __init__(self, recipe: Recipe) -> None:
        self.corpus, self.valid = corpora.read(recipe)
        self._tasks: dict[tuple[Any, ...], ExampleTask[Any]] = {}

    @cached_property
    def parts(self) -> tuple[Corpus, Corpus]:
        """What is trained on, and what is held out."""
        return corpora.split(self.corpus, self.valid)

    def task(self, recipe: Recipe) -> ExampleTask[Any]:
        key = tuple(getattr(recipe, name) for name in _PREPARING_KEYS)
        if key not in self._tasks:
            self._tasks[key] = _TASKS[recipe.domain](recipe, *self.parts)
        task = copy.copy(self._tasks[key])
        task.recipe = recipe
        if len(task.train) < 2 or len(task.valid) < FEWEST_HELD_OUT:
            raise RepanaError(
                f"{self.corpus.name}: gives {len(task.train)} examples to train on and {len(task.valid)} to hold out, "
                f"and needs 2 and {FEWEST_HELD_OUT}. Add some, or give --valid."
            )
        return task
