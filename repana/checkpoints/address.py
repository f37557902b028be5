"""Where a checkpoint is, and which files it has."""

import os
from dataclasses import dataclass
from pathlib import Path

from repana._utils.files import existing


@dataclass(frozen=True)
class Address:
    """`[LABEL=]NAME[@REVISION]`."""

    label: str
    name: str
    revision: str | None
    labelled: bool
    """Whether the label is the user's own."""

    @classmethod
    def parse(cls, source: str | os.PathLike[str]) -> "Address":
        label, name, revision = "", os.fspath(source), ""
        # A folder's own name may hold = or @, as in `lr=0.1`.
        if not existing(name) and "=" in name:
            label, name = name.split("=", 1)
        if not existing(name) and "@" in name:
            name, revision = name.rsplit("@", 1)
        if folder := existing(name):
            return cls(label or folder.resolve().name, str(folder), None, bool(label))
        return cls(
            label or name.rsplit("/", 1)[-1] + (revision and f"@{revision}"), name, revision or None, bool(label)
        )

    def file(self, *names: str) -> Path | None:
        """The first of these files that is there, fetched if it is on the hub."""
        from transformers.utils import cached_file

        options = {"revision": self.revision, "_raise_exceptions_for_missing_entries": False}
        return next((Path(found) for name in names if (found := cached_file(self.name, name, **options))), None)
