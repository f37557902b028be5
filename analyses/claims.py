"""Published claims as predicates on result tables, judged by paired differences."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import combinations, pairwise
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from repana.measures import jackknife
from repana.results.estimates import Estimate, mean_of, pairs_among
from repana.results.tables import write_csv

HOLDS, FAILS, INCONCLUSIVE = "holds", "fails", "inconclusive"
_VALUE = attrgetter("value")


class Verdict(NamedTuple):
    """The result of testing a claim, with the numbers that support it."""

    verdict: str
    evidence: str


@dataclass(frozen=True)
class Point:
    """An estimate with the name under which it appears in a claim's evidence."""

    name: str
    estimate: Estimate

    @classmethod
    def over_seeds(cls, name: str, values: pd.Series) -> "Point":
        """Return the mean of the seeds that have a value, with Student's t interval."""
        return cls(name, Estimate.from_replicates(jackknife.over_values(values.dropna())))

    @classmethod
    def from_row(cls, name: str, row: Any) -> "Point":
        """Return the estimate in a result row."""
        return cls(name, Estimate.from_row(row))

    @property
    def value(self) -> float:
        """The estimate's value."""
        return self.estimate.value

    def __str__(self) -> str:
        return f"{self.name} {self.value:.3g} ({self.estimate.low:.3g} to {self.estimate.high:.3g})"

    def __sub__(self, other: "Point") -> "Point":
        return Point(f"{self.name.rstrip(':')} minus {other.name}", self.estimate - other.estimate)

    def __mul__(self, factor: float) -> "Point":
        return Point(self.name if factor == 1 else f"{factor:g} × {self.name}", self.estimate * factor)


def mean(name: str, points: list[Point]) -> Point:
    """Return the mean of several points, with its interval."""
    return Point(name, mean_of([point.estimate for point in points]))


