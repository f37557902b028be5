"""Load and inspect a checkpoint, sample the corpus, and capture the states into a store."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import torch
from torch import nn

from repana._utils.errors import RepanaError, option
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
from repana.extraction.sublayers import find_sites
from repana.extraction.tokenization.conditioning import choose_conditioning
from repana.extraction.tokenization.encoder import Encoder
from repana.modalities.featurizer import Featurizer
from repana.options import Folder, InputOptions, check_names, declarations
from repana.options.groups import LanguageOptions
from repana.pipeline.options import Inputs
from repana.store.manifest import STORE
from repana.store.pooling import parse_poolings
from repana.store.reader import Store
from repana.store.sites import choose_layers, choose_sites, parse_layers


def capture(
    checkpoint: CheckpointSource,
    corpus: CorpusSource | None = None,
    out: Folder | None = None,
    *,
    pool: str | Iterable[str] | None = None,
    overwrite: bool = False,
    **options: Unpack[InputOptions],
) -> Store:
    """Capture hidden states into the folder `out`, and open the store. `repana.capture` documents the arguments."""
    check_names(options, InputOptions)
    inputs, poolings = Inputs(**options), parse_poolings(pool)
    examples = inputs.read(corpus)
    folder = output_folder(out, "states", [label_of(checkpoint)], examples.name)
    STORE.check_usable(folder, overwrite)
    with (
        planned_capture(checkpoint, examples, inputs, poolings) as job,
        started(inputs.workers, inputs.scheduler) as workers,
    ):
        return replace(job, workers=workers).write(folder, overwrite)


@contextmanager
def planned_capture(
    source: CheckpointSource,
    corpus: Corpus,
    inputs: Inputs,
    poolings: Sequence[str] = (),
    among_others: bool = False,
) -> Iterator[Capture]:
    """Yield a capture that is ready to run. A live model is restored to its earlier state when the block ends.

    Args:
        source: The checkpoint's name or folder, or a live model.
        corpus: The whole corpus, which is sampled here.
        inputs: The options for loading and capture.
        poolings: The poolings to store instead of token states.
        among_others: Whether other models are being compared, so that this one may lack some of the chosen layers.
    """
    layers, device = parse_layers(inputs.layers), _target_device(source, inputs)
    checkpoint = _load(source, inputs, corpus.domain)
    corpus = _adapt_corpus(corpus, checkpoint)
    if corpus.chat and not checkpoint.tokenizer.chat_template:
        raise RepanaError(
            f"{checkpoint.name}: its tokenizer has no chat template, and {corpus.name} holds conversations.",
            hint=f"Name a tokenizer that has one with {option('tokenizer')}, such as the model's instruct version.",
        )
    with evaluating(checkpoint.model, device, move_back=isinstance(source, nn.Module)):
        network = inspect(checkpoint, inputs.blocks, corpus.parallel)
        refuse_unloaded_weights(checkpoint, network)
        network = find_sites(checkpoint, network, inputs.sites)
        encoder = _choose_encoder(checkpoint, corpus, inputs)
        chosen_layers = choose_layers(layers, network.layers(), checkpoint.label, among_others)
        sites = choose_sites(inputs.sites, chosen_layers, network.sites(), checkpoint.label)
        sampled = sample(corpus, encoder, inputs.max_tokens, inputs.seed, inputs.context)
        job = Capture(checkpoint, network, encoder, sampled, sites, list(poolings), inputs.store_dtype)
        if not isinstance(source, nn.Module) and (inputs.workers or inputs.scheduler):
            worker_inputs, weights = inputs.updated(target=None), job.identity["weights"]
            reopen = partial(_load_on_worker, source, worker_inputs, corpus.domain, corpus.parallel, weights)
            job = replace(job, reopen=reopen)
        yield job


@contextmanager
def _load_on_worker(
    source: CheckpointSource, inputs: Inputs, domain: str, with_targets: bool, weights: str, kinds: Sequence[str]
) -> Iterator[Network]:
    """Load the network again on a worker, and check its weights, since the worker's cache may hold another revision."""
    checkpoint = _load(source, inputs, domain)
    if hash_weights(checkpoint.model) != weights:
        raise RepanaError(f"{checkpoint.name}: a worker finds other weights.", "Name a revision, or a shared folder.")
    with evaluating(checkpoint.model, _target_device(source, inputs), move_back=False):
        yield find_sites(checkpoint, inspect(checkpoint, inputs.blocks, with_targets), kinds)


def _load(source: CheckpointSource, inputs: Inputs, domain: str) -> Checkpoint:
    """Load the checkpoint, taking its tower for the modality `domain` if it has several."""
    trust: dict[str, Any] = {"trust_remote_code": inputs.trust_remote_code, "allow_pickle": inputs.allow_pickle}
    return load_checkpoint(source, inputs.tokenizer, placement=inputs.placement, domain=domain, **trust)


def _choose_encoder(checkpoint: Checkpoint, corpus: Corpus, inputs: Inputs) -> Encoder | Featurizer:
    """Return what splits the examples into tokens. For text, it also adds the language codes and the prefix."""
    requested = {name: getattr(inputs, name) for name in declarations(LanguageOptions)}
    if checkpoint.featurizer is None:
        return Encoder.of(checkpoint, inputs.max_length, choose_conditioning(checkpoint, corpus, **requested))
    if given := [option(name) for name, value in requested.items() if value]:
        raise RepanaError(
            f"{given[0]}: applies to text, and {checkpoint.name} reads {checkpoint.domain}.", "Remove it."
        )
    return checkpoint.featurizer.with_limit(inputs.max_length)


def _target_device(source: CheckpointSource, inputs: Inputs) -> torch.device | None:
    """Return the device to move the model to, or None for a live or dispatched model that should stay where it is."""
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
