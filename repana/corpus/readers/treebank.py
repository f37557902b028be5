"""Read and write CoNLL-U."""

import re
from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from functools import lru_cache

from conllu.exceptions import ParseException
from conllu.parser import parse_id_value

from repana.corpus.readers.textfile import Line, TextFile
from repana.corpus.sentence import ROOT, Sentence, Word
from repana.corpus.words import join, locate

_COLUMNS = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
_TAG_COLUMNS = ("lemma", "upos", "xpos", "deprel")
_EMPTY_NODE = re.compile(r"\s*\d+\.\d+\s")
_NEW_DOCUMENT = re.compile(r"#\s*newdoc\b")
_COMMENT = re.compile(r"#\s*([\w.]+)\s*=(.*)")


@dataclass(slots=True)
class _Token:
    """A token as it appears in the text: one word, or a range such as Spanish `al` that holds several."""

    form: str
    space_after: bool
    last_id: int
    parts: list[tuple[str, dict[str, str]]] = field(default_factory=list)
    heads: list[str] = field(default_factory=list)
    """Each part's HEAD cell."""

    @property
    def is_split(self) -> bool:
        """Whether it has several parts that spell it, and so are words of their own."""
        return len(self.parts) > 1 and "".join(form for form, _ in self.parts) == self.form

    def words(self, start: int) -> Iterator[Word]:
        """Yield the parts if they spell the token (`do` `n't`), or else one word with the first part's tags."""
        if not self.is_split:
            yield Word(start, start + len(self.form), self.parts[0][1])
            return
        for form, tags in self.parts:
            yield Word(start, start + len(form), tags)
            start += len(form)


def read_conllu(file: TextFile, wanted: Set[int] | None = None) -> Iterator[Sentence]:
    """Read a CoNLL-U file, or the sentences numbered in `wanted`. Columns after the standard ten become word labels."""
    extra_names: list[str] = []

    def has_words(block: list[Line]) -> bool:
        """Return whether a block has a word. On the way, take note of the column names that it declares."""
        for number, line in block:
            if not line.startswith("#") and not _EMPTY_NODE.match(line):
                return True
            if (match := _COMMENT.match(line)) and match[1] == "global.columns":
                names = match[2].lower().split()
                if names[:10] != _COLUMNS:
                    hint = "Put any extra columns after them."
                    raise file.fault(number, "global.columns must begin with CoNLL-U's ten columns.", hint)
                extra_names[:] = names[10:]
        return False

    for row, block in file.sentence_blocks(has_words, wanted):
        comments = {
            match[1]: match[2].strip() for _, line in block if line[0] == "#" and (match := _COMMENT.match(line))
        }
        tokens = _parse_tokens(file, [line for line in block if line[1][0] != "#"], extra_names)
        forms, text = [token.form for token in tokens], comments.get("text", "")
        spans = locate(forms, text)
        if spans is None:
            text, spans = join(forms, [token.space_after for token in tokens])
        words = tuple(word for token, span in zip(tokens, spans, strict=True) for word in token.words(span[0]))
        predicted = tuple(comments.get("model_labelled", "").split())
        is_first = any(_NEW_DOCUMENT.match(line) for _, line in block if line[0] == "#")
        heads = _word_heads(tokens)
        yield Sentence(text, words, model_labelled=predicted, row=row, starts_document=is_first, heads=heads)


def as_conllu(sentence: Sentence, number: int) -> str:
    """Format a sentence with words as CoNLL-U. Tags that have no column of their own go to MISC."""
    text = re.sub(r"[^\S \xa0]", " ", sentence.text)  # tabs and line breaks would break the format
    lines = [f"# sent_id = {number}", f"# text = {text.strip()}"]
    if sentence.starts_document:
        lines.insert(0, "# newdoc")
    if sentence.model_labelled:
        lines.append(f"# model_labelled = {' '.join(sentence.model_labelled)}")
    for word_id, word in enumerate(sentence.words or (), start=1):
        misc = [
            f"{name.upper()}={tag.replace('|', '/')}" for name, tag in word.tags.items() if name not in _TAG_COLUMNS
        ]
        if text[word.end : word.end + 1].strip():
            misc.append("SpaceAfter=No")
        cells = {**word.tags, "id": str(word_id), "form": text[word.start : word.end], "misc": "|".join(misc)}
        head = sentence.heads[word_id - 1] if sentence.heads else None
        cells["head"] = "_" if head is None else str(head + 1)
        lines.append("\t".join(cells.get(name) or "_" for name in _COLUMNS))
    return "\n".join(lines) + "\n\n"


