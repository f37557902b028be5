"""The option values that a study sees."""

from collections.abc import Iterable, Mapping
from copy import copy
from typing import Any

from repana._utils.errors import RepanaError
from repana.options import StudyOptions, declarations, resolve

OPTION_NAMES = (*declarations(StudyOptions), "reference")
"""The options that a study can declare. `reference` is the label of the reference model."""
SEED = ("seed",)
"""The option behind `subject.draw`, `subject.rng` and the jackknife groups."""
SEED_AND_SCALING = ("seed", "standardize")
"""The options of a study that also reads `subject.states`."""
TOKEN_OPTIONS = (*SEED_AND_SCALING, "keep_sinks")
"""The options of a study that also reads `subject.ordinary`."""
GROUP_OPTIONS = ("group_by", "frequency_bands")
"""The options of a study that calls `groupings`."""


class Options:
    """Validated option values, read as attributes. Missing ones get their defaults, and other keys are ignored.

    A saved table is reused while the options that its study declares are unchanged. A study is therefore given a
    restricted copy, which raises an error on any other option, so that no table can silently go stale.

    >>> Options({"words": "is,are"}).restricted("projection", ["words"]).words
    ('is', 'are')
    """

    def __init__(self, values: Mapping[str, Any]) -> None:
        given = {name: values[name] for name in declarations(StudyOptions) if name in values}
        self._values = resolve(given, StudyOptions) | {"reference": values.get("reference")}
        self._study = ""
        self._declared: frozenset[str] | None = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._values:
            raise AttributeError(f"There is no study option {name!r}.")
        if self._declared is not None and name not in self._declared:
            raise RepanaError(
                f"The study {self._study} reads the option {name!r} without declaring it.",
                hint="Add it to the study's `options`.",
            )
        return self._values[name]

    def restricted(self, study: str, declared: Iterable[str]) -> "Options":
        """Return a copy on which only the declared options can be read."""
        view = copy(self)
        view._study, view._declared = study, frozenset(declared)
        return view

    def updated(self, **values: Any) -> "Options":
        """Return a copy with some values changed or added."""
        view = copy(self)
        view._values = self._values | values
        return view
