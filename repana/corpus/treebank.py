"""CoNLL-U."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from conllu.exceptions import ParseException
from conllu.parser import parse_id_value

from repana.corpus.sentence import Sentence, Word
from repana.corpus.textfile import Line, TextFile
from repana.corpus.words import join, locate

_TAG_COLUMNS = {"lemma": 2, "upos": 3, "xpos": 4, "deprel": 7}
_TEXT = re.compile(r"#\s*text\s*=\s*(.*)")


@dataclass
class _Token:
    """What stands in the text: one word, or a range such as `al` that holds several."""

    form: str
    space_after: bool
    last_id: int
    parts: list[tuple[str, dict[str, str]]] = field(default_factory=list)

    def words(self, start: int) -> Iterator[Word]:
        """Parts that spell the token (`do` `n't`) keep their own tags. Otherwise it takes its first part's."""
        if "".join(form for form, _ in self.parts) != self.form:
            yield Word(start, start + len(self.form), self.parts[0][1])
            return
        for form, tags in self.parts:
            yield Word(start, start + len(form), tags)
            start += len(form)


def read_conllu(file: TextFile) -> Iterator[Sentence]:
    for block in file.blocks():
        tokens = _tokens(file, [line for line in block if not line[1].startswith("#")])
        if not tokens:
            continue
        forms = [token.form for token in tokens]
        text = next((found[1].strip() for _, line in block if (found := _TEXT.match(line))), "")
        spans = locate(forms, text)
        if spans is None:
            text, spans = join(forms, [token.space_after for token in tokens])
        yield Sentence(
            text, tuple(word for token, span in zip(tokens, spans, strict=True) for word in token.words(span[0]))
        )


def _tokens(file: TextFile, lines: list[Line]) -> list[_Token]:
    tokens: list[_Token] = []
    expected = 1
    for number, line in lines:
        cells = line.strip().split("\t") if "\t" in line.strip() else line.split()
        if len(cells) < 10 or not cells[1]:
            raise file.fault(number, f"CoNLL-U has 10 filled columns and this has {sum(map(bool, cells))}. Mend it.")
        try:
            word_id = parse_id_value(cells[0])
        except ParseException:
            word_id = None
        if word_id is None:
            raise file.fault(number, f"{cells[0][:20]!r} is not a word ID. Write it like 2, 2-3 or 2.1.")
        first, kind, last = word_id if isinstance(word_id, tuple) else (word_id, "", word_id)
        if kind == ".":
            continue  # an empty node stands for nothing in the text
        if first != expected:
            raise file.fault(
                number, f"ID {cells[0]} where {expected} is due. Renumber, or add the blank line before it."
            )
        if kind or not tokens or tokens[-1].last_id < first:
            if tokens and tokens[-1].last_id >= first:
                raise file.fault(number, f"the range {cells[0]} overlaps the one before. Mend it.")
            tokens.append(_Token(cells[1], "SpaceAfter=No" not in cells[9].split("|"), last))
        if not kind:
            tags = {name: cells[column] for name, column in _TAG_COLUMNS.items() if cells[column] not in ("_", "")}
            tokens[-1].parts.append((cells[1], tags))
            expected += 1
    if tokens and tokens[-1].last_id >= expected:
        raise file.fault(lines[-1][0], f"the sentence ends inside the range of {tokens[-1].form!r}. Add its words.")
    return tokens
