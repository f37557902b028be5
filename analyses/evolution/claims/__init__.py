"""The claims of Voita et al. (2019). Trained and pretrained models are put to the same tests."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial

from analyses.adequacy import Check, at_least
from analyses.claims import Claim, NotMeasured, Verdict, agreed
from analyses.evolution.adequacy import RARE_BAND
from analyses.evolution.claims import headline, readings
from analyses.evolution.claims.measured import Measured, Statement
from analyses.evolution.tables import Tables

HEADLINE = "headline"


def statements() -> Iterator[tuple[str, Statement]]:
    """Yield every statement with its kind: said in words, our control of such a claim, or read from a plot."""
    kinds = {HEADLINE: headline.statements(), "control": headline.controls(), "reading": readings.statements()}
    return ((kind, statement) for kind, found in kinds.items() for statement in found)


def claims(tables: Tables, checks: Mapping[str, Check]) -> Iterator[Claim]:
    """Yield every claim. `checks` has the adequacy checks by what they are about: a model, or the rare band."""
    seeds = {seed: Measured(tables, seed) for seed in tables.seeds}
    stand_ins = {
        task: at_least(f"The model for {task} was trained for that task alone", 0, 1)
        for task in tables.record.get("stand_ins", ())
    }
    known = {**checks, **stand_ins}
    for kind, statement in statements():
        subjects = [*statement.models, *([RARE_BAND] if statement.about_rare_tokens else [])]
        needs = [known[subject] for subject in subjects if subject in known]
        columns = {"models": " ".join(statement.models), "kind": kind}
        yield Claim(statement.text, statement.figure, partial(_in_every_seed, statement, seeds), needs, columns)


def _in_every_seed(statement: Statement, seeds: Mapping[int, Measured]) -> Verdict:
    """Test a statement on each seed that has its models. It is decided only if they agree."""
    first, *later = seeds
    verdicts = {f"seed {first}": statement.test(seeds[first])}
    for seed in later:
        with suppress(NotMeasured):
            verdicts[f"seed {seed}"] = statement.test(seeds[seed])
    return agreed(verdicts) if len(seeds) > 1 else verdicts.popitem()[1]
