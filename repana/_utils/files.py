"""Atomic writes, locks, and versioned output folders that never replace a user's files."""

import errno
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from repana._utils.errors import RepanaError, first_line, option, require_known_format
from repana._utils.progress import say

LOCK = ".lock"
UNFINISHED = ".part"
CHECKPOINT_FILES = (
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
)
"""What `save_pretrained` writes for a model and its tokenizer."""
_RECORD_START = b'{\n  "format_version"'
_MAX_LISTED_FILES = 8


def existing(name: str | os.PathLike[str]) -> Path | None:
    """Return `name` as a path if it exists, else None. Any string is accepted, even one too long to be a path."""
    try:
        path = Path(name).expanduser()
        return path if os.fspath(name) and path.exists() else None
    except (OSError, RuntimeError):
        return None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}{UNFINISHED}")
    try:
        with _naming_full_disk(path):
            yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def writing_files(folder: Path, name: str = "saving") -> Iterator[Path]:
    """Yield an empty staging folder, and move its files into `folder` if the block succeeds."""
    with scratch(folder, name) as staging:
        try:
            yield staging
        except RepanaError:
            raise
        except Exception as error:  # Each library reports a full disk with its own exception.
            raise RepanaError(
                f"{folder}: cannot be written ({first_line(error)}).", hint="Free space, and repeat the command."
            ) from error
        for file in staging.iterdir():
            file.replace(folder / file.name)


@contextmanager
def scratch(folder: Path, name: str) -> Iterator[Path]:
    """Yield an empty temporary folder inside `folder`. Anything left there by a killed process is removed first."""
    path = folder / f".{name}{UNFINISHED}"
    if path.is_file():
        path.unlink()
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir(parents=True)
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def free_space(folder: Path) -> int:
    """Return the free bytes on the disk that holds a folder."""
    return shutil.disk_usage(folder).free


def require_space(folder: Path, needed: int, fix: str) -> None:
    """Raise an error with the hint `fix` unless the disk that holds `folder` has `needed` bytes free."""
    if needed > (free := free_space(folder)):
        raise RepanaError(
            f"{folder}: the states need {needed / 1e9:,.1f} GB and the disk has {free / 1e9:,.1f} GB free.", hint=fix
        )


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 text file atomically."""
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write an indented JSON file atomically."""
    write_text(path, json.dumps(content, indent=2) + "\n")


@contextmanager
def reading(path: Path, *errors: type[Exception]) -> Iterator[None]:
    """Turn a failure to read or parse one of repana's files, or any of `errors`, into a message that names it."""
    errors += (OSError, ValueError, KeyError, TypeError)
    try:
        yield
    except RepanaError:
        raise
    except errors as error:
        raise RepanaError(
            f"{path}: missing or damaged.",
            hint=f"Restore it, or repeat the command that made it, with {option('overwrite', True)} if necessary.",
        ) from error


def delete_files(folder: Path, paths: Iterable[Path]) -> None:
    """Delete files, and any subfolders of `folder` that this leaves empty."""
    for path in paths:
        path.unlink(missing_ok=True)
        with suppress(OSError):  # The subfolder holds other files.
            for parent in path.relative_to(folder).parents[:-1]:
                (folder / parent).rmdir()


def refuse_foreign_files(paths: Sequence[Path]) -> None:
    """Raise an error if there are any `paths`: files that an output would replace, but that repana did not write."""
    if paths:
        others = f" (and {len(paths) - 1} more)" if len(paths) > 1 else ""
        raise RepanaError(
            f"{paths[0]}{others}: is not recorded as repana's own, and would be lost.",
            hint=f"Move it, or choose another {option('out')}.",
        )


