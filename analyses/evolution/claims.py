"""The claims of Voita et al. (2019), by figure. Where the paper is vague, a claim's text gives our reading."""

from collections.abc import Iterator
from functools import partial
from itertools import permutations

from analyses.claims import (
    Claim,
    Curves,
    Point,
    Verdict,
    above,
    against_matched_null,
    all_of,
    any_of,
    descending,
    dips,
    falls,
    mean,
    negated,
    never_rises,
    peaks_at,
    rises,
    turns,
)
from analyses.evolution.pictures import sorting
from analyses.evolution.tables import AGAIN, LM, MLM, MT, PAIRS, TASKS, Tables
from repana.results.estimates import Estimate

_CHANGE = "pwcca_distance"
_FUNCTION, _VERBS, _NOUNS = ("IN", "CC", "DT", "comma"), ("VB", "RB"), ("NN", "NNP", "JJ")
_VISIBLE = Point("a third:", Estimate.exact(1 / 3))
_CHANCE = Point("chance:", Estimate.exact(0))


def claims(tables: Tables) -> Iterator[Claim]:
    """Yield every claim that is tested on the trained models."""
    curves = {name: Curves({name: table}) for name, table in tables.results.items()}
    yield from _information(curves["information"])
    yield from _distances(curves["distance"])
    yield from _change(curves["change"])
    yield from _influence(curves["influence"], Curves({"": tables.results["influence_dropout"]}, " with token dropout"))
    yield from _neighbours(curves["neighbours"])
    yield from _pictures(tables)
    yield from _supertags(curves["neighbours_ccg"])
    yield from against_matched_null(partial(_change_by_class, curves["change_treebank"]))
    yield from _influence_by_class(curves["influence_treebank"])


def _information(curve: Curves) -> Iterator[Claim]:
    """Yield the claims about mutual information (figures 1 and 2)."""

    def kept(task: str) -> list[Point]:
        return curve(task, "input_token")

    def lost(task: str) -> Point:
        return max(kept(task)[:3], key=lambda point: point.value) - kept(task)[-1]

    for task in (LM, MT):
        yield Claim(f"{task} never regains the input token", "1", lambda task=task: never_rises(kept(task), grace=2))
    yield Claim("LM loses more of the input token than MT", "1", lambda: above(lost(LM), lost(MT)))
    yield Claim("MLM loses the input token, then regains it", "1", lambda: dips(kept(MLM)))
    yield Claim("At layer 6, the input token is MLM > MT > LM", "1", lambda: _order(curve, "input_token"))

    def steps(measure: str, sign: int) -> list[Point]:
        points = curve(MLM, measure)
        return [(points[layer] - points[layer - 1]) * sign for layer in range(1, len(points))]

    yield Claim("LM loses the input token", "2", lambda: falls(kept(LM)))
    yield Claim("LM gains the next token", "2", lambda: rises(curve(LM, "next_token")))
    yield Claim("MLM loses a replacement", "2", lambda: falls(curve(MLM, "replacement_token")))
    yield Claim("MLM gains the original", "2", lambda: rises(curve(MLM, "original_token")))
    yield Claim(
        "MLM moves fastest from layer 3 to 4",
        "2",
        lambda: all_of([peaks_at(steps("replacement_token", -1), 3), peaks_at(steps("original_token", 1), 3)]),
    )
    yield Claim(
        "MLM ends with more of the original than of the replacement",
        "2",
        lambda: above(curve(MLM, "original_token")[-1], curve(MLM, "replacement_token")[-1]),
    )


def _distances(curve: Curves) -> Iterator[Claim]:
    """Yield the claims about distances between models (figure 3a)."""

    def apart(pair: tuple[str, str]) -> list[Point]:
        return curve(pair[0], _CHANGE, pair[1])

    def closest(layers: slice) -> Verdict:
        return all_of(_over(apart(pair)[layers], apart((MT, MLM))[layers]) for pair in PAIRS[1:])

    yield Claim(
        "Every distance between tasks is above every distance between seeds",
        "3a",
        lambda: above(
            min((point for pair in PAIRS for point in apart(pair)), key=lambda point: point.value),
            max((point for seeds in AGAIN.items() for point in apart(seeds)), key=lambda point: point.value),
        ),
    )
    # Our tasks share their initial weights, which makes them similar. This compares only models with different seeds.
    yield Claim(
        "Not the paper's: between seeds, another task is further away than the same task",
        "3a",
        lambda: all_of(_over(apart((a, AGAIN[b])), apart((a, AGAIN[a]))) for a, b in permutations(TASKS, 2)),
    )
    yield Claim("MT and MLM are the closest pair from layer 2 up", "3a", lambda: closest(slice(1, None)))
    yield Claim("MT and MLM are not the closest pair at layer 1", "3a", lambda: negated(closest(slice(1))))


