"""One file for each question. A study picks rows, calls measures, and returns a table with how to chart it."""

from collections.abc import Iterable

from repana.errors import RepanaError
from repana.studies import change, geometry, information, neighbours
from repana.studies.study import Study

STUDIES: dict[str, Study] = {
    "information": Study(information.run),
    "change": Study(change.run),
    "neighbours": Study(neighbours.run),
    "geometry": Study(geometry.run, needs_tokens=False),
}


def choose_studies(only: str | Iterable[str] | None) -> list[str]:
    if only is None:
        return list(STUDIES)
    names = [name.strip() for name in (only.split(",") if isinstance(only, str) else only)]
    for name in names or [""]:
        if name not in STUDIES:
            raise RepanaError(f"--only: there is no study {name!r}. Choose from: {', '.join(STUDIES)}.")
    return [name for name in STUDIES if name in names]
