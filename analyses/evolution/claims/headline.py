"""The claims that the paper states in words. Where it names no layer, a claim is judged on the mean over layers."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from analyses.claims import (
    HOLDS,
    INCONCLUSIVE,
    Point,
    Verdict,
    above,
    agreed,
    all_of,
    dips,
    falls,
    mean,
    negated,
    rises,
    under,
)
from analyses.evolution.claims.measured import Curve, Measured, Statement, for_each
from analyses.evolution.tables import (
    CHANGE,
    DROPOUT,
    EXCESS,
    INFLUENCE,
    LM,
    MLM,
    MT,
    OTHER_SEED,
    PAIRS,
    TASKS,
    TRAINED,
    UNTRAINED,
)


def statements() -> Iterator[Statement]:
    """Yield the headline claims, in the order of the figures."""
    yield from _token_statements("input_token", "next_token", "")
    yield Statement("The MLM gives up a replaced token for the original", "2", (MLM,), _recovers_the_original)
    yield Statement("Tasks differ more than seeds, in every layer", "3a", TASKS, _tasks_differ_more)
    yield Statement("MT and MLM are the closest pair", "3a", TASKS, _mt_and_mlm_are_closest)
    yield Statement("MT changes its states less and less with depth", "3b", (MT,), _changes_less_with_depth)
    text = "Frequent tokens change more than rare ones"
    yield from for_each(
        TASKS, f"{text}, beyond the matched null", "4", partial(_frequent_change_more, EXCESS), about_rare_tokens=True
    )
    yield from for_each(
        TASKS, "Rare tokens have more influence than frequent ones", "5", _rare_influence_more, about_rare_tokens=True
    )
    yield Statement(
        "In the MLM's lower half, rare tokens are not the most influential",
        "5",
        (MLM,),
        _no_lead,
        about_rare_tokens=True,
    )
    text = "Token dropout removes over half of the rare tokens' lead in the first block"
    yield from for_each((MT, LM), text, "6", _dropout_removes_the_lead, about_rare_tokens=True)
    yield Statement("MT keeps position best", "7b", TASKS, _mt_keeps_position)
    text = "The LM trades the token on its left for the token on its right"
    yield Statement(text, "10", (LM,), partial(_trades, "neighbours", "left_token", "right_token"))
    text = "The LM trades the syntax on its left for the syntax on its right"
    yield Statement(text, "11", (LM,), partial(_trades, "neighbours_ccg", "ccg_left", "ccg_right"))


def controls() -> Iterator[Statement]:
    """Yield headline claims again: by a measure that cannot saturate, against no training, or without the null."""
    yield from _token_statements("input_variance", "next_variance", ", by the share of variance")
    yield Statement(
        "The LM ends with less of its input token than before training", "1", (LM,), _training_loses_the_token
    )
    text = "Frequent tokens change more than rare ones, by the paper's measure, which mostly counts token types"
    yield from for_each(TASKS, text, "4", partial(_frequent_change_more, CHANGE), about_rare_tokens=True)


def by_both_measures(test: Callable[[str], Verdict]) -> Verdict:
    """Test a claim about influence on the PWCCA distance and on the relative shift, which must agree.

    Only the first depends on how many token types a group has.
    """
    return agreed({measure: test(measure) for measure in INFLUENCE})


def band_curves(measured: Measured, model: str, measure: str) -> list[Curve]:
    """Return the influence of each frequency band, the rare one last."""
    return [measured("influence", model, measure, band) for band in measured.bands]


def distance(measured: Measured, first: str, second: str) -> Curve:
    """Return the distance between two tasks' models that started from different seeds."""
    return measured("distance", first, CHANGE, OTHER_SEED[second])


def over(higher: list[Point], lower: list[Point]) -> Verdict:
    """Test whether one curve is above another at every layer."""
    return all_of(above(*points) for points in zip(higher, lower, strict=True))


