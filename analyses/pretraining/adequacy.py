"""What each experiment's models must satisfy before a claim about them is judged."""

from analyses.adequacy import Check, below
from analyses.pretraining.presets import BASELINES, COPYING, INITIAL, MASKED_EXPERIMENTS
from analyses.pretraining.tables import Tables

_LEAD = 1.0  # nats
_SIZE_TOLERANCE = 0.01


def checks(tables: Tables) -> dict[str, Check]:
    """Return the check of each experiment."""
    return {"depth": _rates_are_tuned(tables), "rank": _sizes_are_equal(tables)} | _context_is_used(tables)


def _rates_are_tuned(tables: Tables) -> Check:
    """Check that each depth arm's best learning rate is neither the lowest nor the highest that was tried."""
    by_arm = (rows.sort_values("index")["value"] for _, rows in tables.rates.groupby("model"))
    worst = max(losses.min() - min(losses.iloc[0], losses.iloc[-1]) for losses in by_arm)
    return below("depth: each arm's best learning rate beats its lowest and its highest (nats)", worst, 0)


def _sizes_are_equal(tables: Tables) -> Check:
    """Check that the rank arms have the same number of parameters."""
    sizes = tables.measures.query("experiment == 'rank'")["parameters"]
    return below("rank: the relative spread of the parameter counts", sizes.max() / sizes.min() - 1, _SIZE_TOLERANCE)


def _context_is_used(tables: Tables) -> dict[str, Check]:
    """Check, for each experiment on masked models, that all its models beat the best rule without context."""
    losses = tables.measures.query("measure == 'loss' and group == 'books, tokens'")
    threshold = losses[losses["model"] == COPYING]["value"].mean() - _LEAD
    worst = losses[~losses["model"].isin([*BASELINES, INITIAL])].groupby("experiment")["value"].max()
    return {
        name: below(f"{name}: every model's loss is a nat below that of a rule without context", worst[name], threshold)
        for name in MASKED_EXPERIMENTS
    }
