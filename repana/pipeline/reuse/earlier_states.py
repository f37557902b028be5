"""Take a new run's states from an earlier run or store, as the option `states` asks."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from repana._utils.errors import RepanaError, option
from repana._utils.files import changed_keys, replacing
from repana._utils.progress import say
from repana.extraction.behaviour import Signature, behaves_differently
from repana.options import Folder
from repana.pipeline.reuse.ownership import store_folders, store_names
from repana.results.run import RUN
from repana.store.manifest import STORE
from repana.store.sites import Layer


@dataclass(frozen=True)
class EarlierStates:
    """The finished stores of an earlier run, or a single store.

    Attributes:
        path: The folder that the user named.
        record: That run's record, which is empty for a single store.
        manifests: Each store's manifest, by folder.
    """

    path: Path
    record: Mapping[str, Any]
    manifests: Mapping[Path, Mapping[str, Any]]

    @classmethod
    def open(cls, name: Folder) -> "EarlierStates":
        """Find the stores that other studies can use: those that are finished and not thin."""
        path = Path(name).expanduser()
        record = RUN.read(path) if RUN.holds(path) else {}
        folders = store_folders(path, store_names(record).values()) if record else list(filter(STORE.owns, [path]))
        manifests = {folder: STORE.read(folder) for folder in folders if "+" not in folder.name or not record}
        usable = {folder: found for folder, found in manifests.items() if found["complete"] and not found.get("thin")}
        if not usable:
            raise RepanaError(
                f"{option('states', str(path))}: holds no finished states.",
                hint=f"Name a run or a store that has its states, and was made without {option('thin')}.",
            )
        return cls(path, record, usable)

    @property
    def max_tokens(self) -> int | None:
        """The token budget that the states were sampled with: 0 for a whole corpus, or None if it is unknown."""
        if all(manifest["identity"]["sample"] is None for manifest in self.manifests.values()):
            return 0
        return self.record.get("identity", {}).get("max_tokens")

    @property
    def has_token_states(self) -> bool:
        """Whether any store holds the state of every token, and not only pooled states."""
        return any(not manifest["pooling"] for manifest in self.manifests.values())

    def require_outside(self, folder: Path) -> None:
        """Raise an error if overwriting the run in `folder` would delete these states."""
        if any(store.resolve().is_relative_to(folder.resolve()) for store in self.manifests):
            raise RepanaError(
                f"{option('states', str(self.path))}: is part of the run that {option('overwrite', True)} deletes.",
                hint=f"Choose another {option('out')}, or remove both options to reuse the run's own states.",
            )

    def find(
        self, label: str, identity: Mapping[str, Any], behaviour: Signature, layers: Mapping[str, list[Layer]]
    ) -> Path | None:
        """Return the store that has this model's states, or None if no store has its weights.

        Raises:
            RepanaError: If the stores with these weights were made from other inputs, or lack some layers or sites.
        """
        differences = {}
        for folder, manifest in self.manifests.items():
            if manifest["identity"]["weights"] == identity["weights"]:
                stored = manifest["identity"]
                selection = {"layers": stored["layers"], "sites": stored.get("sites")}
                differences[folder] = changed_keys(stored, {**identity, **selection})
                if not has_layers(stored["layers"], layers):
                    differences[folder].append("layers")
                if not set(identity.get("sites", ())) <= set(stored.get("sites", ())):
                    differences[folder].append("sites")
                if behaves_differently(manifest.get("behaviour"), behaviour):
                    differences[folder].append("behaviour")
        closest = min(differences, key=lambda folder: len(differences[folder]), default=None)
        if closest and differences[closest]:
            raise RepanaError(
                f"{option('states', str(self.path))}: its states of {label} differ in: "
                f"{', '.join(differences[closest])}.",
                hint=f"Give the corpus, seed and other options that they were made with, or remove {option('states')}.",
            )
        if closest is None:
            say(f"{self.path} has no states of {label}, so they will be captured.")
        return closest


def has_layers(stored: Mapping[str, list[Layer]], wanted: Mapping[str, list[Layer]]) -> bool:
    """Return whether each stack's wanted layers are all stored."""
    return all(set(layers) <= set(stored.get(stack, ())) for stack, layers in wanted.items())


def link_store(source: Path, target: Path) -> None:
    """Give `target` the files of the store `source`, as hard links where possible, which take no disk space.

    Files are replaced and never edited in place, so neither store can change the other.
    """
    say(f"Taking the states from {source}.")
    manifest = STORE.read(source)
    STORE.write(target, {"complete": False, "identity": manifest["identity"]})
    for path in STORE.own_files(source):
        with replacing(target / path.name) as temporary:
            temporary.unlink(missing_ok=True)  # A kill may have left a link to the source's file.
            try:
                os.link(path, temporary)
            except OSError:  # The folders are on different disks, or the file system has no links.
                shutil.copyfile(path, temporary)
    STORE.write(target, manifest)
