"""Training the CCG supertagger once, and loading it from then on."""

from pathlib import Path

import torch

from repana._utils.errors import RepanaError, require_at_least
from repana._utils.progress import progress
from repana.corpus.catalogue import cache_folder
from repana.corpus.load import load_corpus
from repana.extraction.batching import windows
from repana.extraction.devices import pick_device
from repana.options import Folder
from repana.tagging.features import WordEncoder
from repana.tagging.scoring import score, supertags_of
from repana.tagging.supertagger import SUPERTAGGER, Supertagger
from repana.tagging.tagger import Tagger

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
        tagger = Supertagger.fit(words, torch.cat(features), supertags_of(training), seed)
        scores = {"train": corpora[0].name, "test": corpora[1].name, **score(tagger, training, testing)}
        tagger.save(folder, identity, scores)
    return folder


def load_supertagger(folder: Folder | None, device: str) -> Tagger:
    path = Path(folder).expanduser() if folder is not None else cache_folder() / "supertagger"
    if folder is None and not (SUPERTAGGER.holds(path) and "scores" in SUPERTAGGER.read(path)):
        train_supertagger(device=device, overwrite=True)
    tagger, scores = Supertagger.load(path, pick_device(device)), SUPERTAGGER.read(path)["scores"]
    return Tagger(tagger.tag, f"repana's supertagger, which is {scores['accuracy'][0]:.1%} right on {scores['test']}")
