"""Load the modules with which a sentence-transformers model turns token states into a sentence embedding.

The modules are the library's own classes, so the result is that of its `encode()`. The Transformer in front of them is
loaded like any other checkpoint.
"""

import copy
import hashlib
import json
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from tokenizers import normalizers
from torch import Tensor, nn

from repana._utils.errors import RepanaError, option
from repana.checkpoints.address import Address
from repana.checkpoints.embedder_settings import PART, EmbedderSettings, ModuleEntry, list_modules, read_settings
from repana.checkpoints.failures import explaining_failures
from repana.checkpoints.hashes import hash_weights

_PLAIN_POOLINGS = {"mean": "mean", "cls": "cls", "lasttoken": "last"}
_KEEP_DIRECTION = ("Normalize", "Dropout")
_WITHOUT_WEIGHTS = ("Pooling", *_KEEP_DIRECTION)


@dataclass(frozen=True)
class Embedder:
    """The settings of a sentence-transformers model, and its modules after the Transformer."""

    settings: EmbedderSettings
    modules: tuple[nn.Module, ...]
    obstacle: str | None = None
    """Why the embedding cannot be computed, with any remedy. `modules` then holds those that did load."""

    @property
    def pooling_modes(self) -> tuple[str, ...]:
        """The library's names for the poolings that are concatenated."""
        modes = self._pooling_setting("pooling_mode", ())
        return (modes,) if isinstance(modes, str) else tuple(modes)

    @property
    def plain_pooling(self) -> str | None:
        """The model's pooling as "mean", "cls" or "last", or None if it is none of them."""
        return _PLAIN_POOLINGS.get("+".join(self.pooling_modes))

    @property
    def only_pools(self) -> bool:
        """Whether the embedding points in the direction of the pooled states, so that their cosines are equal."""
        names = [name for module in self.modules if (name := type(module).__name__) not in _KEEP_DIRECTION]
        return names == ["Pooling"] and self.settings.dimensions is None

    @property
    def pools_prompt(self) -> bool:
        """Whether the prompt's tokens take part in pooling."""
        return bool(self._pooling_setting("include_prompt", True))

    @property
    def description(self) -> str:
        """The steps from token states to the embedding, such as "mean pooling, Dense, Normalize"."""
        pooling = f"{' + '.join(self.pooling_modes)} pooling"
        steps = [pooling if hasattr(module, "pooling_mode") else type(module).__name__ for module in self.modules]
        if self.settings.dimensions:
            steps.append(f"the first {self.settings.dimensions} dimensions")
        return ", ".join(steps)

    def sha256(self) -> str:
        """Return a hash of the modules' settings and weights."""
        describers: list[Any] = [getattr(module, "get_config_dict", dict) for module in self.modules]
        configs = [describe() for describe in describers]
        content = [self.description, configs, [hash_weights(module) for module in self.modules], bool(self.obstacle)]
        return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()

    def embed(self, features: dict[str, Any]) -> Tensor:
        """Return (sentences, dimensions) embeddings, given the features that the library's Transformer would output."""
        with torch.no_grad():
            for module in self.modules:
                features = module(features)
        return features["sentence_embedding"][:, : self.settings.dimensions].float()

    def _pooling_setting(self, name: str, default: Any) -> Any:
        """Return an attribute of the first module that has it, or `default`."""
        return next((getattr(module, name) for module in self.modules if hasattr(module, name)), default)


def load_embedder(address: Address, trust_remote_code: bool, allow_pickle: bool) -> Embedder | None:
    """Load a checkpoint's embedder, or return None if it is not a sentence-transformers model.

    A module that may not be loaded is no error, since the Transformer's layers can be analysed without it.
    """
    entries = list_modules(address)
    if not entries or (settings := read_settings(address, entries[0])) is None:
        return None
    modules: list[nn.Module] = []
    for entry in entries[1:]:
        if obstacle := _forbidden(address, entry, trust_remote_code, allow_pickle):
            return Embedder(settings, tuple(modules), obstacle)
        modules.append(_load_module(address, entry, trust_remote_code))
    return Embedder(settings, tuple(modules), _unsupported(entries[0], settings, modules))


def is_live_embedder(model: Any) -> bool:
    """Return whether `model` is a `SentenceTransformer`, without importing that library."""
    return any(kind.__name__ == "SentenceTransformer" for kind in type(model).__mro__)


def split_live_embedder(model: Any) -> tuple[nn.Module, Any, Embedder]:
    """Return a `SentenceTransformer`'s Transformer, its tokenizer, and an embedder with copies of the other modules."""
    first, *others = model
    if not hasattr(first, "auto_model"):
        raise RepanaError(
            f"The SentenceTransformer starts with a {type(first).__name__}, not a Transformer.",
            hint="If it has a Transformer inside, save the model and give its folder.",
        )
    overall = {name: getattr(model, name) for name in ("prompts", "default_prompt_name", "truncate_dim")}
    settings = EmbedderSettings.of(overall, first.get_config_dict(), {})
    modules = tuple(copy.deepcopy(module).to("cpu", torch.float32).eval() for module in others)
    entry = ModuleEntry(f"{type(first).__module__}.{type(first).__name__}", "")
    return first.auto_model, first.tokenizer, Embedder(settings, modules, _unsupported(entry, settings, modules))


def add_lower_casing(tokenizer: Any) -> None:
    """Make a tokenizer lower-case its input as sentence-transformers does, which keeps the offsets right."""
    if not tokenizer.is_fast:
        getattr(tokenizer, "basic_tokenizer", tokenizer).do_lower_case = True
        return
    backend = tokenizer.backend_tokenizer
    others = [] if backend.normalizer is None else [backend.normalizer]
    backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *others])


def _forbidden(address: Address, entry: ModuleEntry, trust_remote_code: bool, allow_pickle: bool) -> str | None:
    """Return why a module needs a permission that the user has not given, or None if it may be loaded."""
    if entry.is_custom and not trust_remote_code:
        flag = option("trust_remote_code", True)
        return f"its module {entry.class_path} is custom code. If you trust it, pass {flag}"
    if not entry.is_custom and entry.name in _WITHOUT_WEIGHTS:
        return None
    weights = replace(address, subfolder=entry.folder).file("model.safetensors", "pytorch_model.bin")
    if weights and weights.suffix == ".bin" and not allow_pickle:
        return (
            f"the weights of its {entry.name} module are a pickle. To read them with torch's weights-only loader, "
            f"pass {option('allow_pickle', True)}"
        )
    return None


def _unsupported(first: ModuleEntry, settings: EmbedderSettings, modules: Sequence[nn.Module]) -> str | None:
    """Return why the embedding cannot be computed from the Transformer's token states, or None if it can."""
    if first.is_custom:
        return f"it prepares and runs the Transformer with custom code ({first.class_path})"
    if settings.output != EmbedderSettings.output or all(
        type(module).__name__ in _KEEP_DIRECTION for module in modules
    ):
        return "it is not pooled from the token states"
    return None


def _load_module(address: Address, entry: ModuleEntry, trust_remote_code: bool) -> nn.Module:
    """Load one module with sentence-transformers, in float32 on the CPU."""
    from sentence_transformers.util import import_module_class

    source: dict[str, Any] = {"revision": address.revision, "trust_remote_code": trust_remote_code}
    with explaining_failures(address.name, PART, address.revision), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # most checkpoints name the classes by their former paths
        module_class: Any = import_module_class(entry.class_path, address.name, **source)
        return module_class.load(address.name, subfolder=entry.folder, **source).to("cpu", torch.float32).eval()
