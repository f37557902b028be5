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
from repana.corpus.readers.molecules import as_molecules
from repana.corpus.sentence import Corpus
from repana.extraction.capture import Capture
from repana.extraction.devices import evaluating, pick_device
from repana.extraction.inspection import inspect, refuse_unloaded_weights
from repana.extraction.network import Network
from repana.extraction.sampling import sample
from repana.extraction.tokenization.encoder import Encoder
from repana.modalities.feeds import Feed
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
    checkpoint = _load(source, inputs)
    corpus = _suited(corpus, checkpoint)
    if corpus.chat and not checkpoint.tokenizer.chat_template:
        raise RepanaError(
            f"{checkpoint.name}: its tokenizer has no chat template, and {corpus.name} holds conversations. "
            "Name one that has with --tokenizer, such as the model's instruct version."
        )
    with evaluating(checkpoint.model, device):
        network = inspect(checkpoint, inputs.blocks, corpus.parallel)
        refuse_unloaded_weights(checkpoint, network)
        fed = isinstance(checkpoint.tokenizer, Feed)
        encoder = checkpoint.tokenizer if fed else Encoder.of(checkpoint, inputs.max_length)
        chosen_layers = choose_layers(layers, network.layers(), checkpoint.label, among_others)
        sampled = sample(corpus, encoder, inputs.max_tokens, inputs.seed)
        job = Capture(checkpoint, network, encoder, sampled, chosen_layers, list(poolings), inputs.store_dtype)
        if not isinstance(source, nn.Module) and (inputs.workers or inputs.scheduler):
            weights = job.identity["weights"]
            job = replace(
                job, reopen=partial(_reopened, source, replace(inputs, target=None), corpus.parallel, weights)
            )
        yield job


@contextmanager
def _reopened(source: CheckpointSource, inputs: Inputs, with_targets: bool, weights: str) -> Iterator[Network]:
    """The same network on a worker, whose cache may hold another revision."""
    checkpoint = _load(source, inputs)
    if hash_weights(checkpoint.model) != weights:
        raise RepanaError(f"{checkpoint.name}: a worker finds other weights. Name a revision, or a shared folder.")
    with evaluating(checkpoint.model, _device(source, inputs)):
        yield inspect(checkpoint, inputs.blocks, with_targets)


def _load(source: CheckpointSource, inputs: Inputs) -> Checkpoint:
    trust: dict[str, Any] = {"trust_remote_code": inputs.trust_remote_code, "allow_pickle": inputs.allow_pickle}
    return load_checkpoint(source, inputs.tokenizer, placement=inputs.placement, **trust)


def _device(source: CheckpointSource, inputs: Inputs) -> torch.device | None:
    """A live model stays where its owner put it, unless a device is named, and a spread one where it was loaded."""
    stays = inputs.device_map or (isinstance(source, nn.Module) and inputs.device == "auto")
    return None if stays else pick_device(inputs.device)


def _suited(corpus: Corpus, checkpoint: Checkpoint) -> Corpus:
    if (corpus.domain == "images") != (checkpoint.domain == "images"):
        fix = "Give --corpus a folder of images" if checkpoint.domain == "images" else "Choose a model of images"
        raise RepanaError(
            f"{checkpoint.name}: reads {checkpoint.domain}, and {corpus.name} holds {corpus.domain}. {fix}."
        )
    return as_molecules(corpus) if checkpoint.domain == "molecules" else corpus
