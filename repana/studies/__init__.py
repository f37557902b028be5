"""One file for each question. A study picks rows, calls measures, and returns a table with how to chart it."""

import re
from collections.abc import Callable, Iterable

from repana.errors import RepanaError
from repana.studies import change, geometry, influence, information, neighbours, probes, projection, similarity
from repana.studies.study import Findings, Study
from repana.studies.subject import Subject

Compute = Callable[[Subject], Findings]

STUDIES: dict[str, Study] = {
    "information": Study(information.run, options=("types", "clusters")),
    "change": Study(change.run),
    "neighbours": Study(neighbours.run),
    "geometry": Study(geometry.run, needs_tokens=False),
    "influence": Study(influence.run, needs_model=True, options=("later_only",)),
    "projection": Study(projection.run, options=("words",)),
    "probes": Study(probes.run, options=("label", "subwords")),
    "similarity": Study(similarity.run, between_models=True, options=("subwords",)),
}
_OWN = frozenset(STUDIES)


def register_study(name: str) -> Callable[[Compute], Compute]:
    """Adds the decorated function to the studies that `analyze` and `compare` run; see docs/extending.md."""
    if name in _OWN or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise RepanaError(
            f"{name!r} cannot name a study. Use small letters and _, and none of: {', '.join(sorted(_OWN))}."
        )

    def register(compute: Compute) -> Compute:
        # The function may have been edited since its table was written.
        STUDIES[name] = Study(lambda subject: _checked(name, compute(subject)), reusable=False)
        return compute

    return register


def _checked(study: str, found: Findings) -> Findings:
    measured = {(row["measure"], row["group"]) for row in found.rows}
    for chart in found.charts:
        if not re.fullmatch(r"[\w-]+", chart.name):
            raise RepanaError(f"Study {study}: the chart {chart.name!r} names a file. Use letters, digits, _ and -.")
        for panel in chart.panels:
            if (panel.measure, panel.group) not in measured:
                raise RepanaError(f"Study {study}: no row has the measure {panel.measure!r} of a panel. Check both.")
    return found


def choose_studies(only: str | Iterable[str] | None, models: int) -> list[str]:
    possible = [name for name, study in STUDIES.items() if models > 1 or not study.between_models]
    if only is None:
        return possible
    names = [name.strip() for name in (only.split(",") if isinstance(only, str) else only)]
    for name in names or [""]:
        if name not in possible:
            problem = f"{name} needs repana compare" if name in STUDIES else f"there is no study {name!r}"
            raise RepanaError(f"--only: {problem}. Choose from: {', '.join(possible)}.")
    return [name for name in possible if name in names]
