"""The measurements that the pretraining experiments make on each model."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import repana
from analyses.pretraining.presets import COPYING, TFIDF
from analyses.pretraining.texts import Texts, second_side, shuffled
from repana.corpus.sentence import Corpus
from repana.extraction.batching import Examples, windows
from repana.extraction.reruns.text_model import TextModel, open_text_model
from repana.measures import jackknife
from repana.measures.probing import spearman
from repana.pipeline.runner import execute
from repana.pipeline.sources import Source
from repana.tools.diagnostics.context_gain import gain_rows
from repana.tools.diagnostics.estimates import mean_row
from repana.tools.diagnostics.shortcuts import shortcut_rows
from repana.training.data.example_design import passages, with_one_summary_token
from repana.training.data.retrieval import find_related, tfidf_pair_cosines
from repana.training.data.vocabulary import Spelling, Vocabulary
from repana.training.folder import TrainingFolder
from repana.training.objectives.masking import Masker
from repana.training.objectives.token_targets import IGNORED, OBJECTIVES, Noise, make_batch

STATES = "treebank/states/model"
_PUBLISHED_MEASURES = ("accuracy", "effective_rank", "sense_accuracy", "same_supersense", "spearman")


def measure(experiment: str, model: Path, texts: Texts, folder: Path) -> pd.DataFrame:
    """Return all result rows for one model of an experiment. Intermediate runs are written under `folder`."""

    def study(name: str, corpus: Corpus, **options: Any) -> pd.DataFrame:
        run = execute([Source("model", model)], corpus, folder / name, options | {"overwrite": True}, report=False)
        return pd.concat(run.results.values()).query("measure in @_PUBLISHED_MEASURES")

    tokens = texts.preset.tokens
    tables = [study("treebank", texts.treebank, only="probes,geometry", max_tokens=tokens)]
    if experiment in ("masking", "senses"):
        options = {"only": "senses,lexicon", "test_on": "streusle"} if experiment == "senses" else {"only": "senses"}
        tables.append(study("semcor", texts.semcor, max_tokens=0, **options))
    for name, pairs in texts.scored_pairs.items() if experiment == "examples" else ():
        table = study(name, pairs, only="relatedness", layers="final", max_tokens=0)
        tables.append(table.query("pooling == 'mean'").assign(group=name))
    with open_text_model(model) as text_model:
        rows, rng = list(_loss_rows(text_model, model, texts)), np.random.default_rng(0)
        if experiment == "masking":
            rows += shortcut_rows(text_model, shuffled(texts.valid), texts.collocations, texts.preset.pairs // 3, rng)
        if experiment == "examples":
            rows += gain_rows(text_model, *_related_pairs(texts.valid), rng)
        parameters = sum(weight.numel() for weight in text_model.checkpoint.model.parameters())
    if _recipe_of(model)["senses"] in ("loss", "both"):
        tables.append(repana.senses(model, "streusle").results.assign(measure="predicted_sense_accuracy"))
    return pd.concat([*tables, pd.DataFrame(rows)], ignore_index=True).assign(parameters=parameters)


def _recipe_of(model: Path) -> dict[str, Any]:
    """Return the recipe keys with which a model was trained."""
    return dict(TrainingFolder(model).record()["recipe"])


def copying_rows(model: Path, texts: Texts) -> Iterator[dict[str, Any]]:
    """Yield the loss of the best rule that ignores context, which a masked model learns first."""
    with open_text_model(model) as text_model:
        tokenizer = text_model.checkpoint.tokenizer
        ids = (np.concatenate(tokenizer(part, verbose=False)["input_ids"]) for part in windows(texts.train))
        counts = 1 + np.bincount(np.concatenate(list(ids)), minlength=len(tokenizer))
        rule = partial(surprisals_without_context, counts / counts.sum(), tokenizer.mask_token_id)
        for row in _loss_rows(text_model, model, texts, rule):
            yield row | {"model": COPYING, "experiment": "masking", "seed": 0}


def surprisals_without_context(prior: np.ndarray, mask: int, inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each label's surprisal, given only its own input token and the frequencies `prior` of all tokens.

    A selected token that is not masked was kept or replaced at random with equal probability. Bayes' rule then says
    how far to trust a copy of it.
    """
    drawn = 1 / len(prior)
    if_visible = prior[labels] * ((inputs == labels) + drawn) / (prior[inputs] + drawn)
    return -np.log(np.where(inputs == mask, prior[labels], if_visible))


