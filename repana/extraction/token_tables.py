"""Write a store's sentence table and token tables, one window of the corpus at a time."""

import json
import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from repana._utils.errors import RepanaError
from repana._utils.files import replacing
from repana._utils.progress import progress
from repana.corpus.alignment import NO_WORD, align
from repana.corpus.sentence import Corpus, Sentence, Word
from repana.corpus.words import split_words
from repana.extraction.coverage import Coverage
from repana.extraction.sampling import text_windows
from repana.extraction.tokenization.encoder import Encoder
from repana.modalities.base import Modality
from repana.modalities.featurizer import Featurizer
from repana.modalities.tokens import Encoded
from repana.store.layout import HEAD_INDEX, SENTENCES_FILE, SOURCE_ROW, TOKEN_COLUMNS, tokens_file

Row = Sequence[Any]
_REST_OF_WORD = re.compile(r"\S*")
_ARROW_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}


def write_tables(
    folder: Path, corpus: Corpus, encoder: Encoder | Featurizer, modality: Modality, stacks: Sequence[str]
) -> tuple[list[str], list[str]]:
    """Write the sentence table and one token table for each stack. A second stack reads the targets.

    Returns:
        Notes on the parts of the corpus that did not reach the tables, and warnings where those parts are large.
    """
    unknown = () if isinstance(encoder, Featurizer) else (encoder.tokenizer.unk_token_id, encoder.tokenizer.unk_token)
    source_coverage, target_coverage, written = Coverage("text", *unknown), Coverage("target text", *unknown), 0
    with ExitStack() as files, progress("Tokenizing", corpus.size) as advance:
        writers = [
            files.enter_context(pq.ParquetWriter(files.enter_context(replacing(folder / name)), schema))
            for name, schema in _schemas(corpus, encoder, stacks).items()
        ]
        for window in text_windows(corpus.read()):
            encoded = encoder.read(window)
            sentences = [sentence for sentence, source in zip(window, encoded, strict=True) if source.tokens]
            sources = [source for source in encoded if source.tokens]
            source_coverage.empty_examples += len(window) - len(sentences)
            if sentences:
                tables = [[_sentence_row(sentence, corpus) for sentence in sentences]]
                if isinstance(encoder, Featurizer):
                    tables.append(_unit_rows(sources, written, encoder.tags, source_coverage))
                else:
                    rows = _subword_rows(sentences, sources, written, corpus.tags, source_coverage)
                    tables.append(_with_heads(rows, sentences, written) if corpus.trees else rows)
                    if len(stacks) > 1:
                        targets = [Sentence(sentence.target or "") for sentence in sentences]
                        shifted = encoder.targets([target.text for target in targets])
                        tables.append(_subword_rows(targets, shifted, written, (), target_coverage))
                for writer, rows in zip(writers, tables, strict=True):
                    writer.write_table(pa.table(list(zip(*rows, strict=True)), schema=writer.schema))
            written += len(sentences)
            advance(len(window))
        if not written:
            raise RepanaError(
                f"{corpus.name}: the {modality.processor_name} makes no {modality.token} of it.",
                hint="Check that the corpus suits the model.",
            )
    return (
        [*source_coverage.notes(modality, encoder.limit), *target_coverage.notes(modality, encoder.limit)],
        [*corpus.warnings, *source_coverage.warnings(), *target_coverage.warnings()],
    )


def _schemas(corpus: Corpus, encoder: Encoder | Featurizer, stacks: Sequence[str]) -> dict[str, pa.Schema]:
    """Return the schema of each file: the sentence table first, and then the token tables."""
    texts = dict.fromkeys(["text", "target"] if corpus.parallel else ["text"], pa.string())
    tags = encoder.tags if isinstance(encoder, Featurizer) else corpus.tags
    roles = {"role": pa.string()} if corpus.chat else {}
    heads = {HEAD_INDEX: pa.int64()} if corpus.trees and not isinstance(encoder, Featurizer) else {}
    fields = _schema(texts, {name: _ARROW_TYPES[kind] for name, kind in corpus.fields.items()})
    return {
        SENTENCES_FILE: _schema(dict(zip(fields.names, fields.types, strict=True)), {SOURCE_ROW: pa.int64()}),
        tokens_file(stacks[0]): _schema(TOKEN_COLUMNS | heads | roles, dict.fromkeys(tags, pa.string())),
        **{tokens_file(stack): _schema(TOKEN_COLUMNS, {}) for stack in stacks[1:]},
    }


def _schema(first_columns: dict[str, Any], further_columns: dict[str, Any]) -> pa.Schema:
    """Join two sets of columns. A further column gets a trailing underscore if its name is taken."""
    columns = dict(first_columns)
    for name, kind in further_columns.items():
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
    return [*row, sentence.row]


def _unit_rows(encoded: Sequence[Encoded], first: int, tags: Sequence[str], coverage: Coverage) -> list[Row]:
    """Return token-table rows in which each ordinary token is a word of its own. Examples count from `first`."""
    rows: list[Row] = []
    no_word = (None, NO_WORD, *[None] * len(tags))
    for number, example in enumerate(encoded, start=first):
        special_count = sum(token.special for token in example.tokens)
        for position, token in enumerate(example.tokens):
            word = no_word if token.special else (token.piece, position - special_count, *token.tags)
            rows.append((number, position, token.start, token.end, token.id, token.piece, token.special, *word))
        coverage.add_example(example)
    return rows


def _subword_rows(
    sentences: Sequence[Sentence], encoded: Sequence[Encoded], first: int, tags: Sequence[str], coverage: Coverage
) -> list[Row]:
    """Return token-table rows that give each subword its word and that word's tags. Sentences count from `first`."""
    rows: list[Row] = []
    no_word = (None, NO_WORD, *[None] * len(tags))
    for number, (sentence, example) in enumerate(zip(sentences, encoded, strict=True), start=first):
        words = sentence.words or _plain_words(sentence.text, example)
        offsets = [(token.start, token.end) for token in example.tokens]
        word_indices = align(sentence.text, words, offsets, [token.piece for token in example.tokens])
        word_cells = [
            (sentence.text[word.start : word.end], index, *map(word.tags.get, tags)) for index, word in enumerate(words)
        ]
        for position, (token, index) in enumerate(zip(example.tokens, word_indices, strict=True)):
            word = no_word if index == NO_WORD else word_cells[index]
            role = [token.role] if sentence.turns else []
            token_cells = (token.start, token.end, token.id, token.piece, token.special)
            rows.append((number, position, *token_cells, *word[:2], *role, *word[2:]))
        coverage.add_text(sentence, example, words, word_indices)
    return rows


def _with_heads(rows: Sequence[Row], sentences: Sequence[Sentence], first: int) -> list[Row]:
    """Return token-table rows with the head of each token's word after `word_index`. Sentences count from `first`."""
    end = len(TOKEN_COLUMNS)

    def head(number: int, index: int) -> int | None:
        heads = sentences[number - first].heads
        return heads[index] if heads and index != NO_WORD else None

    return [(*row[:end], head(row[0], row[end - 1]), *row[end:]) for row in rows]


def _plain_words(text: str, example: Encoded) -> Sequence[Word]:
    """Split a text into words, as far as its tokens reach."""
    if example.cut and (rest := _REST_OF_WORD.match(text, max(token.end for token in example.tokens))):
        text = text[: rest.end()]
    return split_words(text)
