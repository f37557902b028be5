"""Load a checkpoint's model and processor with transformers."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from repana._utils.errors import RepanaError, option
from repana.checkpoints.address import Address
from repana.checkpoints.failures import abbreviate, explaining_failures, quiet_transformers
from repana.checkpoints.model_classes import AS_SAVED, UnsupportedClass, candidate_classes, check_remote_code
from repana.modalities import DEFAULT_MODALITY, is_unused_weight, modality_named
from repana.modalities.base import Modality

SAFE_WEIGHTS = ("model.safetensors", "model.safetensors.index.json")
_PROCESSOR_FILES = ("tokenizer_config.json", "tokenizer.json", "preprocessor_config.json")
_DTYPES = ("float32", "bfloat16", "float16", "auto")
_NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"
_WRAPPERS = r"(?:_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)"
_WRAPPER_PREFIXES = {rf"^(?:module\.|{_WRAPPERS}\.)+": "", rf"(?:{_WRAPPERS}\.)+": ""}
"""What `DataParallel`, `torch.compile`, activation checkpointing and FSDP add to the names of weights. All but the
first may wrap each block."""
_TEXT_MODEL_PREFIXES = {r"^model\.language_model\.": "model.", r"^language_model\.(?=model\.|lm_head\.)": ""}
"""Where multimodal checkpoints keep their language model, and what it is called on its own."""


@dataclass(frozen=True)
class Placement:
    """The type in which weights are loaded, and whether they are spread over several devices."""

    dtype: str = "float32"
    device_map: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", str(self.dtype).removeprefix("torch."))
        if self.dtype not in _DTYPES:
            raise RepanaError(f"{option('dtype', self.dtype)}: not a choice.", f"Use one of: {', '.join(_DTYPES)}.")
        if self.device_map not in (None, "auto"):
            raise RepanaError(f"{option('device_map', self.device_map)}: not a choice.", "Use auto, or leave it out.")


DEFAULT_PLACEMENT = Placement()


@dataclass(frozen=True)
class Loaded:
    """A model, and how well the checkpoint's files matched it."""

    model: nn.Module
    fresh: tuple[str, ...] = ()
    """Weights that the files lack or hold in another shape, and that were therefore initialized at random."""
    unexpected: tuple[str, ...] = ()
    """Weights in the files for which the model has no place."""
    notes: tuple[str, ...] = ()

    def restricted_to(self, part: nn.Module) -> "Loaded":
        """Return the same record for one submodule, with the names of weights relative to it."""
        if part is self.model:
            return self
        prefix = next(f"{name}." for name, module in self.model.named_modules() if module is part)

        def inside(names: Sequence[str]) -> tuple[str, ...]:
            return tuple(name.removeprefix(prefix) for name in names if name.startswith(prefix))

        return Loaded(part, inside(self.fresh), inside(self.unexpected), self.notes)


def load_model(address: Address, class_name: str | None, dtype: Any, trust_remote_code: bool, **changes: Any) -> Loaded:
    """Load a model with the first class that its weights fit.

    Args:
        address: The checkpoint.
        class_name: A class of transformers such as "AutoModelForCausalLM", `AS_SAVED`, or None if no head is needed.
        dtype: The type of the weights, or "auto" for that of the files.
        trust_remote_code: Whether the checkpoint's own code may run.
        changes: Further arguments of `from_pretrained`.

    Raises:
        UnsupportedClass: If transformers has no such class for this type of model.
    """
    from transformers import AutoConfig

    options = {**address.location, "trust_remote_code": trust_remote_code}
    with quiet_transformers(), _without_auto_conversion(), explaining_failures(address.name, "model", address.revision):
        config = AutoConfig.from_pretrained(address.name, **options)
        notes = () if trust_remote_code else check_remote_code(address.name, config)
        options |= {"dtype": dtype, **changes}
        best: Loaded | None = None
        for loaded in _attempts(address, config, class_name, options):
            if best is None or _count_missing(loaded) < _count_missing(best):
                best = loaded
            if not _count_missing(best):
                break
    if best is None:
        raise UnsupportedClass(f"{address.name}: transformers has no {class_name or 'model'} for {config.model_type}.")
    return replace(best, notes=notes)


