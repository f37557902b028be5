"""Our readings of the paper's plots. Layers are the paper's: in a model of 12 blocks, layer 3 stands for layer 6."""

from collections.abc import Iterator
from functools import partial

from analyses.claims import (
    Point,
    Verdict,
    above,
    all_of,
    descending,
    falls,
    first_unsaturated,
    mean,
    negated,
    never_rises,
    peaks_at,
    rises,
    turns,
    under,
)
from analyses.evolution.claims.headline import band_curves, by_both_measures, distance, over
from analyses.evolution.claims.measured import Measured, Statement, for_each
from analyses.evolution.tables import (
    CHANGE,
    CONTENT_CLASSES,
    EXCESS,
    FUNCTION_CLASSES,
    LM,
    MLM,
    MT,
    PAIRS,
    TASKS,
    VERBS,
)

_VISIBLE = 1 / 3
"""The score of `sorting` above which we call a scatter plot visibly ordered."""


def statements() -> Iterator[Statement]:
    """Yield the readings, in the order of the figures."""
    for part in (_information, _change, _influence, _neighbours, _scatter_plots, _word_classes):
        yield from part()


def _information() -> Iterator[Statement]:
    """Yield the readings of figures 1 and 2."""

    def never_regains(task: str, measured: Measured) -> Verdict:
        return never_rises(measured("information", task, "input_token").points(), grace=2)

    def moves_fastest(measured: Measured) -> Verdict:
        replacement, original = (measured("information", MLM, f"{name}_token") for name in ("replacement", "original"))
        lost = [replacement.at(layer - 1) - replacement.at(layer) for layer in range(1, 7)]
        gained = [original.at(layer) - original.at(layer - 1) for layer in range(1, 7)]
        return all_of([peaks_at(lost, 3), peaks_at(gained, 3)])

    def ends_with_original(measured: Measured) -> Verdict:
        return above(*(measured("information", MLM, f"{name}_token").at(6) for name in ("original", "replacement")))

    yield from for_each((MT, LM), "The input token is never regained", "1", never_regains)
    text = "At layer 6, information about the input token is MLM > MT > LM"
    yield Statement(text, "1", TASKS, partial(_order_at_top, "information", "input_token"))
    yield Statement("The MLM trades tokens fastest from layer 3 to 4", "2", (MLM,), moves_fastest)
    yield Statement("The MLM ends with more of the original than of the replacement", "2", (MLM,), ends_with_original)


def _change() -> Iterator[Statement]:
    """Yield the readings of figures 3 and 4."""

    def apart_despite_shared_weights(measured: Measured) -> Verdict:
        return all_of(
            over(measured("distance", a, CHANGE, b).points(), distance(measured, task, task).points())
            for a, b in PAIRS
            for task in (a, b)
        )

    def change(measured: Measured, task: str) -> list[Point]:
        return measured("change", task, CHANGE).between(2)

    def in_every_block(measured: Measured, task: str) -> list[Point]:
        return measured("change", task, CHANGE).points(2)

    def mt_changes_least(measured: Measured) -> Verdict:
        return all_of(over(change(measured, task), change(measured, MT)) for task in (LM, MLM))

    def gap(measured: Measured, task: str, layer: int) -> Point:
        frequent, rare = (measured("change", task, EXCESS, measured.bands[end]).at(layer) for end in (0, -1))
        return frequent - rare

    def reverses(measured: Measured) -> Verdict:
        return all_of([_exceeds(gap(measured, MLM, 2), 0), under(gap(measured, MLM, 6), 0)])

    def closes(measured: Measured) -> Verdict:
        first, last = (gap(measured, LM, layer) for layer in (2, 6))
        return all_of([_exceeds(first, 0), above(first * 0.5, last)])

    text = "Tasks that share their initial weights still differ more than seeds"
    yield Statement(text, "3a", TASKS, apart_despite_shared_weights)
    yield Statement("MT's change never rises", "3b", (MT,), lambda measured: never_rises(in_every_block(measured, MT)))
    yield Statement("MT changes least, in every block", "3b", TASKS, mt_changes_least)
    yield from for_each(
        (LM, MLM), "Change is not monotone", "3b", lambda task, measured: turns(in_every_block(measured, task))
    )
    text = "The MLM changes most in its last block"
    yield Statement(text, "3b", (MLM,), lambda measured: peaks_at(in_every_block(measured, MLM)[::-1], 0))
    yield Statement(
        "Beyond the null, the MLM changes frequent tokens more at first, and rare ones last",
        "4",
        (MLM,),
        reverses,
        about_rare_tokens=True,
    )
    yield Statement(
        "Beyond the null, the frequent tokens' lead in the LM shrinks to under half",
        "4",
        (LM,),
        closes,
        about_rare_tokens=True,
    )


