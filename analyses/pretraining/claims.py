"""The claims of Levine et al. (2020 to 2022) and Wies et al. (2021), as far as they can be tested at this size."""

from collections.abc import Iterator
from functools import partial

from analyses.claims import OUT_OF_REACH, Claim, Point, Verdict, negated, positive, positive_or_equivalent, under
from analyses.pretraining.adequacy import checks
from analyses.pretraining.presets import BASE, DEPTHS, DESIGNS, RANKS
from analyses.pretraining.tables import Tables

_SCORE_MARGIN, _NATS_MARGIN = 0.01, 0.02
"""Two arms are equivalent if their difference is clearly smaller than this."""
_IN_NATS = ("loss", "context_gain", "excess_gap")
_UNTESTED = {
    "Above the transition size, the deeper model has the lower loss": "depth",
    "The size at which the deeper model wins falls with the embedding's rank": "rank",
    "Attention that is wider than the model gives a higher loss at equal size": "rank",
    "kNN-Pretraining gives better zero-shot answers to questions": "examples",
    "PMI-Masking reaches the others' scores in half the steps": "masking",
    "Senses raise Word-in-Context, and do not lower GLUE": "senses",
}


def claims(tables: Tables) -> Iterator[Claim]:
    """Yield every claim, including those that no arm tests."""
    outcomes = checks(tables)

    def higher(text: str, experiment: str, a: str, b: str, measure: str, group: str, by: float = 0) -> Claim:
        def test() -> Verdict:
            name = f"{measure} ({group}) of {a} minus that of {b}:"
            gaps = tables.difference(experiment, a, b, measure, group)
            if by:
                return negated(under(Point.over_seeds(name, gaps), by))
            return positive_or_equivalent(name, gaps, _NATS_MARGIN if measure in _IN_NATS else _SCORE_MARGIN)

        return Claim(text, experiment, test, [outcomes[experiment]])

    def beats_lookup() -> Verdict:
        lead = tables.lead_over_chance("senses", both, "sense_accuracy", "test")
        return positive(f"sense_accuracy (test) of {both} minus chance:", lead)

    middle, shallow, deep = DEPTHS
    for other in (middle, shallow):
        text = f"Below the transition size, the deep model has a higher loss than the {other} one"
        yield higher(text, "depth", deep, other, "loss", "books")
    for low in RANKS[1:]:
        yield higher(f"Embeddings of {low} give a higher loss than full ones", "rank", low, RANKS[0], "loss", "books")
    together, apart, random = DESIGNS
    for pairs in ("stsb", "sick"):
        for other in (apart, random):
            yield higher(f"On {pairs}, {together} beats {other}", "examples", together, other, "spearman", pairs)
    text = "(ours) Neighbours that share examples raise the gain from a related sentence"
    yield higher(text, "examples", together, apart, "context_gain", "all")
    for other in (BASE, "random spans"):
        yield higher(
            f"PMI-Masking beats {other} in a probe for part of speech", "masking", "PMI", other, "accuracy", "upos"
        )
        yield higher(
            f"PMI-Masking beats {other} in a probe for supersenses", "masking", "PMI", other, "sense_accuracy", "all"
        )
    yield higher("PMI-Masking has a higher loss on single tokens", "masking", "PMI", BASE, "loss", "books, tokens")
    yield higher(
        "(ours) PMI-Masking has a lower loss on whole collocations", "masking", BASE, "PMI", "loss", "books, PMI"
    )
    yield higher("(ours) PMI-Masking has a smaller shortcut gap", "masking", BASE, "PMI", "excess_gap", "all")
    both = "input and loss"
    yield higher(
        "Senses raise a supersense probe by over 10 points", "senses", both, "plain", "sense_accuracy", "test", 0.1
    )
    text = "(ours) With senses, the probe beats looking up each lemma's most frequent supersense"
    yield Claim(text, "senses", beats_lookup, [outcomes["senses"]])
    for arm in (both, "input", "loss"):
        text = f"(ours) Senses as {arm} raise the probe on ambiguous words"
        yield higher(text, "senses", arm, "plain", "sense_accuracy", "ambiguous")
    yield higher(
        "(ours) Senses gather words of one supersense in the table, above chance",
        "senses",
        both,
        "plain",
        "same_supersense",
        "all",
    )
    for text, experiment in _UNTESTED.items():
        yield Claim(text, experiment, partial(Verdict, OUT_OF_REACH, "no arm tests it"))
