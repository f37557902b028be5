"""Interpret the values of a label: markers for "no label", and lists of labels."""

import ast
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from repana.corpus.batch import to_json

_TEXT_MARKERS = frozenset(
    {"", "-", "--", "?", "na", "n/a", "#n/a", "nan", "<na>", "null", "unlabeled", "unlabelled", "no label", "no_label"}
)
_WORD_MARKERS = frozenset({"", "_", "-100"})  # punctuation marks are real part-of-speech tags
_NUMBER_MARKERS = (-99, -100, -999, -9999)
_SEPARATORS = ("|", ";", ",")
_LONGEST_LIST = 10_000  # characters
_USUAL_FRACTIONS = 3  # scores often end in ,25 or ,5 or ,75


def no_label_markers(values: Collection[Hashable]) -> list[Any]:
    """Return those of a label's distinct values that mean "no label" and are not a class.

    A negative number is a marker only if it is the only negative value. -1 is a class unless some value exceeds 1,
    because sentiment is often coded as -1, 0 and 1.

    >>> no_label_markers(["yes", "no", "-"]), no_label_markers([0, 1, 2, -1]), no_label_markers([-1, 0, 1])
    (['-'], [-1], [])
    """
    texts = [value for value in values if isinstance(value, str)]
    markers: list[Any] = [text for text in texts if text.strip().casefold() in _TEXT_MARKERS]
    if "NA" in markers and all(re.fullmatch("[A-Z]{2}", text) for text in texts if text not in markers):
        markers.remove("NA")  # among codes of regions, it is North America
    numbers = [value for value in values if isinstance(value, int | float)]
    negative = [number for number in numbers if number < 0]
    if len(negative) == 1 and (negative[0] in _NUMBER_MARKERS or (negative[0] == -1 and max(numbers) > 1)):
        markers += negative
    return markers


def no_tag_markers(tags: Collection[str]) -> list[str]:
    """Return those of a word label's distinct values that mean "no label".

    >>> no_tag_markers(["O", "PER", "-100"]), no_tag_markers(["0", "1", "2", "-1"]), no_tag_markers(["NN", "-"])
    (['-100'], ['-1'], [])
    """
    numbers = [int(tag) for tag in tags if re.fullmatch(r"-?[0-9]{1,9}", tag)]
    markers = _WORD_MARKERS | {str(number) for number in no_label_markers(numbers)}
    return [tag for tag in tags if tag in markers]


def parse_label_lists(values: Collection[Hashable]) -> dict[Any, frozenset[str]] | None:
    """Map each distinct value of a column to the labels that it lists. Return None unless the column holds lists.

    A list is written as in JSON or Python, or as labels joined by `|`, `;` or `,`. The joined form counts only if
    most of the joined labels also occur alone or in other lists, so that "Arts, Culture" stays one class.

    >>> sorted(parse_label_lists(["a|b", "a", "b"])["a|b"]), parse_label_lists(["Arts, Culture", "Sport"])
    (['a', 'b'], None)
    """
    texts = [value for value in values if isinstance(value, str)]
    if not texts or len(texts) < len(values):
        return None
    if any(text.startswith("[") for text in texts):
        lists = {text: _parse_list(text) if text.startswith("[") else frozenset([text]) for text in texts}
        parsed = {text: labels for text, labels in lists.items() if labels is not None}
        return parsed if len(parsed) == len(lists) else None
    for separator in _SEPARATORS:
        split = {text: frozenset(filter(None, map(str.strip, text.split(separator)))) for text in texts}
        uses = Counter(label for labels in split.values() for label in labels)
        joined = {label for labels in split.values() if len(labels) > 1 for label in labels}
        alone = {label for labels in split.values() if len(labels) == 1 for label in labels}
        if joined & alone and sum(uses[label] > 1 for label in joined) > len(joined) / 2:
            return split
    return None


