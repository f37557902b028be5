"""Time the reading of a large corpus and the drawing of a sample from it, beside pandas."""

import csv
import re
import tempfile
import textwrap
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from transformers import AutoTokenizer

from analyses.benchmarks.timing import OURS, in_turn, require
from repana.corpus.load import load_corpus
from repana.extraction.sampling import sample
from repana.extraction.tokenization.encoder import Encoder

MEGABYTES = 100
TOKENS = 50_000
_PARAGRAPH_SENTENCES = 4
_PEER_BATCH = 512


def _write_lines(table: pd.DataFrame, path: Path) -> None:
    """Write the texts with one sentence per line."""
    path.write_text("\n".join(table["text"]), encoding="utf-8")


def _write_paragraphs(table: pd.DataFrame, path: Path) -> None:
    """Write the texts as wrapped paragraphs with blank lines between them."""
    paragraphs = table["text"].groupby(table["id"] // _PARAGRAPH_SENTENCES).agg(" ".join)
    wrapped = {paragraph: textwrap.fill(paragraph) for paragraph in paragraphs.unique()}
    path.write_text("\n\n".join(paragraphs.map(wrapped)), encoding="utf-8")


def _write_pairs(table: pd.DataFrame, path: Path) -> None:
    """Write every second text as the translation of the one before it."""
    texts = table["text"].tolist()
    path.write_text("\n".join(map("\t".join, zip(texts[::2], texts[1::2], strict=False))), encoding="utf-8")


def _write_treebank(table: pd.DataFrame, path: Path) -> None:
    """Write the first texts as CoNLL-U with made-up tags, until the file is as large as all the texts together."""

    @cache
    def block(text: str) -> str:
        words = enumerate(text.split(), start=1)
        lines = (f"{n}\t{word}\t{word}\tNOUN\tNN\tNumber=Sing|Person=3\t0\troot\t0:root\t_\n" for n, word in words)
        return f"# text = {text}\n{''.join(lines)}\n"

    blocks = table["text"].map(block)
    path.write_text("".join(blocks[blocks.map(len).cumsum() <= table["text"].str.len().sum()]), encoding="utf-8")


def _read_pairs(path: Path) -> pd.DataFrame:
    """Read tab-separated pairs with pandas."""
    return pd.read_csv(path, sep="\t", names=["text", "target"], quoting=csv.QUOTE_NONE)


def _read_treebank(path: Path) -> pd.DataFrame:
    """Read the texts of a treebank, and none of its words or tags."""
    return pd.DataFrame({"text": re.findall("^# text = (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)})


def _read_plain(separator: str, path: Path) -> pd.DataFrame:
    """Read a whole text file and split it at `separator`, as a simple script would."""
    return pd.DataFrame({"text": path.read_text(encoding="utf-8").split(separator)})


_FORMATS: dict[str, tuple[Callable[[pd.DataFrame, Path], None], Callable[[Path], pd.DataFrame]]] = {
    "lines.txt": (_write_lines, partial(_read_plain, "\n")),
    "paragraphs.txt": (_write_paragraphs, partial(_read_plain, "\n\n")),
    "pairs.tsv": (_write_pairs, _read_pairs),
    "table.csv": (partial(pd.DataFrame.to_csv, index=False), pd.read_csv),
    "records.jsonl": (partial(pd.DataFrame.to_json, orient="records", lines=True), partial(pd.read_json, lines=True)),
    "table.parquet": (pd.DataFrame.to_parquet, pd.read_parquet),
    "treebank.conllu": (_write_treebank, _read_treebank),
}
"""How to write each file, and how the peer reads it."""


def measure(model: str, texts: Sequence[str], repeats: int, megabytes: float = MEGABYTES) -> Iterator[dict[str, str]]:
    """Yield a table row for each file format: the time to read `megabytes` of repeated `texts` and draw a sample.

    The peer loads the file and tokenizes shuffled rows until it has enough. It neither checks nor hashes the file.
    """
    tokenizer = AutoTokenizer.from_pretrained(model)
    table = _repeated(texts, int(megabytes * 1_000_000))
    for name, (write, read) in _FORMATS.items():
        with tempfile.TemporaryDirectory() as folder:
            write(table, path := Path(folder, name))
            works = {
                OURS: partial(_our_sample, path, tokenizer),
                "pandas": partial(_peer_sample, read, path, tokenizer),
            }
            timed = in_turn(works, repeats, warms_up=False)
            work, tokens = f"{name}, {path.stat().st_size / 1e6:.0f} MB", timed.answers[OURS]
        require(0.97 * TOKENS < tokens <= TOKENS, f"{name}: the sample has {tokens:,} tokens.")
        yield timed.row(work, "pandas", f"{tokens:,} tokens")


def _repeated(texts: Sequence[str], characters: int) -> pd.DataFrame:
    """Return a table that repeats the texts up to a number of characters, each with an id, a class and a score."""
    texts = texts[: len(texts) - len(texts) % _PARAGRAPH_SENTENCES]
    ids = np.arange(characters * len(texts) // sum(len(text) + 1 for text in texts))
    labels, scores = np.where(ids % 2, "pos", "neg"), ids % 50 / 10
    return pd.DataFrame(
        {"id": ids, "text": np.array(texts, object)[ids % len(texts)], "label": labels, "score": scores}
    )


def _our_sample(path: Path, tokenizer: Any) -> int:
    """Return the number of tokens in repana's sample of a file."""
    draw = sample(load_corpus(path), Encoder(tokenizer, None, None), TOKENS, seed=0).draw
    return draw.tokens if draw else 0


def _peer_sample(read: Callable[[Path], pd.DataFrame], path: Path, tokenizer: Any) -> int:
    """Return the number of tokens in a sample that is drawn with pandas."""
    texts, tokens = read(path)["text"].dropna().sample(frac=1, random_state=0), 0
    for start in range(0, len(texts), _PEER_BATCH):
        tokens += sum(map(len, tokenizer(texts.iloc[start : start + _PEER_BATCH].tolist())["input_ids"]))
        if tokens >= TOKENS:
            break
    return tokens
