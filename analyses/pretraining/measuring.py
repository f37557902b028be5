"""What each experiment measures of a model."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import repana
from analyses.pretraining.presets import FREQUENCIES, TFIDF
from analyses.pretraining.texts import Texts, second_side, shuffled
from repana.corpus.sentence import Corpus
from repana.extraction.batching import Examples, windows
from repana.extraction.reruns.text_model import Reader, reader_of
from repana.measures import jackknife
from repana.measures.probing import spearman
from repana.pipeline.runner import execute
from repana.pipeline.sources import Source
from repana.tools.diagnostics.context_gain import gain_rows
from repana.tools.diagnostics.estimates import mean_row
from repana.tools.diagnostics.shortcuts import shortcut_rows
from repana.training.data.example_design import passages
from repana.training.data.retrieval import find_related, tfidf
from repana.training.data.vocabulary import Spelling
from repana.training.objectives.masking import Masker
from repana.training.objectives.token_targets import IGNORED, OBJECTIVES, Noise, make_batch

STATES = "treebank/states/model"
_KEPT = ("accuracy", "effective_rank", "sense_accuracy", "same_supersense", "spearman")


def measure(experiment: str, model: Path, texts: Texts, folder: Path) -> pd.DataFrame:
    def study(name: str, corpus: Corpus, **options: Any) -> pd.DataFrame:
        run = execute([Source("model", model)], corpus, folder / name, options | {"overwrite": True}, report=False)
        return pd.concat(run.results.values()).query("measure in @_KEPT")

    tokens = texts.preset.tokens
    tables = [study("treebank", texts.treebank, only="probes,geometry", max_tokens=tokens)]
    if experiment in ("masking", "senses"):
        options = {"only": "senses,lexicon", "test_on": "streusle"} if experiment == "senses" else {"only": "senses"}
        tables.append(study("semcor", texts.semcor, max_tokens=0, **options))
    for name, pairs in texts.scored_pairs.items() if experiment == "examples" else ():
        table = study(name, pairs, only="relatedness", layers="final", max_tokens=0)
        tables.append(table.query("pooling == 'mean'").assign(group=name))
    with reader_of(model) as reader:
        rows, rng = list(_losses(reader, texts)), np.random.default_rng(0)
        if experiment == "masking":
            rows += shortcut_rows(reader, shuffled(texts.valid), texts.collocations, texts.preset.pairs // 3, rng)
        if experiment == "examples":
            rows += gain_rows(reader, *_related(texts.valid), rng)
        stack: Any = reader.checkpoint.model.encoder
    if stack.config.senses in ("loss", "both"):
        tables.append(repana.senses(model, "streusle").results.assign(measure="predicted_sense_accuracy"))
    sizes = sum(one.numel() for name, one in stack.named_parameters() if name.startswith("embed_"))
    return pd.concat([*tables, pd.DataFrame(rows)], ignore_index=True).assign(embedding_parameters=sizes)


def frequency_rows(model: Path, texts: Texts) -> Iterator[dict[str, Any]]:
    """The loss of guessing each token by its frequency in training, which is what a masked model learns first."""
    with reader_of(model) as reader:
        tokenizer = reader.checkpoint.tokenizer
        ids = (np.concatenate(tokenizer(part, verbose=False)["input_ids"]) for part in windows(texts.train))
        counts = 1 + np.bincount(np.concatenate(list(ids)), minlength=len(tokenizer))
        for row in _losses(reader, texts, np.log(counts.sum() / counts)):
            yield row | {"model": FREQUENCIES, "experiment": "masking", "seed": 0}


def _losses(reader: Reader, texts: Texts, surprisals: np.ndarray | None = None) -> Iterator[dict[str, Any]]:
    """Every arm meets the same masks of every kind, since its own training loss cannot be compared."""
    tokenizer = reader.checkpoint.tokenizer
    objectives = {"": OBJECTIVES["lm"]}
    if not reader.causal:
        spelling = Spelling(tokenizer)
        objectives = {", tokens": OBJECTIVES["mlm"], ", spans": Masker("span", spelling)}
        objectives[", PMI"] = Masker("pmi", spelling, texts.collocations)
    for name, sentences in (("books", texts.valid), ("wikitext-2", texts.wikipedia)):
        ids = [
            ids for ids in tokenizer(sentences, verbose=False)["input_ids"] if len(ids) <= tokenizer.model_max_length
        ]
        owners = np.repeat(np.arange(len(ids)), [len(one) for one in ids])
        joined = passages(Examples.of(np.concatenate(ids), owners), tokenizer.model_max_length)
        order = np.random.default_rng(0).permutation(len(joined.lengths))
        examples = joined.take(order[joined.lengths[order].cumsum() <= 2 * texts.preset.tokens])
        for masks, objective in objectives.items():
            batch = make_batch(objective, [examples], Noise(np.random.default_rng(0), len(tokenizer)))
            shown = [row[real].numpy() for row, real in zip(batch["input_ids"], batch["attention_mask"], strict=True)]
            places = [np.flatnonzero(row != IGNORED) for row in batch["labels"].numpy()]
            labels = [row[own] for row, own in zip(batch["labels"].numpy(), places, strict=True)]
            counts = np.array([len(own) for own in places])
            if surprisals is None:
                totals = reader.losses(shown, places, labels, f"Loss on {name}{masks}")
            else:
                totals = np.array([surprisals[own].sum() for own in labels])
            means = totals / counts.clip(min=1)
            passage = np.arange(len(counts)).repeat(counts)
            yield mean_row(reader, "loss", means[passage], passage, np.log(len(tokenizer)), name + masks)


def _related(sentences: list[str]) -> tuple[list[str], list[str]]:
    nearest = find_related(sentences, sentences, 1).rows[:, 0]
    found = np.random.default_rng(0).permutation(np.flatnonzero(nearest >= 0))[:500]
    return [sentences[row] for row in found], [sentences[row] for row in nearest[found]]


def tfidf_rows(texts: Texts) -> Iterator[dict[str, Any]]:
    """The retriever's own score on the pairs."""
    for name, corpus in texts.scored_pairs.items():
        pairs, column = list(corpus.read()), next(one for one in corpus.fields if "score" in one)
        sides = [one.text for one in pairs], [one.fields[second_side(corpus)] for one in pairs]
        _, first, second = tfidf([*sides[0], *sides[1]], *sides)
        cosines, scores = (
            np.asarray(first.multiply(second).sum(1))[:, 0],
            np.array([one.fields[column] for one in pairs]),
        )
        groups = pd.factorize(np.array(sides[0]))[0] % jackknife.GROUPS
        replicates = jackknife.over_rows(spearman, groups, cosines, scores)
        numbers = jackknife.estimate(replicates)
        place = {
            "model": TFIDF,
            "stack": "encoder",
            "site": "final",
            "layer": 0,
            "seed": 0,
            "experiment": "examples",
        }
        yield place | {"measure": "spearman", "group": name, "chance": 0, "n": len(pairs)} | numbers
