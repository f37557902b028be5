"""The `neighbours` study: what tokens with nearby states have in common (Voita et al. 2019)."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from repana.measures import jackknife
from repana.measures.neighbours import nearest_others
from repana.results.about import About, Headline, Question
from repana.store.thinning import StateRequest
from repana.studies.base import Findings, Study
from repana.studies.rows import Row
from repana.studies.subject import Subject
from repana.studies.tokens.neighbour_examples import example_pool, neighbour_examples
from repana.studies.tokens.neighbour_pools import Pool
from repana.studies.tokens.neighbour_tests import NeighbourTest, available_tests

SATURATED = 0.99
_ROWS_PER_READ = 30_000


def compute(subject: Subject) -> Findings:
    """Score every available test in each layer."""
    findings = Findings()
    tests = available_tests(subject, findings)
    chances = [
        {name: [_chance(subject, pool, name, values) for pool in test.pools] for name, values in test.values.items()}
        for test in tests
    ]

    def score_layer(layer: int) -> Iterator[Row]:
        for test, chance in zip(tests, chances, strict=True):
            yield from _score(subject, layer, test, chance)

    findings.rows = subject.work.collect_rows(subject.layers, "neighbours", score_layer)
    findings.charts = [test.chart for test in tests]
    findings.examples = neighbour_examples(subject) if subject.modality.has_words else None
    return findings


def reads(subject: Subject) -> Iterator[StateRequest]:
    """Yield the states that `compute` reads."""
    if subject.stack.embeddings() is None:  # the pools then depend on the states themselves
        yield StateRequest(subject.layers, subject.ordinary)
        return
    yield StateRequest(subject.layers, example_pool(subject)[1])
    for test in available_tests(subject, Findings()):
        yield from (StateRequest(subject.layers, pool.rows) for pool in test.pools)


def _score(subject: Subject, layer: int, test: NeighbourTest, chance: dict[str, list[np.ndarray]]) -> Iterator[Row]:
    """Yield a row for each measure of a test: the mean over pools of how queries compare with their neighbours.

    A query and its neighbour both come from the sample, so the jackknife drops their pair with either one's group.
    """
    by_pool: dict[str, list[np.ndarray]] = {measure: [] for measure in test.values}
    groups, examples = subject.sampler.token_groups, subject.columns.example_of_row
    own_shares = []
    for pool, states in _read_pools(subject, layer, test.pools):
        nearest = pool.rows[nearest_others(states, pool.k, pool.queries).cpu().numpy()]
        queries = pool.rows[pool.queries, None]
        own_shares.append((examples[queries] == examples[nearest]).mean(1))
        pairs = groups[queries], groups[nearest]
        counts = jackknife.over_listed_pairs(*pairs)
        for measure, values in test.values.items():
            sums = jackknife.over_listed_pairs(*pairs, _compare(measure, values[queries], values[nearest]))
            by_pool[measure].append(np.where(counts > 0, sums / counts.clip(min=1), sums[0] / counts[0]))
    for measure, scores in by_pool.items():
        replicates, is_share = np.mean(scores, axis=0), measure != "position"
        expected = [
            (share * own + (1 - share) * other).mean()
            for share, (own, other) in zip(own_shares, chance[measure], strict=True)
        ]
        yield subject.row(
            layer,
            measure,
            replicates,
            float(np.mean(expected)),
            sum(len(pool.queries) for pool in test.pools),
            bounds=(0, 1 if is_share else np.inf),
            saturated=bool(is_share and replicates[0] >= SATURATED),
            types=len(test.pools),
            **test.columns,
        )


def _read_pools(subject: Subject, layer: int, pools: list[Pool]) -> Iterator[tuple[Pool, Tensor]]:
    """Yield each pool with its states. Small pools are read together, because each read opens every shard."""
    step = max(1, _ROWS_PER_READ // max(len(pool.rows) for pool in pools))
    for batch in (pools[start : start + step] for start in range(0, len(pools), step)):
        states = subject.states(layer, np.concatenate([pool.rows for pool in batch])).to(subject.states.device)
        yield from zip(batch, states.split([len(pool.rows) for pool in batch]), strict=True)


def _compare(measure: str, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the distance between positions, or whether any other two properties are equal."""
    return np.abs(a - b) if measure == "position" else a == b


def _chance(subject: Subject, pool: Pool, measure: str, values: np.ndarray) -> np.ndarray:
    """Return each query's expected score with a random neighbour from its own example, and from any other.

    Tokens of one example are alike in both their states and their labels, so the two cases have different chances.
    """
    queries, examples = pool.rows[pool.queries, None], subject.columns.example_of_row
    scores, is_own = _compare(measure, values[queries], values[pool.rows]), examples[queries] == examples[pool.rows]
    masks = is_own & (queries != pool.rows), ~is_own
    return np.array([scores.sum(1, where=mask) / mask.sum(1).clip(min=1) for mask in masks])


ABOUT = About(
    Question.TOKENS,
    {
        ".*": "We tested which properties a state shares with its nearest neighbours by cosine [@voita2019].",
    },
    (
        Headline(
            "token_identity",
            "trend",
            "A token's separation from similar tokens {trend}",
            "neighbours that are the same token",
            75,
            verbs=("grows", "fades"),
        ),
    ),
)
STUDY = Study(
    name="neighbours",
    compute=compute,
    version=2,
    order=100,
    every_site=True,
    options_without_words=("label",),
    reads=reads,
    about=ABOUT,
)
