"""Read corpora whose words have a supersense: SemCor and STREUSLE."""

import re
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from repana._utils.errors import RepanaError, first_line
from repana.corpus.readers.textfile import Line, TextFile, check_expansion
from repana.corpus.sentence import Corpus, Sentence
from repana.corpus.wordnet import SUPERSENSE, SUPERSENSES
from repana.corpus.words import join, tagged_sentence

_LARGEST_DOCUMENT = 1 << 24  # bytes; SemCor's largest has a hundredth of that
_TOKEN = re.compile(r"<(wf|punc)\b([^>]*)>(.+)</\1>")
_ATTRIBUTE = re.compile(r'(\w+)="?([^\s">]*)')
_LEXICOGRAPHER_FILE = re.compile(r"\b[1-5]:([0-3]\d|4[0-4]):")
_STREUSLE_COLUMN = "column_14"
_STREUSLE_NAMES = {f"{name[0]}.{name.partition('.')[2].lower()}": name for name in SUPERSENSES if name[0] in "nv"}
_STREUSLE_NAMES |= {"n.naturalobject": "noun.object", "n.other": "noun.Tops"}


def read_semcor(file: TextFile) -> Iterator[Sentence]:
    """Read one SemCor document."""
    return _parse_document(file.lines(), str(file.path))


def is_archive(path: Path) -> bool:
    """Return whether a file is named like a tar archive."""
    return path.name.lower().endswith((".tar", ".tar.gz", ".tgz"))


def read_semcor_archive(path: Path) -> Iterator[Sentence]:
    """Read the SemCor documents of a tar archive in the order of their names, without unpacking them to disk."""
    check_expansion(path)
    try:
        with tarfile.open(path) as archive:
            members = [member for member in archive if member.isfile() and Path(member.name).name.startswith("br-")]
            if not members:
                raise RepanaError(
                    f"{path}: an archive, but not of SemCor.", hint="Unpack it, and give one of its files."
                )
            for member in sorted(members, key=lambda member: member.name):
                if member.size > _LARGEST_DOCUMENT or (stream := archive.extractfile(member)) is None:
                    raise RepanaError(
                        f"{path}, {member.name}: too large for a SemCor document.", hint="Check the archive."
                    )
                lines = stream.read().decode(errors="replace").split("\n")
                yield from _parse_document(enumerate(lines, start=1), f"{path}, {member.name}")
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        raise RepanaError(f"{path}: a damaged archive ({first_line(error)}).", hint="Download it again.") from None


def _parse_document(lines: Iterable[Line], source: str) -> Iterator[Sentence]:
    """Parse SemCor's SGML, which has one element on each line. XML parsers reject its unquoted attributes."""
    document, forms, tags = "", list[str](), list[dict[str, str]]()
    for number, line in ((number, line.strip()) for number, line in lines):
        if line.startswith("<context "):
            document = dict(_ATTRIBUTE.findall(line)).get("filename", source)
        elif line.startswith(("<wf", "<punc")):
            if not (token := _TOKEN.fullmatch(line)):
                raise RepanaError(f"{source}, line {number}: not a whole <wf> or <punc> element.", hint="Fix it.")
            forms.append({"``": '"', "''": '"'}.get(token[3], token[3].replace("_", " ").strip() or token[3]))
            tags.append(_word_tags(dict(_ATTRIBUTE.findall(token[2]))))
        elif line == "</s>" and forms:
            yield replace(tagged_sentence(*join(forms), tags), fields={"document": document})
            forms, tags = [], []
    if forms:
        raise RepanaError(f"{source}: ends inside a sentence, with no </s>.", hint="Download the whole file.")


def _word_tags(attributes: dict[str, str]) -> dict[str, str]:
    """Return a word's tags. A word with several senses has a supersense only if they all agree on it."""
    files = set(_LEXICOGRAPHER_FILE.findall(attributes.get("lexsn", "")))
    tags = {"lemma": attributes.get("lemma", ""), "xpos": attributes.get("pos", "")}
    tags[SUPERSENSE] = SUPERSENSES[int(files.pop())] if len(files) == 1 else ""
    return {name: tag for name, tag in tags.items() if tag}


def with_streusle_supersenses(corpus: Corpus) -> Corpus:
    """Add the supersenses of nouns and verbs, under WordNet's names.

    They are derived from a column that was already read, so the corpus keeps its hash.
    """

    def read() -> Iterator[Sentence]:
        for sentence in corpus.read():
            words = []
            for word in sentence.words or ():
                name = _STREUSLE_NAMES.get(word.tags.get(_STREUSLE_COLUMN, "").lower())
                words.append(word._replace(tags={**word.tags, SUPERSENSE: name}) if name else word)
            yield replace(sentence, words=tuple(words))

    needs_supersenses = _STREUSLE_COLUMN in corpus.tags and SUPERSENSE not in corpus.tags
    return replace(corpus, read=read, tags=(*corpus.tags, SUPERSENSE)) if needs_supersenses else corpus
