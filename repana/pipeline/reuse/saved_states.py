"""The store that a run already has for a model: whether it can be reused, and making room for a new one."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from repana._utils.errors import RepanaError
from repana._utils.files import changed_keys
from repana._utils.progress import say
from repana.extraction.behaviour import behaves_differently
from repana.pipeline.record import SELECTION_KEYS, Record, without_selection
from repana.pipeline.reuse import ownership
from repana.pipeline.reuse.earlier_states import link_store
from repana.store.manifest import STORE
from repana.store.reader import Store
from repana.store.shards import is_intact


@dataclass(frozen=True)
class SavedStates:
    """The store folder of the model `label` in a run. It may be absent, unfinished or damaged."""

    record: Record
    label: str

    def manifest(self) -> dict[str, Any]:
        """Return the store's manifest, which is empty if it is missing or damaged."""
        with suppress(RepanaError):
            if folder := self.record.store_folder(self.label):
                return STORE.read(folder)
        return {}

    def has_shards(self) -> bool:
        """Return whether any of the files of states that the manifest lists is still on disk."""
        folder = self.record.store_folder(self.label)
        shards = self.manifest().get("shards", ())
        return folder is not None and any((folder / shard["file"]).exists() for shard in shards)

    def open_if_finished(self) -> Store | None:
        """Open the store if it is whole, is not thin, and holds the states of the model in the run's record."""
        manifest, folder = self.manifest(), self.record.store_folder(self.label)
        if not folder or not manifest or manifest.get("thin"):
            return None
        recorded = self.record.content["states"][self.label]
        if changed_keys(without_selection(manifest["identity"]), without_selection(recorded)):
            return None
        if behaves_differently(manifest.get("behaviour"), self.record.source(self.label).get("behaviour")):
            return None
        files = [*manifest.get("tables", ()), *manifest.get("shards", ())]
        is_whole = manifest["complete"] and all(is_intact(folder, entry) for entry in files)
        return Store(folder, checked=True) if is_whole else None

    def prepare(self, identity: dict[str, Any], earlier: Path | None = None) -> Path:
        """Return the folder for a capture with this identity, after deleting states that lack its layers or tokens.

        With `earlier`, the folder is filled with links to the files of that store.
        """
        folder, stored = self.record.reserve_store(self.label), self.manifest()
        changed = changed_keys(stored["identity"], identity) if stored else []
        lacks_states = bool(changed) and set(changed) <= set(SELECTION_KEYS)
        if lacks_states and stored.get("shards"):
            say(f"The states in {folder} lack layers, sites or tokens that this call needs, so they are replaced.")
        if lacks_states or earlier or not stored:
            for store in ownership.store_folders(self.record.folder, [folder.name]):
                ownership.delete_store(self.record.folder, store)
        if earlier:
            link_store(earlier, folder)
        return folder