def are_class_number_lists(counts: Mapping[Any, int]) -> bool:
    """Return whether cells such as `2,14` list class numbers, rather than being numbers with a decimal comma.

    They do if most cells hold one number, and many different numbers follow a comma, nearly all of which also occur
    alone. `counts` gives the number of cells with each value.

    >>> classes = dict.fromkeys("2 3 14 20 27".split(), 2)
    >>> are_class_number_lists(classes | dict.fromkeys(["2,14", "3,20", "2,3", "14,27"], 1))
    True
    >>> are_class_number_lists(dict.fromkeys("1 2 3 4 5 2,5 3,5 4,5".split(), 1))
    False
    """
    joined = [text for text in counts if isinstance(text, str) and re.fullmatch(r"\d+,\d+", text)]
    seconds = {text.partition(",")[2] for text in joined}
    return (
        sum(counts[text] for text in joined) < sum(counts.values()) / 2
        and len(seconds) > _USUAL_FRACTIONS
        and len(seconds & counts.keys()) > 0.9 * len(seconds)
    )


def as_labels(column: pd.Series, keep_text_markers: bool = False) -> pd.Series:
    """Return a column of sentence labels in which markers for "no label" are missing, and lists of labels are sorted.

    Labels that look the same are merged: spaces around a label are removed, and its accents are composed.

    >>> as_labels(pd.Series(["caf\\u00e9", " cafe\\u0301 ", "bar"])).tolist()
    ['café', 'café', 'bar']
    >>> as_labels(pd.Series(["b|a", "a|b", "a", "N/A"])).dropna().tolist()
    ['["a", "b"]', '["a", "b"]', '["a"]']
    """
    column = lists_as_text(column)
    texts = (value for value in column.dropna().unique().tolist() if isinstance(value, str))
    if respelled := {text: plain for text in texts if (plain := unicodedata.normalize("NFC", text.strip())) != text}:
        column = column.astype(object).replace(respelled)
    markers = no_label_markers(column.dropna().unique().tolist())
    if keep_text_markers:
        markers = [marker for marker in markers if not (isinstance(marker, str) and marker.strip())]
    column = column.mask(column.isin(markers))
    if (lists := parse_label_lists(column.dropna().unique().tolist())) is None:
        return column
    return column.map({text: to_json(sorted(labels)) for text, labels in lists.items()})


def lists_as_text(column: pd.Series) -> pd.Series:
    """Return a column in which lists are JSON text. Only a store of arrays keeps lists as they were given."""
    if column.dtype != object:
        return column
    return column.map(lambda value: to_json(value.tolist()) if isinstance(value, np.ndarray) else value)


def without_tag_markers(column: pd.Series) -> pd.Series:
    """Return a column of word labels with each marker for "no label" replaced by a missing value."""
    return column.mask(column.isin(no_tag_markers(column.dropna().unique().tolist())))


def label_indicators(column: pd.Series) -> pd.DataFrame | None:
    """Return one boolean column for each label that a column of lists holds, most frequent first.

    Rows whose list is missing are left out. Return None unless the column holds lists of labels.

    >>> label_indicators(pd.Series(['["b", "a"]', '["b"]', None])).to_dict("list")
    {'b': [True, True], 'a': [True, False]}
    """
    column = column.dropna()
    if (lists := parse_label_lists(column.unique().tolist())) is None:
        return None
    rows = [lists[value] for value in column]
    counts = Counter(label for labels in rows for label in sorted(labels))
    return pd.DataFrame(
        {label: [label in labels for labels in rows] for label, _ in counts.most_common()}, column.index
    )


def _parse_list(text: str) -> frozenset[str] | None:
    """Return the labels in the text of a flat list, or None if it is anything else.

    A list of zeros and ones with more than two items is a multi-hot vector, whose labels are the positions of the ones.
    """
    try:
        items = ast.literal_eval(_with_commas(text)) if len(text) <= _LONGEST_LIST else None
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None
    if not isinstance(items, list) or not all(isinstance(item, str | int | float) for item in items):
        return None
    if len(items) > 2 and set(items) <= {0, 1}:
        return frozenset(str(position) for position, item in enumerate(items) if item)
    return None if any(isinstance(item, float) for item in items) else frozenset(map(str, items))


def _with_commas(text: str) -> str:
    """Add the commas that NumPy leaves out when it prints a list of strings or integers."""
    if re.fullmatch(r"\[[\d\s]*\]", text):
        return f"[{', '.join(text[1:-1].split())}]"
    return re.sub(r"'\s+'", "', '", text)
