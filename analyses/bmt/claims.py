"""The claims of Zhang et al. (2023), with tolerances that we chose."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise, product

from analyses.bmt.adequacy import loss_falls
from analyses.bmt.presets import ABLATIONS, DISTILLED, FLOAT, NARROW, PLAIN, WEIGHTS
from analyses.bmt.tables import DOMAINS, ENOUGH_SEEDS, Tables
from analyses.claims import Claim, NotMeasured, Point, Verdict, all_of, under, within

_ORDERS = ((1, 3, 4, 6), (1, 3, 5, 6), (1, 7, 8))  # variants that were not trained are passed over
_GAP_MARGIN = 0.05


def claims(tables: Tables) -> Iterator[Claim]:
    """Yield every claim about variance, ablations, variants, scaling and bit budgets."""
    inflation = tables.results["inflation"].set_index(["model", "index"])

    trained = set(tables.results["quality"]["model"])
    orders = ([label for number in order if (label := f"bmt-{number}") in trained] for order in _ORDERS)
    steps = list(dict.fromkeys(pair for order in orders for pair in pairwise(order)))

    def variance(name: str, width: int) -> Point:
        return Point.from_row(f"{name} at width {width}:", inflation.loc[name, width])

    def near(name: str, other: str, at: int | None = None) -> Verdict:
        widths = inflation.loc[name].index
        ratios = (variance(name, width) * (1 / variance(other, at or width).value) for width in widths)
        return all_of(within(ratio, 0.9, 1.1) for ratio in ratios)

    def worse(*labels: str) -> Verdict:
        return all_of(under(tables.difference(b, a), 0) for a, b in pairwise(labels))

    def close(label: str, to: str = FLOAT) -> Verdict:
        return under(tables.difference(label, to), 0.02)

    def in_order(measure: str, group: str, sign: int) -> Verdict:
        pairs = (pair[::sign] for pair in steps)
        return all_of(under(tables.difference(a, b, measure, group), 0) for a, b in pairs)

    def constant_gap(domain: str, direction: str) -> Verdict:
        if len(gaps := tables.gaps(domain, direction)) < ENOUGH_SEEDS:
            raise NotMeasured(f"{ENOUGH_SEEDS} seeds of each {direction}")
        offsets = gaps.sub(gaps.mean(axis=1), axis=0)
        points = (Point.over_seeds(f"gap minus mean gap at {size:.2f}M weights:", offsets[size]) for size in offsets)
        return all_of(within(point, -_GAP_MARGIN, _GAP_MARGIN) for point in points)

    narrowest = inflation.index[0][1]
    ffn, output = ([label for label in ABLATIONS if label.startswith(site)] for site in ("FFN", "output"))
    yield Claim(
        "Under a fixed bound, the variance is within 10% of D B⁴ / 16",
        "inflation",
        partial(near, "fixed bound", "theory, fixed bound"),
    )
    for name in ("fixed, scaled", "fixed, LN"):
        yield Claim(
            f"The variance changes by under 10% across widths: {name}",
            "inflation",
            partial(near, name, name, narrowest),
        )
    yield Claim("Binary FFN: a scale of √D gives a lower loss than none", "ablation", partial(worse, *ffn[:2]))
    yield Claim("Binary FFN: LN is at least as good as that scale", "ablation", partial(worse, *ffn[1:]))
    for a, b in pairwise(output):
        yield Claim(f"Binary {b} has a lower loss than {a}", "ablation", partial(worse, a, b))
    for label in (WEIGHTS, "bmt-2"):
        yield Claim(f"The loss of {label} is at most 0.02 above float's", "variants", partial(close, label))
    yield Claim(
        "(ours) The loss of bmt-1 is at most 0.02 above the plain float model's",
        "variants",
        partial(close, WEIGHTS, PLAIN),
    )
    yield Claim(
        "With distillation, the loss of bmt-1 is at most 0.02 above float's",
        "variants",
        partial(close, *DISTILLED[::-1]),
    )
    yield Claim(
        f"The loss rises as more is binarized: {', '.join(f'{a} to {b}' for a, b in steps)}",
        "variants",
        partial(in_order, "loss", DOMAINS[0], 1),
    )
    yield Claim("BLEU falls in the same order", "variants", partial(in_order, "bleu", "beam", -1))
    for (direction, check), domain in product(loss_falls(tables).items(), DOMAINS):
        text = f"At every {direction}, the gap between binary and float is within {_GAP_MARGIN} nats of its mean"
        yield Claim(f"{text}, {domain}", "scaling", partial(constant_gap, domain, direction), [check])
    yield Claim("At equal weight bits, binary has a lower loss than float", "bits", partial(worse, NARROW[0], WEIGHTS))
    yield Claim(
        "(ours) At equal weight bits, binary has a lower loss than 4-bit", "bits", partial(worse, NARROW[1], WEIGHTS)
    )
