"""Finds the built-in studies, registers users' studies, and answers the planner's questions about them."""

import pkgutil
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from enum import StrEnum
from graphlib import CycleError, TopologicalSorter
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from repana._utils.errors import RepanaError
from repana.options import split_list
from repana.results.about import About
from repana.studies.base import Findings, Study
from repana.studies.options import TOKEN_OPTIONS
from repana.studies.requirements import Cost, Need, Pooling
from repana.studies.subject import Subject

Compute = Callable[[Subject], Findings]
Choice = TypeVar("Choice", bound=StrEnum)

# The names that were taken when `register_study` was first released. A user's study may have any other name, and then
# replaces a built-in study of that name, so that a new built-in study never breaks a user's program.
_RESERVED = ("change", "geometry", "influence", "information", "neighbours", "probes", "projection", "similarity")


def _discover() -> dict[str, Study]:
    """Import every module of this package, and return the studies that they declare, in report order."""
    modules = pkgutil.walk_packages([str(Path(__file__).parent)], f"{__package__}.")
    values = (value for module in modules for value in vars(import_module(module.name)).values())
    studies = {value for value in values if isinstance(value, Study)}
    return {study.name: study for study in sorted(studies, key=lambda study: (study.order, study.name))}


STUDIES = _discover()
"""Every study by name, in report order."""


def suite(name: str) -> list[str]:
    """Return the names of the studies that belong to a suite, in report order."""
    return [study.name for study in STUDIES.values() if name in study.suites]


def run_order(names: Iterable[str]) -> list[str]:
    """Order studies so that each runs after those whose tables it reads, and otherwise the cheap ones first."""
    names = list(names)
    independent = [name for name in names if not STUDIES[name].reads_all_tables]
    inputs = {
        name: [other for other in independent if STUDIES[name].reads_all_tables or other in STUDIES[name].depends_on]
        for name in names
    }
    depth: dict[str, int] = {}
    try:
        for name in TopologicalSorter(inputs).static_order():
            depth[name] = 1 + max((depth[other] for other in inputs[name]), default=0)
    except CycleError as error:
        raise RepanaError(
            f"Studies depend on each other in a circle: {', '.join(error.args[1])}.", hint="Check their `depends_on`."
        ) from None
    return sorted(names, key=lambda name: (depth[name], list(Cost).index(STUDIES[name].cost)))


def can_pool(names: Iterable[str], about_examples: bool) -> bool:
    """Return whether a run of these studies should store pooled states only.

    Args:
        names: The studies of the run.
        about_examples: Whether the user asks only about labels of whole examples.
    """
    allowed = {Pooling.ENOUGH, Pooling.FOR_EXAMPLE_LABELS} if about_examples else {Pooling.ENOUGH}
    return all(Need.TOKEN_STATES not in STUDIES[name].needs and STUDIES[name].pooling in allowed for name in names)


