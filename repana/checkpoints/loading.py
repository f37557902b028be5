"""Calling transformers to load things, with its failures told in our own words."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch import nn

from repana._utils.errors import RepanaError, first_line
from repana.checkpoints.address import Address
from repana.modalities import DEFAULT_MODALITY, modality_named
from repana.modalities.base import Modality

SAFE_WEIGHTS = ("model.safetensors", "model.safetensors.index.json")
AS_SAVED = "as saved"
_DTYPES = ("float32", "bfloat16", "float16", "auto")


@dataclass(frozen=True)
class Placement:
    """In which type the weights are loaded, and whether they are spread over the GPUs."""

    dtype: str = "float32"
    device_map: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", str(self.dtype).removeprefix("torch."))
        if self.dtype not in _DTYPES:
            raise RepanaError(f"--dtype {self.dtype}: not a choice. Use one of: {', '.join(_DTYPES)}.")
        if self.device_map not in (None, "auto"):
            raise RepanaError(f"--device-map {self.device_map}: not a choice. Use auto, or leave it out.")


AS_USUAL = Placement()


@dataclass(frozen=True)
class Loaded:
    model: nn.Module
    fresh: tuple[str, ...] = ()
    """The weights that the files lack or hold in another shape, and that were therefore drawn at random."""
    unplaced: tuple[str, ...] = ()
    """The weights in the files that the model has no place for."""


def load_model(address: Address, kind: str | None, dtype: Any, trust_remote_code: bool, **changes: Any) -> Loaded:
    """`kind` names a class of transformers. Without it, the model comes without its head."""
    import transformers

    from repana.models.norms import conversion

    options = {"revision": address.revision, "trust_remote_code": trust_remote_code}
    with quiet_transformers(), loading(address.name, "model"):
        config = transformers.AutoConfig.from_pretrained(address.name, **options)
        if "/" in str(getattr(config, "_attn_implementation", "")) and not trust_remote_code:
            raise ValueError("trust_remote_code")  # it names a kernel to fetch from the hub
        saved_as = (config.architectures or ["AutoModel"])[0]
        if kind in (None, AS_SAVED):  # AutoModel would add a decoder to a lone encoder such as sentence-T5
            kind = saved_as if kind or saved_as.endswith("EncoderModel") else "AutoModel"
        loader = getattr(transformers, str(kind), transformers.AutoModel)
        options |= {"dtype": dtype, **changes}
        if hasattr(config, conversion.CONFIG_KEY):
            loaded = _load(conversion.converted_class(loader, config), address, options)
            # A model that shared its configuration with a converted one has the key too, but not the weights.
            if not any(".norm." in name for name in loaded.fresh):
                loaded.model.__class__ = type(loaded.model).__mro__[1]
                return loaded
        return _load(loader, address, options)


def _load(loader: Any, address: Address, options: dict[str, Any]) -> Loaded:
    model, report = loader.from_pretrained(
        address.name,
        weights_only=True,
        output_loading_info=True,
        ignore_mismatched_sizes=True,  # so that they can be named
        **options,
    )
    fresh = {*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])}
    return Loaded(model, tuple(sorted(fresh)), tuple(sorted(report["unexpected_keys"])))


def require_whole(name: str, fresh: Sequence[str]) -> None:
    if fresh:
        raise RepanaError(
            f"{name}: its files lack {some_of(fresh)}. Give a whole checkpoint, or check its config.json."
        )


def some_of(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def load_processor(modality: Modality, name: str, **options: Any) -> Any:
    """Load the tokenizer or processor of a folder or hub model, and explain any failure in one line."""
    with quiet_transformers(), loading(name, modality.processor_name):
        return modality.load_processor(name, **options)


def load_tokenizer(name: str, **options: Any) -> Any:
    """Load the tokenizer of a folder or hub model."""
    return load_processor(modality_named(DEFAULT_MODALITY), name, **options)


@contextmanager
def loading(name: str, part: str) -> Iterator[None]:
    try:
        yield
    except RepanaError as error:
        raise RepanaError(str(error) if name in str(error) else f"{name}: {error}") from None
    except Exception as error:  # each file format and model family fails in its own way
        if "trust_remote_code" in str(error):
            raise RepanaError(
                f"{name}: needs to run code of its own. "
                "If you trust it, pass --trust-remote-code, in a command that has that flag."
            ) from None
        fix = (
            "check that its files are whole and agree"
            if part in ("model", "weights", "adapter")
            else "name one with --tokenizer"
        )
        raise RepanaError(f"{name}: cannot load the {part} ({first_line(error)}); {fix}.") from error


@contextmanager
def quiet_transformers() -> Iterator[None]:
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
