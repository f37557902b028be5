"""The questions that the `neighbours` study asks: which tokens to search, and what to compare neighbours on."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from repana.corpus.readers.ccg import split_category
from repana.corpus.wordnet import SUPERSENSE
from repana.results.charts import Chart, Panel
from repana.studies.base import Findings, Skip
from repana.studies.common.groups import token_classes
from repana.studies.phrases import bands, more_data
from repana.studies.subject import Subject
from repana.studies.tokens.neighbour_pools import (
    MIN_POOL_ROWS,
    Pool,
    ambiguous_rows,
    contrastive_pools,
    cross_example_pools,
    same_type_pools,
)

_SHARE = "Share of neighbours"
_METHOD = (
    "Neighbours are found by cosine, and all types count equally. Chance is the score of random neighbours, with the "
    "same share from the token's own sentence."
)


@dataclass(frozen=True)
class NeighbourTest:
    """Pools to search, and the properties on which each query is compared with its neighbours."""

    pools: list[Pool]
    values: dict[str, np.ndarray]
    """For each measure, the property of every row."""
    chart: Chart
    columns: dict[str, str] = field(default_factory=dict)
    """Extra columns for its result rows."""


def available_tests(subject: Subject, findings: Findings) -> list[NeighbourTest]:
    """Return the tests that the corpus allows, and record the others in `findings.omissions`."""
    if not subject.modality.has_words:
        return [_cross_example_test(subject)]
    builders: dict[str, Callable[[Subject], NeighbourTest]] = {
        "token identity": _identity_test,
        "position and context": _context_test,
        "part of speech": _part_of_speech_test,
        "CCG supertags": _supertag_test,
    }
    if subject.columns.has_tags(SUPERSENSE):
        builders["supersenses"] = _supersense_test
    tests = []
    for name, build in builders.items():
        try:
            tests.append(build(subject))
        except Skip as reason:
            findings.omissions.append(f"{name}. {reason}")
    if not tests:
        raise Skip(f"It needs a token that occurs {MIN_POOL_ROWS} times. {more_data()}")
    return tests


def _identity_test(subject: Subject) -> NeighbourTest:
    """Test whether neighbours are the same token, among similar tokens."""
    pools = contrastive_pools(subject)
    chart = Chart(
        name="neighbours_identity",
        kind="curves",
        title="Whether a token stays apart from similar tokens",
        panels=(Panel("token_identity", "Same token", _SHARE),),
        caption="The share of a token's nearest neighbours that are the same token, when 90% of the pool consists of "
        f"the ten tokens closest to it in the embedding table. {_METHOD} {bands(subject.modality)}",
        reading="At 1, every token has a region of its own. A drop means that tokens mix with their near-synonyms, or "
        "with other tokens that occur in similar contexts.",
        sample=_describe_pools(subject, pools, f"occurrences of {len(pools)} types"),
    )
    return NeighbourTest(pools, {"token_identity": subject.columns.token_ids}, chart)


def _context_test(subject: Subject) -> NeighbourTest:
    """Test whether neighbours of the same type have a similar position and the same adjacent tokens."""
    pools = same_type_pools(subject, subject.ordinary)
    chart = Chart(
        name="neighbours_context",
        kind="curves",
        title="Position and the tokens on either side",
        panels=(
            Panel("position", "Difference in position", "Mean difference (tokens)"),
            Panel("left_token", "Same token on the left", _SHARE),
            Panel("right_token", "Same token on the right", _SHARE),
        ),
        caption="Among the occurrences of one token: how much the positions of nearest neighbours differ, and how "
        "often the same token precedes or follows them. A sentence boundary counts as a token. "
        f"{_METHOD} {bands(subject.modality)}",
        reading="A position difference below chance means that the layer encodes position. A share above chance means "
        "that it encodes the adjacent token, or something correlated with it: a causal model cannot see the token on "
        "its right, but can predict it.",
        sample=_describe_pools(subject, pools, f"occurrences of {len(pools)} types"),
    )
    values = {
        "position": subject.tokens["position"].to_numpy(),
        "left_token": subject.columns.adjacent_ids(-1),
        "right_token": subject.columns.adjacent_ids(1),
    }
    return NeighbourTest(pools, values, chart)


def _cross_example_test(subject: Subject) -> NeighbourTest:
    """Test whether neighbours from other examples share the modality's token labels and the example's class."""
    labels = subject.modality.token_labels(subject.tokens)
    values = {Panel(label.measure, f"Same {label.title}", _SHARE): label.codes for label in labels}
    rows = subject.ordinary
    if (classes := token_classes(subject)) is not None:
        values[Panel("class", "Same class", _SHARE)], rows = classes, rows[classes[rows] >= 0]
    if not values:
        raise Skip(f"The corpus has no labels. {subject.modality.missing_label_hint()}")
    pools, example, token = cross_example_pools(subject, rows), subject.modality.example, subject.modality.token
    chart = Chart(
        name="neighbours",
        kind="curves",
        title="What nearby states have in common",
        panels=tuple(values),
        caption=f"Each pool has one {token} of each {example}, so neighbours come from other {example.plural}. "
        "They are found by cosine, and chance is the score of random neighbours. A numeric label is cut at its "
        f"quartiles. {bands(subject.modality)}",
        reading="A share above chance means that the layer's space is organised by that label. It does not test what a "
        "probe could extract.",
        sample=_describe_pools(subject, pools, f"{token.plural} in {len(pools)} pools"),
    )
    return NeighbourTest(pools, {panel.measure: codes for panel, codes in values.items()}, chart)


def _part_of_speech_test(subject: Subject) -> NeighbourTest:
    """Test whether neighbours of the same type have the same part of speech."""
    codes, _ = _tag_codes(subject, "upos", "ud-ewt")
    return _tag_test(subject, "upos", "Part of speech", {Panel("upos", "Same part of speech", _SHARE): codes})


def _supersense_test(subject: Subject) -> NeighbourTest:
    """Test whether neighbours of the same type have the same supersense."""
    codes, _ = _tag_codes(subject, SUPERSENSE, "semcor")
    return _tag_test(subject, SUPERSENSE, "Supersenses", {Panel(SUPERSENSE, "Same supersense", _SHARE): codes})


def _supertag_test(subject: Subject) -> NeighbourTest:
    """Test whether neighbours of the same type have the same CCG supertag, and the same arguments on each side."""
    codes, categories = _tag_codes(subject, "ccg", "pmb-ccg")
    values = {Panel("ccg", "Same supertag", _SHARE): codes}
    for side, arguments in zip(("left", "right"), zip(*map(split_category, categories), strict=True), strict=True):
        argument_codes = pd.factorize(pd.Series([" ".join(of_category) for of_category in arguments]))[0]
        values[Panel(f"ccg_{side}", f"Same arguments on the {side}", _SHARE)] = argument_codes[codes]
    return _tag_test(subject, "ccg", "CCG supertags", values)


def _tag_codes(subject: Subject, column: str, suggested_corpus: str) -> tuple[np.ndarray, list[str]]:
    """Return each row's tag as an integer (-1 if missing), and the tags that the integers stand for."""
    if not subject.columns.has_tags(column):
        raise Skip(f"These tokens have no such tags. {subject.columns.tagging_hint(suggested_corpus)}")
    codes, tags = pd.factorize(subject.tokens[column])
    return codes, list(tags)


