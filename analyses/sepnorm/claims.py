"""The claims of Chen et al. (2023), and ours, each judged by a paired t interval over seeds."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import pandas as pd

from analyses.claims import (
    Claim,
    NotMeasured,
    Point,
    Verdict,
    all_of,
    positive,
    positive_correlation,
    positive_or_equivalent,
    under,
)
from analyses.sepnorm.adequacy import check_of
from analyses.sepnorm.tables import BN, BN_ON_CLS, CALIBRATED, LN, NORMS, SEPARATE, UNTRAINED, Tables

MOST_EXTRA_PERCENT = 10
MARGINS = {
    "uniformity": 0.1,
    "centred_uniformity": 0.1,
    "accuracy": 0.01,
    "auc": 0.01,
    "spearman": 0.01,
    "absolute_error": 0.05,
}
"""Two variants are equivalent in a measure if their difference is clearly smaller than this."""


@dataclass(frozen=True)
class Comparison:
    """The tests on one comparison of norm variants."""

    tables: Tables
    name: str

    def values(self, measure: str, group: str) -> pd.DataFrame:
        """Return a measure as a table with one row per seed and one column per variant."""
        rows = self.tables.of("seeds", self.name)
        return rows[(rows["measure"] == measure) & (rows["group"] == group)].pivot(
            index="seed", columns="model", values="value"
        )

    def lower(self, measure: str, group: str, a: str, b: str) -> Verdict:
        """Test whether variant `a` has a lower value than variant `b`."""
        values = self.values(measure, group)
        name = f"{measure} of {b} minus that of {a}:"
        return positive_or_equivalent(name, values[b] - values[a], MARGINS.get(measure, 0))

    def more_uniform(self, a: str, b: str, measure: str = "uniformity") -> Verdict:
        """Test whether the summary states of `a` are more uniform than those of `b`."""
        return self.lower(measure, "sentences", a, b)

    def better(self, a: str, b: str) -> Verdict:
        """Test whether `a` has a better task score than `b`."""
        score = self.tables.score(self.name)
        return self.lower(score, "all", *((a, b) if score == "absolute_error" else (b, a)))

    def has(self, *labels: str) -> list[str]:
        """Return those of `labels` that were trained. Raise `NotMeasured` if none was."""
        if found := [label for label in labels if label in self.tables.variants(self.name)]:
            return found
        raise NotMeasured(" or ".join(labels))

    def beats_shared(self) -> Verdict:
        """Test whether a separate batch norm makes [CLS] more uniform than each shared norm does."""
        return all_of(self.more_uniform(a, b) for a in self.has(*BN_ON_CLS) for b in self.has(LN, BN))

    def tokens_change_less(self) -> Verdict:
        """Test whether a separate batch norm changes the uniformity of [CLS] more than that of the other tokens."""

        def change(group: str, label: str) -> pd.Series:
            values = self.values("uniformity", group)
            return (values[label] - values[LN]).abs()

        return all_of(
            positive(
                f"{label}: change of [CLS] minus that of tokens:", change("sentences", label) - change("tokens", label)
            )
            for label in self.has(*BN_ON_CLS)
        )

    def goes_with_score(self) -> Verdict:
        """Test whether, across norms, a more uniform [CLS] correlates with a better score."""
        score = self.tables.score(self.name)
        quality = self.values(score, "all")[list(NORMS)] * (-1 if score == "absolute_error" else 1)
        evenness = -self.values("uniformity", "sentences")[list(NORMS)]
        return positive_correlation(
            "correlation of being uniform with being good, over the norms:", quality.corrwith(evenness, axis=1)
        )

    def best_with_loss(self) -> Verdict:
        """Test whether separate norms are more uniform than shared ones, each at its best uniformity weight."""
        variants, means = self.tables.variants(self.name), self.values("uniformity", "sentences").mean()
        swept = {keys["norm"] for keys in variants.values() if keys.get("uniformity")}
        sides = [
            [label for label, keys in variants.items() if keys["norm"] in swept and ("+" in label) == side]
            for side in (True, False)
        ]
        if not all(sides):
            raise NotMeasured("both kinds of norm with a uniformity loss")
        return self.more_uniform(*(means[labels].idxmin() for labels in sides))

    def beats_control(self) -> Verdict:
        """Test whether the separate norm makes [CLS] more uniform when it is on [CLS] than on the last token."""
        controls = self.has(*(f"{label}@last" for label in BN_ON_CLS))
        return all_of(self.more_uniform(label.removesuffix("@last"), label) for label in controls)

    def is_cheap(self, label: str) -> Verdict:
        """Test whether a variant adds less than `MOST_EXTRA_PERCENT` to the time of a training step."""
        rows = self.tables.of("speed", self.name).query("measure == 'extra_percent_per_step'").set_index("model")
        return under(Point.from_row(f"% more time per step for {label}:", rows.loc[label]), MOST_EXTRA_PERCENT)


def claims(tables: Tables) -> Iterator[Claim]:
    """Yield the claims for every comparison."""
    for name in tables.comparisons():
        yield from _claims_for(Comparison(tables, name), tables.record["comparisons"][name]["domain"])


def _claims_for(comparison: Comparison, domain: str) -> Iterator[Claim]:
    """Yield the claims that apply to one comparison."""
    name, variants = comparison.name, comparison.tables.variants(comparison.name)
    figure, is_first = f"variants_{name}", name == comparison.tables.comparisons(domain)[0]
    check = check_of(comparison.tables, name)

    def claim(text: str, test: Callable[[], Verdict], drawn: str = figure) -> Claim:
        # The time of a step does not depend on how much the model has learned.
        return Claim(f"{name}: {text}", drawn, test, [] if drawn == "speed" else [check])

    def each(labels: tuple[str, ...], test: Callable[[str], Verdict]) -> Callable[[], Verdict]:
        return lambda: all_of(map(test, comparison.has(*labels)))

    yield claim("with BN on it alone, [CLS] is more uniform than under a shared norm", comparison.beats_shared)
    yield claim(
        "from LN to BN on [CLS], the tokens' uniformity changes less than that of [CLS]", comparison.tokens_change_less
    )
    if set(NORMS) <= variants.keys():
        yield claim(
            "across norms, a more uniform [CLS] goes with a better score",
            comparison.goes_with_score,
            "score_against_uniformity",
        )
    if is_first:
        tail = each(BN_ON_CLS, partial(comparison.lower, "singular_value", "sentences", LN))
        yield claim("with BN on it alone, [CLS] has larger tail singular values than under LN", tail, "spectra")
    if domain == "images":
        yield claim(
            "probe accuracy: BN+BN above BN above LN",
            lambda: all_of([comparison.better("BN+BN", BN), comparison.better(BN, LN)]),
        )
        reconstructs = each(BN_ON_CLS, lambda label: comparison.lower("loss", "all", label, LN))
        yield claim("with BN on [CLS], the reconstruction error is lower than under LN", reconstructs)
    else:
        yield claim("the separate norm BN+LN scores better than LN", partial(comparison.better, "BN+LN", LN))
    if any(keys.get("uniformity") for keys in variants.values()):
        yield claim(
            "at the best weight of the uniformity loss, separate is more uniform than shared",
            comparison.best_with_loss,
            f"loss_weight_{name}",
        )
    if CALIBRATED in variants:
        for other in (LN, "BN+LN"):
            text = f"(ours) once calibrated, BN+LN {{}} than {other}"
            yield claim(text.format("is more uniform"), partial(comparison.more_uniform, CALIBRATED, other))
            yield claim(text.format("scores better"), partial(comparison.better, CALIBRATED, other))
    yield claim("(ours) the baseline beats the untrained model", partial(comparison.better, LN, UNTRAINED))
    centred = each(BN_ON_CLS, lambda label: comparison.more_uniform(label, LN, "centred_uniformity"))
    yield claim("(ours) with BN on it alone, [CLS] is more uniform than under LN after centring too", centred)
    if "LN+LN" in variants:
        yield claim(
            "(ours) separation alone, LN+LN, makes [CLS] more uniform", partial(comparison.more_uniform, "LN+LN", LN)
        )
    if any(label.endswith("@last") for label in variants):
        yield claim(
            "(ours) the private norm does more for [CLS] there than on the last token",
            comparison.beats_control,
            f"control_{name}",
        )
    for label in (label for label in SEPARATE if is_first and label in variants):
        yield claim(
            f"(ours) {label} adds under {MOST_EXTRA_PERCENT}% to a training step",
            partial(comparison.is_cheap, label),
            "speed",
        )
