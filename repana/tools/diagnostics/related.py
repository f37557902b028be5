"""From a corpus to how often its related sentences meet in an example, and to what a model gains when they do."""

import os
from contextlib import nullcontext
from typing import Any, Unpack

import numpy as np
import pandas as pd

from repana._utils.errors import RepanaError, require_at_least
from repana.corpus.load import CorpusSource
from repana.extraction.batching import windows
from repana.extraction.reruns.text_model import Reader, reader_of
from repana.options import Folder, ReadingOptions
from repana.results.charts import Panel
from repana.tools.diagnostics.context_gain import gain_rows
from repana.tools.diagnostics.diagnosis import Destination, Diagnosis, read_text
from repana.tools.diagnostics.estimates import FEWEST, mean_row
from repana.training.data.example_design import assign_passages
from repana.training.data.retrieval import NEARBY, TFIDF, find_related

_SENTENCES = 1000
_GAIN = Panel("context_gain", "Gain from a related sentence", "Nats a token", where=("site", "final"))


def related(
    corpus: CorpusSource,
    out: Folder | None = None,
    *,
    max_length: int = 128,
    neighbours: int = 8,
    retriever: str | os.PathLike[str] = TFIDF,
    model: str | os.PathLike[str] | None = None,
    sentences: int = _SENTENCES,
    seed: int = 0,
    device: str = "auto",
    trust_remote_code: bool = False,
    allow_pickle: bool = False,
    overwrite: bool = False,
    **reading: Unpack[ReadingOptions],
) -> Diagnosis:
    """How often nearest neighbours share an example, and what `model` gains from one; see docs/pretraining.md."""
    require_at_least(1, max_length=max_length, neighbours=neighbours, sentences=sentences)
    require_at_least(0, seed=seed)
    text, rng = read_text(corpus, reading), np.random.default_rng(seed)
    asked = {"max_length": max_length, "neighbours": neighbours, "retriever": os.fspath(retriever)}
    asked |= {"seed": seed, "sentences": sentences != _SENTENCES and sentences}
    destination = Destination.of(
        out, overwrite, command="related", corpus=text.sha256, model=model and os.fspath(model), **asked
    )
    texts = [sentence.text for sentence in text.read()]
    anchors = rng.permutation(len(texts))[:sentences]
    loading = device, trust_remote_code, allow_pickle
    with nullcontext() if model is None else reader_of(model, *loading) as reader:
        found = find_related([texts[row] for row in anchors], texts, neighbours, retriever, 0, *loading)
        pairs = pd.DataFrame(
            {"sentence": anchors.repeat(neighbours), "neighbour": found.rows.ravel(), "cosine": found.cosines.ravel()}
        ).dropna(ignore_index=True)
        if (count := pairs["sentence"].nunique()) < FEWEST:
            raise RepanaError(
                f"{text.name}: {count} sentences have a neighbour, and {FEWEST} must. Add text, or raise --sentences."
            )
        lengths = _lengths(texts, reader)
        passage = assign_passages(lengths, max_length)
        pairs["same_example"] = passage[pairs["sentence"]] == passage[pairs["neighbour"]]
        sizes = np.bincount(assign_passages(rng.permutation(lengths), max_length))
        chance = (sizes * (sizes - 1)).sum() / (len(texts) * (len(texts) - 1))
        rows = [
            mean_row(
                text.name,
                "same_example",
                pairs["same_example"].to_numpy(),
                pairs["sentence"].to_numpy(),
                chance,
                bounds=(0, 1),
            )
        ]
        rows += _gains(reader, pairs, texts, rng) if reader else []
    listing = pairs.assign(
        text=[texts[row] for row in pairs["sentence"]], neighbour_text=[texts[row] for row in pairs["neighbour"]]
    )
    told = (
        f"{count:,} sentences have {len(pairs):,} neighbours, at a mean cosine of {pairs['cosine'].mean():.2f}. "
        f"An example holds up to {max_length:,} {'tokens' if reader else 'words'}."
    )
    return destination.keep(Diagnosis.of(listing, rows, [*text.notes, told]), _GAIN)


def _lengths(texts: list[str], reader: Reader | None) -> list[int]:
    if reader is None:
        return [len(text.split()) for text in texts]
    tokenizer = reader.checkpoint.tokenizer
    return [
        len(ids)
        for part in windows(texts)
        for ids in tokenizer(part, add_special_tokens=False, verbose=False)["input_ids"]
    ]


def _gains(reader: Reader, pairs: pd.DataFrame, texts: list[str], rng: np.random.Generator) -> list[dict[str, Any]]:
    """One neighbour of each sentence, from another part of the corpus."""
    apart = pairs[(pairs["sentence"] - pairs["neighbour"]).abs() > NEARBY]
    chosen = apart.iloc[rng.permutation(len(apart))].drop_duplicates("sentence")
    if len(chosen) < FEWEST:
        raise RepanaError(f"The gain needs {FEWEST} related pairs that lie apart, and found {len(chosen)}. Add text.")
    return gain_rows(
        reader, [texts[row] for row in chosen["sentence"]], [texts[row] for row in chosen["neighbour"]], rng
    )
