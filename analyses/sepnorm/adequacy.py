"""What a comparison's baseline must satisfy before a claim about its norms is judged."""

from analyses.adequacy import Check, at_least, below
from analyses.sepnorm.tables import LN, Tables

MIN_SPEARMAN = 0.65


def checks(tables: Tables) -> dict[str, Check]:
    """Return the check of each comparison."""
    return {name: check_of(tables, name) for name in tables.comparisons()}


def check_of(tables: Tables, name: str) -> Check:
    """Check that the worst seed under LN beats the domain's trivial method, or for text reaches a fixed score."""
    measure = tables.score(name)
    rows = f"model == '{LN}' and measure == '{measure}' and group == 'all'"
    scores, trivial = tables.of("seeds", name).query(rows)["value"], tables.of("score", name).query(rows).iloc[0]
    if measure == "spearman":
        return at_least(f"{name}: LN reaches a Spearman correlation of {MIN_SPEARMAN}", scores.min(), MIN_SPEARMAN)
    text = f"{name}: LN beats {trivial['trivial_method']} ({measure.replace('_', ' ')})"
    if measure == "absolute_error":
        return below(text, scores.max(), trivial["trivial"])
    return at_least(text, scores.min(), trivial["trivial"])