def _influence() -> Iterator[Statement]:
    """Yield the readings of figure 5."""

    def leads(task: str, count: int | None, factor: float, measured: Measured) -> Verdict:
        def test(measure: str) -> Verdict:
            *others, rare = (curve.points()[:count] for curve in band_curves(measured, task, measure))
            return all_of(over(rare, [point * factor for point in other]) for other in others)

        return by_both_measures(test)

    yield Statement(
        "In the LM, rare tokens lead all bands in every layer",
        "5",
        (LM,),
        partial(leads, LM, None, 1),
        about_rare_tokens=True,
    )
    text = "In MT's first block, rare tokens have over twice the influence of any other band"
    yield Statement(text, "5", (MT,), partial(leads, MT, 1, 2), about_rare_tokens=True)


def _neighbours() -> Iterator[Statement]:
    """Yield the readings of figures 7, 10 and 11."""

    def of(measured: Measured, task: str, measure: str) -> list[Point]:
        return measured("neighbours_ccg" if "ccg" in measure else "neighbours", task, measure).between(1)

    def peak(task: str, measure: str, layer: int, measured: Measured) -> Verdict:
        return peaks_at(of(measured, task, measure), layer - 1)

    def stops_losing(measured: Measured) -> Verdict:
        identity = of(measured, MLM, "token_identity")
        return _levels_off([point * -1 for point in (first_unsaturated(identity[:3]), *identity[3:])], 1, signs=(1,))

    text = "Neighbours are less and less often the same token"
    yield from for_each((MT, LM), text, "7a", lambda task, measured: falls(of(measured, task, "token_identity")))
    yield Statement("The MLM stops losing token identity at layer 4", "7a", (MLM,), stops_losing)
    text = "At layer 6, token identity is MLM > MT > LM"
    yield Statement(text, "7a", TASKS, partial(_order_at_top, "neighbours", "token_identity"))
    yield from for_each(TASKS, "Position is lost", "7b", lambda task, measured: rises(of(measured, task, "position")))
    for side in ("left", "right"):
        text = f"The MLM holds the token on its {side} best at layer 2"
        yield Statement(text, "10", (MLM,), partial(peak, MLM, f"{side}_token", 2))
    yield Statement("The MLM holds the supertag best at layer 4", "11", (MLM,), partial(peak, MLM, "ccg", 4))
    text = "MT's supertag levels off from layer 3"
    yield Statement(text, "11", (MT,), lambda measured: _levels_off(of(measured, MT, "ccg"), 2, signs=(1, -1)))
    yield Statement("The LM holds the left part best at layer 3", "11", (LM,), partial(peak, LM, "ccg_left", 3))