def _change(curve: Curves) -> Iterator[Claim]:
    """Yield the claims about change between layers (figures 3b and 4)."""

    def change(task: str) -> list[Point]:
        return curve(task, _CHANGE)[1:]

    yield Claim("MT changes less and less with depth", "3b", lambda: never_rises(change(MT)))
    yield Claim(
        "MT changes least, at every pair", "3b", lambda: all_of(_over(change(task), change(MT)) for task in (LM, MLM))
    )
    for task in (LM, MLM):
        yield Claim(f"{task}'s change is not monotone", "3b", lambda task=task: turns(change(task)))
    yield Claim("MLM changes most from layer 5 to 6", "3b", lambda: peaks_at(change(MLM), 4))
    yield from against_matched_null(partial(_change_by_frequency, curve))


def _change_by_frequency(curve: Curves, measure: str) -> Iterator[Claim]:
    """Yield the claims of figure 4."""

    def band(task: str, end: int) -> list[Point]:
        return curve(task, measure, curve.bands(task)[end])

    def gap(pair: int) -> Point:
        return band(LM, 0)[pair] - band(LM, -1)[pair]

    for task, pairs, where in ((MT, 5, "at every pair"), (LM, 5, "at every pair"), (MLM, 4, "up to layer 5")):
        yield Claim(
            f"{task} changes frequent tokens more than rare ones, {where}",
            "4",
            lambda task=task, pairs=pairs: _over(band(task, 0)[:pairs], band(task, -1)[:pairs]),
        )
    yield Claim("MLM changes rare tokens more from layer 5 to 6", "4", lambda: above(band(MLM, -1)[4], band(MLM, 0)[4]))
    yield Claim("LM's gap nearly closes at 5–6: to under half of that at 1–2", "4", lambda: above(gap(0) * 0.5, gap(4)))


def _influence(plain: Curves, dropout: Curves) -> Iterator[Claim]:
    """Yield the claims about the influence of rare and frequent tokens (figures 5 and 6)."""

    def bands(curve: Curves, task: str) -> list[list[Point]]:
        return [curve(task, "influence", band) for band in curve.bands(task)]

    def leads(curve: Curves, task: str, layers: slice, factor: float = 1) -> Verdict:
        *others, rare = bands(curve, task)
        return all_of(_over(rare[layers], [point * factor for point in other[layers]]) for other in others)

    for task in TASKS:
        yield Claim(
            f"{task}: rare tokens have more influence than frequent ones, in every layer",
            "5",
            lambda task=task: _over(bands(plain, task)[-1], bands(plain, task)[0]),
        )
    yield Claim("LM: rare tokens lead all groups, in every layer", "5", lambda: leads(plain, LM, slice(None)))
    yield Claim("MT: rare tokens lead all groups by over twice, in layer 1", "5", lambda: leads(plain, MT, slice(1), 2))
    yield Claim(
        "MLM: rare tokens do not lead all groups in any of layers 1 to 3",
        "5",
        lambda: negated(any_of(leads(plain, MLM, slice(layer, layer + 1)) for layer in range(3))),
    )
    for task in (MT, LM):
        yield Claim(
            f"{task}: token dropout lowers the influence of rare tokens in layer 1",
            "6",
            lambda task=task: above(bands(plain, task)[-1][0], bands(dropout, task)[-1][0]),
        )
        yield Claim(
            f"{task}: with token dropout, rare tokens do not stand out in layer 1: by under twice",
            "6",
            lambda task=task: negated(leads(dropout, task, slice(1), 2)),
        )


def _neighbours(curve: Curves) -> Iterator[Claim]:
    """Yield the claims about token identity, position and adjacent tokens (figures 7 and 10)."""

    def of(task: str, measure: str) -> list[Point]:
        return curve(task, measure)[1:]

    for task in (MT, LM):
        yield Claim(f"{task} loses token identity", "7a", lambda task=task: falls(of(task, "token_identity")))
    yield Claim(
        "MLM stops losing token identity at layer 4: it then falls by under a quarter as much",
        "7a",
        lambda: _levels_off([point * -1 for point in of(MLM, "token_identity")], 3),
    )
    yield Claim("At layer 6, token identity is MLM > MT > LM", "7a", lambda: _order(curve, "token_identity"))
    for task in TASKS:
        yield Claim(f"{task} loses position", "7b", lambda task=task: rises(of(task, "position")))
    yield Claim(
        "MT keeps position best, in every layer",
        "7b",
        lambda: all_of(_over(of(task, "position"), of(MT, "position")) for task in (LM, MLM)),
    )
    yield Claim("LM loses the left token after layer 2", "10", lambda: never_rises(of(LM, "left_token")[1:]))
    yield Claim("LM gains the right token", "10", lambda: rises(of(LM, "right_token")))
    for side in ("left", "right"):
        yield Claim(
            f"MLM holds the {side} token best at layer 2", "10", lambda side=side: peaks_at(of(MLM, f"{side}_token"), 1)
        )