def _word_heads(tokens: list[_Token]) -> tuple[int | None, ...]:
    """Return the index of each word's head, or nothing if no word has one. A HEAD that names no word gives None.

    A range that is read as one word takes the head of its highest part, and the dependents of all its parts.
    """
    word_of_id: dict[str, int] = {"0": ROOT}
    head_of_id: dict[str, str] = {}
    ids_of_word: list[list[str]] = []
    for token in tokens:
        for part, head in enumerate(token.heads):
            if not part or token.is_split:
                ids_of_word.append([])
            word_id = str(len(head_of_id) + 1)
            word_of_id[word_id], head_of_id[word_id] = len(ids_of_word) - 1, head
            ids_of_word[-1].append(word_id)

    def depth(word_id: str) -> int:
        steps = 0
        while word_id in head_of_id and steps < len(head_of_id):  # the limit ends a cycle
            word_id, steps = head_of_id[word_id], steps + 1
        return steps

    highest = (min(ids, key=depth) if len(ids) > 1 else ids[0] for ids in ids_of_word)
    heads = tuple(word_of_id.get(head_of_id[word_id]) for word_id in highest)
    return heads if any(head is not None for head in heads) else ()


def _word_tags(cells: list[str], extra_names: list[str]) -> dict[str, str]:
    """Return a word's standard tags, its Name=value items in MISC, and its tags in further columns."""
    tags = _misc_tags(cells[9]) | {"lemma": cells[2], "upos": cells[3], "xpos": cells[4], "deprel": cells[7]}
    for index, cell in enumerate(cells[10:]):
        tags[extra_names[index] if index < len(extra_names) else f"column_{index + 11}"] = cell
    return {name: tag for name, tag in tags.items() if tag not in ("_", "")}


@lru_cache(maxsize=1024)
def _misc_tags(cell: str) -> dict[str, str]:
    """Return the Name=value items of a MISC cell, without those about spacing. Most cells of a file are the same."""
    items = (item.partition("=") for item in cell.split("|"))
    return {name.lower(): value for name, _, value in items if name and not name.startswith("Space")}


def _split_cells(file: TextFile, lines: list[Line]) -> Iterator[tuple[int, list[str]]]:
    """Split numbered lines into cells. Spaces may stand for tabs, unless a cell holds a space too."""
    rows = [(number, "\t" in line.strip(), line.strip()) for number, line in lines]
    spaced = {number: re.split(" +", line) for number, has_tabs, line in rows if not has_tabs}
    usual = max(10, min((len(cells) for cells in spaced.values() if cells[0].isdigit()), default=0))
    for number, has_tabs, line in rows:
        if not has_tabs and len(spaced[number]) > usual:
            raise file.fault(
                number, f"{len(spaced[number])} cells between spaces, not {usual}.", "Separate them by tabs."
            )
        yield number, line.split("\t") if has_tabs else spaced[number]


def _parse_tokens(file: TextFile, lines: list[Line], extra_names: list[str]) -> list[_Token]:
    """Parse the lines of one sentence, and check their IDs."""
    tokens: list[_Token] = []
    expected = 1
    for number, cells in _split_cells(file, lines):
        if len(cells) < 10 or not cells[1]:
            raise file.fault(number, f"CoNLL-U has 10 filled columns and this has {sum(map(bool, cells))}.", "Fix it.")
        try:
            word_id = expected if cells[0] == str(expected) else parse_id_value(cells[0])
        except ParseException:
            word_id = None
        if word_id is None:
            raise file.fault(number, f"{cells[0][:20]!r} is not a word ID.", "Write it like 2, 2-3 or 2.1.")
        first, kind, last = word_id if isinstance(word_id, tuple) else (word_id, "", word_id)
        if kind == ".":
            continue  # an empty node stands for nothing in the text
        if first != expected:
            raise file.fault(
                number, f"ID {cells[0]} where {expected} is due.", "Renumber, or add the blank line before it."
            )
        if kind or not tokens or tokens[-1].last_id < first:
            if tokens and tokens[-1].last_id >= first:
                raise file.fault(number, f"the range {cells[0]} overlaps the one before.", "Fix it.")
            tokens.append(_Token(cells[1], "SpaceAfter=No" not in cells[9].split("|"), last))
        if not kind:
            tokens[-1].parts.append((cells[1], _word_tags(cells, extra_names)))
            tokens[-1].heads.append(cells[6])
            expected += 1
    if tokens and tokens[-1].last_id >= expected:
        raise file.fault(lines[-1][0], f"the sentence ends inside the range of {tokens[-1].form!r}.", "Add its words.")
    return tokens