class Curves:
    """Look up a run's curves by model, measure and group. A curve that was not measured raises `LookupError`."""

    def __init__(self, results: Mapping[str, pd.DataFrame], note: str = "") -> None:
        self._note = note
        self._table = pd.concat(results.values()).query("site == 'block'")

    def __call__(self, model: str, measure: str, group: str = "all", minus_chance: bool = False) -> list[Point]:
        table = self._table
        rows = table[(table["model"] == model) & (table["measure"] == measure) & (table["group"] == group)]
        if rows.empty:
            raise LookupError(measure)
        about = f"{model}{self._note} {measure}{' above chance' if minus_chance else ''}"
        about += "" if group == "all" else f" of {group}"
        return [
            Point(
                f"{about} at layer {row['layer']}:",
                Estimate.from_row(row) - Estimate.exact(row["chance"] if minus_chance else 0),
            )
            for row in rows.to_dict("records")
        ]

    def middle(self, model: str, measure: str, group: str) -> Point:
        """Return a curve's point at its middle layer."""
        curve = self(model, measure, group)
        return curve[(len(curve) - 1) // 2]

    def bands(self, model: str) -> list[str]:
        """Return the names of a model's frequency groups, most frequent first."""
        groups = self._table["group"][self._table["model"] == model].unique()
        if bands := [group for group in groups if group.startswith("ranks")]:
            return bands
        raise LookupError(model)


@dataclass(frozen=True)
class Claim:
    """A claim's wording, the figure that shows it, and the function that tests it."""

    text: str
    figure: str
    test: Callable[..., Verdict]


def above(a: Point, b: Point, *, comparisons: int = 1) -> Verdict:
    """Test whether `a` is above `b` by their paired difference, as one of `comparisons` tests that could be made."""
    higher, lower = a.estimate.exceeds(b.estimate, comparisons), b.estimate.exceeds(a.estimate, comparisons)
    return Verdict(HOLDS if higher else FAILS if lower else INCONCLUSIVE, f"{a} against {b}")


def under(point: Point, limit: float) -> Verdict:
    """Test whether a point is below a fixed limit."""
    return Verdict(above(Point("", Estimate.exact(limit)), point).verdict, str(point))


def within(point: Point, lowest: float, highest: float) -> Verdict:
    """Test whether a point lies between two fixed limits."""
    return Verdict(all_of([negated(under(point, lowest)), under(point, highest)]).verdict, str(point))


def positive(name: str, values: pd.Series) -> Verdict:
    """Test whether the mean of per-seed values is above 0."""
    return negated(under(Point.over_seeds(name, values), 0))


def descending(*points: Point) -> Verdict:
    """Test whether each point is above the next."""
    return all_of(above(a, b) for a, b in pairwise(points))


def rises(curve: list[Point]) -> Verdict:
    """Test whether a curve ends higher than it starts."""
    return above(curve[-1], curve[0])


def falls(curve: list[Point]) -> Verdict:
    """Test whether a curve ends lower than it starts."""
    return above(curve[0], curve[-1])


def turns(curve: list[Point]) -> Verdict:
    """Test whether a curve both rises and falls somewhere."""
    pairs = list(combinations(curve, 2))
    return all_of(any_of(above(*pair[::order], comparisons=len(pairs)) for pair in pairs) for order in (1, -1))


def peaks_at(curve: list[Point], place: int) -> Verdict:
    """Test whether a curve peaks at index `place`.

    The claim fails if any other layer is clearly higher. It holds if this layer is the highest, and is clearly above
    both ends.
    """
    verdicts = {
        other: above(curve[place], curve[other], comparisons=len(curve) - 1)
        for other in range(len(curve))
        if other != place
    }
    ends = (0, len(curve) - 1)
    return all_of(
        verdict for other, verdict in verdicts.items() if other in ends or curve[other].value > curve[place].value
    )


def dips(curve: list[Point]) -> Verdict:
    """Test whether the lowest inner layer is below both ends."""
    lowest = sorted(curve[1:-1], key=_VALUE)[0]
    return all_of(above(curve[end], lowest, comparisons=len(curve) - 2) for end in (0, -1))


def peaks(curve: list[Point]) -> Verdict:
    """Test whether the highest inner layer is above both ends."""
    highest = sorted(curve[1:-1], key=_VALUE)[-1]
    return all_of(above(highest, curve[end], comparisons=len(curve) - 2) for end in (0, -1))


def never_rises(curve: list[Point], grace: int = 0) -> Verdict:
    """Test whether a curve falls overall, with no layer clearly above an earlier one.

    The test starts at the curve's peak within the first `grace` steps. Position dominates layer 0, so the token may be
    clearer just after it.
    """
    curve = curve[curve.index(max(curve[: grace + 1], key=_VALUE)) :]
    for earlier, later in combinations(curve, 2):
        if above(later, earlier, comparisons=pairs_among(len(curve))).verdict == HOLDS:
            return Verdict(FAILS, f"{later} is above {earlier}")
    return falls(curve)


def all_of(verdicts: Iterable[Verdict]) -> Verdict:
    """Return the worst of several verdicts, with its evidence."""
    found = list(verdicts)
    worst = next(kind for kind in (FAILS, INCONCLUSIVE, HOLDS) if any(verdict.verdict == kind for verdict in found))
    return Verdict(worst, "; ".join(verdict.evidence for verdict in found if verdict.verdict == worst))


def negated(verdict: Verdict) -> Verdict:
    """Swap `holds` and `fails`."""
    return Verdict({HOLDS: FAILS, FAILS: HOLDS}.get(verdict.verdict, INCONCLUSIVE), verdict.evidence)


def any_of(verdicts: Iterable[Verdict]) -> Verdict:
    """Return the best of several verdicts."""
    return negated(all_of(map(negated, verdicts)))


def against_matched_null(claims_on: Callable[[str], Iterable[Claim]]) -> Iterator[Claim]:
    """Judge claims about change by group on its excess over the null. `claims_on` takes the name of the measure.

    The published distance mostly reflects how many token types a group has, so tables that hold nothing else cannot
    decide a claim.
    """

    def judge(excess: Claim, published: Claim) -> Verdict:
        try:
            return excess.test()
        except LookupError:
            verdict, evidence = published.test()
            return Verdict(INCONCLUSIVE, f"No matched null in these tables. Without it, {verdict}: {evidence}")

    for excess, published in zip(claims_on("pwcca_distance_excess"), claims_on("pwcca_distance"), strict=True):
        yield Claim(excess.text, excess.figure, partial(judge, excess, published))


def write_claims(path: Path, claims: Iterable[Claim]) -> None:
    """Test each claim, and write the verdicts to a CSV file."""
    rows = []
    for claim in claims:
        try:
            verdict = claim.test()
        except LookupError:
            verdict = Verdict(INCONCLUSIVE, "not measured in these tables")
        rows.append({"claim": claim.text, "figure": claim.figure, **verdict._asdict()})
    write_csv(path, pd.DataFrame(rows))