def _pictures(tables: Tables) -> Iterator[Claim]:
    """Yield the claims about the t-SNE plots (figures 8, 9 and 12)."""
    be, it, copula = (partial(sorting, tables.results[f"tsne_{name}"]) for name in ("be", "it", "is"))
    yield Claim("LM merges is, are, was and were", "8", lambda: above(be(LM, 1, "type"), be(LM, 6, "type")))
    yield Claim("MT merges them less than LM", "8", lambda: above(be(MT, 6, "type"), be(LM, 6, "type")))
    yield Claim("MLM keeps them apart better than LM", "8", lambda: above(be(MLM, 6, "type"), be(LM, 6, "type")))
    yield Claim(
        "Masked states drift to their type",
        "8",
        lambda: above(be(MLM, 6, "type", masked=True), be(MLM, 1, "type", masked=True)),
    )
    yield Claim(
        "At layer 6, order is visible in MT only: near points are over a third closer in position than by chance",
        "9",
        lambda: all_of(
            [above(it(MT, 6, "position"), _VISIBLE), *(above(_VISIBLE, it(task, 6, "position")) for task in (LM, MLM))]
        ),
    )
    yield Claim(
        "Supertag clusters persist in MT, from layer 3 to 6",
        "12",
        lambda: all_of(above(copula(MT, layer, "ccg"), _CHANCE) for layer in range(3, 7)),
    )
    yield Claim(
        "At layer 6, supertag clusters are blurred in MLM, and more so in LM",
        "12",
        lambda: descending(*(copula(task, 6, "ccg") for task in (MT, MLM, LM))),
    )


def _supertags(curve: Curves) -> Iterator[Claim]:
    """Yield the claims about CCG supertags (figure 11)."""
    yield Claim("MLM holds the supertag best at layer 4", "11", lambda: peaks_at(curve(MLM, "ccg")[1:], 3))
    yield Claim(
        "MT's supertag levels off from layer 3: it then moves by under a quarter as much",
        "11",
        lambda: _levels_off(curve(MT, "ccg")[1:], 2, signs=(1, -1)),
    )
    yield Claim("LM holds the left part best at layer 3", "11", lambda: peaks_at(curve(LM, "ccg_left")[1:], 2))
    yield Claim("LM gains the right part up to layer 5", "11", lambda: never_rises(curve(LM, "ccg_right")[5:0:-1]))


def _change_by_class(change: Curves, measure: str) -> Iterator[Claim]:
    """Yield the claims of figure 13. A set of tags is scored by its mean."""

    def changed(task: str, tags: tuple[str, ...], upper: int) -> Point:
        points = [change(task, measure, tag)[upper - 2] for tag in tags]
        return mean(f"{task} change of {', '.join(tags)} at layer {upper}:", points)

    def gap(task: str, upper: int) -> Point:
        return changed(task, _FUNCTION, upper) - changed(task, _NOUNS, upper)

    for task in TASKS:
        yield Claim(
            f"{task} at 2–3 changes function words > verbs, adverbs > nouns, adjectives",
            "13",
            lambda task=task: descending(*(changed(task, tags, 3) for tags in (_FUNCTION, _VERBS, _NOUNS))),
        )
    for task in (LM, MLM):
        yield Claim(
            f"{task}: that order blurs at 5–6, where function words lead nouns by less",
            "13",
            lambda task=task: above(gap(task, 3), gap(task, 6)),
        )


def _influence_by_class(influence: Curves) -> Iterator[Claim]:
    """Yield the claims of figure 14."""

    def first(task: str, tags: tuple[str, ...]) -> Point:
        points = [influence(task, "influence", tag)[0] for tag in tags]
        return mean(f"{task} influence of {', '.join(tags)} at layer 1:", points)

    for task in TASKS:
        yield Claim(
            f"{task}: nouns, adjectives and verbs have more influence than function words and punctuation, in layer 1",
            "14",
            lambda task=task: above(first(task, (*_NOUNS, "VB")), first(task, (*_FUNCTION, "full stop"))),
        )


def _over(higher: list[Point], lower: list[Point]) -> Verdict:
    """Test whether one curve is above another at every layer."""
    return all_of(above(*points) for points in zip(higher, lower, strict=True))


def _order(curve: Curves, measure: str) -> Verdict:
    """Test whether a measure at the last layer is ordered MLM > MT > LM."""
    return descending(*(curve(task, measure)[-1] for task in (MLM, MT, LM)))


def _levels_off(curve: list[Point], place: int, signs: tuple[int, ...] = (1,)) -> Verdict:
    """Test whether a curve rises up to index `place`, and then moves by under a quarter as much in each of `signs`."""
    before, after = curve[place] - curve[0], curve[-1] - curve[place]
    return all_of([above(curve[place], curve[0]), *(above(before * 0.25, after * sign) for sign in signs)])
