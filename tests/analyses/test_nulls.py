"""A quick, seeded version of the null trial, and evidence that the trial can fail."""

import pandas as pd
import pytest
from scipy.stats import binom

from analyses.trials import nulls
from analyses.trials.nulls import cases, claims, worlds
from repana.results import estimates
from repana.studies import STUDIES
from repana.studies.subject import sampling


@pytest.fixture(scope="module")
def tests():
    return nulls.trial(corpora=3, sentences=200)


@pytest.mark.slow
def test_every_study_is_tried(tests):
    assert set(STUDIES) - set(tests["study"]) == {"projection", "classes"}  # which have no intervals


def test_false_alarms_are_rare(tests):
    assert tests.groupby("kind")["claimed"].mean().max() < 0.1
    by_study = tests.groupby("study")["claimed"].agg(["mean", "size"])
    assert by_study[by_study["size"] >= 50]["mean"].max() < 0.1
    # Too few tests to estimate a rate can still be too many alarms for a rate of 10%.
    by_kind = tests.groupby(["study", "kind"])["claimed"].agg(["sum", "size"])
    assert by_kind[by_kind["sum"] > binom.ppf(0.99, by_kind["size"], 0.1)].empty
    assert len(pd.DataFrame(nulls.summary(tests))) == tests.groupby(["study", "world", "kind"]).ngroups


def test_a_shuffle_of_single_tokens_fails_the_trial(monkeypatch):
    monkeypatch.setattr(sampling, "swap_blocks", lambda blocks, rng: rng.permutation(len(blocks)))
    assert nulls.trial(2, 200, ["distance"])["claimed"].mean() > 0.5


def test_narrow_intervals_fail_the_trial_in_every_kind_of_claim(monkeypatch):
    monkeypatch.setattr(estimates, "stdtrit", lambda *_: 0.01)
    rates = nulls.trial(2, 200, ["senses"]).groupby("kind")["claimed"].mean()
    assert rates[claims.TIES] > 0.5
    rates = nulls.trial(1, 200, ["drift"]).groupby("kind")["claimed"].mean()
    assert rates[[claims.INTERVALS, claims.SENTENCES]].min() > 0.5


def test_states_that_hold_the_label_are_a_claim_of_a_best_layer(monkeypatch):
    monkeypatch.setitem(cases.CASES, "probes", [cases.Case(worlds.equal_layers, {"label": "balanced"})])
    assert nulls.trial(1, 200, ["probes"]).query("kind == @claims.SENTENCES")["claimed"].tolist() == [True]
