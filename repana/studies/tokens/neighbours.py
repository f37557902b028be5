"""What do nearby states have in common? (Voita et al. 2019)"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from torch import Tensor

from repana.corpus.readers.ccg import split_category
from repana.corpus.wordnet import SUPERSENSE
from repana.measures import jackknife
from repana.measures.neighbours import nearest_others
from repana.modalities.feeds import REGION
from repana.results.charts import Chart, Panel
from repana.store.thinning import Reading
from repana.studies.base import BANDS, MORE_TEXT, Findings, Skip
from repana.studies.common.groups import token_classes
from repana.studies.subject import Row, Subject
from repana.studies.tokens.neighbour_examples import example_pool, neighbour_examples
from repana.studies.tokens.neighbour_pools import (
    Pool,
    ambiguous_rows,
    contrastive_pools,
    one_of_each_pools,
    own_type_pools,
)

SATURATED = 0.99
_ROWS_PER_READ = 30_000
_SHARE = "Share of neighbours"
_METHOD = f"Neighbours are by cosine, and types count equally. Chance is the score of random neighbours. {BANDS}"


@dataclass(frozen=True)
class Test:
    pools: list[Pool]
    values: dict[str, np.ndarray]
    """For each measure, the value of every row that neighbours are compared on."""
    chart: Chart
    columns: dict[str, str] = field(default_factory=dict)


def run(subject: Subject) -> Findings:
    found = Findings()
    tests = tests_of(subject, found)
    chances = [
        {measure: _chance(test.pools, measure, values) for measure, values in test.values.items()} for test in tests
    ]

    def of_layer(layer: int) -> Iterator[Row]:
        for test, chance in zip(tests, chances, strict=True):
            yield from _score(subject, layer, test, chance)

    found.rows = subject.rows_of_each(subject.layers, "neighbours", of_layer)
    found.charts = [test.chart for test in tests]
    found.examples = neighbour_examples(subject) if subject.domain == "text" else None
    return found


def reads(subject: Subject) -> Iterator[Reading]:
    if subject.stack.embeddings() is None:  # the pools then depend on the states themselves
        yield Reading(subject.layers, subject.ordinary)
        return
    yield Reading(subject.layers, example_pool(subject)[1])
    yield from (Reading(subject.layers, pool.rows) for test in tests_of(subject, Findings()) for pool in test.pools)


def tests_of(subject: Subject, found: Findings) -> list[Test]:
    """Those that the corpus allows. The others are noted in `found`."""
    tests, chosen = [], _TESTS | ({"supersenses": _supersenses} if subject.has_tags(SUPERSENSE) else {})
    for name, prepare in (chosen if subject.domain == "text" else {"neighbours": _across_examples}).items():
        try:
            tests.append(prepare(subject))
        except Skip as reason:
            found.omissions.append(f"{name}. {reason}")
    if not tests:
        raise Skip(f"It needs a token that occurs 20 times. {MORE_TEXT}")
    return tests


def _score(subject: Subject, layer: int, test: Test, chance: dict[str, float]) -> Iterator[Row]:
    """A query and its neighbour both come from the sample, so their pair leaves the jackknife with either one."""
    by_type: dict[str, list[np.ndarray]] = {measure: [] for measure in test.values}
    for pool, states in _with_states(subject, layer, test.pools):
        nearest = pool.rows[nearest_others(states, pool.k, pool.queries).cpu().numpy()]
        queries = pool.rows[pool.queries, None]
        pairs = subject.groups[queries], subject.groups[nearest]
        counts = jackknife.over_listed_pairs(*pairs)
        for measure, values in test.values.items():
            sums = jackknife.over_listed_pairs(*pairs, _compare(measure, values[queries], values[nearest]))
            by_type[measure].append(np.where(counts > 0, sums / counts.clip(min=1), sums[0] / counts[0]))
    for measure, scores in by_type.items():
        replicates, is_share = np.mean(scores, axis=0), measure != "position"
        yield subject.row(
            layer,
            measure,
            replicates,
            chance[measure],
            sum(len(pool.queries) for pool in test.pools),
            bounds=(0, 1 if is_share else np.inf),
            saturated=bool(is_share and replicates[0] >= SATURATED),
            types=len(test.pools),
            **test.columns,
        )


def _with_states(subject: Subject, layer: int, pools: list[Pool]) -> Iterator[tuple[Pool, Tensor]]:
    """Small pools are read many at a time, since each read opens every shard."""
    step = max(1, _ROWS_PER_READ // max(len(pool.rows) for pool in pools))
    for some in (pools[start : start + step] for start in range(0, len(pools), step)):
        states = subject.states(layer, np.concatenate([pool.rows for pool in some])).to(subject.device)
        yield from zip(some, states.split([len(pool.rows) for pool in some]), strict=True)


def _compare(measure: str, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.abs(a - b) if measure == "position" else a == b


def _chance(pools: list[Pool], measure: str, values: np.ndarray) -> float:
    """The exact mean over all neighbours that a query could have."""
    means = []
    for pool in pools:
        own = values[pool.rows[pool.queries]]
        total = _compare(measure, own[:, None], values[pool.rows]).sum() - _compare(measure, own, own).sum()
        means.append(total / (len(own) * (len(pool.rows) - 1)))
    return float(np.mean(means))


def _identity(subject: Subject) -> Test:
    pools = contrastive_pools(subject)
    chart = Chart(
        name="neighbours_identity",
        kind="curves",
        title="Whether a token stays apart from similar tokens",
        panels=(Panel("token_identity", "Same token", _SHARE),),
        caption="The share of a token's nearest neighbours that are the same token, when nine tenths of the pool are "
        f"the ten tokens closest to it in the embedding table. {_METHOD}",
        reading="At 1, every token keeps a region of its own. A fall means that it mixes with its near-synonyms, or "
        "with whatever stands in like contexts.",
        sample=_sample(subject, pools, "types"),
    )
    return Test(pools, {"token_identity": subject.token_ids}, chart)


def _context(subject: Subject) -> Test:
    pools = own_type_pools(subject, subject.ordinary)
    chart = Chart(
        name="neighbours_context",
        kind="curves",
        title="Position and the tokens on either side",
        panels=(
            Panel("position", "Difference in position", "Mean difference (tokens)"),
            Panel("left_token", "Same token on the left", _SHARE),
            Panel("right_token", "Same token on the right", _SHARE),
        ),
        caption="Among the occurrences of one token: how far apart in their sentences nearest neighbours stand, and "
        f"how often the same token precedes or follows them. A sentence's edge counts as a token. {_METHOD}",
        reading="A position difference below chance means that the layer holds position. A share above chance means "
        "that it holds the adjacent token, or something that goes with it: a causal model cannot see the token on its "
        "right, but can predict it.",
        sample=_sample(subject, pools, "types"),
    )
    values = {
        "position": subject.tokens["position"].to_numpy(),
        "left_token": subject.adjacent_ids(-1),
        "right_token": subject.adjacent_ids(1),
    }
    return Test(pools, values, chart)


def _across_examples(subject: Subject) -> Test:
    """For patches and atoms."""
    values = {Panel("token_identity", "Same element", _SHARE): subject.token_ids}
    if subject.domain == "images":
        values = {Panel(REGION, "Same ninth of the image", _SHARE): pd.factorize(subject.tokens[REGION])[0]}
    rows = subject.ordinary
    if (classes := token_classes(subject)) is not None:
        values[Panel("class", "Same class", _SHARE)], rows = classes, rows[classes[rows] >= 0]
    pools = one_of_each_pools(subject, rows)
    chart = Chart(
        name="neighbours",
        kind="curves",
        title="What nearby states have in common",
        panels=tuple(values),
        caption="Each pool has one token of each sentence, so neighbours come from others. They are by cosine, and "
        f"chance is the score of random ones. A quantity is cut into four classes. {BANDS}",
        reading="A share above chance means that the layer's space is organised by that. It is not a test of what a "
        "probe could extract.",
        sample=_sample(subject, pools, "draws").replace("occurrences of", "tokens in"),
    )
    return Test(pools, {panel.measure: codes for panel, codes in values.items()}, chart)


def _upos(subject: Subject) -> Test:
    codes, _ = _tags(subject, "upos", "ud-ewt")
    return _tag_test(subject, "upos", "Part of speech", {Panel("upos", "Same part of speech", _SHARE): codes})


def _supersenses(subject: Subject) -> Test:
    codes, _ = _tags(subject, SUPERSENSE, "semcor")
    return _tag_test(subject, SUPERSENSE, "Supersenses", {Panel(SUPERSENSE, "Same supersense", _SHARE): codes})


def _ccg(subject: Subject) -> Test:
    codes, categories = _tags(subject, "ccg", "pmb-ccg")
    values = {Panel("ccg", "Same supertag", _SHARE): codes}
    for side, parts in zip(("left", "right"), zip(*map(split_category, categories), strict=True), strict=True):
        part_codes = pd.factorize(pd.Series([" ".join(part) for part in parts]))[0]
        values[Panel(f"ccg_{side}", f"Same arguments on the {side}", _SHARE)] = part_codes[codes]
    return _tag_test(subject, "ccg", "CCG supertags", values)


def _tags(subject: Subject, column: str, source: str) -> tuple[np.ndarray, list[str]]:
    """Each row's tag as a number, -1 for none, and the tags that the numbers stand for."""
    if not subject.has_tags(column):
        raise Skip(f"These tokens have no such tags. {subject.how_to_tag(source)}")
    codes, tags = pd.factorize(subject.tokens[column])
    return codes, list(tags)


