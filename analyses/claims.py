"""Published claims as predicates on result tables, with the intervals taken into account."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations, pairwise
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from repana.measures import jackknife
from repana.results.tables import write_csv

HOLDS, FAILS, INCONCLUSIVE = "holds", "fails", "inconclusive"
_VALUE = attrgetter("value")


class Verdict(NamedTuple):
    verdict: str
    evidence: str


@dataclass(frozen=True)
class Point:
    name: str
    value: float
    low: float
    high: float

    @classmethod
    def over_seeds(cls, name: str, values: pd.Series) -> "Point":
        """Their mean, with Student's t interval."""
        return cls(name, **jackknife.estimate(jackknife.over_values(values.dropna())))

    def __str__(self) -> str:
        return f"{self.name} {self.value:.3g} ({self.low:.3g} to {self.high:.3g})"

    def __sub__(self, other: "Point") -> "Point":
        """Its interval is the widest that the two allow."""
        name = f"{self.name.rstrip(':')} less {other.name}"
        return Point(name, self.value - other.value, self.low - other.high, self.high - other.low)

    def __mul__(self, factor: float) -> "Point":
        name = self.name if factor == 1 else f"{factor:g} × {self.name}"
        return Point(name, factor * self.value, *sorted([factor * self.low, factor * self.high]))


def mean(name: str, points: list[Point]) -> Point:
    return Point(name, *(sum(map(attrgetter(part), points)) / len(points) for part in ("value", "low", "high")))


class Curves:
    """A run's curves by model, measure and group. One that was not measured raises LookupError."""

    def __init__(self, results: Mapping[str, pd.DataFrame], note: str = "") -> None:
        self._note = note
        self._table = pd.concat(results.values()).query("site == 'block'")

    def __call__(self, model: str, measure: str, group: str = "all", less_chance: bool = False) -> list[Point]:
        table = self._table
        rows = table[(table["model"] == model) & (table["measure"] == measure) & (table["group"] == group)]
        if rows.empty:
            raise LookupError(measure)
        numbers = rows[["value", "low", "high"]].to_numpy() - less_chance * rows[["chance"]].to_numpy()
        about = f"{model}{self._note} {measure}{' above chance' * less_chance}{f' of {group}' * (group != 'all')}"
        return [Point(f"{about} at layer {layer}:", *row) for layer, row in zip(rows["layer"], numbers, strict=True)]

    def middle(self, model: str, measure: str, group: str) -> Point:
        curve = self(model, measure, group)
        return curve[(len(curve) - 1) // 2]

    def bands(self, model: str) -> list[str]:
        """The frequency groups, commonest first."""
        groups = self._table["group"][self._table["model"] == model].unique()
        if bands := [group for group in groups if group.startswith("ranks")]:
            return bands
        raise LookupError(model)


@dataclass(frozen=True)
class Claim:
    text: str
    figure: str
    test: Callable[..., Verdict]


def above(a: Point, b: Point) -> Verdict:
    """Decided only where the two intervals do not overlap."""
    return Verdict(HOLDS if a.low > b.high else FAILS if a.high < b.low else INCONCLUSIVE, f"{a} against {b}")


def under(point: Point, limit: float) -> Verdict:
    return Verdict(above(Point("", limit, limit, limit), point).verdict, str(point))


def within(point: Point, lowest: float, highest: float) -> Verdict:
    return Verdict(all_of([negated(under(point, lowest)), under(point, highest)]).verdict, str(point))


def positive(name: str, values: pd.Series) -> Verdict:
    return negated(under(Point.over_seeds(name, values), 0))


def descending(*points: Point) -> Verdict:
    return all_of(above(a, b) for a, b in pairwise(points))


def rises(curve: list[Point]) -> Verdict:
    return above(curve[-1], curve[0])


def falls(curve: list[Point]) -> Verdict:
    return above(curve[0], curve[-1])


def turns(curve: list[Point]) -> Verdict:
    """Whether it both rises and falls somewhere."""
    pairs = list(combinations(curve, 2))
    return all_of([any_of(above(a, b) for a, b in pairs), any_of(above(b, a) for a, b in pairs)])


def peaks_at(curve: list[Point], place: int) -> Verdict:
    """Fails if any layer is clearly higher, and holds if this one is the highest and clearly above the ends."""
    verdicts = {other: above(curve[place], curve[other]) for other in range(len(curve)) if other != place}
    ends = (0, len(curve) - 1)
    return all_of(one for other, one in verdicts.items() if other in ends or curve[other].value > curve[place].value)


def dips(curve: list[Point]) -> Verdict:
    lowest = sorted(curve[1:-1], key=_VALUE)[0]
    return all_of([above(curve[0], lowest), above(curve[-1], lowest)])


def peaks(curve: list[Point]) -> Verdict:
    highest = sorted(curve[1:-1], key=_VALUE)[-1]
    return all_of([above(highest, curve[0]), above(highest, curve[-1])])


def never_rises(curve: list[Point], grace: int = 0) -> Verdict:
    """Fails if a layer is clearly above a lower one, and holds if none is and the curve clearly falls.

    It is judged from its peak within `grace` steps, since position weighs so much in layer 0 that the token may be
    clearer just after it.
    """
    curve = curve[curve.index(max(curve[: grace + 1], key=_VALUE)) :]
    for earlier, later in combinations(curve, 2):
        if above(later, earlier).verdict == HOLDS:
            return Verdict(FAILS, f"{later} is above {earlier}")
    return falls(curve)


def all_of(verdicts: Iterable[Verdict]) -> Verdict:
    """The worst of them, with the evidence for that."""
    found = list(verdicts)
    worst = next(kind for kind in (FAILS, INCONCLUSIVE, HOLDS) if any(one.verdict == kind for one in found))
    return Verdict(worst, "; ".join(one.evidence for one in found if one.verdict == worst))


def negated(verdict: Verdict) -> Verdict:
    return Verdict({HOLDS: FAILS, FAILS: HOLDS}.get(verdict.verdict, INCONCLUSIVE), verdict.evidence)


def any_of(verdicts: Iterable[Verdict]) -> Verdict:
    return negated(all_of(map(negated, verdicts)))


def write_claims(path: Path, claims: Iterable[Claim]) -> None:
    rows = []
    for claim in claims:
        try:
            verdict = claim.test()
        except LookupError:
            verdict = Verdict(INCONCLUSIVE, "not measured at this size")
        rows.append({"claim": claim.text, "figure": claim.figure, **verdict._asdict()})
    write_csv(path, pd.DataFrame(rows))
