"""Hash, count and profile a corpus in one pass."""

import hashlib
from array import array
from collections import Counter, defaultdict
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from repana._utils.errors import RepanaError
from repana.corpus.batch import Batch, to_json
from repana.corpus.profiles import ColumnProfile, describe_tag

if TYPE_CHECKING:
    from repana.corpus.sentence import Sentence

_BUFFERED_SENTENCES = 1024
_MAX_DESCRIBED = 12  # columns


class Survey:
    """Totals over the entries of a corpus. Add every entry, then call `finish`.

    Args:
        name: The name of the corpus, for messages.
        convert: Whether columns of text that hold numbers count as numeric.
    """

    def __init__(self, name: str, convert: bool) -> None:
        self.name, self._convert = name, convert
        self.digest = hashlib.sha256()
        self.trees, self.has_trees = hashlib.sha256(), False
        self.rows = array("q")
        self.blanks = self.targets = self.words = 0
        self.chat = False
        self.model_labelled: set[str] = set()
        self.columns: dict[str, ColumnProfile] = {}
        self.tags: dict[str, Counter[str]] = defaultdict(Counter)
        self._tag_counts: Counter[tuple[str, str]] = Counter()
        self._buffered_fields: dict[str, list[Any]] = defaultdict(list)

    def add_batch(self, batch: Batch) -> None:
        """Add the entries of a batch."""
        filled = batch.without_blanks()
        self.blanks += len(batch) - len(filled)
        if not filled:
            return
        try:
            for part in filled.parts():
                self.digest.update(part.serialize())
        except UnicodeEncodeError:  # find the row, to name it in the error
            for row, *values in zip(filled.rows, filled.texts, *filled.fields.values(), strict=True):
                self._hash(to_json(values), row)
            for row, target in zip(filled.rows, filled.targets or (), strict=False):
                self._hash(target, row)
            raise
        self.rows.frombytes(np.asarray(filled.rows, np.int64).tobytes())
        self.targets += 0 if filled.targets is None else len(filled)
        self._flush_fields()
        for name, column in filled.fields.items():
            self._profile(name).add(column)

    def add_sentence(self, sentence: "Sentence") -> None:
        """Add one entry, which must have its row number."""
        assert sentence.row is not None
        if sentence.is_blank:
            self.blanks += 1
            return
        content = (sentence.text, sentence.words, sentence.target, sentence.fields, sentence.model_labelled)
        self._hash(
            to_json((*content, *sentence.turns)) + (sentence.media.sha256 if sentence.media else ""), sentence.row
        )
        if sentence.heads:
            self.trees.update(repr((len(self.rows), sentence.heads)).encode())
            self.has_trees = True
        self.rows.append(sentence.row)
        self.targets += sentence.target is not None
        self.chat |= bool(sentence.turns)
        self.model_labelled.update(sentence.model_labelled)
        if sentence.words:
            self.words += len(sentence.words)
            self._tag_counts.update(chain.from_iterable(word.tags.items() for word in sentence.words))
        for name, value in sentence.fields.items():
            self._buffered_fields[name].append(value)
        if len(self.rows) % _BUFFERED_SENTENCES == 0:
            self._flush_fields()

    def finish(self) -> None:
        """Complete the profiles, and raise an error if the entries do not make a usable corpus."""
        self._flush_fields()
        for (name, tag), count in self._tag_counts.items():
            self.tags[name][tag] = count
        if not self.rows:
            raise RepanaError(f"{self.name}: holds no sentences.", hint="Check that this is the right corpus.")
        if 0 < self.targets < len(self.rows):
            raise RepanaError(
                f"{self.name}: only {self.targets} of {len(self.rows)} sentences have a target.",
                hint="Give every sentence a target, or none.",
            )

    def describe_labels(self) -> list[str]:
        """Return sentences that give the type, classes and missing values of each word label and column."""
        tags = [describe_tag(name, counts, self.words) for name, counts in list(self.tags.items())[:_MAX_DESCRIBED]]
        columns = [column.describe(len(self.rows)) for column in list(self.columns.values())[:_MAX_DESCRIBED]]
        sentences = []
        for title, parts, total in (("Word labels", tags, len(self.tags)), ("Columns", columns, len(self.columns))):
            if parts:
                more = f"; and {total - len(parts):,} more" if total > len(parts) else ""
                sentences.append(f"{title} are {'; '.join(parts)}{more}.")
        return sentences

    def _hash(self, content: str, row: int) -> None:
        """Add `content` to the corpus's hash. `row` locates the error if it is not valid Unicode."""
        try:
            self.digest.update(content.encode())
        except UnicodeEncodeError:
            raise RepanaError(
                f"{self.name}, sentence {row + 1}: holds half a surrogate pair, which is not a character.",
                hint="Remove it.",
            ) from None

    def _profile(self, name: str) -> ColumnProfile:
        """Return the object that gathers a column's statistics, creating it on first use."""
        if name not in self.columns:
            self.columns[name] = ColumnProfile(name, self._convert)
        return self.columns[name]

    def _flush_fields(self) -> None:
        """Pass the fields of single sentences to the profiles, which are much faster on many values at once."""
        for name, values in self._buffered_fields.items():
            self._profile(name).add(values)
        self._buffered_fields.clear()
