import numpy as np
import pytest
from scipy.stats import t

from analyses.trials import coverage
from repana.measures import jackknife


@pytest.mark.slow
def test_the_trial_tells_honest_intervals_from_narrow_ones(monkeypatch):
    def covered():
        shares = [row["The true one"] for row in coverage.trial(corpora=3, sentences=200)]
        return np.mean([float(share[:-1]) for share in shares if share])

    monkeypatch.setattr(coverage, "_exponent", lambda rng: jackknife.estimate(0.18 + rng.normal(size=11)))
    assert covered() > 80
    monkeypatch.setattr("repana.results.estimates.stdtrit", lambda *_: 0.3)
    assert covered() < 50


def test_replicates_of_independent_values_give_students_interval():
    values = np.array([1.0, 2.0, 4.0])
    found = jackknife.estimate(jackknife.over_values(values))
    assert (found["low"], found["high"]) == pytest.approx(
        t.interval(0.95, 2, values.mean(), values.std(ddof=1) / 3**0.5)
    )
