"""Replace the layer norms of a trained encoder with another variant, and rebuild such a model when it is loaded."""

import copy
import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from repana._utils.errors import RepanaError, require_known_format
from repana.models.config import ReferenceConfig
from repana.models.norms.calibration import Batches, calibrate
from repana.models.norms.layers import BatchNorm, Layout, make_norm
from repana.specs.norm_variants import Variant

CONFIG_KEY = "repana_norm"
FORMAT_VERSION = 1
_BERT = r"encoder\.layer\.\d+\.(attention\.)?output\.LayerNorm"
_VIT = r"(encoder\.layer|layers)\.\d+\.layernorm_(before|after)|layernorm"
# The names of the norms to replace, relative to the base model. Norms in embeddings and decoders are kept.
_NORM_NAMES = {
    "bert": _BERT,
    "roberta": _BERT,
    "xlm-roberta": _BERT,
    "distilbert": r"transformer\.layer\.\d+\.(sa|output)_layer_norm",
    "vit": _VIT,
    "vit_mae": _VIT,
    "repana": r"encoder\.(blocks\.\d+\.\w+\.norm|final_norm)",
}
_BLOCK = re.compile(r".*?\.\d+(?=\.)")


def separate_norms(model: nn.Module, cls: str = "bn", tokens: str = "ln", *, batches: Batches | None = None) -> Any:
    """Give the [CLS] token its own norms (SepNorm) in a BERT, RoBERTa, DistilBERT, ViT or ViT-MAE model.

    The model is changed in place. Both new norms start from the old gain and bias, so `cls="ln", tokens="ln"` changes
    no output. A new batch norm gives useless outputs until it is trained or calibrated with `batches`. See
    docs/guides/norms.md.

    Args:
        model: A transformers model, with or without a head.
        cls: The norm for the [CLS] token: "ln" (layer norm) or "bn" (batch norm).
        tokens: The norm for all other tokens: "ln" or "bn".
        batches: Dicts of model inputs. Each new batch norm is set so that its outputs on them have the same mean and
            standard deviation as the old norm's.

    Returns:
        The same model.

    Example:
        ```python
        from transformers import BertConfig, BertModel

        model = repana.separate_norms(BertModel(BertConfig(num_hidden_layers=1)), cls="bn", tokens="ln")
        ```
    """
    for name, kind in (("cls", cls), ("tokens", tokens)):
        if not isinstance(kind, str) or kind.lower() not in ("ln", "bn"):
            raise RepanaError(f"{name}={kind!r}: not a kind of norm.", hint='Use "ln" or "bn".')
    if batches is not None and not (batches := [batches] if isinstance(batches, Mapping) else list(batches)):
        raise RepanaError("batches is empty.", hint="Pass some dicts of model inputs, or omit it.")
    convert(model, f"{cls}+{tokens}".lower(), batches)
    return model


def convert(model: Any, norm: str, batches: Batches | None = None, warmup: int = 0) -> None:
    """Convert a model to any variant in `NORMS`, in place, and record that in its configuration for saving."""
    config, variant = getattr(model, "config", None), Variant.parse(norm)
    if config is None or not is_convertible(model):
        raise RepanaError(
            f"{type(model).__name__}: its norms cannot be converted.",
            hint="Use a BERT, RoBERTa, DistilBERT, ViT or ViT-MAE.",
        )
    if norm_of(model) != "ln":
        raise RepanaError(
            f"{type(model).__name__}: has the norm {norm_of(model)} already.", hint="Convert the original model."
        )
    if getattr(config, "is_decoder", False) or getattr(config, "causal", False):
        raise RepanaError(
            f"{type(model).__name__}: is causal, so its first token cannot summarize the input.", hint="Use an encoder."
        )
    _replace_norms(model, variant, batches, warmup)
    new_config = copy.deepcopy(config)  # another model may share the old configuration object
    if isinstance(config, ReferenceConfig):
        new_config.norm, new_config.norm_warmup = norm, warmup
    else:
        # Mark the old configuration too: if `model` is the body of a model with a head, that is the one saved.
        for target in (new_config, config):
            setattr(target, CONFIG_KEY, {"format_version": FORMAT_VERSION, "norm": norm, "warmup": warmup})
    for module in model.modules():
        if vars(module).get("config") is config:
            module.config = new_config


