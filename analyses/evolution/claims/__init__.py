"""The claims of Voita et al. (2019). Trained and pretrained models are put to the same tests."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial

from analyses.adequacy import Check
from analyses.claims import UNTESTABLE, Claim, Verdict, agreed
from analyses.evolution.adequacy import RARE_BAND
from analyses.evolution.claims import headline, readings
from analyses.evolution.claims.measured import Measured, NotTrained, Statement
from analyses.evolution.tables import Tables


def statements() -> Iterator[tuple[str, Statement]]:
    """Yield every statement with its kind: said in words, our control of such a claim, or read from a plot."""
    kinds = {"headline": headline.statements(), "control": headline.controls(), "reading": readings.statements()}
    return ((kind, statement) for kind, found in kinds.items() for statement in found)


def claims(tables: Tables, checks: Mapping[str, Check]) -> Iterator[Claim]:
    """Yield every claim. `checks` has the adequacy checks by what they are about: a model, or the rare band."""
    seeds = {seed: Measured(tables, seed) for seed in tables.seeds}
    for kind, statement in statements():
        subjects = [*statement.models, *([RARE_BAND] if statement.about_rare_tokens else [])]
        needs = [checks[subject] for subject in subjects if subject in checks]
        columns = {"models": " ".join(statement.models), "kind": kind}
        stand_ins = [task for task in tables.record.get("stand_ins", ()) if task in statement.models]
        yield Claim(statement.text, statement.figure, partial(_test, statement, seeds, stand_ins), needs, columns)


def _test(statement: Statement, seeds: Mapping[int, Measured], stand_ins: list[str]) -> Verdict:
    """Test a statement on each seed that has its models. It is decided only if they agree, and none is a stand-in."""
    first, *later = seeds
    verdicts = {f"seed {first}": statement.test(seeds[first])}
    for seed in later:
        with suppress(NotTrained):
            verdicts[f"seed {seed}"] = statement.test(seeds[seed])
    verdict = agreed(verdicts) if later else verdicts.popitem()[1]
    if stand_ins:
        return Verdict(UNTESTABLE, f"The model for {stand_ins[0]} is only a stand-in. Otherwise {': '.join(verdict)}")
    return verdict
