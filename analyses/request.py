"""What the user asks of a recipe."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from repana._utils.errors import RepanaError


@dataclass(frozen=True)
class Request:
    recipe: str
    preset: str
    runs: Path
    files: Sequence[tuple[str, str]] = ()
    """Aligned files to train on, in place of the preset's corpora."""
    languages: tuple[str, str] = ("en", "de")
    changes: Mapping[str, Any] = field(default_factory=dict)
    """Keys of a training recipe, for every model."""
    comparisons: Sequence[str] = ()
    """Those of sepnorm to run, if not all."""

    def refuse_changes(self, decided: Iterable[str]) -> None:
        for key in sorted(self.changes.keys() & set(decided)):
            raise RepanaError(f"--set {key}: the experiment decides it. Leave it out.")

    @property
    def work(self) -> Path:
        return self.runs / f"{self.recipe}-{self.preset}"

    @property
    def is_plain(self) -> bool:
        return not self.files and not self.changes and not self.comparisons

    @property
    def stamp(self) -> str:
        changed = [f"{key}={value}" for key, value in self.changes.items()] + ["own data"] * bool(self.files)
        return ", ".join([self.recipe, f"preset {self.preset}", *changed])
