"""Read plain text: a sentence on each line, or paragraphs that are split into sentences."""

import re
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace
from itertools import chain, groupby, pairwise

from repana.corpus.batch import Batch
from repana.corpus.readers.textfile import TextFile
from repana.corpus.sentence import Sentence
from repana.corpus.words import join

_CLOSERS = r"[\"'’”)\]_]*"
# It starts with one set of characters, so that the regular expression engine can skip ahead quickly.
_BOUNDARY = re.compile(
    r"[.!?…。！？](?:"
    rf"(?<=[.!?…])(?<![.!?…].)[.!?…]*{_CLOSERS} (?=[\"'‘“(\[_]*(\w))"  # captures the next sentence's first letter
    r"|(?<=[。！？])[。！？]*[」』”]* ?)"
)
_ABBREVIATIONS_BY_LENGTH = (
    "[A-HJ-Z]",
    "Mr|Ms|Dr|St|Mt|Jr|Sr|Lt|vs|cf",
    r"Mrs|Rev|Col|Gen|Sgt|Mme|e\.g|i\.e",
    "Prof|Capt|Mlle",
    "Messrs",
)
_AFTER_ABBREVIATION = re.compile("|".join(rf"(?<=(?<![\w'’])(?:{words}))" for words in _ABBREVIATIONS_BY_LENGTH))
_ENDS_SENTENCE = re.compile(rf"(?:[.!?…]+{_CLOSERS}|[。！？])$")
_PARAGRAPH = re.compile(r"^(?:[^\S\n]*+\S.*\n)++", re.MULTILINE)
_WIKI_TITLE = re.compile(r"(= )+.*( =)+")
_ARTICLE_TITLE = re.compile(r"= [^=].* =")
_BATCH_SENTENCES = 2048
_LONG_PARAGRAPH = 10_000  # characters


def read_lines(file: TextFile, wanted: Set[int] | None) -> Iterator[Batch]:
    """Read each line that is not blank as a sentence.

    `wanted` has the numbers (from 0) of the lines to read, or is None for all.
    """
    return (Batch(rows, lines) for rows, lines in file.filled_lines(wanted))


def read_paragraphs(file: TextFile, wanted: Set[int] | None) -> Iterator[Batch]:
    """Read paragraphs that blank lines separate. A sentence's row is the first line of its paragraph.

    `wanted` has the numbers (from 0) of the first lines of the paragraphs to read, or is None for all.
    """
    return _split_into_batches(
        (row, paragraph.replace("\n", " ")) for row, paragraph in _paragraphs(file) if wanted is None or row in wanted
    )


def _paragraphs(file: TextFile) -> Iterator[tuple[int, str]]:
    """Yield the row number and the text of each paragraph. A very long one is divided, to keep memory bounded."""
    row, rest = 0, ""
    for _, chunk in chain(file.chunks(), [(0, "\n")]):
        text = rest + chunk
        end = 0
        for match in _PARAGRAPH.finditer(text):
            row += text.count("\n", end, match.start())
            end, parts = match.start(), _divided(match[0]) if len(match[0]) > _LONG_PARAGRAPH else [match[0]]
            if match.end() == len(text):  # it may continue in the next chunk
                parts.pop()
            for part in parts:
                yield row, part
                row, end = row + part.count("\n"), end + len(part)
        rest = text[end:]


def _divided(paragraph: str) -> list[str]:
    """Divide a paragraph wherever a line and a sentence end together."""
    lines = [f"{line}\n" for line in paragraph[:-1].split("\n")]
    cuts = [index for index, pair in enumerate(pairwise(lines), start=1) if _is_sentence_boundary(*pair)]
    return ["".join(lines[start:end]) for start, end in pairwise([0, *cuts, len(lines)])]


def _is_sentence_boundary(line: str, following: str) -> bool:
    """Return whether `split_sentences` would split between two lines."""
    end, start = line.rstrip()[-20:], following.lstrip()[:20]
    if not _ENDS_SENTENCE.search(end):
        return False
    return split_sentences(f"{end} {start}") == split_sentences(end) + split_sentences(start)