def register_study(
    name: str,
    *,
    version: int | None = None,
    options: str | Collection[str] = (),
    parameters: Mapping[str, Any] | None = None,
    needs: str | Collection[str] = ("token_states", "numbered_layer"),
    uses_model: bool = False,
    every_site: bool = False,
    pooling: str = "enough",
    reads: Callable[[Any], Iterable[Any]] | None = None,
    check: Callable[[Any], None] | None = None,
    keep: Callable[[Any], Any] | None = None,
    depends_on: str | Collection[str] = (),
    every_model: bool = False,
    cost: str = "medium",
    default: bool = True,
    references: Collection[str] = (),
    method: str = "",
) -> Callable[[Compute], Compute]:
    """Return a decorator that adds a function to the studies that `analyze` and `compare` run.

    The function takes a subject, which is one stack of one model, and returns `Findings`. See docs/guides/extending.md.

    Args:
        name: The study's name: lower-case letters, digits and underscores.
        version: An integer to raise whenever the function's results change. With a version, a saved table is reused.
            Without one, the table is recomputed at each call.
        options: The options of `analyze` that the function reads from `subject.options`, besides `seed`,
            `standardize` and `keep_sinks`.
        parameters: Values of your own, which the function also reads from `subject.options`. Changing one recomputes
            the table.
        needs: What the study cannot run without, such as `"token_states"`, `"live_model"` or `"models"`.
        uses_model: Whether it measures more when the model is available, although it does not need the model.
        every_site: Whether it also runs on each site that `sites` names. It then gets a subject for each, and must read
            states only through that subject.
        pooling: How well it works on pooled states: `"enough"`, `"for_example_labels"` or `"partial"`.
        reads: A function from a subject to the `(layers, rows)` pairs that the study will read, for thin stores.
        check: A function that gets a preview of the run before any capture, and may raise `Skip`.
        keep: A function that takes something from the reference's loaded model, for the other models to compare with.
        depends_on: The studies whose tables it reads. They run first.
        every_model: With the need `"models"`, whether it runs on the last model too.
        cost: `"low"`, `"medium"` or `"high"`. A training series leaves out high-cost studies by default.
        default: Whether it runs when `only` is not given.
        references: The papers to cite for its method, as text for the run's `methods.md`.
        method: A sentence for that paragraph, in Markdown.

    Returns:
        A decorator that registers the function and returns it unchanged.

    Examples:
        >>> @register_study("depth", version=1, default=False)  # doctest: +SKIP
        ... def depth(subject):
        ...     return Findings([subject.row(layer, "depth", [layer], chance=0, n=1) for layer in subject.layers])
    """
    if name in _RESERVED or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise RepanaError(
            f"{name!r} cannot name a study.",
            hint=f"Use lower-case letters, digits and _, and none of: {', '.join(_RESERVED)}.",
        )
    if version is not None and (not isinstance(version, int) or version < 1):
        raise RepanaError(f"Study {name}: {version!r} is not a version.", hint="Give an integer of at least 1.")
    required = {_parse_choice(name, Need, need) for need in split_list(needs)}
    if required & {Need.HEAD, Need.PROPERTY_HEAD}:
        required.add(Need.LIVE_MODEL)
    implied = (*TOKEN_OPTIONS, "reference") if Need.REFERENCE in required or keep else TOKEN_OPTIONS

    if cited := "; ".join([references] if isinstance(references, str) else references):
        method = f"{(method or f'We ran the study `{name}`').rstrip('.')} ({cited})."

    def register(compute: Compute) -> Compute:
        STUDIES[name] = Study(
            name=name,
            compute=lambda subject: _validate_charts(name, compute(subject)),
            version=version or 0,
            reusable=version is not None,
            options=tuple(dict.fromkeys((*implied, *split_list(options)))),
            parameters=dict(parameters or {}),
            needs=required,
            uses_model=uses_model,
            every_site=every_site,
            pooling=_parse_choice(name, Pooling, pooling),
            reads=reads,
            check=check,
            keep=keep,
            depends_on=tuple(split_list(depends_on)),
            every_model=every_model,
            cost=_parse_choice(name, Cost, cost),
            default=default,
            about=About(methods={".*": method} if method else {}),
        )
        return compute

    return register


def _parse_choice(study: str, kind: type[Choice], value: str) -> Choice:
    """Convert a string from a user's declaration to a member of an enumeration."""
    try:
        return kind(value)
    except ValueError:
        raise RepanaError(
            f"Study {study}: {value!r} is not a {kind.__name__.lower()}.", hint=f"Choose from: {', '.join(kind)}."
        ) from None


def _validate_charts(study: str, findings: Findings) -> Findings:
    """Return a user's findings, after checking that each chart has a safe name and rows to draw."""
    measured = {(row["measure"], row["group"]) for row in findings.rows}
    for chart in findings.charts:
        if not re.fullmatch(r"[\w-]+", chart.name):
            raise RepanaError(
                f"Study {study}: the chart name {chart.name!r} cannot be a file name.",
                hint="Use letters, digits, _ and -.",
            )
        for panel in chart.panels:
            if (panel.measure, panel.group) not in measured:
                raise RepanaError(
                    f"Study {study}: no row has the measure {panel.measure!r} and the group {panel.group!r}.",
                    hint="Check the panel against the rows.",
                )
    return findings