def _token_statements(own: str, following: str, suffix: str) -> Iterator[Statement]:
    """Yield the claims about the input token and the next token, by the given measures."""

    def kept(measured: Measured, task: str) -> list[Point]:
        return measured("information", task, own).points(1)  # in layer 0, position can hide the token

    def gains_next(measured: Measured) -> Verdict:
        return rises(measured("information", LM, following, minus="chance").points(1))

    def mt_keeps_more(measured: Measured) -> Verdict:
        level = "ceiling" if own == "input_token" else ""  # which differs between tokenizers
        return above(*(measured("information", task, own, minus=level).at(6) for task in (MT, LM)))

    yield Statement(f"The LM loses its input token{suffix}", "1", (LM,), lambda measured: falls(kept(measured, LM)))
    yield Statement(f"The LM gains the next token{suffix}", "2", (LM,), gains_next)
    text = f"The MLM loses its input token, then recreates it{suffix}"
    yield Statement(text, "1", (MLM,), lambda measured: dips(kept(measured, MLM)))
    yield Statement(f"MT keeps more of its input token than the LM{suffix}", "1", (MT, LM), mt_keeps_more)


def _training_loses_the_token(measured: Measured) -> Verdict:
    """Test whether training lowers the token's share of the variance at the top. Random blocks lose some of it too."""
    return above(*(measured("development", LM, "input_variance", stage).at(6) for stage in (UNTRAINED, TRAINED)))


def _recovers_the_original(measured: Measured) -> Verdict:
    """Test whether information about a replacement falls, while that about the original rises."""
    replacement = measured("information", MLM, "replacement_token")
    original = measured("information", MLM, "original_token", minus="chance")
    return all_of([falls(replacement.points()), rises(original.points())])


def _tasks_differ_more(measured: Measured) -> Verdict:
    """Test whether two tasks are further apart than two seeds of either. Every pair of models differs in seed."""
    return all_of(
        over(distance(measured, *pair).points(), distance(measured, task, task).points())
        for pair in PAIRS
        for task in pair
    )


def _mt_and_mlm_are_closest(measured: Measured) -> Verdict:
    """Test whether both other pairs of tasks are further apart."""
    closest, *others = (distance(measured, *pair).mean() for pair in PAIRS)
    return all_of(above(other, closest) for other in others)


def _changes_less_with_depth(measured: Measured) -> Verdict:
    """Test whether change falls from block 2 to the last, and from the lower blocks to the upper ones."""
    change = measured("change", MT, CHANGE)
    return all_of([falls(change.between(2)), above(change.mean(2, 3), change.mean(5, 6))])


def _frequent_change_more(measure: str, task: str, measured: Measured) -> Verdict:
    """Test whether the most frequent band changes more than the rare one."""
    return above(*(measured("change", task, measure, measured.bands[end]).mean() for end in (0, -1)))


def _rare_influence_more(task: str, measured: Measured) -> Verdict:
    """Test whether the rare band has more influence than the most frequent one."""

    def test(measure: str) -> Verdict:
        frequent, *_, rare = band_curves(measured, task, measure)
        return above(rare.mean(), frequent.mean())

    return by_both_measures(test)


def _no_lead(measured: Measured) -> Verdict:
    """Test whether some band clearly has more influence than the rare one. It fails if the rare band leads them all."""

    def test(measure: str) -> Verdict:
        *others, rare = (curve.mean(1, 3) for curve in band_curves(measured, MLM, measure))
        return negated(all_of(above(rare, other, comparisons=len(others)) for other in others))

    return by_both_measures(test)


def _dropout_removes_the_lead(task: str, measured: Measured) -> Verdict:
    """Test whether the rare band's excess over the mean of the others shrinks by half. There must be one to remove."""

    def lead(model: str, measure: str) -> Point:
        *others, rare = (curve.points()[0] for curve in band_curves(measured, model, measure))
        usual = mean("the other bands", others)
        return replace((rare - usual) / usual, name=f"{model} lead of rare tokens in {measure}:")

    def test(measure: str) -> Verdict:
        plain, with_dropout = lead(task, measure), lead(DROPOUT[task], measure)
        if negated(under(plain, 0)).verdict != HOLDS:
            return Verdict(INCONCLUSIVE, f"no lead to remove: {plain}")
        return above(plain * 0.5, with_dropout)

    return by_both_measures(test)


def _mt_keeps_position(measured: Measured) -> Verdict:
    """Test whether neighbours are closer in position for MT than for both other tasks."""
    own, *others = (measured("neighbours", task, "position").mean() for task in TASKS)
    return all_of(above(other, own) for other in others)


def _trades(table: str, left: str, right: str, measured: Measured) -> Verdict:
    """Test whether the LM ends with less of the left side than its lower half has, and with more of the right."""
    past, future = (measured(table, LM, measure) for measure in (left, right))
    return all_of([above(past.mean(1, 3), past.at(6)), above(future.at(6), future.mean(1, 3))])
