"""Writing a store's tables of tokens and sentences, a window of the corpus at a time."""

import json
from collections import Counter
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
from repana.corpus.sentence import Corpus, Sentence
from repana.corpus.words import split_words
from repana.extraction.batching import windows
from repana.extraction.tokenization.encoder import Encoder
from repana.modalities.feeds import Feed
from repana.modalities.tokens import Encoded
from repana.store.reader import SENTENCES_FILE, tokens_file

TOKEN_COLUMNS = {
    "sentence": pa.int64(),
    "position": pa.int64(),
    "start": pa.int64(),
    "end": pa.int64(),
    "token_id": pa.int64(),
    "token": pa.string(),
    "special": pa.bool_(),
    "word": pa.string(),
    "word_index": pa.int64(),
}
_ARROW_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}


def write_tables(folder: Path, corpus: Corpus, encoder: Encoder | Feed, stacks: Sequence[str]) -> list[str]:
    """Returns notes on whatever of the corpus did not reach the tables. A second stack reads the targets."""
    own_columns = ["text", *["target"] * corpus.parallel]
    tags = encoder.tags if isinstance(encoder, Feed) else corpus.tags
    roles = {"role": pa.string()} if corpus.chat else {}
    schemas = {
        SENTENCES_FILE: _schema(
            dict.fromkeys(own_columns, pa.string()), {k: _ARROW_TYPES[t] for k, t in corpus.fields.items()}
        ),
        tokens_file(stacks[0]): _schema(TOKEN_COLUMNS | roles, dict.fromkeys(tags, pa.string())),
        **{tokens_file(stack): _schema(TOKEN_COLUMNS, {}) for stack in stacks[1:]},
    }
    losses: Counter[str] = Counter()
    written = 0
    with ExitStack() as files, progress("Tokenising", corpus.size) as advance:
        writers = [
            files.enter_context(pq.ParquetWriter(files.enter_context(replacing(folder / name)), schema))
            for name, schema in schemas.items()
        ]
        for window in windows(corpus.read()):
            sources = encoder.read(window)
            sentences = [sentence for sentence, source in zip(window, sources, strict=True) if source.tokens]
            losses["empty"] += len(window) - len(sentences)
            if sentences:
                tables: list[Sequence[Sequence[Any]]] = [
                    [_sentence_row(sentence, corpus) for sentence in sentences],
                    _unit_rows(sources, written, len(tags))
                    if isinstance(encoder, Feed)
                    else _token_rows(sentences, [source for source in sources if source.tokens], written, tags, losses),
                ]
                if len(stacks) > 1 and isinstance(encoder, Encoder):
                    targets = [Sentence(sentence.target or "") for sentence in sentences]
                    tables.append(_token_rows(targets, encoder.targets([t.text for t in targets]), written, (), losses))
                for writer, rows in zip(writers, tables, strict=True):
                    writer.write_table(pa.table(list(zip(*rows, strict=True)), schema=writer.schema))
            written += len(sentences)
            advance(len(window))
        if not written:
            raise RepanaError(f"{corpus.name}: the tokenizer makes no token of it. Check that the two belong together.")
    notes = {
        "cut": f"Sentences cut at the limit of {encoder.limit} tokens: {losses['cut']:,}. Their ends have no rows.",
        "lost": f"Words with no token of their own, and so with no rows: {losses['lost']:,}.",
        "empty": f"Sentences left out because the tokenizer makes no token of them: {losses['empty']:,}.",
        "messages": f"Messages that the chat template drops or rewrites: {losses['messages']:,}. "
        "What it shows of them counts as its own text.",
    }
    return [note for loss, note in notes.items() if losses[loss]]


def _schema(ours: dict[str, Any], users: dict[str, Any]) -> pa.Schema:
    """A user's column that has the name of one of ours gets an underscore."""
    columns = dict(ours)
    for name, kind in users.items():
        while name in columns:
            name += "_"
        columns[name] = kind
    return pa.schema(columns)


def _sentence_row(sentence: Sentence, corpus: Corpus) -> list[Any]:
    row: list[Any] = [sentence.text, *[sentence.target] * corpus.parallel]
    for name, kind in corpus.fields.items():
        value = sentence.fields.get(name)
        if value is not None and not isinstance(value, kind):
            value = json.dumps(value, ensure_ascii=False) if kind is str else kind(value)
        row.append(value)
    return row


def _unit_rows(encoded: Sequence[Encoded], first: int, tags: int) -> list[tuple[Any, ...]]:
    """Each patch or atom is a word of its own."""
    rows = []
    for number, example in enumerate(encoded, start=first):
        specials = sum(token.special for token in example.tokens)
        for position, token in enumerate(example.tokens):
            word = (None, NO_WORD, *[None] * tags) if token.special else (token.piece, position - specials, *token.tags)
            rows.append((number, position, 0, 0, token.id, token.piece, token.special, *word))
    return rows


def _token_rows(
    sentences: Sequence[Sentence], encoded: Sequence[Encoded], first: int, tags: Sequence[str], losses: Counter[str]
) -> list[tuple[Any, ...]]:
    rows = []
    no_word = (None, NO_WORD, *[None] * len(tags))
    for number, (sentence, (tokens, cut, lost_messages)) in enumerate(
        zip(sentences, encoded, strict=True), start=first
    ):
        words = sentence.words or split_words(sentence.text)
        owners = align(sentence.text, words, [(token.start, token.end) for token in tokens])
        described = [(sentence.text[w.start : w.end], index, *map(w.tags.get, tags)) for index, w in enumerate(words)]
        for position, (token, owner) in enumerate(zip(tokens, owners, strict=True)):
            word = no_word if owner == NO_WORD else described[owner]
            own = (token.start, token.end, token.id, token.piece, token.special)
            rows.append((number, position, *own, *word[:2], *[token.role] * bool(sentence.turns), *word[2:]))
        losses["messages"] += lost_messages
        losses["cut"] += cut
        losses["lost"] += (max(owners) + 1 if cut else len(words)) - len(set(owners) - {NO_WORD})
    return rows
