"""Training the CCG supertagger once, and loading it from then on."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from repana.corpus.catalogue import cache_folder
from repana.corpus.load import load_corpus
from repana.corpus.sentence import Sentence
from repana.errors import RepanaError, require_at_least
from repana.measures import jackknife
from repana.progress import progress
from repana.states.devices import pick_device
from repana.states.encoding import windows
from repana.tagging.features import WordEncoder
from repana.tagging.supertagger import SUPERTAGGER, Supertagger
from repana.tagging.tagger import Tagger
from repana.workflows.options import Folder

ENCODER = "distilbert/distilbert-base-uncased"


def train_supertagger(
    out: Folder | None = None,
    *,
    encoder: str = ENCODER,
    train: str = "pmb-ccg:train",
    test: str = "pmb-ccg:test",
    device: str = "auto",
    seed: int = 0,
    overwrite: bool = False,
) -> Path:
    """Trains a head on a frozen encoder and scores it, unless the folder holds that supertagger already."""
    require_at_least(0, seed=seed)
    folder = Path(out).expanduser() if out is not None else cache_folder() / "supertagger"
    SUPERTAGGER.check_usable(folder, overwrite)
    corpora = [load_corpus(source) for source in (train, test)]
    for corpus in corpora:
        if "ccg" not in corpus.tags:
            raise RepanaError(f"{corpus.name}: has no CCG supertags. Use pmb-ccg, or a CCGbank file.")
    identity = {"encoder": encoder, "train": corpora[0].sha256, "test": corpora[1].sha256, "seed": seed}
    if "scores" in (SUPERTAGGER.resume(folder, identity, overwrite) or ()):
        return folder
    words = WordEncoder.load(encoder, pick_device(device))
    with SUPERTAGGER.claim(folder, identity, overwrite):
        training, testing = (list(corpus.read()) for corpus in corpora)
        with progress("Encoding for the supertagger", len(training)) as advance:
            features = []
            for window in windows(training):
                features.append(words.encode(window))
                advance(len(window))
        tagger = Supertagger.fit(words, torch.cat(features), _supertags(training), seed)
        scores = {"train": corpora[0].name, "test": corpora[1].name, **_score(tagger, training, testing)}
        tagger.save(folder, identity, scores)
    return folder


def load_supertagger(folder: Folder | None, device: str) -> Tagger:
    path = Path(folder).expanduser() if folder is not None else cache_folder() / "supertagger"
    if folder is None and not (SUPERTAGGER.holds(path) and "scores" in SUPERTAGGER.read(path)):
        train_supertagger(device=device, overwrite=True)
    tagger, scores = Supertagger.load(path, pick_device(device)), SUPERTAGGER.read(path)["scores"]
    return Tagger(tagger.tag, f"repana's supertagger, which is {scores['accuracy'][0]:.1%} right on {scores['test']}")


def _score(tagger: Supertagger, training: Sequence[Sentence], testing: Sequence[Sentence]) -> dict[str, Any]:
    """Accuracy with its interval, beside giving each word its commonest tag in training."""
    seen: dict[str, Counter[str | None]] = defaultdict(Counter)
    for form, tag in zip(_forms(training), _supertags(training), strict=True):
        seen[form][tag] += 1
    anywhere = Counter(_supertags(training))
    guesses = {
        "accuracy": [tag for window in windows(testing) for tags in tagger.tag(window) for tag in tags],
        "baseline": [seen.get(form, anywhere).most_common(1)[0][0] for form in _forms(testing)],
    }
    truth = np.array(_supertags(testing), dtype=object)
    known = np.array([tag is not None for tag in truth])
    groups = np.array([number % jackknife.GROUPS for number, one in enumerate(testing) for _ in one.words or ()])[known]
    scores: dict[str, Any] = {"words": int(known.sum())}
    for name, tags in guesses.items():
        replicates = jackknife.over_rows(np.mean, groups, (np.array(tags, dtype=object) == truth)[known])
        scores[name] = [float(replicates[0]), *jackknife.interval(replicates)]
    return scores


def _forms(sentences: Sequence[Sentence]) -> list[str]:
    return [form.casefold() for sentence in sentences for form in sentence.forms]


def _supertags(sentences: Sequence[Sentence]) -> list[str | None]:
    return [word.tags.get("ccg") for sentence in sentences for word in sentence.words or ()]
