"""Read three file formats with CCG supertags, and split a category into its arguments."""

import re
from collections.abc import Iterator, Sequence

from repana.corpus.readers.textfile import TextFile
from repana.corpus.sentence import Sentence
from repana.corpus.words import Span, join, locate, tagged_sentence, unescape_penn

_RAW_SENTENCE = re.compile(r"#\s*raw sent\s*=\s*(.*)")
_LEAF = re.compile(r"\(<L (\S+) (\S+) \S+ (\S+) \S+?>\)")


def read_pmb(file: TextFile) -> Iterator[Sentence]:
    """Read the Parallel Meaning Bank's seven columns. The fourth is a semantic tag and the fifth the supertag."""
    for block in file.blocks():
        raw, forms, tags = "", [], []
        for number, line in block:
            cells = line.strip().split("\t")
            if comment := _RAW_SENTENCE.match(line):
                raw = comment[1].strip()
            elif not line.startswith("#") or cells[0] == "#":
                if len(cells) != 7 or not all(cells):
                    raise file.fault(
                        number, f"PMB has 7 filled columns and this has {sum(map(bool, cells))}.", "Fix it."
                    )
                forms.append(cells[0])
                tags.append({"ccg": cells[4], "semtag": cells[3]})
        if forms:
            yield tagged_sentence(*_pmb_text(forms, raw), tags)


def _pmb_text(forms: Sequence[str], raw: str) -> tuple[str, list[Span]]:
    """Return the text and the span of each word. `~` in a word stands for a space or a hyphen of the raw text."""
    to_spaces = str.maketrans("~-", "  ")
    spans = locate([form.translate(to_spaces) for form in forms], raw.translate(to_spaces))
    return (raw, spans) if spans else join([form.replace("~", " ") for form in forms])


def read_auto(file: TextFile) -> Iterator[Sentence]:
    """Read the leaves of CCGbank's AUTO derivations, which have one derivation on each line."""
    for number, line in file.lines():
        if line.strip() and not line.startswith(("ID=", "#")):
            leaves = _LEAF.findall(line)
            tree = re.sub(r"<T \S+ \d \d>", "", _LEAF.sub("", line))
            if not leaves or tree.strip("() \t") or tree.count("(") != tree.count(")"):
                raise file.fault(
                    number, "not a whole derivation.", "Each leaf reads (<L category POS POS word category>)."
                )
            yield _from_penn_tokens([(form, pos, category) for category, pos, form in leaves])


def read_stagged(file: TextFile) -> Iterator[Sentence]:
    """Read a sentence of `word|POS|tag` items from each line."""
    for number, line in file.lines():
        if line.strip() and not line.startswith("# "):
            items = [item.rsplit("|", 2) for item in line.split()]
            for item in items:
                if len(item) != 3 or not all(item):
                    raise file.fault(number, f"{'|'.join(item)[:40]!r} lacks a part.", "Write it as word|POS|tag.")
            yield _from_penn_tokens(items)


def _from_penn_tokens(items: Sequence[Sequence[str]]) -> Sentence:
    """Build a sentence from the word, part of speech and supertag of each token."""
    forms = [unescape_penn(form) for form, _, _ in items]
    tags = [{name: tag for name, tag in (("xpos", pos), ("ccg", ccg)) if tag != "_"} for _, pos, ccg in items]
    return tagged_sentence(*join(forms), tags)


def split_category(category: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    r"""Return the arguments that a category takes on its left and on its right, each from the outermost inward.

    >>> split_category(r"((S\NP)/PP)/NP")
    (('NP',), ('NP', 'PP'))
    """
    arguments: dict[str, list[str]] = {"\\": [], "/": []}
    category = _strip_brackets(category)
    while slashes := [index for index in _top_level_indices(category) if category[index] in arguments]:
        arguments[category[slashes[-1]]].append(_strip_brackets(category[slashes[-1] + 1 :]))
        category = _strip_brackets(category[: slashes[-1]])
    return tuple(arguments["\\"]), tuple(arguments["/"])


def _top_level_indices(category: str) -> Iterator[int]:
    """Yield the index of each character after which no bracket is open."""
    depth = 0
    for index, character in enumerate(category):
        depth += (character == "(") - (character == ")")
        if not depth:
            yield index


def _strip_brackets(category: str) -> str:
    """Remove the brackets that enclose a whole category."""
    while category.startswith("(") and list(_top_level_indices(category)) == [len(category) - 1]:
        category = category[1:-1]
    return category
