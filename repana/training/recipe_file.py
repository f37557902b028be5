"""Read a recipe from a TOML file, and apply the options that override it."""

import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import MISSING
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from repana._utils.errors import RepanaError, option
from repana._utils.files import existing
from repana.corpus.readers.textfile import TextFile
from repana.training.keys import KEYS, find_value_problem, normalize_case
from repana.training.recipe import Recipe


def build_recipe(file: str | os.PathLike[str] | None, overrides: Mapping[str, Any]) -> Recipe:
    """Build a recipe from an optional TOML file and `overrides`. An override of None is ignored."""
    if unknown := sorted(overrides.keys() - KEYS.keys()):
        raise TypeError(f"There is no option {unknown[0]!r}. {_suggest_key(unknown[0])}")
    values = read_recipe(file) | {name: value for name, value in overrides.items() if value is not None}
    for name, key in KEYS.items():
        if key.default is MISSING and name not in values:
            raise RepanaError(f"{option(name)} is missing.", hint=f"Pass it, or use a recipe file that sets {name}.")
    if "params" in values and "width" in values:
        raise RepanaError(f"{option('params')} and {option('width')} both set the width.", hint="Remove one of them.")
    return Recipe(**values)


def read_recipe(source: str | os.PathLike[str] | None) -> dict[str, Any]:
    """Read and check the keys of a recipe file. Errors give the line number.

    A path is taken relative to the recipe's folder if the file exists there, and `out` always is.
    """
    if source is None:
        return {}
    path = Path(source).expanduser()
    file = TextFile.open(path)
    lines = [line for _, line in file.lines()]
    try:
        content = tomllib.loads("\n".join(lines))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise RepanaError(f"{path}: not TOML ({error}).", hint='Write lines like objective = "lm".') from None
    values = {}
    for written, value in content.items():
        name = written.replace("-", "_")
        key_pattern = re.compile(rf"""\s*[\["']*{re.escape(written)}["']?\s*[=\].]""")
        number = next((number for number, line in enumerate(lines, 1) if key_pattern.match(line)), 1)
        if isinstance(value, dict):
            raise file.fault(
                number, f"{written} opens a table, which recipes do not use. Put every key at the top level."
            )
        if name not in KEYS:
            raise file.fault(number, f"there is no key {written!r}. {_suggest_key(name)}")
        if KEYS[name].metadata.get("path"):
            if not isinstance(value, str):
                raise file.fault(number, f"{written} = {value!r}: not a string. Give one path in quotes.")
            next_to_recipe = path.parent / Path(value).expanduser()
            value = (
                str(next_to_recipe)
                if name == "out" or existing(next_to_recipe) or existing(f"{next_to_recipe}.gz")
                else value
            )
        elif problem := find_value_problem(name, normalize_case(name, value)):
            raise file.fault(number, f"{written} = {problem}")
        values[name] = value
    return values


def _suggest_key(name: str) -> str:
    """Return a hint for an unknown recipe key: the closest known key, if there is one."""
    close = get_close_matches(name, KEYS, n=1)
    return f"Did you mean {close[0]}?" if close else "See repana train --help for the keys."
