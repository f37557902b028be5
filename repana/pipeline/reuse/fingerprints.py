"""Cheap fingerprints of the files that a run reads, by which a finished run knows that it need not load them."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

from repana._utils.files import LOCK, existing
from repana.checkpoints import adapters
from repana.checkpoints.address import Address
from repana.checkpoints.checkpoint import check_reachable
from repana.checkpoints.hashes import hash_files, hash_tokenizer
from repana.pipeline.options import Inputs
from repana.pipeline.sources import Source
from repana.results.run import RUN
from repana.results.study_files import digest
from repana.version import __version__

# An input option that is not listed here changes the fingerprint, so a new option is safe by default.
_NOT_IN_FINGERPRINT = ("device", "device_map", "workers", "scheduler", "layers", "tokenizer", "target")


def source_fingerprint(source: Source, inputs: Inputs, corpus: Any) -> str | None:
    """Return a hash that stays the same as long as loading the source would give the same states.

    A different hash does not prove a change: the model is then loaded, and its weights and behaviour decide. A live
    model has no fingerprint, since it can change at any time.

    Args:
        source: The model.
        inputs: How it is loaded and run.
        corpus: Anything that identifies the corpus and its tags, as JSON.
    """
    if not isinstance(source.model, str | os.PathLike):
        return None
    files = [_address_fingerprint(address) for address in _addresses(source.model)]
    names = [field.name for field in fields(inputs) if field.name not in _NOT_IN_FINGERPRINT]
    options = {name: repr(getattr(inputs, name)) for name in names}
    return digest([__version__, files, _tokenizer_fingerprint(source.tokenizer), options, corpus])


def head_fingerprint(checkpoint: str | os.PathLike[str]) -> str:
    """Return a hash of a checkpoint's weight files, which also hold the head that its states do not depend on."""
    folders = {address: existing(address.name) for address in _addresses(checkpoint)}
    return digest([hash_files(folder) if folder else _commit(address) for address, folder in folders.items()])


def folder_fingerprint(folder: Path) -> str:
    """Return a hash of the names, sizes and change times of the files in a folder and its subfolders."""
    stats = ((path, path.stat()) for path in _files_in(folder))
    return digest([(str(path.relative_to(folder)), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in stats])


def content_fingerprint(name: str | os.PathLike[str] | None) -> str | None:
    """Return a hash of a file's or a folder's content, or None if nothing has that name."""
    if name is None or not (path := existing(name)):
        return None
    hashes = []
    for file_path in _files_in(path) if path.is_dir() else [path]:
        with file_path.open("rb") as file:
            hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digest(hashes)


def _files_in(folder: Path, depth: int = 2) -> Iterator[Path]:
    """Yield the files of a folder and its nearest subfolders, apart from runs and a Trainer's other checkpoints."""
    for path in sorted(folder.iterdir()):
        if path.is_file() and path.name != LOCK:
            yield path
        elif depth > 1 and path.is_dir() and not path.name.startswith((".", "checkpoint-")) and not RUN.holds(path):
            yield from _files_in(path, depth - 1) if os.access(path, os.R_OK | os.X_OK) else ()


def _addresses(checkpoint: str | os.PathLike[str]) -> list[Address]:
    """Return where a checkpoint's files are: at its own address, and for an adapter also at its base's."""
    address = Address.parse(checkpoint)
    adapter = adapters.find(address)
    return [address, adapter.base] if adapter else [address]


def _address_fingerprint(address: Address) -> str | None:
    """Return the fingerprint of a local folder, or the commit of a hub model."""
    folder = existing(address.name)
    return folder_fingerprint(folder) if folder else _commit(address)


def _commit(address: Address) -> str | None:
    """Return the commit that a hub checkpoint's revision points to now."""
    name = f"{address.name}@{address.revision}" if address.revision else address.name
    return check_reachable(name, None, allow_pickle=True)


def _tokenizer_fingerprint(tokenizer: Any) -> Any:
    """Return what identifies a tokenizer that was given separately: a folder, a hub name or a live object."""
    if tokenizer is None:
        return None
    if not isinstance(tokenizer, str | os.PathLike):
        if hasattr(tokenizer, "is_fast") and hasattr(tokenizer, "get_vocab"):
            return hash_tokenizer(tokenizer), repr(tokenizer), tokenizer.chat_template
        return os.urandom(8).hex()  # Nothing identifies it before it is wrapped, so the model is always loaded.
    if path := existing(tokenizer):
        return folder_fingerprint(path) if path.is_dir() else content_fingerprint(path)
    file = Address.parse(tokenizer).file("tokenizer_config.json", "tokenizer.json", "preprocessor_config.json")
    return os.fspath(tokenizer), file and file.parent.name