def _loss_rows(
    text_model: TextModel, model: Path, texts: Texts, rule: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
) -> Iterator[dict[str, Any]]:
    """Yield the loss on each corpus under each kind of mask: the model's, or that of a `rule` of inputs and labels.

    All arms are evaluated on the same masks, because their own training losses are not comparable.
    """
    tokenizer, limit = text_model.checkpoint.tokenizer, _recipe_of(model)["max_length"]
    objectives = {"": OBJECTIVES["lm"]}
    if not text_model.causal:
        spelling = Spelling(tokenizer)
        objectives = {", tokens": OBJECTIVES["mlm"], ", spans": Masker("span", spelling)}
        objectives[", PMI"] = Masker("pmi", spelling, texts.collocations)
    for name, sentences in (("books", texts.valid), ("wikitext-2", texts.wikipedia)):
        ids = [ids for ids in tokenizer(sentences, verbose=False)["input_ids"] if len(ids) <= limit]
        sentence_of_token = np.repeat(np.arange(len(ids)), [len(sentence) for sentence in ids])
        joined = passages(Examples.of(np.concatenate(ids), sentence_of_token), limit)
        order = np.random.default_rng(0).permutation(len(joined.lengths))
        examples = joined.take(order[joined.lengths[order].cumsum() <= 2 * texts.preset.tokens])
        examples = with_one_summary_token(examples, tokenizer)
        for masks, objective in objectives.items():
            batch = make_batch(objective, [examples], Noise(np.random.default_rng(0), Vocabulary.of(tokenizer)))
            inputs = [row[real].numpy() for row, real in zip(batch["input_ids"], batch["attention_mask"], strict=True)]
            positions = [np.flatnonzero(row != IGNORED) for row in batch["labels"].numpy()]
            labels = [row[indices] for row, indices in zip(batch["labels"].numpy(), positions, strict=True)]
            counts = np.array([len(indices) for indices in positions])
            if rule is None:
                totals = text_model.losses(inputs, positions, labels, f"Loss on {name}{masks}")
            else:
                totals = np.array(
                    [rule(ids[at], own).sum() for ids, at, own in zip(inputs, positions, labels, strict=True)]
                )
            means = totals / counts.clip(min=1)
            passage = np.arange(len(counts)).repeat(counts)
            yield mean_row(text_model, "loss", means[passage], passage, np.log(len(tokenizer)), name + masks)


def _related_pairs(sentences: list[str]) -> tuple[list[str], list[str]]:
    """Return up to 500 random sentences, and the nearest TF-IDF neighbour of each."""
    nearest = find_related(sentences, sentences, 1).rows[:, 0]
    chosen = np.random.default_rng(0).permutation(np.flatnonzero(nearest >= 0))[:500]
    return [sentences[row] for row in chosen], [sentences[row] for row in nearest[chosen]]


def tfidf_rows(texts: Texts) -> Iterator[dict[str, Any]]:
    """Yield the Spearman correlation of TF-IDF cosine with the pair scores, as a baseline."""
    for name, corpus in texts.scored_pairs.items():
        pairs, column = list(corpus.read()), next(field for field in corpus.fields if "score" in field)
        sides = [pair.text for pair in pairs], [pair.fields[second_side(corpus)] for pair in pairs]
        cosines = tfidf_pair_cosines(*sides)
        scores = np.array([pair.fields[column] for pair in pairs])
        groups = pd.factorize(np.array(sides[0]))[0] % jackknife.GROUPS
        replicates = jackknife.over_rows(spearman, groups, cosines, scores)
        numbers = jackknife.estimate(replicates)
        location = {
            "model": TFIDF,
            "stack": "encoder",
            "site": "final",
            "layer": 0,
            "seed": 0,
            "experiment": "examples",
        }
        yield location | {"measure": "spearman", "group": name, "chance": 0, "n": len(pairs)} | numbers
