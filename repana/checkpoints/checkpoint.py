"""Load a model with its tokenizer or processor, from a name or from live objects."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from repana._utils.errors import RepanaError, option
from repana._utils.files import existing
from repana.checkpoints import adapters, hashes
from repana.checkpoints.address import Address
from repana.checkpoints.embedder import Embedder, add_lower_casing, is_live_embedder, load_embedder, split_live_embedder
from repana.checkpoints.embedder_settings import EmbedderSettings, locate_transformer
from repana.checkpoints.failures import explaining_failures
from repana.checkpoints.loading import DEFAULT_PLACEMENT, SAFE_WEIGHTS, Loaded, Placement, load_model, load_processor
from repana.checkpoints.model_classes import note_on_tokenizer_code
from repana.checkpoints.structure import config_of
from repana.corpus.sentence import Corpus
from repana.modalities import all_modalities, modality_of
from repana.modalities.base import Modality
from repana.modalities.featurizer import Featurizer

CheckpointSource = str | os.PathLike[str] | nn.Module


@dataclass(frozen=True)
class Checkpoint:
    """A loaded model, what prepares its inputs, and where it came from."""

    label: str
    name: str
    model: nn.Module
    """The model, or its tower for `modality`."""
    tokenizer: Any
    """A tokenizer of transformers, or a `Featurizer`."""
    modality: Modality
    commit: str | None = None
    """The commit on the hub, if it came from there."""
    fresh_weights: tuple[str, ...] = ()
    """Weights that the files lack, and that are therefore random."""
    unexpected_weights: tuple[str, ...] = ()
    """Weights in the files for which the model has no place."""
    load_as: Callable[[str], Loaded] | None = None
    """Loads the same files with another class of transformers, such as one with a head. None for a live model."""
    notes: tuple[str, ...] = ()
    """What the user should know about how it was loaded."""
    embedder: Embedder | None = None
    """The settings and further modules of a sentence-transformers model."""

    @property
    def domain(self) -> str:
        """The name of the modality."""
        return self.modality.name

    @property
    def featurizer(self) -> Featurizer | None:
        """What builds the model's inputs, or None if they are token ids."""
        return self.tokenizer if isinstance(self.tokenizer, Featurizer) else None

    def hashes(self) -> dict[str, str]:
        """Return the hashes by which a store recognizes this model."""
        return {
            "weights": hashes.hash_weights(self.model),
            "configuration": hashes.hash_configuration(self.model),
            "tokenizer": hashes.hash_tokenizer(self.tokenizer),
        }


def label_of(source: CheckpointSource) -> str:
    """Return what tables and figures call a checkpoint."""
    if isinstance(source, nn.Module):
        return Path(getattr(source, "name_or_path", "")).name or type(source).__name__
    if not isinstance(source, str | os.PathLike):
        raise RepanaError(
            f"The checkpoint is a {type(source).__name__}.", hint="Pass a name, a folder or a torch.nn.Module."
        )
    return Address.parse(source).label


def check_reachable(source: CheckpointSource, tokenizer: Any, allow_pickle: bool) -> str | None:
    """Check that a checkpoint's files exist and may be read, without loading it. Return its commit on the hub."""
    if isinstance(source, nn.Module):
        needs_tokenizer = tokenizer is None and not is_live_embedder(source)
        if needs_tokenizer and (modality := modality_of(source)).needs_processor(source):
            raise RepanaError(f"A live model needs its {modality.processor_name}.", hint="Pass tokenizer=.")
        return None
    address = locate_transformer(Address.parse(source))
    config_file = _config_file(address)
    if adapter := adapters.find(address):
        adapter.check(allow_pickle)
        try:
            check_reachable(adapter.base_source, tokenizer, allow_pickle)
        except RepanaError as error:
            raise RepanaError(f"{adapter.config_file}, base_model_name_or_path: {error.message}", error.hint) from None
    elif not allow_pickle and not address.file(*SAFE_WEIGHTS, required=True):
        raise RepanaError(
            f"{address.name}: found no model.safetensors.",
            hint="If its weights are a pickle (pytorch_model.bin), save them as safetensors, or pass "
            f"{option('allow_pickle', True)}, where available, to read them with torch's tensors-only loader.",
        )
    # The hub's cache keeps each commit's files in a folder of that name.
    return None if existing(address.name) else config_file.parents[len(Path(address.subfolder).parts)].name


