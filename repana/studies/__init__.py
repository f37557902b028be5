"""One file for each question. A study picks rows, calls measures, and returns a table with how to chart it."""

import re
from collections.abc import Callable

from repana._utils.errors import RepanaError
from repana.studies.base import Findings, Need, Study
from repana.studies.comparisons import difference, distance, drift, similarity
from repana.studies.shape import classes, dimensions, geometry, spectrum, uniformity, variance
from repana.studies.shape.ranking import Standing
from repana.studies.subject import Subject
from repana.studies.tasks import lexicon, predictions, probes, properties, relatedness, retrieval, senses
from repana.studies.tokens import change, influence, information, neighbours, projection

Compute = Callable[[Subject], Findings]

_TEXT = ("text",)


def _of_norms(compute: Compute, *options: str) -> Study:
    return Study(compute, needs_tokens=False, by_default=False, options=("pool", *options))


def _ranking(method: Callable[[Standing, str], Findings]) -> Study:
    def compute(subject: Subject) -> Findings:
        return method(Standing.of(subject), subject.label)

    return Study(compute, Need.MODELS, needs_tokens=False, by_default=False, of_every_model=True, reusable=False)


STUDIES: dict[str, Study] = {
    "ranking": _ranking(Standing.ranking),
    "layer_ranking": _ranking(Standing.layer_ranking),
    "contrasts": _ranking(Standing.contrasts),
    "uniformity": _of_norms(uniformity.run, "label", "pair"),
    "spectrum": _of_norms(spectrum.run),
    "dimensions": _of_norms(dimensions.run),
    "classes": _of_norms(classes.run, "label"),
    "information": Study(
        information.run,
        options=("types", "clusters", "kmeans"),
        options_beyond_text=("label",),
        reads=information.reads,
    ),
    "change": Study(change.run, options=("group_by",), reads=change.reads),
    "neighbours": Study(neighbours.run, options_beyond_text=("label",), reads=neighbours.reads),
    "geometry": Study(geometry.run, needs_tokens=False, options=("group_by",), reads=geometry.reads),
    "influence": Study(influence.run, needs_model=True, options=("later_only", "group_by"), reads=influence.reads),
    "projection": Study(
        projection.run, options=("words", "group_by"), options_beyond_text=("label", "pool"), reads=projection.reads
    ),
    "probes": Study(
        probes.run, needs_tokens=False, options=("label", "subwords", "split_by", "pair"), reads=probes.reads
    ),
    "senses": Study(senses.run, Need.SUPERSENSES, domains=_TEXT, options=("subwords", "split_by", "test_on")),
    "lexicon": Study(
        lexicon.run, needs_tokens=False, needs_model=True, by_default=False, domains=_TEXT, options=("wordnet",)
    ),
    "relatedness": Study(
        relatedness.run, Need.SCORED_PAIRS, needs_tokens=False, domains=_TEXT, options=("label", "pair")
    ),
    "retrieval": Study(retrieval.run, Need.TRANSLATIONS, needs_tokens=False, domains=_TEXT),
    "predictions": Study(
        predictions.run,
        needs_model=True,
        domains=_TEXT,
        options=("reference", "group_by"),
        keep=predictions.output,
        reads=predictions.reads,
    ),
    "property": Study(properties.run, needs_tokens=False, needs_model=True, domains=("molecules",)),
    "variance": Study(variance.run, needs_model=True, by_default=False),
    "similarity": Study(similarity.run, Need.MODELS, options=("subwords",)),
    "distance": Study(distance.run, Need.MODELS, by_default=False),
    "drift": Study(drift.run, Need.REFERENCE, options=("reference", "group_by")),
    "difference": Study(difference.run, Need.REFERENCE, needs_tokens=False, options=("reference",), reusable=False),
}
# A program may have a study of its own under the name of one that came later, and then takes its place.
_OWN = frozenset(("information", "change", "neighbours", "geometry", "influence", "projection", "probes", "similarity"))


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
