"""What the masked models must satisfy before a claim about them is judged."""

from analyses.adequacy import Check, below
from analyses.pretraining.presets import BASELINES, COPYING, UNTRAINED
from analyses.pretraining.tables import Tables

_MASKED_EXPERIMENTS = ("masking", "examples", "senses")
_LEAD = 1.0  # nats


def checks(tables: Tables) -> dict[str, Check]:
    """Return, for each experiment on masked models, whether all its models use context."""
    losses = tables.measures.query("measure == 'loss' and group == 'books, tokens'")
    threshold = losses[losses["model"] == COPYING]["value"].mean() - _LEAD
    worst = losses[~losses["model"].isin([*BASELINES, UNTRAINED])].groupby("experiment")["value"].max()
    return {
        name: below(f"{name}: every model's loss is a nat below that of a rule without context", worst[name], threshold)
        for name in _MASKED_EXPERIMENTS
    }
