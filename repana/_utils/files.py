"""Output folders that survive a kill, and are never overwritten by accident."""

import errno
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from repana._utils.errors import RepanaError, first_line, require_known_format

LOCK = ".lock"
UNFINISHED = ".part"


def existing(name: str | os.PathLike[str]) -> Path | None:
    """The path, if there is anything there. The name may be any string, even one too long to be a path."""
    try:
        path = Path(name).expanduser()
        return path if os.fspath(name) and path.exists() else None
    except (OSError, RuntimeError):
        return None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which takes the place of `path` once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}{UNFINISHED}")
    try:
        with _named(path):
            yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def writing_files(folder: Path, name: str = "saving") -> Iterator[Path]:
    """Yields an empty folder. The files that are written there then take their places in `folder`, each whole."""
    with scratch(folder, name) as staging:
        try:
            yield staging
        except RepanaError:
            raise
        except Exception as error:  # libraries report a full disk each in its own way
            cause = first_line(error)
            raise RepanaError(f"{folder}: cannot be written ({cause}). Free space, and repeat the command.") from error
        for file in staging.iterdir():
            file.replace(folder / file.name)


@contextmanager
def scratch(folder: Path, name: str) -> Iterator[Path]:
    """An empty folder inside `folder`, for the time of the block. One that a kill left behind is cleared."""
    path = folder / f".{name}{UNFINISHED}"
    if path.is_file():
        path.unlink()
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir(parents=True)
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def require_space(folder: Path, needed: int, fix: str) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise RepanaError(
            f"{folder}: the states need {needed / 1e9:,.1f} GB and the disk has {free / 1e9:,.1f} GB free. {fix}"
        )


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


@contextmanager
def reading(path: Path, *faults: type[Exception]) -> Iterator[None]:
    """Turns a failure to read one of our own files into a message that names it."""
    faults += (OSError, ValueError, KeyError, TypeError)
    try:
        yield
    except RepanaError:
        raise
    except faults as error:
        raise RepanaError(
            f"{path}: missing or damaged. Restore it, or repeat the command that made it with --overwrite."
        ) from error


@dataclass(frozen=True)
class FolderFormat:
    """A kind of folder that repana writes, known by a versioned JSON record inside it."""

    kind: str
    record: str
    version: int
    newest: int | None = None
    """That can be read, where only some folders need more than `version`."""

    def holds(self, folder: Path) -> bool:
        return (folder / self.record).is_file()

    def read(self, folder: Path) -> dict[str, Any]:
        path = folder / self.record
        if not self.holds(folder):
            raise RepanaError(f"{folder}: not a repana {self.kind}, as it has no {self.record}. Check the path.")
        with reading(path):
            content: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
            if "format_version" not in content:
                raise RepanaError(
                    f"{path}: belongs to something other than a repana {self.kind}. Choose another folder."
                )
            require_known_format(f"{path}: {self.kind}", content["format_version"], self.newest or self.version)
        return content

    def write(self, folder: Path, content: Mapping[str, Any]) -> None:
        write_json(folder / self.record, {"format_version": self.version, **content})

    def check_usable(self, folder: Path, overwrite: bool) -> None:
        """Refuses a folder that holds something else. It creates nothing, so it can come before any other check."""
        if folder.exists() and not folder.is_dir():
            raise RepanaError(f"{folder}: is a file, and a {self.kind} is a folder. Choose another --out.")
        if overwrite or not folder.exists():
            return
        if self.holds(folder):
            self.read(folder)
            return
        if any(path.name != LOCK and path.suffix != UNFINISHED for path in folder.iterdir()):
            raise RepanaError(
                f"{folder}: is not empty and is not a repana {self.kind}. Choose another --out, or pass --overwrite."
            )

    def resume(self, folder: Path, identity: Mapping[str, Any], overwrite: bool) -> dict[str, Any] | None:
        """The folder's record if the same work was begun there, or None if it starts afresh."""
        self.check_usable(folder, overwrite)
        if overwrite or not self.holds(folder):
            return None
        record = self.read(folder)
        self.require_same(folder, record.get("identity", {}), identity)
        return record

    @contextmanager
    def claim(self, folder: Path, identity: Mapping[str, Any], overwrite: bool) -> Iterator[dict[str, Any] | None]:
        """`resume` under the folder's lock, since another process may have written there since any earlier look."""
        with locked(folder):
            yield self.resume(folder, identity, overwrite)

    def require_same(self, folder: Path, before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
        # An option that an older release did not record counts as switched off.
        changed = [
            key for key, value in json.loads(json.dumps(now)).items() if (before.get(key) or None) != (value or None)
        ]
        if changed:
            raise RepanaError(
                f"{folder}: holds another {self.kind}, which differs in: {', '.join(changed)}. "
                "Choose another --out, or pass --overwrite to replace it."
            )


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps a second process out of a folder. The system frees the lock if this one is killed."""
    with _holding(folder / LOCK, folder):
        yield


@contextmanager
def claiming_file(path: Path, inputs: Iterable[Any], overwrite: bool) -> Iterator[None]:
    """The same for a file that is about to be written, which must be none of the `inputs`."""
    named = (existing(one) for one in inputs if isinstance(one, str | os.PathLike))
    if path.resolve() in [one.resolve() for one in named if one]:
        raise RepanaError(f"{path}: is an input, which would be lost. Choose another --out.")
    lock = path.parent / f".{path.name}{LOCK}"
    with _holding(lock, path):
        try:
            if path.is_dir() or (path.exists() and not overwrite):
                raise RepanaError(f"{path}: exists already. Choose another --out, or pass --overwrite to replace it.")
            yield
        finally:
            with suppress(OSError):  # Windows deletes it on release
                lock.unlink()


@contextmanager
def _holding(file: Path, guarded: Path) -> Iterator[None]:
    file.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(file)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise RepanaError(
            f"{guarded}: another process is writing here. Wait for it, or choose another --out."
        ) from None
    try:
        with _named(guarded):
            yield
    finally:
        lock.release()


@contextmanager
def _named(path: Path) -> Iterator[None]:
    """A write that fails does not say to where."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            error.filename = error.filename or str(path)
        raise
