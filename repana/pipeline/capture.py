"""From a checkpoint and a corpus to a store."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import torch
from torch import nn

from repana._utils.errors import RepanaError
from repana._utils.paths import output_folder
from repana._utils.workers import started
from repana.checkpoints.checkpoint import Checkpoint, CheckpointSource, label_of, load_checkpoint
from repana.checkpoints.hashes import hash_weights
from repana.corpus.load import CorpusSource
from repana.corpus.sentence import Corpus
from repana.extraction.capture import Capture
from repana.extraction.devices import evaluating, pick_device
from repana.extraction.inspection import inspect, refuse_unloaded_weights
from repana.extraction.network import Network
from repana.extraction.sampling import sample
from repana.extraction.tokenization.encoder import Encoder
from repana.options import Folder, InputOptions, check_names
from repana.pipeline.options import Inputs
from repana.store.pooling import parse_poolings
from repana.store.reader import STORE, Store
from repana.store.sites import choose_layers, parse_layers


def capture(
    checkpoint: CheckpointSource,
    corpus: CorpusSource | None = None,
    out: Folder | None = None,
    *,
    pool: str | Iterable[str] | None = None,
    overwrite: bool = False,
    **options: Unpack[InputOptions],
) -> Store:
    """Captures every layer's state of every token into the folder `out`, and opens it.

    `checkpoint` is `[LABEL=]NAME[@REVISION]`, or a live model with `tokenizer=`. `corpus` is a file, a catalogue name
    or strings. With `pool` ("mean", "cls", "last", or several), only sentence states are stored. The other options
    are those of the command line; see docs/python.md.
    """
    check_names(options, InputOptions)
    inputs, poolings = Inputs(**options), parse_poolings(pool)
    text = inputs.read(corpus)
    folder = output_folder(out, "states", [label_of(checkpoint)], text.name)
    STORE.check_usable(folder, overwrite)
    with (
        planned_capture(checkpoint, text, inputs, poolings) as job,
        started(inputs.workers, inputs.scheduler) as workers,
    ):
        return replace(job, workers=workers).write(folder, overwrite)


@contextmanager
def planned_capture(
    source: CheckpointSource, corpus: Corpus, inputs: Inputs, poolings: Sequence[str] = (), among_others: bool = False
) -> Iterator[Capture]:
    """Loads and inspects the model. It is ready to run inside the block, and a live one is as it was afterwards."""
    layers, device = parse_layers(inputs.layers), _device(source, inputs)
    checkpoint = _load(source, inputs, corpus.domain)
    corpus = _adapt_corpus(corpus, checkpoint)
    if corpus.chat and not checkpoint.tokenizer.chat_template:
        raise RepanaError(
            f"{checkpoint.name}: its tokenizer has no chat template, and {corpus.name} holds conversations. "
            "Name one that has with --tokenizer, such as the model's instruct version."
        )
    with evaluating(checkpoint.model, device):
        network = inspect(checkpoint, inputs.blocks, corpus.parallel)
        refuse_unloaded_weights(checkpoint, network)
        featurizer = checkpoint.featurizer
        encoder = featurizer.with_limit(inputs.max_length) if featurizer else Encoder.of(checkpoint, inputs.max_length)
        chosen_layers = choose_layers(layers, network.layers(), checkpoint.label, among_others)
        sampled = sample(corpus, encoder, inputs.max_tokens, inputs.seed)
        job = Capture(checkpoint, network, encoder, sampled, chosen_layers, list(poolings), inputs.store_dtype)
        if not isinstance(source, nn.Module) and (inputs.workers or inputs.scheduler):
            weights = job.identity["weights"]
            job = replace(
                job,
                reopen=partial(
                    _reopened, source, replace(inputs, target=None), corpus.domain, corpus.parallel, weights
                ),
            )
        yield job


@contextmanager
def _reopened(
    source: CheckpointSource, inputs: Inputs, domain: str, with_targets: bool, weights: str
) -> Iterator[Network]:
    """The same network on a worker, whose cache may hold another revision."""
    checkpoint = _load(source, inputs, domain)
    if hash_weights(checkpoint.model) != weights:
        raise RepanaError(f"{checkpoint.name}: a worker finds other weights. Name a revision, or a shared folder.")
    with evaluating(checkpoint.model, _device(source, inputs)):
        yield inspect(checkpoint, inputs.blocks, with_targets)


def _load(source: CheckpointSource, inputs: Inputs, domain: str) -> Checkpoint:
    trust: dict[str, Any] = {"trust_remote_code": inputs.trust_remote_code, "allow_pickle": inputs.allow_pickle}
    return load_checkpoint(source, inputs.tokenizer, placement=inputs.placement, domain=domain, **trust)


def _device(source: CheckpointSource, inputs: Inputs) -> torch.device | None:
    """A live model stays where its owner put it, unless a device is named, and a spread one where it was loaded."""
    stays = inputs.device_map or (isinstance(source, nn.Module) and inputs.device == "auto")
    return None if stays else pick_device(inputs.device)


def _adapt_corpus(corpus: Corpus, checkpoint: Checkpoint) -> Corpus:
    """Return the corpus as the model reads it, or raise an error if the two have different modalities."""
    modality = checkpoint.modality
    if (adapted := modality.adapt_corpus(corpus)) is None:
        raise RepanaError(
            f"{checkpoint.name}: reads {modality.name}, and {corpus.name} holds {corpus.domain}.",
            hint=modality.corpus_hint(corpus),
        )
    return adapted
