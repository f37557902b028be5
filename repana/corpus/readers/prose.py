"""Plain text: a sentence a line, or paragraphs to be split into sentences."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from repana.corpus.readers.textfile import TextFile
from repana.corpus.sentence import Sentence
from repana.corpus.words import join

_STOP = r"[.!?…]+[\"'’”)\]_]*"
_BOUNDARY = re.compile(rf"(?<![.!?…]){_STOP} (?=[\"'‘“(\[_]*(\w))|[。！？]+[」』”]* ?")
_ABBREVIATION = re.compile(
    r"(?<![\w'’])(?:Mr|Mrs|Ms|Dr|Prof|St|Mt|Jr|Sr|Rev|Capt|Col|Gen|Lt|Sgt|Messrs|Mme|Mlle|vs|cf|e\.g|i\.e|[A-HJ-Z])$"
)
_ENDS_SENTENCE = re.compile(rf"(?:{_STOP}|[。！？])$")
_WIKI_TITLE = re.compile(r"(= )+.*( =)+")


def read_lines(file: TextFile) -> Iterator[Sentence]:
    return (Sentence(line.strip()) for _, line in file.lines() if line.strip())


def read_paragraphs(file: TextFile) -> Iterator[Sentence]:
    for block in file.blocks():
        yield from split_sentences(" ".join(line for _, line in block))


def read_wikitext(file: TextFile) -> Iterator[Sentence]:
    """WikiText is tokenised, a paragraph a line. Titles are dropped and the spacing is restored."""
    for _, line in file.lines():
        if not _WIKI_TITLE.fullmatch(line.strip()):
            paragraph = re.sub(r" @(.)@ ", r"\1", join(line.split())[0])
            yield from split_sentences(paragraph)


def read_python_manual() -> Iterator[Sentence]:
    """The prose that ships with Python for `help()`, without code, grammar, tables, headings or repeats."""
    from pydoc_data.topics import topics

    seen = set()
    for topic in topics.values():
        for paragraph in re.split(r"\n\s*\n", topic):
            words = paragraph.split()
            is_prose = len(words) >= 4 and sum(word.isalpha() for word in words) >= len(words) / 2
            if not is_prose or re.search(r"::=|>>>|[-=*~]{4}|^ *\||# ", paragraph, re.MULTILINE):
                continue
            for sentence in split_sentences(" ".join(words).removeprefix("* ")):
                if sentence.text not in seen:
                    seen.add(sentence.text)
                    yield sentence


def split_sentences(paragraph: str) -> Iterator[Sentence]:
    """Splits after a stop that is followed by anything but a small letter, unless it ends a common abbreviation."""
    paragraph = re.sub(r"[ \t]+", " ", paragraph).strip()
    start = 0
    for boundary in _BOUNDARY.finditer(paragraph):
        before = paragraph[max(0, boundary.start() - 8) : boundary.start()]
        if (boundary[1] or "").islower() or (boundary[0] == ". " and _ABBREVIATION.search(before)):
            continue
        yield Sentence(paragraph[start : boundary.end()].rstrip())
        start = boundary.end()
    if paragraph[start:]:
        yield Sentence(paragraph[start:])


def looks_wrapped(lines: Sequence[str]) -> bool:
    """Whether lines break at a margin: in mid-sentence, and where the next word would not have fitted."""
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
    return all(line.startswith(" ") for line in lines) and any(_WIKI_TITLE.fullmatch(line.strip()) for line in lines)
