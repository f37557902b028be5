"""The command-line settings for one recipe."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from repana._utils.errors import RepanaError


@dataclass(frozen=True)
class Request:
    """Which experiment to run, at which size, and with what changes."""

    recipe: str
    preset: str
    runs: Path
    files: Sequence[tuple[str, str]] = ()
    """Aligned files to train on instead of the preset's corpora."""
    languages: tuple[str, str] = ("en", "de")
    changes: Mapping[str, Any] = field(default_factory=dict)
    """Training recipe keys to override for every model."""
    comparisons: Sequence[str] = ()
    """The sepnorm comparisons to run. The others keep their tables. If empty, all are run."""
    workers: int = 1
    """How many models are trained or measured at once."""

    def refuse_changes(self, fixed_keys: Iterable[str]) -> None:
        """Raise an error if the user tried to set a key that the experiment sets itself."""
        if conflicts := sorted(self.changes.keys() & set(fixed_keys)):
            raise RepanaError(f"--set {conflicts[0]}: the experiment decides this key.", hint="Leave it out.")

    @property
    def work(self) -> Path:
        """The folder for this experiment's data, models and runs."""
        return self.runs / f"{self.recipe}-{self.preset}"

    @property
    def is_plain(self) -> bool:
        """Whether the preset is run unchanged."""
        return not self.files and not self.changes and not self.comparisons

    @property
    def stamp(self) -> str:
        """The note printed on every figure: the recipe, the preset and any changes."""
        changed = [f"{key}={value}" for key, value in self.changes.items()]
        if self.files:
            changed.append("own data")
        return ", ".join([self.recipe, f"preset {self.preset}", *changed])
