"""Copies of the tables that a later call replaced, in the run's `replaced/` folder.

There is one copy of each distinct table, laid out like the run itself. Going back to earlier settings takes the
result from its copy instead of computing it again.
"""

import hashlib
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from repana._utils.errors import RepanaError
from repana._utils.files import FolderFormat, delete_files, scratch
from repana.results.charts import ModelStack
from repana.results.study_files import Key, Result, StudyFiles, digest

REPLACED_FOLDER = "replaced"
REPLACED = FolderFormat(
    "replaced table",
    "settings.json",
    version=1,
    recorded_files=lambda record: record["files"],
    required=("study", "files"),
)


def keep_copy(files: StudyFiles) -> Path | None:
    """Copy a study's files to `replaced/`, and return the copy's folder. Return None if there is no table."""
    if not files.table_path.exists():
        return None
    keys: list[Key] = []
    with suppress(RepanaError):  # The entries may be damaged too.
        keys = [entry.key or {} for entry in files.entries().values()]
    altered = not keys or len(files.intact_entries()) < len(keys)
    # The content counts too, since the user may have edited the table on purpose.
    name = digest([keys, hashlib.sha256(files.table_path.read_bytes()).hexdigest()])[:8]
    copy = files.folder / REPLACED_FOLDER / f"{files.study}-{name}"
    if copy.exists():
        return copy
    names = [path.relative_to(files.folder).as_posix() for path in files.paths()]
    settings = {part: keys[0].get(part) if keys else None for part in ("version", "options", "parameters", "layers")}
    with scratch(copy.parent, "copying") as staging:
        for relative in names:
            (staging / relative).parent.mkdir(exist_ok=True)
            shutil.copyfile(files.folder / relative, staging / relative)
        REPLACED.write(staging, {"study": files.study, **settings, "altered": altered, "files": names})
        staging.rename(copy)
    return copy


def find_copy(files: StudyFiles, series: ModelStack, key: Key) -> Result | None:
    """Return one stack's result from an intact copy that has this key, or None."""
    for folder in sorted(files.folder.glob(f"{REPLACED_FOLDER}/{files.study}-*")):
        copy = replace(files, folder=folder)
        with suppress(RepanaError):
            entry = copy.entries().get(series)
            if entry and entry.key == key and series in copy.intact_entries():
                return copy.results()[series]
    return None


def list_copies(folder: Path) -> list[Path]:
    """Return the folders of a run's replaced tables."""
    return [copy for copy in sorted(folder.glob(f"{REPLACED_FOLDER}/*")) if REPLACED.owns(copy)]


def delete_copies(folder: Path) -> None:
    """Delete a run's replaced tables."""
    for copy in list_copies(folder):
        delete_files(folder, [*REPLACED.own_files(copy), copy / REPLACED.record])