def read_wikitext(file: TextFile, wanted: Set[int] | None) -> Iterator[Batch]:
    """Read WikiText, which has a tokenized paragraph on each line. Titles are dropped and spacing is restored.

    `wanted` has the numbers (from 0) of the lines to read, or is None for all.
    """
    numbered = (pair for rows, lines in file.filled_lines(wanted) for pair in zip(rows, lines, strict=True))
    for is_title, article in groupby(numbered, lambda pair: bool(_ARTICLE_TITLE.fullmatch(pair[1]))):
        paragraphs = (
            (row, re.sub(r" @(.)@ ", r"\1", join(line.split())[0]))
            for row, line in article
            if not _WIKI_TITLE.fullmatch(line)
        )
        for number, batch in enumerate(() if is_title else _split_into_batches(paragraphs)):
            yield replace(batch, starts_document=not number)


def _split_into_batches(paragraphs: Iterable[tuple[int, str]]) -> Iterator[Batch]:
    """Split paragraphs, each given with its row number, into batches of sentences."""
    rows: list[int] = []
    texts: list[str] = []
    for row, paragraph in paragraphs:
        texts += split_sentences(paragraph)
        rows += [row] * (len(texts) - len(rows))
        if len(texts) >= _BATCH_SENTENCES:
            yield Batch(rows, texts)
            rows, texts = [], []
    yield Batch(rows, texts)


def read_python_manual() -> Iterator[Sentence]:
    """Read the prose of Python's built-in `help()`, without code, grammar, tables, headings or repeats."""
    from pydoc_data.topics import topics

    seen = set[str]()
    for topic in topics.values():
        earlier = len(seen)
        for paragraph in re.split(r"\n\s*\n", topic):
            words = paragraph.split()
            is_prose = len(words) >= 4 and sum(word.isalpha() for word in words) >= len(words) / 2
            if not is_prose or re.search(r"::=|>>>|[-=*~]{4}|^ *\||# ", paragraph, re.MULTILINE):
                continue
            for sentence in split_sentences(" ".join(words).removeprefix("* ")):
                if sentence not in seen:
                    seen.add(sentence)
                    yield Sentence(sentence, starts_document=len(seen) == earlier + 1)


def split_sentences(paragraph: str) -> list[str]:
    """Split after each full stop, `!` or `?`, unless a lower-case letter follows or it ends a common abbreviation.

    >>> split_sentences('Mr. Holt left. "Is it far?" he asked.')
    ['Mr. Holt left.', '"Is it far?" he asked.']
    """
    paragraph = paragraph.replace("\t", " ").strip()
    while "  " in paragraph:
        paragraph = paragraph.replace("  ", " ")
    sentences, start = [], 0
    for boundary in _BOUNDARY.finditer(paragraph):
        stop, end = boundary.span()
        if (boundary[1] or "").islower():
            continue
        if boundary[0] == ". " and _AFTER_ABBREVIATION.match(paragraph, stop):
            continue
        sentences.append(paragraph[start:end].rstrip())
        start = end
    return [*sentences, paragraph[start:]] if start < len(paragraph) else sentences


def looks_wrapped(lines: Sequence[str]) -> bool:
    """Return whether lines break at a margin: in mid-sentence, and where the next word would not have fitted."""
    stripped = [line.rstrip() for line in lines]
    breaks = [(line, following) for line, following in pairwise(stripped) if line and following]
    if not breaks:
        return False
    margin = sorted(len(line) for line, _ in breaks)[int(0.9 * len(breaks))]
    wrapped = sum(
        len(line) + 1 + len(following.split()[0]) > 0.85 * margin and not _ENDS_SENTENCE.search(line)
        for line, following in breaks
    )
    # Unpunctuated sentences of even length break like that too, but no stop falls inside their lines.
    inner_stops = sum(bool(_BOUNDARY.search(line)) for line in stripped)
    in_paragraphs = "" in "\n".join(stripped).strip().split("\n") and any(map(_ENDS_SENTENCE.search, stripped))
    return 30 <= margin <= 160 and wrapped > len(breaks) / 2 and (in_paragraphs or inner_stops > len(breaks) / 10)


def looks_like_wikitext(lines: Sequence[str]) -> bool:
    """Return whether lines have WikiText's leading spaces and titles."""
    return all(line.startswith(" ") for line in lines) and any(_WIKI_TITLE.fullmatch(line.strip()) for line in lines)
