"""Published claims as predicates on result tables, judged by paired differences."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, pairwise
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from analyses.adequacy import Check
from repana.measures import jackknife
from repana.results.estimates import Estimate, mean_of, pairs_among
from repana.results.tables import write_csv

HOLDS, FAILS, INCONCLUSIVE, UNTESTABLE = "holds", "fails", "inconclusive", "untestable"
OUT_OF_REACH = "out of reach"
"""For a claim that no model of an experiment could test, at any of its sizes."""
_VALUE = attrgetter("value")


class NotMeasured(Exception):
    """Raised when a claim needs something that the experiment knows of, but did not measure at this size.

    A name that the experiment does not know is a mistake in the claim, and must raise another error.
    """


class Verdict(NamedTuple):
    """The result of testing a claim, with the numbers that support it."""

    verdict: str
    evidence: str


@dataclass(frozen=True)
class Point:
    """An estimate with the name under which it appears in a claim's evidence."""

    name: str
    estimate: Estimate
    saturated: bool = False
    """Whether the value is at the ceiling of its measure, so that it decides nothing."""
    tolerance: float = 0
    """An error that the interval does not cover. A smaller difference decides nothing."""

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
        ceiling = ", saturated" if self.saturated else ""
        return f"{self.name} {self.value:.3g} ({self.estimate.low:.3g} to {self.estimate.high:.3g}{ceiling})"

    def __sub__(self, other: "Point") -> "Point":
        return _derived(f"{self.name.rstrip(':')} minus {other.name}", self.estimate - other.estimate, [self, other])

    def __truediv__(self, other: "Point") -> "Point":
        ratio = Estimate.from_replicates(np.divide(self.estimate.replicates, other.estimate.replicates))
        return _derived(f"{self.name.rstrip(':')} divided by {other.name}", ratio, [self, other])

    def __mul__(self, factor: float) -> "Point":
        name = self.name if factor == 1 else f"{factor:g} × {self.name}"
        return replace(self, name=name, estimate=self.estimate * factor)


def mean(name: str, points: list[Point]) -> Point:
    """Return the mean of several points, with its interval."""
    return _derived(name, mean_of([point.estimate for point in points]), points)


def _derived(name: str, estimate: Estimate, sources: list[Point]) -> Point:
    """Return a point that was computed from others, and is no more informative than they are."""
    return Point(name, estimate, any(one.saturated for one in sources), max(one.tolerance for one in sources))


@dataclass(frozen=True)
class Claim:
    """A claim's wording, the figure that shows it, and the function that tests it."""

    text: str
    figure: str
    test: Callable[..., Verdict]
    needs: Sequence[Check] = ()
    """The adequacy checks that its models must pass."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """Further columns of `claims.csv`."""


def above(a: Point, b: Point, *, comparisons: int = 1) -> Verdict:
    """Test whether `a` is above `b` by their paired difference, as one of `comparisons` tests that could be made."""
    margin, is_informative = Estimate.exact(max(a.tolerance, b.tolerance)), not (a.saturated or b.saturated)
    higher, lower = (
        is_informative and first.estimate.exceeds(second.estimate + margin, comparisons)
        for first, second in ((a, b), (b, a))
    )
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


def positive_or_equivalent(name: str, values: pd.Series, margin: float) -> Verdict:
    """Test whether the mean of per-seed values is above 0. If that is unclear, it fails if clearly within `margin`."""
    verdict = positive(name, values)
    if verdict.verdict == INCONCLUSIVE and within(Point.over_seeds(name, values), -margin, margin).verdict == HOLDS:
        return Verdict(FAILS, f"{verdict.evidence}, which is equivalent within {margin:g}")
    return verdict


def positive_correlation(name: str, correlations: pd.Series) -> Verdict:
    """Test whether per-seed correlations are above 0. Fisher's transformation keeps the interval within [-1, 1]."""
    z = Point.over_seeds(name, np.arctanh(correlations.clip(-0.9999, 0.9999))).estimate
    return negated(under(Point(name, Estimate(*np.tanh([z.value, z.low, z.high]))), 0))


def descending(*points: Point) -> Verdict:
    """Test whether each point is above the next."""
    return all_of(above(a, b) for a, b in pairwise(points))


def rises(curve: list[Point]) -> Verdict:
    """Test whether a curve ends higher than it starts. Saturated points at its end are passed over."""
    return above(first_unsaturated(curve[:0:-1]), curve[0])


def falls(curve: list[Point]) -> Verdict:
    """Test whether a curve ends lower than it starts. Saturated points at its start are passed over."""
    return rises(curve[::-1])


def turns(curve: list[Point]) -> Verdict:
    """Test whether a curve both rises and falls somewhere."""
    pairs = list(combinations(curve, 2))
    return all_of(any_of(above(*pair[::order], comparisons=len(pairs)) for pair in pairs) for order in (1, -1))


def peaks_at(curve: list[Point], place: int) -> Verdict:
    """Test whether a curve peaks at index `place`.

    The claim fails if any other layer is clearly higher. It holds if this layer is the highest, and is clearly above
    both ends.
    """
    peak, others = curve[place], curve[:place] + curve[place + 1 :]
    others = [point for point in others if not point.saturated] or others
    rivals = [point for point in others if point in (others[0], others[-1]) or point.value > peak.value]
    return all_of(above(peak, point, comparisons=len(others)) for point in rivals)


def dips(curve: list[Point]) -> Verdict:
    """Test whether the lowest inner layer is below both ends. Saturated points at the ends are passed over."""
    place = min(range(1, len(curve) - 1), key=lambda index: curve[index].value)
    ends = first_unsaturated(curve[:place]), first_unsaturated(curve[:place:-1])
    return all_of(above(end, curve[place], comparisons=len(curve) - 2) for end in ends)


def never_rises(curve: list[Point], grace: int = 0) -> Verdict:
    """Test whether a curve falls overall, with no layer clearly above an earlier one.

    The test starts at the curve's peak within the first `grace` steps. Position dominates layer 0, so the token may be
    clearer just after it.
    """
    curve = curve[curve.index(max(curve[:-1][: grace + 1], key=_VALUE)) :]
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


def agreed(verdicts: Mapping[str, Verdict]) -> Verdict:
    """Return the verdict that all seeds or measures share, or else `inconclusive`. The keys name them."""
    kinds = {verdict.verdict for verdict in verdicts.values()}
    evidence = " ".join(f"[{name} {one.verdict}: {one.evidence}]" for name, one in verdicts.items())
    return Verdict(kinds.pop() if len(kinds) == 1 else INCONCLUSIVE, evidence)


def judge(claim: Claim) -> Verdict:
    """Test a claim. It is untestable if it was not measured, or if its models fail an adequacy check."""
    try:
        verdict = claim.test()
    except NotMeasured as missing:
        return Verdict(UNTESTABLE, f"Not measured: {missing}.")
    if failed := [check.check for check in claim.needs if not check.passed]:
        return Verdict(UNTESTABLE, f"Failed check: {'; '.join(failed)}. Otherwise {': '.join(verdict)}")
    return verdict


def write_claims(path: Path, claims: Iterable[Claim]) -> None:
    """Test each claim, and write the verdicts to a CSV file."""
    rows = [{"claim": one.text, **one.columns, "figure": one.figure, **judge(one)._asdict()} for one in claims]
    write_csv(path, pd.DataFrame(rows))


def first_unsaturated(points: list[Point]) -> Point:
    """Return the first point that is not saturated, or else the first."""
    return next((point for point in points if not point.saturated), points[0])
