"""Write a store's sentence table and token tables, one window of the corpus at a time."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from repana._utils.errors import RepanaError
from repana._utils.files import replacing
from repana._utils.progress import progress
from repana.corpus.alignment import NO_WORD, align
from repana.corpus.sentence import Corpus, Sentence
from repana.corpus.words import split_words
from repana.extraction.sampling import text_windows
from repana.extraction.tokenization.encoder import Encoder
from repana.modalities.base import Modality
from repana.modalities.featurizer import Featurizer
from repana.modalities.tokens import Encoded
from repana.store.layout import SENTENCES_FILE, TOKEN_COLUMNS, tokens_file

Row = Sequence[Any]
_ARROW_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}


@dataclass
class _Losses:
    """Counts of what the corpus has and the tables lack."""

    cut_examples: int = 0
    empty_examples: int = 0
    words: int = 0
    messages: int = 0

    def notes(self, modality: Modality, limit: int | None) -> list[str]:
        """Return a note for each count that is not zero."""
        examples, tokens = modality.example.plural.capitalize(), modality.token.plural
        notes = [
            (self.cut_examples, f"{examples} cut at the limit of {limit} {tokens}", " Their ends have no rows."),
            (self.words, "Words with no token of their own, and so with no rows", ""),
            (self.empty_examples, f"{examples} left out because the {modality.processor_name} gives no {tokens}", ""),
            (self.messages, "Messages that the chat template drops or rewrites", " Their text is labelled template."),
        ]
        return [f"{what}: {count:,}.{consequence}" for count, what, consequence in notes if count]


def write_tables(
    folder: Path, corpus: Corpus, encoder: Encoder | Featurizer, modality: Modality, stacks: Sequence[str]
) -> list[str]:
    """Write the sentence table and one token table for each stack. A second stack reads the targets.

    Returns:
        Notes on the parts of the corpus that did not reach the tables.
    """
    losses, written = _Losses(), 0
    with ExitStack() as files, progress("Tokenising", corpus.size) as advance:
        writers = [
            files.enter_context(pq.ParquetWriter(files.enter_context(replacing(folder / name)), schema))
            for name, schema in _schemas(corpus, encoder, stacks).items()
        ]
        for window in text_windows(corpus.read()):
            encoded = encoder.read(window)
            sentences = [sentence for sentence, source in zip(window, encoded, strict=True) if source.tokens]
            sources = [source for source in encoded if source.tokens]
            losses.empty_examples += len(window) - len(sentences)
            if sentences:
                tables = [[_sentence_row(sentence, corpus) for sentence in sentences]]
                if isinstance(encoder, Featurizer):
                    tables.append(_unit_rows(sources, written, encoder.tags, losses))
                else:
                    tables.append(_subword_rows(sentences, sources, written, corpus.tags, losses))
                    if len(stacks) > 1:
                        targets = [Sentence(sentence.target or "") for sentence in sentences]
                        shifted = encoder.targets([target.text for target in targets])
                        tables.append(_subword_rows(targets, shifted, written, (), losses))
                for writer, rows in zip(writers, tables, strict=True):
                    writer.write_table(pa.table(list(zip(*rows, strict=True)), schema=writer.schema))
            written += len(sentences)
            advance(len(window))
        if not written:
            raise RepanaError(
                f"{corpus.name}: the {modality.processor_name} makes no {modality.token} of it.",
                hint="Check that the corpus suits the model.",
            )
    return losses.notes(modality, encoder.limit)


def _schemas(corpus: Corpus, encoder: Encoder | Featurizer, stacks: Sequence[str]) -> dict[str, pa.Schema]:
    """Return the schema of each file: the sentence table first, and then the token tables."""
    texts = dict.fromkeys(["text", "target"] if corpus.parallel else ["text"], pa.string())
    tags = encoder.tags if isinstance(encoder, Featurizer) else corpus.tags
    roles = {"role": pa.string()} if corpus.chat else {}
    return {
        SENTENCES_FILE: _schema(texts, {name: _ARROW_TYPES[kind] for name, kind in corpus.fields.items()}),
        tokens_file(stacks[0]): _schema(TOKEN_COLUMNS | roles, dict.fromkeys(tags, pa.string())),
        **{tokens_file(stack): _schema(TOKEN_COLUMNS, {}) for stack in stacks[1:]},
    }


def _schema(standard_columns: dict[str, Any], user_columns: dict[str, Any]) -> pa.Schema:
    """Join two sets of columns. A user's column gets a trailing underscore if its name is taken."""
    columns = dict(standard_columns)
    for name, kind in user_columns.items():
        while name in columns:
            name += "_"
        columns[name] = kind
    return pa.schema(columns)


def _sentence_row(sentence: Sentence, corpus: Corpus) -> Row:
    """Return a row of the sentence table, with each field converted to the type of its column."""
    row: list[Any] = [sentence.text, sentence.target] if corpus.parallel else [sentence.text]
    for name, kind in corpus.fields.items():
        value = sentence.fields.get(name)
        if value is not None and not isinstance(value, kind):
            value = json.dumps(value, ensure_ascii=False) if kind is str else kind(value)
        row.append(value)
    return row


def _unit_rows(encoded: Sequence[Encoded], first: int, tags: Sequence[str], losses: _Losses) -> list[Row]:
    """Return token-table rows in which each ordinary token is a word of its own. Examples count from `first`."""
    rows: list[Row] = []
    no_word = (None, NO_WORD, *[None] * len(tags))
    for number, example in enumerate(encoded, start=first):
        special_count = sum(token.special for token in example.tokens)
        for position, token in enumerate(example.tokens):
            word = no_word if token.special else (token.piece, position - special_count, *token.tags)
            rows.append((number, position, token.start, token.end, token.id, token.piece, token.special, *word))
        losses.cut_examples += example.cut
    return rows


def _subword_rows(
    sentences: Sequence[Sentence], encoded: Sequence[Encoded], first: int, tags: Sequence[str], losses: _Losses
) -> list[Row]:
    """Return token-table rows that give each subword its word and that word's tags. Sentences count from `first`."""
    rows: list[Row] = []
    no_word = (None, NO_WORD, *[None] * len(tags))
    for number, (sentence, example) in enumerate(zip(sentences, encoded, strict=True), start=first):
        words = sentence.words or split_words(sentence.text)
        word_indices = align(sentence.text, words, [(token.start, token.end) for token in example.tokens])
        word_cells = [
            (sentence.text[word.start : word.end], index, *map(word.tags.get, tags)) for index, word in enumerate(words)
        ]
        for position, (token, index) in enumerate(zip(example.tokens, word_indices, strict=True)):
            word = no_word if index == NO_WORD else word_cells[index]
            role = [token.role] if sentence.turns else []
            token_cells = (token.start, token.end, token.id, token.piece, token.special)
            rows.append((number, position, *token_cells, *word[:2], *role, *word[2:]))
        words_before_cut = max(word_indices) + 1 if example.cut else len(words)
        losses.words += words_before_cut - len(set(word_indices) - {NO_WORD})
        losses.messages += example.lost_messages
        losses.cut_examples += example.cut
    return rows
