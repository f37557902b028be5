"""Read words with labels: CoNLL column files, and words joined to their tags as in `word/TAG`."""

import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from itertools import chain, groupby

from repana._utils.errors import option
from repana.corpus.labels import no_tag_markers
from repana.corpus.readers.columns import Columns, find, numbered
from repana.corpus.readers.textfile import Line, TextFile
from repana.corpus.sentence import Reader, Sentence
from repana.corpus.words import join_tokens, tagged_sentence

HEAD_LINES = 1000
_TAG_SEPARATORS = "/_|"
_WORD_NAMES = ("word", "words", "token", "tokens", "form")
_SPAN_TAG = re.compile(r"O|[BIESLUM]-\S+")
_UPPER_CASE_TAG = re.compile(r"[A-Z][A-Z0-9$+_|-]*")
_COMMENT = re.compile(r"# ?[\w. ]+ =|#(?:begin|end) document")
_DOCUMENT_MARKERS = ("-DOCSTART-", "#begin document", "# newdoc")
_UNIVERSAL_TAGS = {"NOUN", "VERB", "ADJ", "ADV", "ADP", "PRON", "DET", "PROPN", "PUNCT", "AUX"}
_PENN_TAGS = {"NN", "NNS", "NNP", "VB", "VBD", "VBZ", "DT", "JJ", "IN", "PRP", "RB"}
_CHUNK_TAGS = {"B-NP", "I-NP", "B-VP", "I-VP"}

Block = list[list[str]]
"""The cells of each word of a sentence."""


def read_conll(file: TextFile, columns: Columns) -> Reader:
    """Read a word on each line, with labels in further columns and a blank line after each sentence."""
    head = _head_blocks(file.head(HEAD_LINES))
    header = head[0].pop(0) if head and _is_header(head[0][0]) else []
    cells_by_column = list(zip(*chain.from_iterable(head), strict=False))
    position = next((index for index in range(len(cells_by_column) - 1) if _counts_words(head, index)), None)
    word = _word_column(file, columns, header, len(cells_by_column), position)
    ignored = {word, *(() if position is None else range(position + 1))}
    labels = {index: cells for index, cells in enumerate(cells_by_column) if index not in ignored}
    names: dict[int, str] = {}
    for index, tags in labels.items():
        name = header[index] if index < len(header) else _usual_name(set(tags))
        names[index] = name if name and name not in names.values() else numbered(index + 1)

    def word_lines(block: list[Line]) -> list[tuple[int, list[str]]]:
        """Return the number and the cells of each line of a block that is no comment or header."""
        rows = [(number, cells) for number, line in block if (cells := _word_cells(line)) and cells != header]
        return [(number, cells) for number, cells in rows if not _is_comment(cells, len(rows[-1][1]))]

    def has_words(block: list[Line]) -> bool:
        """Return whether a block is a sentence. Its last line usually settles that."""
        parts = (word_lines(lines) for lines in (block[-1:], block))
        return any(len(cells) <= word or cells[word].strip() for rows in parts for _, cells in rows)

    def entries(wanted: Set[int] | None) -> Iterator[Sentence]:
        follows_marker = False

        def is_sentence(block: list[Line]) -> bool:
            nonlocal follows_marker
            follows_marker |= block[0][1].startswith(_DOCUMENT_MARKERS)
            return has_words(block)

        for row, block in replace(file, shows_progress=True).sentence_blocks(is_sentence, wanted):
            rows = word_lines(block)
            width = max(word + 1, len(rows[0][1]))
            for number, cells in rows:
                if len(cells) != width:
                    hint = "Give every word of a sentence the same columns, and separate them by tabs."
                    raise file.fault(number, f"{len(cells)} columns where {width} are expected.", hint)
            words = [cells for _, cells in rows if cells[word].strip()]
            kept = {index: names.get(index, numbered(index + 1)) for index in range(width) if index not in ignored}
            tags = [{name: cells[i] for i, name in kept.items() if cells[i] not in ("_", "")} for cells in words]
            sentence = tagged_sentence(*join_tokens([cells[word] for cells in words]), tags)
            yield replace(sentence, row=row, starts_document=follows_marker)
            follows_marker = False

    description = f"CoNLL columns, with the words in column {word + 1}."
    return Reader(entries, description, label=next(reversed(names.values()), None))


def looks_like_conll(lines: Sequence[str]) -> bool:
    """Return whether lines are sentences of words with tags, with one word on each line."""
    blocks = _head_blocks(lines)
    rows = list(chain.from_iterable(blocks))
    is_regular = sum(len(block) for block in blocks if len(set(map(len, block))) == 1) > 0.9 * len(rows)
    if not is_regular or len(rows) <= len(blocks) or sum(" " in "".join(cells) for cells in rows) > len(rows) / 10:
        return False
    columns = list(zip(*rows, strict=False))
    if len(blocks) == 1:  # without blank lines, only span tags tell it from a table of words
        return any(all(map(_SPAN_TAG.fullmatch, tags)) and len(set(tags)) > 1 for tags in columns[1:])
    has_tabs = sum("\t" in line for line in lines) > len(rows) / 2
    words = max(columns, key=lambda cells: len({cell for cell in cells if not cell.isdigit()}))
    may_repeat = has_tabs or len(columns) == 2
    return any(_are_tags(tags, words, may_repeat) or _are_tags(tags, columns[0], False) for tags in columns[1:])


