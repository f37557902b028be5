"""Put the checkpoints of a training run in training order."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from repana._utils.errors import RepanaError
from repana._utils.files import existing
from repana.checkpoints.address import Address
from repana.pipeline.sources import Source, expand_iterators, labelled_sources

_STEP = re.compile(
    r"(?:step|checkpoint|ckpt|iter)s?[-_=]?0*([0-9]{1,15}(?:\.[0-9]+(?=[km](?![a-z])))?)([km](?![a-z]))?", re.IGNORECASE
)
_STAGE = re.compile(r"(?:stage|phase|epoch)[-_=]?([0-9]{1,15})", re.IGNORECASE)
_LAST_NUMBER = re.compile(r"([0-9]{1,15})[^0-9]*$")
_MULTIPLIERS = {"": 1, "k": 1000, "m": 1_000_000}


class _Position(NamedTuple):
    """Where a checkpoint lies in training. `step` may start again in each stage."""

    stage: tuple[int, ...]
    step: int


def series_sources(given: Sequence[Any], tokenizer: Any) -> list[Source]:
    """Return the sources in training order, each with its step. A folder stands for its `checkpoint-*` folders."""
    given = expand_iterators(given)
    items = given[0] if len(given) == 1 and isinstance(given[0], list | tuple) else given
    if not (len(given) == 1 and isinstance(given[0], Mapping)):
        items = [checkpoint for item in items for checkpoint in _checkpoints_in(item)]
    sources = labelled_sources(items, tokenizer, numbered=False)
    steps = training_steps(source.label for source in sources)
    sources = [replace(_with_parent_tokenizer(source), step=steps[source.label]) for source in sources]
    return sorted(sources, key=lambda source: steps[source.label])


def training_steps(labels: Iterable[str]) -> dict[str, int]:
    """Read each checkpoint's step from its label, and return the steps in training order.

    A stage whose step numbers start again is counted on from the last given checkpoint of the stage before it.

    >>> training_steps(["stage2-ingredient1-step50", "stage1-step2k", "stage1-step300"])
    {'stage1-step300': 300, 'stage1-step2k': 2000, 'stage2-ingredient1-step50': 2050}
    """
    ordered = sorted(((_position(label), label) for label in labels), key=lambda pair: pair[0])
    for (position, first), (other_position, second) in pairwise(ordered):
        if position == other_position:
            raise RepanaError(
                f"{first} and {second} are both step {position.step}.",
                hint="Give the checkpoints of one run, or label them, as in step100=FOLDER.",
            )
    steps: dict[str, int] = {}
    for _, group in groupby(ordered, key=lambda pair: pair[0].stage):
        stage = {label: position.step for position, label in group}
        last, first_step = max(steps.values(), default=-1), min(stage.values())
        offset = 0 if first_step > last else last + (first_step == 0)
        steps |= {label: offset + step for label, step in stage.items()}
    return steps


def renumbered(steps: Mapping[str, int]) -> list[str]:
    """Return the labels whose step in the series is not the one in their name."""
    return [label for label, step in steps.items() if step != _position(label).step]


def series_name(sources: Sequence[Source]) -> str:
    """Return a name for the run's folder that stays the same when checkpoints are added."""
    home = series_home(sources)
    return f"{Path(home).name}-series" if home else "series"


def series_home(sources: Sequence[Source]) -> str | None:
    """Return the folder that holds the checkpoints, or the hub name that they are revisions of."""
    model = sources[0].model
    if not isinstance(model, str | os.PathLike):
        return None
    name = Address.parse(model).name
    return str(Path(name).resolve().parent) if existing(name) else name


def _checkpoints_in(item: Any) -> list[Any]:
    """Return the `checkpoint-N` folders inside `item`, or `item` itself if it has none."""
    folder = existing(item) if isinstance(item, str | os.PathLike) else None
    inside = folder.glob("checkpoint-*") if folder else ()
    return [path for path in inside if re.fullmatch(r"checkpoint-[0-9]+", path.name) and path.is_dir()] or [item]


def _position(label: str) -> _Position:
    """Parse the stage and the step in a label, or in its revision if it has one."""
    name = label.rpartition("@")[2]
    stage = tuple(map(int, _STAGE.findall(name)))
    if step := _STEP.search(name):
        return _Position(stage, round(float(step[1]) * _MULTIPLIERS[(step[2] or "").lower()]))
    if number := _LAST_NUMBER.search(name):
        return _Position(stage, int(number[1]))
    raise RepanaError(
        f"{label}: holds no checkpoint-* folders, and its name has no step.",
        hint="Give a revision such as NAME@step1000, or a label such as step1000=FOLDER.",
    )


def _with_parent_tokenizer(source: Source) -> Source:
    """Use the tokenizer beside the checkpoints, since a Trainer that was not given one saves none inside them."""
    folder = existing(Address.parse(source.model).name) if isinstance(source.model, str | os.PathLike) else None
    if folder and source.tokenizer is None and not _has_tokenizer(folder) and _has_tokenizer(folder.parent):
        return replace(source, tokenizer=folder.parent)
    return source


def _has_tokenizer(folder: Path) -> bool:
    """Return whether a checkpoint folder contains tokenizer files."""
    return any((folder / name).is_file() for name in ("tokenizer.json", "tokenizer_config.json"))
