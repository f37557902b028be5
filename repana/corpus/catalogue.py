"""Find the files of named corpora under $REPANA_DATA, or download them once and verify their checksums."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from pathlib import Path
from zipfile import ZipFile

import pooch

from repana._utils.errors import RepanaError, first_line
from repana._utils.files import replacing
from repana._utils.progress import track
from repana.corpus.readers.columns import Columns


@dataclass(frozen=True)
class Entry:
    """A corpus of the catalogue."""

    about: str
    credit: str
    format: str
    folder: str
    splits: Mapping[str, list[str]]
    """Each split's file, then the file of its translations or labels if there is one. With none, all files count."""
    files: Mapping[str, list[str]]
    """Each file's address and SHA-256, then the archive member to take if the download is a zip."""
    references: Sequence[str] = ()
    """The BibTeX keys of the works that `credit` names, as in `repana/report/paper/library.bib`."""
    columns: Columns = field(default_factory=Columns)
    joined: bool = False
    """Whether a split's files are read one after another, instead of being aligned."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """The column to predict, for each split."""
    languages: Sequence[str] = ()
    """The ISO codes of the text's language and then of its translations'."""
    classes: Sequence[str] = ()
    first: int | None = None
    """How many images of a file to take."""
    archive: str | None = None
    """A local file that can be used instead of all the others."""

    def paths(self, name: str, split: str | None) -> list[list[Path]]:
        """Return the files of one split, or of each split, downloading those that are missing."""
        if split is not None and split not in self.splits:
            hint = f"Choose from: {', '.join(self.splits)}." if self.splits else "Leave the split out."
            raise RepanaError(f"{name} has no split {split!r}.", hint=hint)
        if self.archive and (archive := self._local(self.archive)):
            return [[archive]]
        groups = [self.splits[split]] if split else list(self.splits.values()) or [[file] for file in self.files]
        local = {file: self._local(file) for group in groups for file in group}
        missing = [file for file, path in local.items() if path is None]
        fetched = {file: self._download(file) for file in track(missing, f"Fetching {name}")} if missing else {}
        return [[local[file] or fetched[file] for file in group] for group in groups]

    def _local(self, file: str) -> Path | None:
        """Return the user's copy of a file under $REPANA_DATA, plain or gzipped, or None."""
        if root := os.environ.get("REPANA_DATA"):
            plain = Path(root).expanduser() / self.folder / file.removesuffix(".gz")
            return next((path for path in (plain, plain.with_name(f"{plain.name}.gz")) if path.is_file()), None)
        return None

    def _download(self, file: str) -> Path:
        """Return a file from the cache, downloading it first if necessary."""
        url, sha256, *members = self.files[file]
        folder = cache_folder() / self.folder
        hint = f"Try again, or put a copy at $REPANA_DATA/{self.folder}/{file}."
        pooch.get_logger().setLevel("WARNING")
        try:
            fetched = Path(pooch.retrieve(url, f"sha256:{sha256}", url.rsplit("/", 1)[1], (folder / file).parent))
        except OSError as error:
            cause = first_line(error) if getattr(error, "response", None) is not None else type(error).__name__
            raise RepanaError(f"{url}: the download failed ({cause}).", hint=hint) from None
        except ValueError:
            raise RepanaError(
                f"{url}: the download does not match its checksum and was discarded.", hint=hint
            ) from None
        return _extract(fetched, members[0], folder / file) if members else fetched


def _extract(archive: Path, member: str, path: Path) -> Path:
    """Extract one member of a zip archive to `path` atomically. The archive's own names never become paths."""
    if not path.exists():
        with ZipFile(archive) as members, members.open(member) as content, replacing(path) as temporary:
            temporary.write_bytes(content.read())
    return path


def cache_folder() -> Path:
    """Return the folder for downloads: $REPANA_CACHE, or else the system's cache folder."""
    return Path(os.environ.get("REPANA_CACHE") or pooch.os_cache("repana")).expanduser()


@cache
def catalogue() -> dict[str, Entry]:
    """Return every entry of catalogue.toml by name."""
    content = tomllib.loads((files("repana.corpus") / "catalogue.toml").read_text(encoding="utf-8"))
    downloads: dict[str, dict[str, list[str]]] = {}
    for source in content["sources"]:
        for name, sha256 in source["sha256"].items():
            members = source.get("members", [])
            known_as = members[0] if members else source.get("known_as", {}).get(name, name)
            downloads.setdefault(source["folder"], {})[known_as] = [
                source["url"] + name,
                sha256,
                *members,
            ]
    return {
        name: Entry(
            **{"splits": {}, **entry, "columns": Columns(**entry.get("columns", {}))},
            files=downloads.get(entry["folder"], {}),
        )
        for name, entry in content["corpora"].items()
    }


def references_of(name: str) -> list[str]:
    """Return the BibTeX keys for a corpus that was given as NAME or NAME:SPLIT. A user's own corpus has none."""
    entry = catalogue().get(name.partition(":")[0])
    return list(entry.references) if entry else []