def changed_keys(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Return the keys whose values differ between two records. A missing key counts as switched off.

    `trees` counts only if both records have it, so that a treebank's store from before heads were read is still used.

    >>> changed_keys({"seed": 0, "words": ["a"]}, {"seed": 1, "words": ("a",), "thin": False})
    ['seed']
    """
    now = json.loads(json.dumps(now))
    keys = [key for key in {**now, **before} if key != "trees" or (key in before and key in now)]
    return [key for key in keys if (before.get(key) or None) != (now.get(key) or None)]


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other processes out of a folder. The operating system releases the lock if this process is killed."""
    with _holding_lock(folder / LOCK, folder):
        yield


@contextmanager
def claiming_file(path: Path, inputs: Iterable[Any], overwrite: bool) -> Iterator[None]:
    """Lock an output file. Refuse one that is among the `inputs`, or that exists when `overwrite` is false."""
    input_paths = (existing(name) for name in inputs if isinstance(name, str | os.PathLike))
    if path.resolve() in [input_path.resolve() for input_path in input_paths if input_path]:
        raise RepanaError(f"{path}: is an input, which would be lost.", hint=f"Choose another {option('out')}.")
    lock = path.parent / f".{path.name}{LOCK}"
    with _holding_lock(lock, path):
        try:
            if path.is_dir() or (path.exists() and not overwrite):
                raise RepanaError(f"{path}: exists already.", hint=overwrite_hint())
            if path.exists():
                say(f"Replacing {path}.")
            yield
        finally:
            with suppress(OSError):  # Windows deletes the lock file on release.
                lock.unlink()


def overwrite_hint() -> str:
    """Return the usual advice for an output that already exists."""
    return f"Choose another {option('out')}, or pass {option('overwrite', True)} to replace it."


@contextmanager
def _holding_lock(lock_file: Path, guarded: Path) -> Iterator[None]:
    """Hold a lock file, or raise an error that names the `guarded` output if another process holds it."""
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(lock_file)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise RepanaError(
            f"{guarded}: another process is writing here.", hint=f"Wait for it, or choose another {option('out')}."
        ) from None
    try:
        with _naming_full_disk(guarded):
            yield
    finally:
        lock.release()


@contextmanager
def _naming_full_disk(path: Path) -> Iterator[None]:
    """Add `path` to a full-disk error, which the operating system raises without a file name."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            error.filename = error.filename or str(path)
        raise


@dataclass(frozen=True)
class FolderFormat:
    """A kind of output folder, recognised by a versioned JSON record inside it.

    A file is repana's own only if the folder has such a record and the format lists the file. Overwriting deletes
    those files and no others.

    Attributes:
        kind: What messages call the folder, such as "store".
        record: The name of the JSON file.
        version: The format version that is written by default.
        newest: The newest version that can be read, if some folders need more than `version`.
        files: Glob patterns of the files that any folder of this kind may hold, besides the record.
        recorded_files: Returns the patterns of further files that depend on the record's content.
        required: Keys that tell the record from another program's file of the same name.
    """

    kind: str
    record: str
    version: int
    newest: int | None = None
    files: tuple[str, ...] = ()
    recorded_files: Callable[[Mapping[str, Any]], Iterable[str]] = lambda record: ()
    required: tuple[str, ...] = ()

    def holds(self, folder: Path) -> bool:
        """Return whether the folder has a file with the record's name."""
        return (folder / self.record).is_file()

    def owns(self, folder: Path) -> bool:
        """Return whether repana wrote the folder's record. A damaged record counts if its start is intact."""
        if not self.holds(folder):
            return False
        data = (folder / self.record).read_bytes()
        try:
            return self._is_record(json.loads(data))
        except ValueError:
            return data.startswith(_RECORD_START)

    def read(self, folder: Path) -> dict[str, Any]:
        """Return the folder's record. Raise an error if it is missing, damaged, foreign or too new."""
        path = folder / self.record
        if not self.holds(folder):
            raise RepanaError(f"{folder}: not a repana {self.kind}, as it has no {self.record}.", "Check the path.")
        with reading(path):
            content: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
            if not self._is_record(content):
                raise RepanaError(
                    f"{path}: belongs to something other than a repana {self.kind}.", hint="Choose another folder."
                )
            require_known_format(f"{path}: {self.kind}", content["format_version"], self.newest or self.version)
        return content

    def write(self, folder: Path, content: Mapping[str, Any]) -> None:
        """Write the folder's record."""
        write_json(folder / self.record, {"format_version": self.version, **content})

    def check_usable(self, folder: Path, overwrite: bool) -> None:
        """Raise an error unless this kind of output can be written to `folder`. Nothing is created or changed."""
        if not folder.exists():
            return
        if not folder.is_dir():
            raise RepanaError(
                f"{folder}: is a file, and a {self.kind} is a folder.", hint=f"Choose another {option('out')}."
            )
        if self.owns(folder):
            if not overwrite:
                self.read(folder)
            return
        refuse_foreign_files(_matching(folder, (self.record, *self.files)))
        if not overwrite and any(path.name != LOCK and path.suffix != UNFINISHED for path in folder.iterdir()):
            raise RepanaError(
                f"{folder}: is not empty and is not a repana {self.kind}.",
                hint=f"Choose another {option('out')}, or pass {option('overwrite', True)} to write beside its files.",
            )

    def resume(self, folder: Path, identity: Mapping[str, Any], overwrite: bool) -> dict[str, Any] | None:
        """Return the record if the folder holds work with this `identity`, or None if the work starts from scratch."""
        self.check_usable(folder, overwrite)
        if not overwrite and self.holds(folder):
            record = self.read(folder)
            self.require_same(folder, record.get("identity", {}), identity)
            return record
        in_the_way = _matching(folder, self.recorded_files({"identity": identity}))
        refuse_foreign_files(sorted(set(in_the_way) - set(self.own_files(folder))))
        return None

    @contextmanager
    def claim(self, folder: Path, identity: Mapping[str, Any], overwrite: bool) -> Iterator[dict[str, Any] | None]:
        """Lock the folder and yield the result of `resume`. With `overwrite`, delete the earlier output first."""
        with locked(folder):
            record = self.resume(folder, identity, overwrite)
            if record is None:
                self.clear(folder)
            yield record

    def own_files(self, folder: Path) -> list[Path]:
        """Return the files in `folder` that repana wrote, besides the record."""
        if not self.owns(folder):
            return []
        patterns = list(self.files)
        with suppress(RepanaError), reading(folder):  # A damaged record names no further files.
            patterns += self.recorded_files(self.read(folder))
        inside = (pattern for pattern in patterns if ".." not in Path(pattern).parts and not Path(pattern).anchor)
        return [path for path in _matching(folder, inside) if not path.is_dir()]

    def clear(self, folder: Path) -> None:
        """Name and delete repana's own files in `folder`. The record stays until the caller replaces it."""
        if paths := self.own_files(folder):
            names = list(dict.fromkeys(path.relative_to(folder).parts[0] for path in paths))
            more = f" and {len(names) - _MAX_LISTED_FILES:,} more" if len(names) > _MAX_LISTED_FILES else ""
            say(f"Deleting the earlier {self.kind} in {folder}: {', '.join(names[:_MAX_LISTED_FILES])}{more}.")
            delete_files(folder, paths)

    def require_same(self, folder: Path, before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
        """Raise an error that names each value that differs between the folder's record and `now`."""
        if changed := changed_keys(before, now):
            raise RepanaError(
                f"{folder}: holds another {self.kind}, which differs in: {', '.join(changed)}.", hint=overwrite_hint()
            )

    def _is_record(self, content: Any) -> bool:
        """Return whether parsed JSON is a record of this format. A newer version may have other keys."""
        if not isinstance(content, dict) or not isinstance(version := content.get("format_version"), int):
            return False
        return version > (self.newest or self.version) or all(key in content for key in self.required)


def _matching(folder: Path, patterns: Iterable[str]) -> list[Path]:
    """Return the paths in `folder` that match any of the glob patterns."""
    return list(dict.fromkeys(path for pattern in patterns for path in sorted(folder.glob(pattern))))
