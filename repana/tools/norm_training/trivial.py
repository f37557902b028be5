"""The task score that needs no trained model. Variants that do not beat it say little about their norms."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from repana._utils.errors import option
from repana.corpus.media.images import picture_of
from repana.corpus.sentence import Corpus
from repana.measures import jackknife
from repana.measures.probing import SHRINKAGE, Probe, accuracy, spearman
from repana.models.images import ImageConfig
from repana.pipeline.columns import CorpusColumns
from repana.pipeline.options import Settings
from repana.results.numbers import number
from repana.studies.common.sentences import pair_column, score_columns
from repana.studies.rows import Row
from repana.tools.norm_training.trial import Trial
from repana.training.data.retrieval import tfidf_pair_cosines

_MAX_PIXEL_VALUES = 1024  # larger images are shrunk, since the probe's cost grows with the cube of this


class Trivial(NamedTuple):
    """A trivial method, and its score."""

    name: str
    value: float

    def columns(self) -> Row:
        """Return the columns that carry it in the rows of the task score."""
        return {"trivial": self.value, "trivial_method": self.name}

    def warnings(self, score: Row) -> list[str]:
        """Return a warning unless a variant's task score is better."""
        lead = (score["value"] - self.value) * (-1 if score["measure"] == "absolute_error" else 1)
        if lead > 0:
            return []
        return [
            f"its task score of {number(score['value'])} does not beat {self.name}, at {number(self.value)}, so it "
            f"says little about the norm. Raise {option('steps')}, or train on more data."
        ]


def trivial_score(trial: Trial, score: Row) -> Trivial:
    """Score the domain's trivial method on the evaluation data. `score` is a trained model's result row."""
    if trial.judges:
        return Trivial("TF-IDF", float(np.mean([_tfidf_correlation(corpus) for corpus in trial.judged_on])))
    if score["measure"] == "accuracy":
        return Trivial("raw pixels", _pixel_accuracy(trial, score["n"]))
    return Trivial("a constant prediction", score["chance"])


def _tfidf_correlation(corpus: Corpus) -> float:
    """Return the Spearman correlation between the pairs' TF-IDF cosines and their scores."""
    columns = CorpusColumns.of_corpus(corpus).of_sentences
    names = pair_column(columns, Settings()) or "", score_columns(columns, Settings())[0]
    pairs = pd.DataFrame([(pair.text, *map(pair.fields.get, names)) for pair in corpus.read()]).dropna()
    return spearman(tfidf_pair_cosines(list(pairs[0]), list(pairs[1].map(str))), pairs[2].to_numpy(float))


def _pixel_accuracy(trial: Trial, count: int) -> float:
    """Return the accuracy of the models' probe on the pixels of `count` labelled evaluation images."""
    (corpus,), config = trial.judged_on, ImageConfig.from_pretrained(trial.baseline.recipe.out)
    labelled = [example for example in corpus.read() if example.fields.get(corpus.label or "") is not None]
    examples = [labelled[index] for index in np.random.default_rng(0).permutation(len(labelled))[:count]]
    side = min(config.image_size, math.isqrt(_MAX_PIXEL_VALUES // config.num_channels))
    pixels = np.stack([picture_of(example).pixels(side, config.num_channels).ravel() for example in examples])
    truth = pd.factorize(pd.Series([example.fields[corpus.label or ""] for example in examples]))[0]
    folds = np.arange(len(truth)) % jackknife.GROUPS
    probe = Probe(torch.from_numpy(pixels).float(), folds, max(SHRINKAGE, pixels.shape[1] / len(pixels)))
    return accuracy(probe.predict(truth), truth)