def _scatter_plots() -> Iterator[Statement]:
    """Yield the readings of figures 8, 9 and 12."""

    def ends(measured: Measured, task: str, measure: str) -> tuple[Point, Point]:
        curve = measured("sorting", task, measure)
        return curve.at(1), curve.at(6)

    def merges_less(task: str, measured: Measured) -> Verdict:
        return above(*(ends(measured, one, "by_word")[1] for one in (task, LM)))

    def order_in_mt_only(measured: Measured) -> Verdict:
        own, *others = (ends(measured, task, "by_position")[1] for task in TASKS)
        return all_of([_exceeds(own, _VISIBLE), *(under(other, _VISIBLE) for other in others)])

    def clusters_persist(measured: Measured) -> Verdict:
        return all_of(_exceeds(point, _VISIBLE) for point in measured("sorting", MT, "by_supertag").between(3))

    def clusters_blur(measured: Measured) -> Verdict:
        return descending(*(ends(measured, task, "by_supertag")[1] for task in (MT, MLM, LM)))

    text = "The LM merges is, are, was and were"
    yield Statement(text, "8", (LM,), lambda measured: above(*ends(measured, LM, "by_word")))
    for task in (MT, MLM):
        yield Statement(f"{task} merges them less than the LM", "8", (task, LM), partial(merges_less, task))
    text = "Masked states drift to their word"
    yield Statement(text, "8", (MLM,), lambda measured: rises(list(ends(measured, MLM, "masked_by_word"))))
    yield Statement("At layer 6, order by position is visible in MT only", "9", TASKS, order_in_mt_only)
    yield Statement("Supertag clusters are visible in MT from layer 3 to 6", "12", (MT,), clusters_persist)
    yield Statement("At layer 6, supertag clusters are MT > MLM > LM", "12", TASKS, clusters_blur)


def _word_classes() -> Iterator[Statement]:
    """Yield the readings of figures 13 and 14. A set of classes is scored by its mean."""

    def of(measured: Measured, table: str, task: str, measure: str, classes: tuple[str, ...], layer: int) -> Point:
        points = [measured(table, task, measure, name).at(layer) for name in classes]
        return mean(f"{task} {measure} of {', '.join(classes)} at layer {layer}:", points)

    def change(measured: Measured, task: str, layer: int) -> list[Point]:
        order = (FUNCTION_CLASSES, VERBS, CONTENT_CLASSES)
        return [of(measured, "change_classes", task, EXCESS, classes, layer) for classes in order]

    def blurs(task: str, measured: Measured) -> Verdict:
        lower, top = (points[0] - points[-1] for points in (change(measured, task, layer) for layer in (3, 6)))
        return all_of([_exceeds(lower, 0), above(lower, top)])

    def content_influences_more(task: str, measured: Measured) -> Verdict:
        sides = (*CONTENT_CLASSES, "VB"), FUNCTION_CLASSES
        return by_both_measures(
            lambda measure: above(*(of(measured, "influence_classes", task, measure, side, 1) for side in sides))
        )

    text = "In block 3, change beyond the null is function words > verbs and adverbs > nouns and adjectives"
    yield from for_each(TASKS, text, "13", lambda task, measured: descending(*change(measured, task, 3)))
    yield from for_each((LM, MLM), "Beyond the null, the function words' lead shrinks from block 3 to 6", "13", blurs)
    text = "In layer 1, content words have more influence than function words"
    yield from for_each(TASKS, text, "14", content_influences_more)


def _exceeds(point: Point, limit: float) -> Verdict:
    """Test whether a point is above a fixed limit."""
    return negated(under(point, limit))


def _order_at_top(table: str, measure: str, measured: Measured) -> Verdict:
    """Test whether a measure at the last layer is ordered MLM > MT > LM."""
    return descending(*(measured(table, task, measure).at(6) for task in (MLM, MT, LM)))


def _levels_off(curve: list[Point], place: int, signs: tuple[int, ...]) -> Verdict:
    """Test whether a curve rises up to index `place`, and never moves a quarter as far from there in any of `signs`."""
    before, moves = curve[place] - curve[0], [later - curve[place] for later in curve[place + 1 :]]
    stays = (above(before * 0.25, move * sign) for move in moves for sign in signs)
    return all_of([above(curve[place], curve[0]), *stays])
