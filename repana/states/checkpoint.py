"""A model with its tokenizer, from a name or from live objects."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from repana.errors import RepanaError, first_line
from repana.files import existing
from repana.states.structure import config_of

CheckpointSource = str | os.PathLike[str] | nn.Module


@dataclass(frozen=True)
class Address:
    """`[LABEL=]NAME[@REVISION]`."""

    label: str
    name: str
    revision: str | None
    labelled: bool
    """Whether the label is the user's own."""

    @classmethod
    def parse(cls, source: str | os.PathLike[str]) -> "Address":
        label, name, revision = "", os.fspath(source), ""
        # A folder's own name may hold = or @, as in `lr=0.1`.
        if not existing(name) and "=" in name:
            label, name = name.split("=", 1)
        if not existing(name) and "@" in name:
            name, revision = name.rsplit("@", 1)
        if folder := existing(name):
            return cls(label or folder.resolve().name, str(folder), None, bool(label))
        return cls(
            label or name.rsplit("/", 1)[-1] + (revision and f"@{revision}"), name, revision or None, bool(label)
        )


@dataclass(frozen=True)
class Checkpoint:
    label: str
    name: str
    model: nn.Module
    tokenizer: Any
    commit: str | None = None
    fresh_weights: tuple[str, ...] = ()
    """Those that the files did not hold, and that were therefore drawn at random."""

    def hashes(self) -> dict[str, str]:
        return {
            "weights": _hash_weights(self.model),
            "configuration": _hash_configuration(self.model),
            "tokenizer": _hash_tokenizer(self.tokenizer),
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
        if tokenizer is None:
            raise RepanaError("A live model needs its tokenizer. Pass tokenizer=.")
        return None
    address = Address.parse(source)
    with _quiet_transformers():
        config_file = _config_file(address)
        if not allow_pickle:
            _require_safetensors(address)
    return None if existing(address.name) else config_file.parent.name


def load_checkpoint(
    source: CheckpointSource, tokenizer: Any = None, *, trust_remote_code: bool = False, allow_pickle: bool = False
) -> Checkpoint:
    commit = check_reachable(source, tokenizer, allow_pickle)
    if isinstance(source, nn.Module):
        name = getattr(source, "name_or_path", "") or type(source).__name__
        return Checkpoint(label_of(source), name, source, _as_tokenizer(tokenizer, trust_remote_code))

    address = Address.parse(source)
    options = {"revision": address.revision, "trust_remote_code": trust_remote_code}
    with _quiet_transformers():
        with _loading(address.name, "model"):
            model, report = _model_class(address.name, options).from_pretrained(
                address.name, dtype=torch.float32, weights_only=True, output_loading_info=True, **options
            )
        if tokenizer is None:
            tokenizer = _load_tokenizer(address.name, **options)
    tokenizer = _as_tokenizer(tokenizer, trust_remote_code)
    return Checkpoint(address.label, address.name, model, tokenizer, commit, tuple(sorted(report["missing_keys"])))


def _model_class(name: str, options: dict[str, Any]) -> Any:
    """The model without its head. AutoModel would add a decoder to a lone encoder such as sentence-T5."""
    import transformers

    saved_as = (transformers.AutoConfig.from_pretrained(name, **options).architectures or [""])[0]
    return getattr(transformers, saved_as if saved_as.endswith("EncoderModel") else "AutoModel", transformers.AutoModel)


def _config_file(address: Address) -> Path:
    from transformers.utils import cached_file

    if existing(address.name):
        config = Path(address.name) / "config.json"
        if not config.is_file():
            raise RepanaError(f"{address.name}: not a folder with a config.json. Give one from save_pretrained().")
        return config
    try:
        return Path(cached_file(address.name, "config.json", revision=address.revision))
    except Exception as error:
        at = f" at revision {address.revision}" if address.revision else ""
        raise RepanaError(
            f"{address.name}: no such folder, and the hub gave no model of that name{at}. "
            "Check the spelling and the network, and log in (hf auth login) if it is private."
        ) from error


def _require_safetensors(address: Address) -> None:
    from transformers.utils import cached_file

    for file in ("model.safetensors", "model.safetensors.index.json"):
        with _loading(address.name, "weights"):
            if cached_file(address.name, file, revision=address.revision, _raise_exceptions_for_missing_entries=False):
                return
    raise RepanaError(
        f"{address.name}: found no model.safetensors. If its weights are a pickle (pytorch_model.bin), "
        "pass --allow-pickle to read them with torch's tensors-only loader."
    )


def _load_tokenizer(name: str, **options: Any) -> Any:
    from transformers import AutoTokenizer

    with _loading(name, "tokenizer"):
        tokenizer = AutoTokenizer.from_pretrained(name, **options)
    # Without its files, transformers makes up a tokenizer that knows only special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise RepanaError(f"{name}: holds no tokenizer. Save one there, or name one with --tokenizer.")
    return tokenizer


def _as_tokenizer(tokenizer: Any, trust_remote_code: bool) -> Any:
    from tokenizers import Tokenizer
    from transformers import PreTrainedTokenizerBase, PreTrainedTokenizerFast

    if isinstance(tokenizer, str | os.PathLike):
        with _quiet_transformers():
            return _load_tokenizer(os.fspath(tokenizer), trust_remote_code=trust_remote_code)
    if isinstance(tokenizer, Tokenizer):
        return PreTrainedTokenizerFast(tokenizer_object=tokenizer)
    if not isinstance(tokenizer, PreTrainedTokenizerBase):
        raise RepanaError(f"tokenizer is a {type(tokenizer).__name__}. Pass one from transformers or tokenizers.")
    return tokenizer


@contextmanager
def _loading(name: str, part: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each file format and model family fails in its own way
        if "trust_remote_code" in str(error):
            raise RepanaError(
                f"{name}: needs to run code of its own. If you trust it, pass --trust-remote-code."
            ) from None
        fix = "name one with --tokenizer" if part == "tokenizer" else "check that its files are whole and agree"
        raise RepanaError(f"{name}: cannot load the {part} ({first_line(error)}); {fix}.") from error


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """Its report on the unused head is noise here, and its failures are told in our own words."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity(logging.CRITICAL)
    hook = logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **{**kwargs, "disable": True}))
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)


def _hash_weights(model: nn.Module) -> str:
    """Of the weights alone, which no upgrade of a library changes."""
    digest = hashlib.sha256()
    for name, tensor in sorted(model.state_dict().items()):
        # No state passes through a pooler, and a checkpoint that lacks one gets a new random one at each load.
        if isinstance(tensor, torch.Tensor) and "pooler" not in name:
            dense = tensor.dequantize() if tensor.is_quantized else tensor
            digest.update(dense.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _hash_configuration(model: nn.Module) -> str:
    config = config_of(model).to_diff_dict() if config_of(model) else {}
    config = {key: value for key, value in config.items() if not key.startswith(("_", "transformers_version"))}
    structure = re.sub(r" at 0x[0-9a-f]+", "", repr(model))
    return hashlib.sha256(json.dumps([structure, config], sort_keys=True, default=str).encode()).hexdigest()


def _hash_tokenizer(tokenizer: Any) -> str:
    if tokenizer.is_fast:
        content = json.loads(tokenizer.backend_tokenizer.to_str())
        content.update(padding=None, truncation=None)  # left over from whatever call came last
    else:
        content = {"class": type(tokenizer).__name__, "vocabulary": tokenizer.get_vocab()}
    return hashlib.sha256(json.dumps([content, sorted(tokenizer.all_special_ids)], sort_keys=True).encode()).hexdigest()
