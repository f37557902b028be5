"""Putting the checkpoints of a training run in order."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from repana._utils.errors import RepanaError
from repana._utils.files import existing
from repana.checkpoints.address import Address
from repana.pipeline.sources import Source, labelled_sources, unwound

_STEP = re.compile(r"(?:step|checkpoint|ckpt|iter)[-_]?0*([0-9]{1,15})", re.IGNORECASE)
_LAST_NUMBER = re.compile(r"([0-9]{1,15})[^0-9]*$")


def series_sources(given: Sequence[Any], tokenizer: Any) -> list[Source]:
    """A folder stands for its `checkpoint-*` folders. Steps are read from labels, and so from revisions and names."""
    given = unwound(given)
    items = given[0] if len(given) == 1 and isinstance(given[0], list | tuple) else given
    expanded = (
        items if len(given) == 1 and isinstance(given[0], Mapping) else [c for one in items for c in _expand(one)]
    )
    sources = [_with_step(source) for source in labelled_sources(expanded, tokenizer, numbered=False)]
    by_step: dict[int, Source] = {}
    for source in sources:
        if (other := by_step.setdefault(source.step or 0, source)) is not source:
            raise RepanaError(
                f"{other.label} and {source.label} are both step {source.step}. Give the checkpoints of one run, "
                "or label them, as in step100=FOLDER."
            )
    return [by_step[step] for step in sorted(by_step)]


def series_name(sources: Sequence[Source]) -> str:
    """The same however many checkpoints there are."""
    home = series_home(sources)
    return f"{Path(home).name}-series" if home else "series"


def series_home(sources: Sequence[Source]) -> str | None:
    """The folder that holds the checkpoints, or the hub name that they are revisions of."""
    model = sources[0].model
    if not isinstance(model, str | os.PathLike):
        return None
    name = Address.parse(model).name
    return str(Path(name).resolve().parent) if existing(name) else name


def _expand(item: Any) -> list[Any]:
    folder = existing(item) if isinstance(item, str | os.PathLike) else None
    inside = folder.glob("checkpoint-*") if folder else ()
    return [path for path in inside if re.fullmatch(r"checkpoint-[0-9]+", path.name) and path.is_dir()] or [item]


def _with_step(source: Source) -> Source:
    own = source.label.rpartition("@")[2]
    found = _STEP.search(own) or _LAST_NUMBER.search(own)
    if not found:
        raise RepanaError(
            f"{source.label}: holds no checkpoint-* folders, and its name has no step. "
            "Give a revision such as NAME@step1000, or a label such as step1000=FOLDER."
        )
    folder = existing(Address.parse(source.model).name) if isinstance(source.model, str | os.PathLike) else None
    # A Trainer that was not given the tokenizer saves none, and people then save it beside the checkpoints.
    if folder and source.tokenizer is None and not _has_tokenizer(folder) and _has_tokenizer(folder.parent):
        source = replace(source, tokenizer=folder.parent)
    return replace(source, step=int(found[1]))


def _has_tokenizer(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("tokenizer.json", "tokenizer_config.json"))
