"""Folders that hold one file for each example."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from repana._utils.errors import RepanaError, first_line
from repana._utils.progress import track
from repana.corpus.media.base import LABEL
from repana.corpus.sentence import Media, Sentence, skipped_note


def visible_files(folder: Path) -> list[Path]:
    """Return all files below a folder in sorted order, except hidden ones such as a file manager's thumbnails."""
    paths, visited = [], set()
    for root, folders, files in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(root))
        folders[:] = [name for name in folders if name[0] != "." and os.path.realpath(Path(root, name)) not in visited]
        paths += [Path(root, name) for name in files if name[0] != "."]
    return sorted(paths)


def label_by_folder(folder: Path, files: Sequence[Path]) -> list[tuple[Path, Sentence]]:
    """Pair each file with an example that has the file's relative path as its name, and its class as its label.

    The class is the name of the file's folder. If all those folders have one name, as in `cat/images/` and
    `dog/images/`, it comes from the nearest level above at which the names differ.
    """
    parents = {path.relative_to(folder).parts[:-1] for path in files}
    levels = range(1, 1 + max(map(len, parents)))
    level = next((up for up in levels if len({parts[-up:][:1] for parts in parents}) > 1), None)
    examples = []
    for path in files:
        name = os.fsencode(path.relative_to(folder).as_posix()).decode(errors="backslashreplace")
        fields = {LABEL: next(iter(name.split("/")[:-1][-level:]), None)} if level else {}
        examples.append((path, Sentence(name, fields=fields)))
    return examples


def attach_media(
    name: str, examples: Sequence[tuple[Path, Sentence]], load: Callable[[Path], Media], plural: str
) -> tuple[list[Sentence], tuple[str, ...]]:
    """Give each example the content of its file, and skip the files that cannot be read.

    Args:
        name: The name of the corpus.
        examples: Each file with its example.
        load: Checks one file and returns a handle to it. The message of any exception is quoted as the cause.
        plural: What messages call the files, such as "images".

    Returns:
        The readable examples, and a note that names and counts the others if there are any.
    """
    readable, faults = [], []
    for path, example in track(examples, f"Checking {plural}"):
        try:
            readable.append(replace(example, media=load(path)))
        except Exception as error:  # each decoder fails in its own way
            faults.append(f"{example.text} ({first_line(error)})")
    if not readable:
        raise RepanaError(
            f"{name}: none of its {len(examples):,} {plural} can be read, such as {faults[0]}.", hint="Check them."
        )
    return readable, skipped_note(name, faults, len(examples), f"{plural} that cannot be read")
