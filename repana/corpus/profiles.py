"""Find out what each column of a corpus holds, and describe it to the user."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from repana.corpus.batch import Column, to_json
from repana.corpus.labels import are_class_number_lists, no_label_markers, no_tag_markers, parse_label_lists
from repana.corpus.numbers import DECIMAL_MARKS, is_missing_number, parse_numbers

_MAX_COUNTED = 2000  # distinct values
_MAX_SHOWN = 5
_MAX_NUMERIC_CLASSES = 20
_MAX_VALUE_LENGTH = 1000  # characters; a longer value is not a label
_NAMES_IDENTIFIER = re.compile(r"(?i:(?:^|[_\s-])(?:id|uid|guid|zip|code|key))$|[a-z]I[dD]$")
_NAMES_LABEL = re.compile("label|class|categor|intent|sentiment|score", re.IGNORECASE)
_NUMBER_TYPES = {int, float}


class ColumnProfile:
    """Statistics of one column, gathered in bounded memory as its values stream past.

    With `convert`, text that holds only numbers and markers such as `NA` makes the column numeric.
    """

    def __init__(self, name: str, convert: bool) -> None:
        self.name = name
        self._types: set[type] = set()
        self._present = 0
        self._counts: Counter[Any] = Counter()
        self._is_fully_counted = True
        self._convert = convert and not _NAMES_IDENTIFIER.search(name)
        self._decimal_marks = list(DECIMAL_MARKS) if self._convert else []  # those that fit every value so far
        self._missing_numbers: Counter[str] = Counter()
        self._has_fractions = dict.fromkeys(DECIMAL_MARKS, False)

    def add(self, values: Column) -> None:
        """Take the next values of the column into account."""
        is_arrow = isinstance(values, pa.Array)
        present: Any = pc.drop_null(values) if is_arrow else [value for value in values if value is not None]
        types = set(map(type, present[:1].to_pylist() if is_arrow else present))
        self._types |= types
        self._present += len(present)
        may_be_numbers = str in types and self._decimal_marks
        if not may_be_numbers and not self._is_fully_counted:
            return
        counts: Mapping[Any, int]
        if is_arrow:
            counts = dict(zip(*(side.to_pylist() for side in present.value_counts().flatten()), strict=True))
        elif types & {list, dict}:
            counts = Counter(to_json(value) if isinstance(value, list | dict) else value for value in present)
        else:
            counts = Counter(present)
        if may_be_numbers:
            self._check_numbers({value: count for value, count in counts.items() if isinstance(value, str)})
        if self._is_fully_counted:
            self._counts.update({key: n for key, n in counts.items() if len(str(key)) <= _MAX_VALUE_LENGTH})
            self._is_fully_counted = len(self._counts) <= _MAX_COUNTED and self._counts.total() == self._present

    def _check_numbers(self, counts: Mapping[str, int]) -> None:
        """Rule out the decimal marks with which some of the texts are not numbers."""
        missing = {text: count for text, count in counts.items() if is_missing_number(text)}
        self._missing_numbers.update(missing)
        texts = [text for text in counts if text not in missing and text not in self._counts]  # those are checked
        for mark in list(self._decimal_marks) if texts else ():
            numbers = parse_numbers(texts, mark)
            if numbers.isna().any():
                self._decimal_marks.remove(mark)
            self._has_fractions[mark] |= mark in "".join(texts) or not numbers.mod(1).eq(0).all()
            self._has_fractions[mark] |= bool(numbers.abs().max() > 2**53)

    @cached_property
    def decimal_mark(self) -> str | None:
        """The decimal mark with which the column's texts become numbers, or None if they stay as they are."""
        has_only_numbers = str in self._types and self._types <= {str, *_NUMBER_TYPES} and self._decimal_marks
        varies = len(self._counts.keys() - self._missing_numbers.keys()) > 1
        is_numeric = has_only_numbers and varies and not are_class_number_lists(self._counts)
        return self._decimal_marks[0] if is_numeric else None

    @cached_property
    def type(self) -> type:
        """The type of the column after conversion: bool, int, float or str."""
        if self.decimal_mark:
            return float if float in self._types or self._has_fractions[self.decimal_mark] else int
        if self._types in ({bool}, {int}, {float}):
            return next(iter(self._types))
        return float if self._types == _NUMBER_TYPES else str

    def converted(self, values: Sequence[Any]) -> list[Any]:
        """Return values of a numeric column with texts replaced by numbers, and markers such as `NA` by None."""
        assert self.decimal_mark
        texts = list({value for value in values if isinstance(value, str)})
        numbers = dict(zip(texts, parse_numbers(texts, self.decimal_mark), strict=True))
        return [None if pd.isna(number := numbers.get(value, value)) else self.type(number) for value in values]

    def describe(self, size: int) -> str:
        """Return the column's type, classes and missing values, given the number of entries in the corpus."""
        counts = self._counts
        if self.decimal_mark:
            counts = Counter()
            for number, count in zip(self.converted(list(self._counts)), self._counts.values(), strict=True):
                counts[number] += count
        counts = Counter({value: count for value, count in counts.items() if not pd.isna(value)})
        markers = Counter({marker: counts.pop(marker) for marker in no_label_markers(counts)})
        markers += self._missing_numbers if self.decimal_mark else Counter()
        return f"{self.name}: {self._describe_values(counts, size)}{_describe_missing(size - self._present, markers)}"

    def _describe_values(self, counts: Counter[Any], size: int) -> str:
        """Return the kind of the column's values, with examples."""
        if self.type in _NUMBER_TYPES:
            kind = "integers" if self.type is int else "numbers"
            if not self._is_fully_counted or not counts:
                return kind
            if len(counts) > _MAX_NUMERIC_CLASSES:
                return f"{kind} from {min(counts):g} to {max(counts):g}"
            doubt = ", where -1 counts as a class" if counts.keys() == {-1, 0, 1} else ""
            return f"{kind} in {_describe_classes(sorted(counts))}{doubt}"
        if lists := parse_label_lists(counts):
            labels = Counter(label for value in counts.elements() for label in sorted(lists[value]))
            if list in self._types or (self._is_fully_counted and len(labels) <= size / 2):
                return f"lists drawn from {_describe_classes([label for label, _ in labels.most_common()])}"
        if self._types & {list, dict}:
            return "nested values"
        if not self._is_fully_counted or len(counts) > max(_MAX_SHOWN, size / 2):
            return "text"
        return _describe_classes([value for value, _ in counts.most_common()])

    def warning(self) -> str | None:
        """Return a warning if the numbers are ambiguous, or if a few stray cells keep it from being numeric."""
        texts = [value for value in self._counts if isinstance(value, str) and not is_missing_number(value)]
        with_comma = next((text for text in texts if "," in text), None)
        if self.decimal_mark and len(self._decimal_marks) > 1 and with_comma:
            return (
                f"In the column {self.name}, {with_comma!r} was read as {self.converted([with_comma])[0]:g}. "
                "If the comma is a decimal mark, write it as a point."
            )
        if not self._convert or self._decimal_marks or not texts:
            return None
        is_stray = min((parse_numbers(texts, mark).isna() for mark in DECIMAL_MARKS), key=sum)
        strays = [text for text, stray in zip(texts, is_stray, strict=True) if stray]
        if strays and len(strays) <= len(self._counts) / 10 and not strays[0].isdigit():
            return (
                f"The column {self.name} is read as text, because it holds {_shorten(strays[0])!r} among its numbers. "
                "To use it as a score, leave such cells empty or write NA."
            )
        return None


