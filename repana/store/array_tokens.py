"""Build a store's token and sentence tables from tokens that another tool produced."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from repana._utils.errors import RepanaError
from repana.corpus.alignment import NO_WORD, align, find_offsets
from repana.corpus.readers.frames import plain
from repana.corpus.words import Span, split_words
from repana.store.layout import TOKEN_COLUMNS

_SPECIAL = re.compile(r"\[(CLS|SEP|PAD|MASK)\]|</?s>|<(bos|eos|pad|mask|start_of_turn|end_of_turn)>|<\|\w+\|>")
_WORD_START_MARKERS = (" ", "Ġ", "▁")
_TOKENS_HINT = (
    "Pass a list of sentences, each a list of tokens or ids, or a DataFrame with the columns sentence and token."
)


def token_tables(tokens: Any, sentences: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the token table and the sentence table. Columns that the user gave are kept; the rest are derived."""
    table = _parse_tokens(tokens)
    examples = pd.DataFrame({} if sentences is None else sentences).reset_index(drop=True).rename(columns={0: "text"})
    count = table["sentence"].nunique()
    if len(examples.columns) and len(examples) != count:
        raise RepanaError(
            f"sentences has {len(examples):,} rows, and tokens has {count:,} sentences.", "Give each one."
        )
    if "text" in examples and not all(isinstance(text, str) and text.strip() for text in examples["text"]):
        raise RepanaError("sentences: some text is empty or is not a string.", "Give each sentence its text, or none.")
    has_offsets = "text" in examples and {"start", "end"} <= set(table)
    if "text" not in examples:
        marks_word_starts = table["token"].str.startswith(_WORD_START_MARKERS).any()
        examples.insert(
            0, "text", [_detokenize(_ordinary_tokens(part), marks_word_starts) for part in _by_sentence(table, False)]
        )
    parts = zip(examples["text"], _by_sentence(table, has_offsets), strict=True)
    described = [row for text, part in parts for row in _locate_tokens(text, part)]
    derived = pd.DataFrame(described, columns=["start", "end", "word", "word_index"])
    kept = [name for name in ("word", "word_index") if {"word", "word_index"} <= set(table)]
    table = table.assign(**derived.drop(columns=kept))
    labels = {name: _as_text(table[name]) for name in table if name not in TOKEN_COLUMNS}
    return table[list(TOKEN_COLUMNS)].assign(**labels), examples.rename(columns=str).map(plain).infer_objects()


def looks_padded(tokens: pd.DataFrame) -> bool:
    """Return whether all sentences have one length, and some start or end with a repeated special token."""
    if len(lengths := set(tokens.groupby("sentence").size())) > 1 or (length := lengths.pop()) < 2:
        return False
    ids, special = (tokens[name].to_numpy().reshape(-1, length) for name in ("token_id", "special"))
    return any((special[:, edge] & (ids[:, edge] == ids[:, beside])).any() for edge, beside in ((0, 1), (-1, -2)))


def _parse_tokens(tokens: Any) -> pd.DataFrame:
    """Convert the `tokens` argument to a table with sentence, position, token, token_id and special columns."""
    if isinstance(tokens, pd.DataFrame | Mapping):
        table = pd.DataFrame(tokens).reset_index(drop=True).rename(columns=str)
    else:
        lists = plain(tokens if hasattr(tokens, "tolist") or not isinstance(tokens, Iterable) else list(tokens))
        if not isinstance(lists, list) or not all(isinstance(sentence, list) and sentence for sentence in lists):
            raise RepanaError("tokens: an interval needs to know the sentences, and none may be empty.", _TOKENS_HINT)
        flat = [(number, token) for number, sentence in enumerate(lists) for token in sentence]
        are_ids = all(isinstance(token, Integral) for _, token in flat)
        table = pd.DataFrame(flat, columns=["sentence", "token_id" if are_ids else "token"])
    named = [name for name in ("token", "token_id") if name in table]
    if table.empty or "sentence" not in table or not named or table[["sentence", *named]].isna().any(axis=None):
        raise RepanaError("tokens: some row lacks its sentence or its token.", _TOKENS_HINT)
    sentence = pd.factorize(table["sentence"])[0]
    if (np.diff(sentence) < 0).any():
        row = int((np.diff(sentence) < 0).argmax()) + 1
        raise RepanaError(f"tokens, row {row}: returns to an earlier sentence.", "Keep each sentence's rows together.")
    text = table[named[0]].map(str)
    return table.assign(
        sentence=sentence,
        position=table["position"] if "position" in table else pd.Series(sentence).groupby(sentence).cumcount(),
        token=text,
        token_id=table["token_id"].astype(int) if "token_id" in table else pd.factorize(text, sort=True)[0],
        special=table["special"].astype(bool) if "special" in table else text.str.fullmatch(_SPECIAL),
    )


def _by_sentence(table: pd.DataFrame, with_offsets: bool) -> Iterator[dict[str, list[Any]]]:
    """Yield each sentence's columns as lists, since slicing a DataFrame costs a millisecond per sentence."""
    names = ("token", "special", "start", "end") if with_offsets else ("token", "special")
    columns = {name: table[name].tolist() for name in names}
    for start, end in pairwise([0, *np.bincount(table["sentence"]).cumsum()]):
        yield {name: values[start:end] for name, values in columns.items()}


def _ordinary_tokens(tokens: Mapping[str, list[Any]]) -> list[str]:
    """Return the tokens of a sentence that are not special."""
    return [token for token, special in zip(tokens["token"], tokens["special"], strict=True) if not special]


def _detokenize(pieces: Iterable[str], marks_word_starts: bool) -> str:
    """Join tokens into text. A tokenizer marks either the start of a word (Ġ, ▁) or its continuation (##)."""
    text = re.sub("[Ġ▁]", " ", "".join(pieces)) if marks_word_starts else " ".join(pieces).replace(" ##", "")
    return text.strip() or "…"


def _locate_tokens(text: str, tokens: Mapping[str, list[Any]]) -> Iterable[tuple[int, int, str | None, int]]:
    """Yield the start, end, word and word index of each token of a sentence."""
    spans: Sequence[Span]
    if "start" in tokens:
        spans = list(zip(tokens["start"], tokens["end"], strict=True))
    else:
        offsets = iter(find_offsets(text, _ordinary_tokens(tokens)))
        spans = [(0, 0) if special else next(offsets) for special in tokens["special"]]
    words = split_words(text)
    for span, owner in zip(spans, align(text, words, spans), strict=True):
        yield *span, None if owner == NO_WORD else text[words[owner].start : words[owner].end], owner


def _as_text(column: pd.Series) -> pd.Series:
    """Convert a column to strings, keeping missing values."""
    return column.astype(object).map(str, na_action="ignore")