def _tag_test(subject: Subject, column: str, title: str, values: dict[Panel, np.ndarray]) -> NeighbourTest:
    """Build the test for a tag column, on ambiguous types if there are any. The first of `values` is the full tag."""
    tags = next(iter(values.values()))
    tagged = subject.ordinary[tags[subject.ordinary] >= 0]
    ambiguous = ambiguous_rows(subject, tagged, tags)
    pools = same_type_pools(subject, ambiguous if len(ambiguous) else tagged)
    types = "types whose tag varies" if len(ambiguous) else "types with one tag each"
    queries = f"occurrences of {len(pools)} {types}{subject.columns.label_source_note(column)}"
    chart = Chart(
        name=f"neighbours_{column}",
        kind="curves",
        title=title,
        panels=tuple(values),
        caption="Among the occurrences of one token: how often nearest neighbours have the same tag. "
        f"{_METHOD} {bands(subject.modality)}",
        reading="All tokens in a pool are of one type, so any gain over chance comes from context: the layer separates "
        "the uses of one word. This tests what organises the space, not what a probe could extract.",
        sample=_describe_pools(subject, pools, queries),
    )
    by_measure = {panel.measure: codes for panel, codes in values.items()}
    return NeighbourTest(pools, by_measure, chart, {"labels": subject.columns.label_source(column)})


def _describe_pools(subject: Subject, pools: list[Pool], queries: str) -> str:
    """Return the sample sentence of a caption. `queries` says what the queries are, and follows their number."""

    def span(numbers: list[int]) -> str:
        return " to ".join(dict.fromkeys(f"{number:,}" for number in (min(numbers), max(numbers))))

    return (
        f"{sum(len(pool.queries) for pool in pools):,} {queries}, with {span([pool.k for pool in pools])} neighbours "
        f"in pools of {span([len(pool.rows) for pool in pools])}.{subject.states.scaling_note}"
    )