def _tag_test(subject: Subject, name: str, title: str, values: dict[Panel, np.ndarray]) -> Test:
    whole = next(iter(values.values()))
    tagged = subject.ordinary[whole[subject.ordinary] >= 0]
    ambiguous = ambiguous_rows(subject, tagged, whole)
    pools = own_type_pools(subject, ambiguous if len(ambiguous) else tagged)
    chart = Chart(
        name=f"neighbours_{name}",
        kind="curves",
        title=title,
        panels=tuple(values),
        caption=f"Among the occurrences of one token: how often nearest neighbours have the same tag. {_METHOD}",
        reading="The token is the same throughout a pool, so any gain over chance comes from context: the layer tells "
        "the uses of one word apart. It is a test of what organises the space, not of what a probe could extract.",
        sample=_sample(
            subject,
            pools,
            ("types whose tag varies" if len(ambiguous) else "types of one tag each") + subject.origin_note(name),
        ),
    )
    return Test(
        pools, {panel.measure: codes for panel, codes in values.items()}, chart, {"labels": subject.origin(name)}
    )


def _sample(subject: Subject, pools: list[Pool], types: str) -> str:
    def span(numbers: list[int]) -> str:
        return " to ".join(dict.fromkeys(f"{number:,}" for number in (min(numbers), max(numbers))))

    return (
        f"{sum(len(pool.queries) for pool in pools):,} occurrences of {len(pools)} {types}, with "
        f"{span([pool.k for pool in pools])} neighbours in pools of {span([len(pool.rows) for pool in pools])}."
        f"{subject.scaling_note}"
    )


_TESTS = {"token identity": _identity, "position and context": _context, "part of speech": _upos, "CCG supertags": _ccg}
