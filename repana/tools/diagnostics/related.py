"""Measure how often related sentences share a training example, and what a model gains when they do."""

from contextlib import nullcontext
from typing import Any, Unpack

import numpy as np
import pandas as pd

from repana._utils.errors import RepanaError, option
from repana.corpus.load import CorpusSource
from repana.extraction.batching import windows
from repana.extraction.reruns.text_model import TextModel, open_text_model
from repana.options import Folder, resolve
from repana.options.commands import RelatedOptions
from repana.results.charts import Panel
from repana.tools.diagnostics.context_gain import gain_rows
from repana.tools.diagnostics.diagnosis import Destination, Diagnosis, identity_of, read_text
from repana.tools.diagnostics.estimates import MIN_SAMPLES, mean_row
from repana.training.data.example_design import assign_passages
from repana.training.data.retrieval import NEARBY, find_related

_GAIN = Panel("context_gain", "Gain from a related sentence", "Nats per token", where=("site", "final"))


def related(corpus: CorpusSource, out: Folder | None = None, **options: Unpack[RelatedOptions]) -> Diagnosis:
    """Find each sampled sentence's neighbours, count those in the same example, and measure a `model`'s gain."""
    settings = resolve(options, RelatedOptions)
    model, max_length, k = settings["model"], settings["max_length"], settings["neighbours"]
    text, rng = read_text(corpus, settings), np.random.default_rng(settings["seed"])
    names = ["model", "max_length", "neighbours", "retriever", "seed", "sentences"]
    identity = identity_of(settings, names, RelatedOptions)
    destination = Destination.of(out, settings["overwrite"], command="related", corpus=text.sha256, **identity)
    texts = [sentence.text for sentence in text.read()]
    anchors = rng.permutation(len(texts))[: settings["sentences"]]
    loading = settings["device"], settings["trust_remote_code"], settings["allow_pickle"]
    with nullcontext() if model is None else open_text_model(model, *loading) as text_model:
        nearest = find_related([texts[row] for row in anchors], texts, k, settings["retriever"], 0, *loading)
        pairs = pd.DataFrame(
            {"sentence": anchors.repeat(k), "neighbour": nearest.rows.ravel(), "cosine": nearest.cosines.ravel()}
        ).dropna(ignore_index=True)
        if (count := pairs["sentence"].nunique()) < MIN_SAMPLES:
            raise RepanaError(
                f"{text.name}: only {count} sentences have a neighbour, and {MIN_SAMPLES} are needed.",
                hint=f"Add text, or raise {option('sentences')}.",
            )
        lengths = _sentence_lengths(texts, text_model)
        passage = assign_passages(lengths, max_length)
        pairs["same_example"] = same = passage[pairs["sentence"]] == passage[pairs["neighbour"]]
        chance = _chance_of_same_example(lengths, max_length, rng)
        rows = [mean_row(text.name, "same_example", same, pairs["sentence"].to_numpy(), chance, bounds=(0, 1))]
        if text_model:
            rows += _measure_gains(text_model, pairs, texts, rng)
    listing = pairs.assign(
        text=[texts[row] for row in pairs["sentence"]], neighbour_text=[texts[row] for row in pairs["neighbour"]]
    )
    note = (
        f"{count:,} sentences have {len(pairs):,} neighbours, at a mean cosine of {pairs['cosine'].mean():.2f}. "
        f"An example holds up to {max_length:,} {'tokens' if text_model else 'words'}."
    )
    return destination.save(Diagnosis.of(listing, rows, [*text.notes, note]), _GAIN)


def _chance_of_same_example(lengths: list[int], max_length: int, rng: np.random.Generator) -> float:
    """Return the probability that two sentences share an example when the corpus is shuffled."""
    sizes = np.bincount(assign_passages(rng.permutation(lengths), max_length))
    return (sizes * (sizes - 1)).sum() / (len(lengths) * (len(lengths) - 1))


def _sentence_lengths(texts: list[str], text_model: TextModel | None) -> list[int]:
    """Return each sentence's length in the model's tokens, or in words if there is no model."""
    if text_model is None:
        return [len(text.split()) for text in texts]
    tokenizer = text_model.checkpoint.tokenizer
    return [
        len(ids)
        for part in windows(texts)
        for ids in tokenizer(part, add_special_tokens=False, verbose=False)["input_ids"]
    ]


def _measure_gains(
    text_model: TextModel, pairs: pd.DataFrame, texts: list[str], rng: np.random.Generator
) -> list[dict[str, Any]]:
    """Return result rows for the context gain, using one random, non-adjacent neighbour per sentence."""
    apart = pairs[(pairs["sentence"] - pairs["neighbour"]).abs() > NEARBY]
    chosen = apart.iloc[rng.permutation(len(apart))].drop_duplicates("sentence")
    if len(chosen) < MIN_SAMPLES:
        raise RepanaError(
            f"The context gain needs {MIN_SAMPLES} related pairs from different parts of the corpus, "
            f"but found {len(chosen)}.",
            hint="Add text.",
        )
    return gain_rows(
        text_model, [texts[row] for row in chosen["sentence"]], [texts[row] for row in chosen["neighbour"]], rng
    )