def is_convertible(model: Any) -> bool:
    """Return whether `convert` supports this model's family."""
    return getattr(model.config, "model_type", None) in _NORM_NAMES


def norm_of(model: Any) -> str:
    """Return the name of the model's norm variant, which is "ln" for an unconverted model."""
    if isinstance(model.config, ReferenceConfig):
        return model.config.norm
    converted = any(isinstance(module, _NormAdapter) for module in model.modules())
    return getattr(model.config, CONFIG_KEY)["norm"] if converted else "ln"


def has_unfitted_norms(model: nn.Module) -> bool:
    """Return whether the model has a batch norm that has never been trained or calibrated."""
    return any(isinstance(module, BatchNorm) and not module.running_mean.any() for module in model.modules())


def converted_class(loader: Any, config: Any) -> Any:
    """Return a model class that converts its norms on construction, so that saved weights can be loaded.

    `loader` is the original model class or an Auto class.
    """
    base = loader._model_mapping[type(config)] if hasattr(loader, "_model_mapping") else loader
    record = getattr(config, CONFIG_KEY)
    require_known_format("config.json: norm", record["format_version"], FORMAT_VERSION)

    def init_and_convert(self: Any, *args: Any, **kwargs: Any) -> None:
        base.__init__(self, *args, **kwargs)
        _replace_norms(self, Variant.parse(record["norm"]), None, record["warmup"])

    # Keep the name and module: transformers uses them to look up how older checkpoints named the weights.
    return type(base.__name__, (base,), {"__init__": init_and_convert, "__module__": base.__module__})


class _NormAdapter(nn.Module):
    """Wraps a norm for use in a transformers block, which does not pass it the attention mask.

    The `_share_layout` hook on the block sets `layout` before each forward pass.
    """

    def __init__(self, norm: nn.Module) -> None:
        super().__init__()
        self.norm, self.layout = norm, None

    def forward(self, states: Tensor) -> Tensor:
        """Normalize `states`, using the token layout of the current batch."""
        return self.norm(states, self.layout)


def _replace_norms(model: Any, variant: Variant, batches: Batches | None, warmup: int) -> None:
    """Swap the model's layer norms for `variant`, copying their gains and biases."""
    body, config = model.base_model, model.config
    pattern = re.compile(_NORM_NAMES[config.model_type])
    old = {
        name: module
        for name, module in body.named_modules()
        if pattern.fullmatch(name) and isinstance(module, nn.LayerNorm)
    }
    if not old:
        raise RepanaError(
            f"{type(model).__name__}: found none of its layer norms.", hint="Convert it before wrapping it."
        )
    is_reference = isinstance(config, ReferenceConfig)
    pre_norm = config.pre_norm if is_reference else _NORM_NAMES[config.model_type] == _VIT
    new = {}
    for index, (name, norm) in enumerate(old.items()):
        site_variant = variant.before_attention() if pre_norm and not index else variant
        new[name] = make_norm(site_variant, len(norm.weight), config.num_attention_heads, warmup, norm.eps)
        new[name].to(norm.weight).train(norm.training).requires_grad_(norm.weight.requires_grad)
        for part, weight in new[name].named_parameters():
            weight.data.copy_(getattr(norm, part.rpartition(".")[2]))
    if batches is not None:
        calibrate(body, {old[name]: new[name] for name in old}, batches)
    for name, new_norm in new.items():
        body.set_submodule(name, new_norm if is_reference else _NormAdapter(new_norm))
    if not is_reference:
        for block in {match[0] for name in new if (match := _BLOCK.match(name))}:
            body.get_submodule(block).register_forward_pre_hook(_share_layout, with_kwargs=True)


def _share_layout(block: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Pass a block's attention mask to its norms (a forward pre-hook).

    The hook is on each block, not on the model, so that it also runs when gradient checkpointing repeats a block.
    """
    inputs = dict(zip(("hidden_states", "attention_mask"), args, strict=False)) | kwargs
    mask = inputs.get("attention_mask")
    if mask is not None and mask.ndim == 4:  # additive under eager attention, and boolean under sdpa
        mask = mask[:, 0, 0] == 0 if mask.is_floating_point() else mask[:, 0, 0]
    layout = Layout(inputs["hidden_states"], mask)
    for module in block.modules():
        if isinstance(module, _NormAdapter):
            vars(module)["layout"] = layout
