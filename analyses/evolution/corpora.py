"""Write the small corpora that single figures need."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from repana._utils.files import write_text
from repana.corpus.load import load_corpus
from repana.corpus.sentence import Sentence

_WORD_CLASS = re.compile(r"(NNP|NN|VB|JJ|RB)[A-Z]?|(PRP\$?|IN|CC|DT|,|\.)")
_PUNCTUATION = {",": "comma", ".": "full stop"}
_OCCURRENCES = 600  # a few more than a scatter plot shows


def write_word_classes(treebank: str, path: Path) -> Path:
    """Write a treebank with the paper's twelve word classes: Penn tags with inflections merged."""

    def word_class(tag: str) -> str | None:
        match = _WORD_CLASS.fullmatch(tag)
        return _PUNCTUATION.get(tag, match[1] or match[2]) if match else None

    records = (
        {"tokens": sentence.forms, "class": [word_class(word.tags.get("xpos", "")) for word in sentence.words or ()]}
        for sentence in load_corpus(treebank).read()
    )
    return _write_records(path, records)


def write_occurrences(text: Mapping[str, Any], words: tuple[str, ...], path: Path) -> Path:
    """Write sentences that contain `words`, with their supertags if they have any.

    A sentence is left out if it has one of the words first or in capitals. Such an occurrence is another token, or has
    no context yet, and a scatter plot spends most of its area on setting it apart.
    """
    sentences = _containing(load_corpus(text["corpus"], format=text.get("format")).read(), words)
    records = (
        {"tokens": one.forms, "ccg": [word.tags.get("ccg") for word in one.words]} if one.words else {"text": one.text}
        for one in sentences
    )
    return _write_records(path, records)


def _containing(sentences: Iterable[Sentence], words: tuple[str, ...]) -> Iterator[Sentence]:
    """Yield the sentences that add to a word with too few occurrences so far."""
    pattern, counts = re.compile(rf"\b({'|'.join(words)})\b", re.IGNORECASE), Counter[str]()
    for sentence in sentences:
        matches = list(pattern.finditer(sentence.text))
        found = [match[0] for match in matches]
        is_plain = all(match.start() and match[0] in words for match in matches)
        if is_plain and any(counts[word] < _OCCURRENCES / len(words) for word in found):
            counts.update(found)
            yield sentence


def _write_records(path: Path, records: Iterable[Mapping[str, Any]]) -> Path:
    """Write a JSON Lines file, and return its path."""
    write_text(path, "".join(f"{json.dumps(record)}\n" for record in records))
    return path
