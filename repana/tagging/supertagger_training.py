"""Train the CCG supertagger on first use, and load it from the cache afterwards."""

from pathlib import Path
from typing import Unpack

import torch

from repana._utils.errors import RepanaError
from repana._utils.progress import progress
from repana.corpus.catalogue import cache_folder
from repana.corpus.load import load_corpus
from repana.extraction.batching import windows
from repana.extraction.devices import pick_device
from repana.options import Folder, resolve
from repana.options.commands import SupertaggerOptions
from repana.tagging.features import WordEncoder
from repana.tagging.scoring import score, supertags_of
from repana.tagging.supertagger import SUPERTAGGER, Supertagger
from repana.tagging.tagger import Tagger


def train_supertagger(out: Folder | None = None, **options: Unpack[SupertaggerOptions]) -> Path:
    """Train and evaluate a supertagger, unless the folder already holds the same one. Return the folder."""
    settings = resolve(options, SupertaggerOptions)
    encoder, seed, overwrite = settings["encoder"], settings["seed"], settings["overwrite"]
    folder = Path(out).expanduser() if out is not None else cache_folder() / "supertagger"
    SUPERTAGGER.check_usable(folder, overwrite)
    corpora = [load_corpus(source) for source in (settings["train"], settings["test"])]
    for corpus in corpora:
        if "ccg" not in corpus.tags:
            raise RepanaError(f"{corpus.name}: has no CCG supertags.", hint="Use pmb-ccg, or a CCGbank file.")
    identity = {"encoder": encoder, "train": corpora[0].sha256, "test": corpora[1].sha256, "seed": seed}
    if "scores" in (SUPERTAGGER.resume(folder, identity, overwrite) or ()):
        return folder
    word_encoder = WordEncoder.load(encoder, pick_device(settings["device"]))
    with SUPERTAGGER.claim(folder, identity, overwrite):
        training, testing = (list(corpus.read()) for corpus in corpora)
        with progress("Encoding for the supertagger", len(training)) as advance:
            features = []
            for window in windows(training):
                features.append(word_encoder.encode(window))
                advance(len(window))
        tagger = Supertagger.fit(word_encoder, torch.cat(features), supertags_of(training), seed)
        scores = {"train": corpora[0].name, "test": corpora[1].name, **score(tagger, training, testing)}
        tagger.save(folder, identity, scores)
    return folder


def load_supertagger(folder: Folder | None, device: str) -> Tagger:
    """Load the supertagger in `folder`, or else the cached default one, training it first if necessary."""
    path = Path(folder).expanduser() if folder is not None else cache_folder() / "supertagger"
    if folder is None and not (SUPERTAGGER.holds(path) and "scores" in SUPERTAGGER.read(path)):
        train_supertagger(device=device, overwrite=True)
    tagger, scores = Supertagger.load(path, pick_device(device)), SUPERTAGGER.read(path)["scores"]
    return Tagger(
        tagger.tag, f"repana's supertagger, which is {scores['accuracy'][0]:.1%} accurate on {scores['test']}"
    )
