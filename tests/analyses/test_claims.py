from dataclasses import replace

import pandas as pd
import pytest

from analyses.adequacy import at_least, below
from analyses.claims import (
    Claim,
    NotMeasured,
    Point,
    above,
    all_of,
    any_of,
    dips,
    falls,
    negated,
    never_rises,
    peaks_at,
    turns,
    write_claims,
)
from repana.results.estimates import Estimate


def curve(*values, margin=0.1):
    return [Point(str(layer), Estimate(value, value - margin, value + margin)) for layer, value in enumerate(values)]


@pytest.mark.parametrize(
    ("verdict", "expected"),
    [
        (above(*curve(2, 1)), "holds"),
        (above(*curve(1, 2)), "fails"),
        (above(*curve(1.1, 1)), "inconclusive"),
        (never_rises(curve(3, 2, 2.1, 1)), "holds"),
        (never_rises(curve(3, 1, 1.15, 1.3)), "fails"),
        (never_rises(curve(2, 3, 2, 1), grace=1), "holds"),
        (never_rises(curve(1, 1, 1)), "inconclusive"),
        (dips(curve(3, 1, 2)), "holds"),
        (dips(curve(3, 2, 1)), "fails"),
        (peaks_at(curve(1, 3.1, 3, 1), 1), "holds"),
        (peaks_at(curve(1, 3, 3.1, 1), 1), "inconclusive"),
        (peaks_at(curve(1, 2, 3, 1), 1), "fails"),
        (peaks_at(curve(1, 3, 3), 1), "inconclusive"),
        (turns(curve(2, 1, 2)), "holds"),
        (turns(curve(3, 2, 1)), "fails"),
        (negated(above(*curve(2, 1))), "fails"),
        (any_of([above(*curve(1, 2)), above(*curve(1, 1))]), "inconclusive"),
        (above(curve(3)[0] - curve(1)[0], curve(1.75)[0]), "inconclusive"),
        (above(curve(-3)[0] * -1, curve(2.85)[0]), "inconclusive"),
        (all_of([above(*curve(2, 1)), above(*curve(1, 1))]), "inconclusive"),
    ],
)
def test_verdicts_respect_the_intervals(verdict, expected):
    assert verdict.verdict == expected


def test_saturated_points_are_passed_over():
    ceiling = [replace(point, saturated=True) for point in curve(9, 8)]
    assert above(*ceiling).verdict == above(ceiling[0], *curve(1)).verdict == falls(ceiling).verdict == "inconclusive"
    assert falls([*ceiling, *curve(2, 1)]).verdict == dips([*ceiling, *curve(2, 1, 3), *ceiling]).verdict == "holds"
    # Passing over them must not turn the rest of a dip into a failure, or its first half into a fall.
    assert dips([*ceiling, *curve(1, 2, 3)]).verdict == falls([*curve(2, 1), *ceiling]).verdict == "inconclusive"
    assert dips([*ceiling, *curve(3, 2, 1)]).verdict == "fails"


def test_a_difference_within_the_tolerance_decides_nothing():
    points = [replace(point, tolerance=0.5) for point in curve(2, 1.6, 1, margin=0.01)]
    assert [above(points[0], other).verdict for other in points[1:]] == ["inconclusive", "holds"]


def test_a_ratio_is_paired():
    numerator, denominator = (Point("", Estimate.from_replicates(one)) for one in ([4, 2, 8, 6], [2, 1, 4, 3]))
    assert (numerator / denominator).estimate.low == (numerator / denominator).estimate.high == 2


def test_a_claim_is_untestable_if_a_check_fails_or_it_was_not_measured(tmp_path):
    def missing():
        raise NotMeasured("a curve")

    def test():
        return above(*curve(2, 1))

    checks = [[at_least("good", 20, 20), below("good", 1, 2)], [below("bad", 2, 2)], [at_least("bad", float("nan"), 0)]]
    write_claims(tmp_path / "claims.csv", [*(Claim("", "", test, needs) for needs in checks), Claim("", "", missing)])
    found = pd.read_csv(tmp_path / "claims.csv")
    assert found["verdict"].tolist() == ["holds", "untestable", "untestable", "untestable"]
    assert found["evidence"][1].startswith("Failed check: bad. Otherwise holds") and "a curve" in found["evidence"][3]


def test_a_mistake_in_a_claim_is_an_error(tmp_path):
    with pytest.raises(KeyError):
        write_claims(tmp_path / "claims.csv", [Claim("", "", lambda: {"loss": 1}["los"])])
