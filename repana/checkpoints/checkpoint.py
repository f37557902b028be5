"""A model with its tokenizer, from a name or from live objects."""

import json
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from repana._utils.errors import RepanaError
from repana._utils.files import existing
from repana.checkpoints import adapters, hashes
from repana.checkpoints.address import Address
from repana.checkpoints.loading import (
    AS_USUAL,
    SAFE_WEIGHTS,
    Loaded,
    Placement,
    load_model,
    load_processor,
    loading,
    quiet_transformers,
)
from repana.checkpoints.structure import config_of
from repana.corpus.sentence import Corpus
from repana.modalities import all_modalities, modality_of
from repana.modalities.base import Modality
from repana.modalities.featurizer import Featurizer

CheckpointSource = str | os.PathLike[str] | nn.Module


@dataclass(frozen=True)
class Checkpoint:
    label: str
    name: str
    model: nn.Module
    """The model, or its tower for `modality`."""
    tokenizer: Any
    """A tokenizer of transformers, or a `Featurizer`."""
    modality: Modality
    commit: str | None = None
    fresh_weights: tuple[str, ...] = ()
    unplaced_weights: tuple[str, ...] = ()
    load_as: Callable[[str], Loaded] | None = None
    """Loads the same files as another class of transformers, such as one with a head. A live model has no files."""

    @property
    def domain(self) -> str:
        return self.modality.name

    @property
    def featurizer(self) -> Featurizer | None:
        """What builds the model's inputs, or None if they are token ids."""
        return self.tokenizer if isinstance(self.tokenizer, Featurizer) else None

    def hashes(self) -> dict[str, str]:
        return {
            "weights": hashes.hash_weights(self.model),
            "configuration": hashes.hash_configuration(self.model),
            "tokenizer": hashes.hash_tokenizer(self.tokenizer),
        }


def label_of(source: CheckpointSource) -> str:
    if isinstance(source, nn.Module):
        return Path(getattr(source, "name_or_path", "")).name or type(source).__name__
    if not isinstance(source, str | os.PathLike):
        raise RepanaError(f"The checkpoint is a {type(source).__name__}. Pass a name, a folder or a torch.nn.Module.")
    return Address.parse(source).label


def check_reachable(source: CheckpointSource, tokenizer: Any, allow_pickle: bool) -> str | None:
    """Fails as loading would on a wrong name or missing files, without loading. Returns a hub model's commit."""
    if isinstance(source, nn.Module):
        if tokenizer is None and (modality := modality_of(source)).needs_processor(source):
            raise RepanaError(f"A live model needs its {modality.processor_name}.", hint="Pass tokenizer=.")
        return None
    address = Address.parse(source)
    with quiet_transformers():
        config_file = _config_file(address)
        if adapter := adapters.find(address):
            adapter.check(allow_pickle)
            try:
                check_reachable(adapter.base_source, tokenizer, allow_pickle)
            except RepanaError as error:
                raise RepanaError(f"{adapter.config_file}, base_model_name_or_path: {error}") from None
        elif not allow_pickle:
            _require_safetensors(address)
    return None if existing(address.name) else config_file.parent.name