def _attempts(address: Address, config: Any, class_name: str | None, options: dict[str, Any]) -> Iterator[Loaded]:
    """Load the checkpoint with each candidate class in turn, and finally as the language model within it."""
    trust = options["trust_remote_code"]
    text_config = getattr(config, "text_config", None) if class_name != AS_SAVED else None
    text_classes = candidate_classes(text_config, class_name, trust) if text_config is not None else []
    try:
        for model_class in candidate_classes(config, class_name, trust):
            yield _load_with_norms(model_class, address, config, options)
    except ImportError:
        # Gemma 3n's vision tower needs timm, although text never passes through it.
        if not text_classes or hasattr(config, "quantization_config"):
            raise
    if text_classes and not hasattr(config, "quantization_config"):
        yield _load(text_classes[0], address, options | {"config": text_config}, _TEXT_MODEL_PREFIXES)


def _count_missing(loaded: Loaded) -> int:
    """Count the weights that the model uses but that the checkpoint did not supply."""
    return sum(not is_unused_weight(name) for name in loaded.fresh)


def _load_with_norms(model_class: Any, address: Address, config: Any, options: dict[str, Any]) -> Loaded:
    """Load a model, rebuilding its separate norms if it was saved after `separate_norms`."""
    from repana.models.norms import conversion

    if hasattr(config, conversion.CONFIG_KEY):
        loaded = _load(conversion.converted_class(model_class, config), address, options)
        # A model that shared its configuration with a converted one has the key too, but not the weights.
        if not any(".norm." in name for name in loaded.fresh):
            loaded.model.__class__ = type(loaded.model).__mro__[1]
            return loaded
    return _load(model_class, address, options)


def _load(model_class: Any, address: Address, options: dict[str, Any], renames: dict[str, str] | None = None) -> Loaded:
    """Call `from_pretrained`, and call it again if the names of the weights show a training wrapper's prefix."""
    model, report = model_class.from_pretrained(
        address.name,
        weights_only=True,
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # so that our own error can name them
        **options,
        **({"key_mapping": renames} if renames else {}),
    )
    fresh = tuple(sorted({*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}))
    unexpected = tuple(sorted(report["unexpected_keys"]))
    if renames:
        model._weight_conversions = None  # otherwise save_pretrained would try to reverse the renaming
    elif fresh and any(re.search(prefix, name) for prefix in _WRAPPER_PREFIXES for name in unexpected):
        del model
        return _load(model_class, address, options, _WRAPPER_PREFIXES)
    return Loaded(model, fresh, unexpected)


@contextmanager
def _without_auto_conversion() -> Iterator[None]:
    """Stop transformers from asking the hub to convert pickled weights, which opens a pull request there."""
    previous = os.environ.get(_NO_CONVERSION)
    os.environ[_NO_CONVERSION] = "1"
    try:
        yield
    finally:
        if previous is None:
            os.environ.pop(_NO_CONVERSION, None)
        else:
            os.environ[_NO_CONVERSION] = previous


def require_all_weights(name: str, missing: Sequence[str]) -> None:
    """Raise an error that lists the `missing` weights of a checkpoint, if there are any."""
    if missing:
        raise RepanaError(
            f"{name}: its files lack {abbreviate(missing)}.",
            hint="Give a complete checkpoint, or check its config.json.",
        )


def load_processor(modality: Modality, name: str, **options: Any) -> Any:
    """Load the tokenizer or processor of a folder or hub model, and explain any failure in one line."""
    revision = options.get("revision")
    try:
        with quiet_transformers(), explaining_failures(name, modality.processor_name, revision):
            return modality.load_processor(name, **options)
    except RepanaError:
        # transformers takes a file that it failed to download for an absent one. Asking again raises the true cause.
        for file in _PROCESSOR_FILES:
            Address(name, name, revision, labelled=False, subfolder=options.get("subfolder", "")).file(file)
        raise


def load_tokenizer(name: str, **options: Any) -> Any:
    """Load the tokenizer of a folder or hub model."""
    return load_processor(modality_named(DEFAULT_MODALITY), name, **options)
