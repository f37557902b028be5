"""Phrases for findings that name layers and models."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from repana.report.findings.trends import Row
from repana.results.numbers import listed, ranges

MAX_NAMED_MODELS = 3
"""With more models than this, a finding counts them or gives a range."""
_MAX_NAMED_RANGES = 4


def layers_named(rows: Sequence[Row], unit: str = "layer") -> str:
    """Name the layers of some rows, of which the first is the most extreme.

    >>> layers_named([{"site": "block", "layer": layer} for layer in (2, 1, 3, 5)], "block")
    'blocks 1–3 and 5'
    """
    numbers = [row["layer"] for row in rows if row["site"] != "final"]
    parts = ranges(numbers)
    if len(parts) > _MAX_NAMED_RANGES:
        return f"{layers_named(rows[:1], unit)} (tied with {len(rows) - 1} others)"
    names = [f"{unit}{'s' if len(numbers) > 1 else ''} {parts[0]}", *parts[1:]] if parts else []
    return listed([*names, "the output"] if len(numbers) < len(rows) else names)


def by_model(phrases: Mapping[str, str], count: int) -> str:
    """Join one phrase for each model's name. Models with the same phrase share it.

    Args:
        phrases: The phrases of some models.
        count: The number of models that were tested. A single one is not named.

    >>> by_model({"a": "layer 1", "b": "layer 2", "c": "layer 1"}, 3)
    'layer 1 in a and c, and layer 2 in b'
    """
    names: dict[str, list[str]] = defaultdict(list)
    for name, phrase in phrases.items():
        names[phrase].append(name)
    if count == 1:
        return next(iter(names))
    common = sorted(names, key=lambda phrase: -len(names[phrase]))
    common = common if len(common) <= MAX_NAMED_MODELS else common[:1]
    parts = [f"{phrase} in {models_named(names[phrase], count)}" for phrase in common]
    if others := sum(len(names[phrase]) for phrase in names if phrase not in common):
        return f"{', '.join(parts)} (the figure has {others} more models)"
    return parts[0] if len(parts) == 1 else f"{', '.join(parts[:-1])}, and {parts[-1]}"


def models_named(names: Sequence[str], count: int) -> str:
    """Name some of `count` models, or count them if they are many.

    >>> models_named(list("abc"), 3), models_named(["a", "b"], 3), models_named(list("abcd"), 8)
    ('all 3 models', 'a and b', '4 of the 8 models')
    """
    if len(names) == count > 2:
        return f"all {count} models"
    return listed(names) if len(names) <= MAX_NAMED_MODELS else f"{len(names)} of the {count} models"


def sentence(text: str) -> str:
    """Give a phrase a capital letter and a full stop."""
    return f"{text[:1].upper()}{text[1:]}."