def load_checkpoint(
    source: CheckpointSource,
    tokenizer: Any = None,
    *,
    trust_remote_code: bool = False,
    allow_pickle: bool = False,
    placement: Placement = AS_USUAL,
    domain: str | None = None,
) -> Checkpoint:
    """Load a model and its processor. Of a model with several towers, take the one for the modality `domain`."""
    commit = check_reachable(source, tokenizer, allow_pickle)
    if isinstance(source, nn.Module):
        if placement != AS_USUAL:
            raise RepanaError("dtype and device_map say how to load files, and this model is live. Drop them.")
        name = getattr(source, "name_or_path", "") or type(source).__name__
        return Checkpoint(
            label_of(source), name, *_tower_and_processor(source, domain, tokenizer, None, trust_remote_code)
        )

    address = home = Address.parse(source)
    if adapter := adapters.find(address):
        loaded, load_as = adapter.load_body(trust_remote_code, placement), lambda _: adapter.load(trust_remote_code)
        home = address if address.file("tokenizer.json", "tokenizer_config.json") else adapter.base
    else:
        loaded = load_model(address, None, trust_remote_code=trust_remote_code, **asdict(placement))
        # In the files' own type, the weights are mapped into memory and not copied.
        load_as = partial(load_model, address, dtype="auto", trust_remote_code=trust_remote_code)
    if placement.device_map and any(weight.is_meta for weight in loaded.model.parameters()):
        raise RepanaError(f"{address.name}: does not fit in the devices' memory. Pass --dtype bfloat16, or use more.")
    parts = _tower_and_processor(loaded.model, domain, tokenizer, home, trust_remote_code)
    return Checkpoint(address.label, address.name, *parts, commit, loaded.fresh, loaded.unplaced, load_as)


def adapt_corpus(source: Any, corpus: Corpus) -> Corpus:
    """Return the corpus as a model will read it, such as strings as molecules, without loading the model.

    The corpus is unchanged if it needs no conversion or allows none, and if `source` is a store.
    """
    config = _raw_config(source)
    for modality in all_modalities().values():
        if modality.recognizes_config(config):
            return modality.adapt_corpus(corpus) or corpus
    return corpus


def reads_molecules(source: Any) -> bool:
    return all_modalities()["molecules"].recognizes_config(_raw_config(source))


def _raw_config(source: Any) -> dict[str, Any]:
    """Return the content of a checkpoint's `config.json`, or that of a live model's configuration."""
    if not isinstance(source, str | os.PathLike):
        return config.to_dict() if (config := config_of(source)) else {}
    address = Address.parse(source)
    with quiet_transformers(), loading(address.name, "model"):
        return dict(json.loads(_config_file(address).read_bytes()))


def _tower_and_processor(
    model: nn.Module, domain: str | None, processor: Any, home: Address | None, trust_remote_code: bool
) -> tuple[nn.Module, Any, Modality]:
    """Return the part of the model to run, its tokenizer or featurizer, and their modality.

    `processor` is an object or a name that the user gave. Without it, the processor is loaded from `home`.
    """
    modality = modality_of(model, domain)
    tower = modality.find_tower(model)
    tower = model if tower is None else tower
    if not modality.needs_processor(tower):
        processor = None
    elif isinstance(processor, str | os.PathLike):
        processor = load_processor(modality, os.fspath(processor), trust_remote_code=trust_remote_code)
    elif processor is None and home is not None:
        processor = load_processor(modality, home.name, revision=home.revision, trust_remote_code=trust_remote_code)
    return tower, modality.wrap_processor(processor, tower), modality


def _config_file(address: Address) -> Path:
    if folder := existing(address.name):
        if folder.is_dir() and (found := address.file("config.json", adapters.CONFIG)):
            return found
        fix = "For its checkpoint-* folders, use repana compare --series" if any(folder.glob("checkpoint-*")) else ""
        raise RepanaError(
            f"{address.name}: not a folder with a config.json. {fix or 'Give one from save_pretrained()'}."
        )
    try:
        if found := address.file("config.json", adapters.CONFIG):
            return found
        raise FileNotFoundError(address.name)
    except Exception as error:
        at = f" at revision {address.revision}" if address.revision else ""
        raise RepanaError(
            f"{address.name}: no such folder, and the hub gave no model of that name{at}. "
            "Check the spelling and the network, and log in (hf auth login) if it is private."
        ) from error


def _require_safetensors(address: Address) -> None:
    with loading(address.name, "weights"):
        if address.file(*SAFE_WEIGHTS):
            return
    raise RepanaError(
        f"{address.name}: found no model.safetensors. If its weights are a pickle (pytorch_model.bin), "
        "save them as safetensors, or pass --allow-pickle, in a command that has it, for torch's tensors-only loader."
    )