def read_tagged(file: TextFile, _: Columns) -> Reader:
    """Read a sentence on each line, with each word joined to its tag by `/`, `_` or `|`."""
    tokens = " ".join(file.head(HEAD_LINES)).split()
    separator = max(_TAG_SEPARATORS, key=lambda mark: sum(_split_tag(token, mark)[1] != "" for token in tokens))
    name = _usual_name({_split_tag(token, separator)[1] for token in tokens}) or "tag"

    def entries(wanted: Set[int] | None) -> Iterator[Sentence]:
        for rows, lines in replace(file, shows_progress=True).filled_lines(wanted):
            for row, line in zip(rows, lines, strict=True):
                words = [_split_tag(token, separator) for token in line.split()]
                tags = [{name: tag} if tag else {} for _, tag in words]
                yield replace(tagged_sentence(*join_tokens([form for form, _ in words]), tags), row=row)

    return Reader(entries, f"words joined to their tags by {separator!r}.", label=name)


def looks_tagged(lines: Sequence[str]) -> bool:
    """Return whether lines are sentences in which nearly every word is joined to a tag."""
    tokens = " ".join(lines).split()
    if len(tokens) < 2 * len(lines) or any("\t" in line.strip() for line in lines):
        return False
    for separator in _TAG_SEPARATORS:
        pairs = [pair for token in tokens if (pair := _split_tag(token, separator))[1]]
        if len(pairs) > 0.9 * len(tokens) and _are_tags([tag for _, tag in pairs], [form for form, _ in pairs], True):
            return True
    return False


def _are_tags(tags: Sequence[str], words: Sequence[str], may_repeat: bool) -> bool:
    """Return whether cells are tags: by their spelling, or with `may_repeat` by being far fewer than the words."""

    def share(cells: Sequence[str], pattern: re.Pattern[str]) -> float:
        return sum(bool(pattern.fullmatch(cell)) for cell in cells) / len(cells)

    if share(tags, _SPAN_TAG) > 0.9:
        return True
    if share(tags, _UPPER_CASE_TAG) > 0.6 > share(words, _UPPER_CASE_TAG):  # names in capitals do not repeat
        return bool(_usual_name(set(tags))) or len(set(tags)) < len(tags)
    return may_repeat and 1 < len(set(tags)) <= len(set(words)) / 2


def _usual_name(tags: Set[str]) -> str | None:
    """Return the usual name of a well-known tag set: upos, xpos, chunk or ner."""
    tags = tags - set(no_tag_markers(tags))
    if tags and all(map(_SPAN_TAG.fullmatch, tags)):
        return "chunk" if tags & _CHUNK_TAGS else "ner"
    return "upos" if len(tags & _UNIVERSAL_TAGS) > 1 else "xpos" if len(tags & _PENN_TAGS) > 1 else None


def _split_tag(token: str, separator: str) -> tuple[str, str]:
    """Split a token into its word and its tag, which is empty if it has none."""
    form, _, tag = token.rpartition(separator)
    return (form, tag) if form and tag else (token, "")


def _word_cells(line: str) -> list[str]:
    """Split a line at tabs, or else at spaces. A document marker or a `key = value` comment has no cells."""
    if line.startswith("-DOCSTART-") or _COMMENT.match(line):
        return []
    if "\t" in line.rstrip():
        return [cell.strip() for cell in line.rstrip().split("\t")]
    return re.split(" +", line.strip(" \t"))


def _is_comment(cells: list[str], width: int) -> bool:
    """Return whether a line is a comment. A word such as a hashtag also starts with `#`, but has all columns."""
    return cells[0].startswith("#") and len(cells) != width


def _head_blocks(lines: Sequence[str]) -> list[Block]:
    """Group the first lines of a file into sentences, without comments."""
    runs = (
        list(filter(None, map(_word_cells, run))) for filled, run in groupby(lines, lambda x: bool(x.strip())) if filled
    )
    return [[cells for cells in run if not _is_comment(cells, len(run[-1]))] for run in runs if run]


def _is_header(cells: list[str]) -> bool:
    """Return whether the first line names the columns, as in `token<TAB>label`."""
    others = [cell for cell in cells if not find([cell], _WORD_NAMES)]
    return len(others) == len(cells) - 1 and bool(re.search("tag|label|pos|ner|entit", " ".join(others), re.IGNORECASE))


def _counts_words(blocks: Sequence[Block], index: int) -> bool:
    """Return whether a column numbers the words of each sentence, from 0 or from 1."""
    columns = [[cells[index] for cells in block] for block in blocks]
    return any(all(cells == [str(n + first) for n in range(len(cells))] for cells in columns) for first in (0, 1))


def _word_column(file: TextFile, columns: Columns, header: list[str], width: int, position: int | None) -> int:
    """Return the index of the words: the chosen column, the one after the word numbers, or else the first."""
    names = header or [numbered(number) for number in range(1, width + 1)]
    if name := find(names, [columns.text] if columns.text else _WORD_NAMES):
        return names.index(name)
    if columns.text or columns.target:
        hint = f"Give {option('text_column')} a number from 1 to {width}, and {option('target')} a file."
        raise file.fault(1, f"no column {columns.text or columns.target!r}.", hint)
    return 0 if position is None else position + 1
