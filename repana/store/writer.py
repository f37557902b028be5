"""Write a store in steps, so that an interrupted capture can resume."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, cast

from repana._utils.files import delete_files
from repana.store.layout import EMBEDDINGS_FILE, SENTENCES_FILE, tokens_file
from repana.store.manifest import STORE, Manifest, format_version
from repana.store.shards import FileEntry, describe_shard, is_intact
from repana.version import __version__


class StoreWriter:
    """Keeps a store's manifest in step with its files.

    The order of calls is `restart`, then `record_tables` once the tables are written, and then `record_shards` after
    each shard. The manifest is saved atomically at each step, and lists only files that are whole.
    """

    manifest: Manifest
    """Set only while `has_tables` is true."""

    def __init__(self, folder: Path, identity: dict[str, Any], earlier: dict[str, Any] | None) -> None:
        self.folder, self._identity, self.has_tables = folder, identity, False
        if earlier and "stacks" in earlier and all(is_intact(folder, entry) for entry in earlier.get("tables", ())):
            self.manifest, self.has_tables = cast(Manifest, earlier), True

    @classmethod
    @contextmanager
    def claim(cls, folder: Path, identity: dict[str, Any], overwrite: bool) -> Iterator[Self]:
        """Lock the folder and yield its writer. A store with another identity is refused unless `overwrite` is set."""
        with STORE.claim(folder, identity, overwrite) as earlier:
            yield cls(folder, identity, earlier)

    def restart(self) -> None:
        """Mark the store as unfinished, and delete its tables and shards."""
        STORE.write(self.folder, {"complete": False, "repana": __version__, "identity": self._identity})
        delete_files(self.folder, STORE.own_files(self.folder))
        self.has_tables = False

    def record_tables(self, manifest: Manifest) -> None:
        """Save a new manifest with the checksums of the tables, which must already be in the folder."""
        names = (SENTENCES_FILE, EMBEDDINGS_FILE, *(tokens_file(stack["name"]) for stack in manifest["stacks"]))
        self.manifest, self.has_tables = manifest, True
        self.manifest["tables"] = [describe_shard(self.folder / name) for name in names]
        STORE.write(self.folder, self.manifest)

    def record_thinning(self, kept_hash: str | None) -> None:
        """Record which states the shards keep (None for all), and forget any shards that kept other states."""
        if kept_hash != self.manifest.get("thin"):
            self.manifest["thin"] = kept_hash
            self.manifest["format_version"] = format_version(self.manifest["stacks"], is_thin=bool(kept_hash))
            self.record_shards([], complete=False)

    def intact_shards(self) -> dict[str, FileEntry]:
        """Return the recorded shards that still match their checksums, by file name."""
        return {entry["file"]: entry for entry in self.manifest["shards"] if is_intact(self.folder, entry)}

    def record_shards(self, shards: Sequence[FileEntry], complete: bool) -> None:
        """Save the list of finished shards, and whether these are all of them."""
        self.manifest["shards"], self.manifest["complete"] = list(shards), complete
        STORE.write(self.folder, self.manifest)
