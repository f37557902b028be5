"""A recipe from a TOML file and the options that override it."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import MISSING
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from repana._utils.errors import RepanaError, flag
from repana._utils.files import existing
from repana.corpus.readers.textfile import TextFile
from repana.training.keys import KEYS, in_small_letters, problem_with
from repana.training.recipe import Recipe


def recipe_of(file: str | os.PathLike[str] | None, overrides: Mapping[str, Any]) -> Recipe:
    for name in overrides.keys() - KEYS.keys():
        raise TypeError(f"There is no option {name!r}. {_hint(name)}")
    given = {name: value for name, value in overrides.items() if value is not None}
    values = read_recipe(file) | given
    for name in (name for name, key in KEYS.items() if key.default is MISSING and name not in values):
        raise RepanaError(f"{flag(name)} is missing. Pass it, or name a recipe that sets {name}.")
    if "params" in values and "width" in values:
        raise RepanaError("--params: sets the width, and so does --width. Drop one of them.")
    return Recipe(**values)


def read_recipe(name_of_file: str | os.PathLike[str] | None) -> dict[str, Any]:
    if name_of_file is None:
        return {}
    path = Path(name_of_file).expanduser()
    file = TextFile.open(path)
    lines = [line for _, line in file.lines()]
    try:
        content = tomllib.loads("\n".join(lines))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise RepanaError(f'{path}: not TOML ({error}). Write lines like objective = "lm".') from None
    values = {}
    for written, value in content.items():
        name = written.replace("-", "_")
        starts = re.compile(rf"""\s*[\["']*{re.escape(written)}["']?\s*[=\].]""")
        number = next((number for number, line in enumerate(lines, 1) if starts.match(line)), 1)
        if isinstance(value, dict):
            raise file.fault(number, f"{written} opens a table, and a recipe has none. Put every key at the top level.")
        if name not in KEYS:
            raise file.fault(number, f"there is no key {written!r}. {_hint(name)}")
        if KEYS[name].metadata.get("path"):
            if not isinstance(value, str):
                raise file.fault(number, f"{written} = {value!r}: not text in quotes. Name one file or folder.")
            beside = path.parent / Path(value).expanduser()
            value = str(beside) if name == "out" or existing(beside) or existing(f"{beside}.gz") else value
        elif problem := problem_with(name, in_small_letters(name, value)):
            raise file.fault(number, f"{written} = {problem}")
        values[name] = value
    return values


def _hint(name: str) -> str:
    close = get_close_matches(name, KEYS, n=1)
    return f"Did you mean {close[0]}?" if close else "See repana train --help for the keys."