def load_checkpoint(
    source: CheckpointSource,
    tokenizer: Any = None,
    *,
    trust_remote_code: bool = False,
    allow_pickle: bool = False,
    placement: Placement = DEFAULT_PLACEMENT,
    domain: str | None = None,
) -> Checkpoint:
    """Load a model, without its head where possible, and its tokenizer or processor.

    Args:
        source: `[LABEL=]NAME[@REVISION]`, or a live model.
        tokenizer: A tokenizer or processor, or its name. By default, the checkpoint's own.
        trust_remote_code: Whether the checkpoint's own code may run.
        allow_pickle: Whether weights may be read from a pickle.
        placement: The type and devices for the weights.
        domain: The corpus's modality, which selects a tower of a model that has several.
    """
    commit = check_reachable(source, tokenizer, allow_pickle)
    if isinstance(source, nn.Module):
        if placement != DEFAULT_PLACEMENT:
            raise RepanaError("dtype and device_map say how to load files, and this model is live.", "Leave them out.")
        return _live_checkpoint(source, tokenizer, domain, trust_remote_code)

    embedder = load_embedder(Address.parse(source), trust_remote_code, allow_pickle)
    settings = embedder.settings if embedder else EmbedderSettings()
    address = processor_address = locate_transformer(Address.parse(source))
    if adapter := adapters.find(address):
        loaded, load_as = adapter.load_body(trust_remote_code, placement), lambda _: adapter.load(trust_remote_code)
        if not address.file("tokenizer.json", "tokenizer_config.json"):
            processor_address = adapter.base
    else:
        changes = {**settings.config_changes, **asdict(placement)}
        loaded = load_model(address, None, trust_remote_code=trust_remote_code, **changes)
        # In the files' own type, the weights are memory-mapped and not copied.
        load_as = partial(load_model, address, dtype="auto", trust_remote_code=trust_remote_code)
    tower, processor, modality = _tower_and_processor(
        loaded.model, domain, tokenizer, processor_address, trust_remote_code, settings.tokenizer_options
    )
    if settings.lower_case and tokenizer is None and modality.has_words:
        add_lower_casing(processor)
    loaded = loaded.restricted_to(tower)
    return Checkpoint(
        address.label,
        address.name,
        tower,
        processor,
        modality,
        commit,
        loaded.fresh,
        loaded.unexpected,
        load_as,
        loaded.notes + (() if trust_remote_code else note_on_tokenizer_code(processor)),
        embedder,
    )


def _live_checkpoint(model: nn.Module, tokenizer: Any, domain: str | None, trust_remote_code: bool) -> Checkpoint:
    """Wrap a live model. A `SentenceTransformer` gives its Transformer, and its own tokenizer by default."""
    label, embedder = label_of(model), None
    if is_live_embedder(model):
        model, own_tokenizer, embedder = split_live_embedder(model)
        tokenizer = own_tokenizer if tokenizer is None else tokenizer
    name = getattr(model, "name_or_path", "") or type(model).__name__
    parts = _tower_and_processor(model, domain, tokenizer, None, trust_remote_code, {})
    return Checkpoint(label, name, *parts, embedder=embedder)


def adapt_corpus(source: Any, corpus: Corpus) -> Corpus:
    """Return the corpus as a model will read it, such as strings as molecules, without loading the model.

    The corpus is unchanged if it needs no conversion or allows none, and if `source` is a store.
    """
    config = _raw_config(source)
    for modality in all_modalities().values():
        if modality.recognizes_config(config):
            return modality.adapt_corpus(corpus) or corpus
    return corpus


def _raw_config(source: Any) -> dict[str, Any]:
    """Return the content of a checkpoint's `config.json`, or that of a live model's configuration."""
    if not isinstance(source, str | os.PathLike):
        return config.to_dict() if (config := config_of(source)) else {}
    address = locate_transformer(Address.parse(source))
    with explaining_failures(address.name, "model"):
        return dict(json.loads(_config_file(address).read_bytes()))


def _tower_and_processor(
    model: nn.Module,
    domain: str | None,
    processor: Any,
    address: Address | None,
    trust_remote_code: bool,
    options: Mapping[str, Any],
) -> tuple[nn.Module, Any, Modality]:
    """Return the part of the model to run, its tokenizer or featurizer, and their modality.

    `processor` is an object or a name that the user gave. Without it, the processor is loaded from `address`, with
    `options`.
    """
    modality = modality_of(model, domain)
    tower = modality.find_tower(model)
    tower = model if tower is None else tower
    if not modality.needs_processor(tower):
        processor = None
    elif isinstance(processor, str | os.PathLike):
        processor = load_processor(modality, os.fspath(processor), trust_remote_code=trust_remote_code)
    elif processor is None and address is not None:
        processor = load_processor(
            modality, address.name, **address.location, **options, trust_remote_code=trust_remote_code
        )
    return tower, modality.wrap_processor(processor, tower), modality


def _config_file(address: Address) -> Path:
    """Return the path of a model's or adapter's configuration, or explain why there is none."""
    if path := address.file("config.json", adapters.CONFIG, required=True):
        return path
    folder = existing(address.name)
    if folder is None:
        raise RepanaError(f"{address.name}: the repository has no config.json.", "Choose a model for transformers.")
    if any(folder.glob("checkpoint-*")):
        hint = "For its checkpoint-* folders, use repana compare with " + option("series", True) + "."
    else:
        hint = "Give one from save_pretrained()."
    raise RepanaError(f"{address.name}: not a folder with a config.json.", hint)