def likely_label(names: Sequence[str]) -> str | None:
    """Return the column that is most likely to be a label, judging by the names alone. Identifiers are not labels.

    >>> likely_label(["pair_id", "sentence2", "Label"]), likely_label(["id", "stars"]), likely_label(["id"])
    ('Label', 'stars', None)
    """
    others = (name for name in names if not _NAMES_IDENTIFIER.search(name))
    return next(filter(_NAMES_LABEL.search, names), next(others, None))


def describe_tag(name: str, counts: Counter[str], words: int) -> str:
    """Return the classes and missing values of a word label, given the count of each tag and the number of words."""
    markers = Counter({marker: counts[marker] for marker in no_tag_markers(counts)})
    classes = [tag for tag, _ in counts.most_common() if tag not in markers]
    return f"{name}: {_describe_classes(classes)}{_describe_missing(words - counts.total(), markers)}"


def _describe_classes(classes: Sequence[Any]) -> str:
    """Describe a column by its number of classes and the first few of them."""
    shown = ", ".join([*map(_shorten, classes[:_MAX_SHOWN]), *(["..."] if len(classes) > _MAX_SHOWN else [])])
    return f"{len(classes):,} {'class' if len(classes) == 1 else 'classes'} ({shown})" if classes else "no values"


def _describe_missing(empty: int, markers: Counter[Any]) -> str:
    """Return a clause that counts the empty cells and the markers for "no label"."""
    if not empty and not markers:
        return ""
    marked = f" ({markers.total():,} marked {' or '.join(map(repr, markers))})" if markers else ""
    return f", {empty + markers.total():,} missing{marked} and left out of probes"


def _shorten(value: Any) -> str:
    """Format a value in at most 30 characters."""
    text = str(value)
    return text if len(text) <= 30 else f"{text[:27]}..."
