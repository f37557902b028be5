"""Parse a checkpoint's name, and locate its files."""

import os
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from repana._utils.files import existing
from repana.checkpoints.failures import explaining_failures
from repana.checkpoints.hub import fetch_first


@dataclass(frozen=True)
class Address:
    """The parts of `[LABEL=]NAME[@REVISION]`, where the name is a folder or a repository on the hub."""

    label: str
    name: str
    revision: str | None
    labelled: bool
    """Whether the user gave the label. Otherwise it is derived from the name."""
    subfolder: str = ""
    """Where the model's files are within the folder or repository."""

    @property
    def location(self) -> dict[str, Any]:
        """The arguments of `from_pretrained` that select the files, in addition to the name."""
        return {"revision": self.revision, **({"subfolder": self.subfolder} if self.subfolder else {})}

    @classmethod
    def parse(cls, source: str | os.PathLike[str]) -> "Address":
        """Split a checkpoint's name into its parts. An existing path is never split, since it may contain = or @."""
        label, name, revision = "", os.fspath(source), ""
        if not existing(name) and "=" in name:
            label, name = name.split("=", 1)
        if not existing(name) and "@" in name:
            name, revision = name.rsplit("@", 1)
        if folder := existing(name):
            return cls(label or folder.resolve().name, str(folder), None, bool(label))
        default_label = name.rsplit("/", 1)[-1] + (f"@{revision}" if revision else "")
        return cls(label or default_label, name, revision or None, bool(label))

    def file(self, *names: str, required: bool = False) -> Path | None:
        """Return the first of the named files that the checkpoint has, downloading it if it is on the hub.

        Args:
            names: Paths within the checkpoint, in order of preference.
            required: Whether an unreachable hub is an error. Otherwise a file that is not cached counts as absent.
        """
        paths = [str(PurePosixPath(self.subfolder, name)) for name in names]
        if folder := existing(self.name):
            return next((folder / path for path in paths if (folder / path).is_file()), None)
        with explaining_failures(self.name, "files", self.revision):
            return fetch_first(self.name, self.revision, paths, required)
