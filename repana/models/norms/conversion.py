"""Giving a trained encoder another norm, in place, and building it so again when it is loaded."""

import copy
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from repana._utils.errors import RepanaError, require_known_format
from repana.models.config import ReferenceConfig
from repana.models.norms.layers import BatchNorm, Layout, PooledNorm, PowerNorm, SeparateNorm, make_norm
from repana.specs.norm_variants import Variant

CONFIG_KEY = "repana_norm"
FORMAT_VERSION = 1
_BERT = r"encoder\.layer\.\d+\.(attention\.)?output\.LayerNorm"
_VIT = r"(encoder\.layer|layers)\.\d+\.layernorm_(before|after)|layernorm"
# The norms to replace, by their names in the model without its head. Those of embeddings and decoders stay.
_SITES = {
    "bert": _BERT,
    "roberta": _BERT,
    "xlm-roberta": _BERT,
    "distilbert": r"transformer\.layer\.\d+\.(sa|output)_layer_norm",
    "vit": _VIT,
    "vit_mae": _VIT,
    "repana": r"encoder\.(blocks\.\d+\.\w+\.norm|final_norm)",
}
_BLOCK = re.compile(r".*?\.\d+(?=\.)")

Batches = Iterable[Mapping[str, Any]]


def separate_norms(model: nn.Module, cls: str = "bn", tokens: str = "ln", *, batches: Batches | None = None) -> Any:
    """Gives [CLS] norms of its own in a BERT, RoBERTa, DistilBERT, ViT or ViT-MAE, in place, and returns the model.

    `cls` and `tokens` are "ln" or "bn". Both sides start from the old gain and bias, so "ln" with "ln" changes no
    output. A batch norm's outputs are of no use until it has been trained, or has seen `batches`: some dicts of the
    model's inputs, on which it then gives the mean and the spread that the old norm gave. See docs/norms.md.
    """
    for name, kind in (("cls", cls), ("tokens", tokens)):
        if not isinstance(kind, str) or kind.lower() not in ("ln", "bn"):
            raise RepanaError(f'{name}={kind!r}: not a kind of norm. Use "ln" or "bn".')
    if batches is not None and not (batches := [batches] if isinstance(batches, Mapping) else list(batches)):
        raise RepanaError("batches: is empty. Pass some dicts of the model's inputs, or leave it out.")
    convert(model, f"{cls}+{tokens}".lower(), batches)
    return model


def convert(model: Any, norm: str, batches: Batches | None = None, warmup: int = 0) -> None:
    """Any variant, shared ones too. The configuration records it, so that it is saved with the weights."""
    config, variant = getattr(model, "config", None), Variant.parse(norm)
    if config is None or not is_convertible(model):
        raise RepanaError(
            f"{type(model).__name__}: its norms cannot be converted. Use a BERT, RoBERTa, DistilBERT, ViT or ViT-MAE."
        )
    if norm_of(model) != "ln":
        raise RepanaError(f"{type(model).__name__}: has the norm {norm_of(model)} already. Convert the original.")
    if getattr(config, "is_decoder", False) or getattr(config, "causal", False):
        raise RepanaError(f"{type(model).__name__}: is causal, so its first token sums nothing up. Use an encoder.")
    _replace(model, variant, batches, warmup)
    own = copy.deepcopy(config)  # another model may have been built from the same one
    if isinstance(config, ReferenceConfig):
        own.norm, own.norm_warmup = norm, warmup
    else:
        for one in (own, config):  # and if this is the body of a model with a head, that one saves the old one
            setattr(one, CONFIG_KEY, {"format_version": FORMAT_VERSION, "norm": norm, "warmup": warmup})
    for module in model.modules():
        if vars(module).get("config") is config:
            module.config = own


def is_convertible(model: Any) -> bool:
    return getattr(model.config, "model_type", None) in _SITES


def norm_of(model: Any) -> str:
    if isinstance(model.config, ReferenceConfig):
        return model.config.norm
    converted = any(isinstance(module, _InPlace) for module in model.modules())
    return getattr(model.config, CONFIG_KEY)["norm"] if converted else "ln"


def has_unfitted_norms(model: nn.Module) -> bool:
    return any(isinstance(one, BatchNorm) and not one.running_mean.any() for one in model.modules())


def converted_class(loader: Any, config: Any) -> Any:
    """The class that has a place for each weight of a converted model's files. `loader` may be an Auto class."""
    plain = loader._model_mapping[type(config)] if hasattr(loader, "_model_mapping") else loader
    record = getattr(config, CONFIG_KEY)
    require_known_format("config.json: norm", record["format_version"], FORMAT_VERSION)

    def build(self: Any, *args: Any, **kwargs: Any) -> None:
        plain.__init__(self, *args, **kwargs)
        _replace(self, Variant.parse(record["norm"]), None, record["warmup"])

    # transformers finds a model's old names for weights by its class's name and module.
    return type(plain.__name__, (plain,), {"__init__": build, "__module__": plain.__module__})


class _InPlace(nn.Module):
    """A norm inside a block of transformers, which passes it no mask. A hook on the block does."""

    def __init__(self, norm: nn.Module) -> None:
        super().__init__()
        self.norm, self.layout = norm, None

    def forward(self, states: Tensor) -> Tensor:
        return self.norm(states, self.layout)


def _replace(model: Any, variant: Variant, batches: Batches | None, warmup: int) -> None:
    body, config = model.base_model, model.config
    sites = re.compile(_SITES[config.model_type])
    old = {name: one for name, one in body.named_modules() if sites.fullmatch(name) and isinstance(one, nn.LayerNorm)}
    if not old:
        raise RepanaError(f"{type(model).__name__}: found none of its layer norms. Convert it before wrapping it.")
    is_ours = isinstance(config, ReferenceConfig)
    pre_norm = config.pre_norm if is_ours else _SITES[config.model_type] == _VIT
    new = {}
    for index, (name, norm) in enumerate(old.items()):
        own = variant.before_attention() if pre_norm and not index else variant
        new[name] = make_norm(own, len(norm.weight), config.num_attention_heads, warmup, norm.eps)
        new[name].to(norm.weight).train(norm.training).requires_grad_(norm.weight.requires_grad)
        for part, weight in new[name].named_parameters():
            weight.data.copy_(getattr(norm, part.rpartition(".")[2]))
    if batches is not None:
        _imitate(body, {old[name]: new[name] for name in old}, batches)
    for name, made in new.items():
        body.set_submodule(name, made if is_ours else _InPlace(made))
    for block in () if is_ours else {found[0] for name in new if (found := _BLOCK.match(name))}:
        body.get_submodule(block).register_forward_pre_hook(_share_layout, with_kwargs=True)


def _share_layout(block: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """The mask is read at the block, so that a pass which gradient checkpointing repeats gets its own."""
    given = dict(zip(("hidden_states", "attention_mask"), args, strict=False)) | kwargs
    mask = given.get("attention_mask")
    if mask is not None and mask.ndim == 4:  # additive under eager attention, and boolean under sdpa
        mask = mask[:, 0, 0] == 0 if mask.is_floating_point() else mask[:, 0, 0]
    layout = Layout(given["hidden_states"], mask)
    for module in block.modules():
        if isinstance(module, _InPlace):
            vars(module)["layout"] = layout


@torch.no_grad()
def _imitate(body: nn.Module, successors: Mapping[Any, nn.Module], batches: Batches) -> None:
    """Sets each pooled norm so that its outputs have the mean and the spread of its predecessor's."""
    sums: dict[PooledNorm, Any] = {}
    masks: list[Tensor | None] = []

    def see(new: nn.Module, _: nn.Module, args: tuple[Any, ...], output: Tensor) -> None:
        for part, rows in _pooled_parts(new, Layout(output, masks[-1])):
            x, y = (side.flatten(0, 1)[slice(None) if rows is None else rows] for side in (args[0], output))
            x, y = (part.scale_groups(x) if isinstance(part, PowerNorm) else x).cpu().double(), y.cpu().double()
            sums[part] = sums.get(part, 0) + torch.stack([torch.ones_like(x), x, x * x, y, y * y]).sum(1)

    device = next(body.parameters()).device
    with ExitStack() as hooks:
        for module in body.modules():
            hooks.callback(setattr, module, "training", module.training)
        for old, new in successors.items():
            hooks.enter_context(old.register_forward_hook(partial(see, new)))
        for batch in batches:
            inputs = {name: torch.as_tensor(value, device=device) for name, value in batch.items() if name != "labels"}
            masks[:] = [inputs.get("attention_mask")]
            body.eval()(**inputs)
    for part, (count, *totals) in sums.items():
        x, xx, y, yy = (total / count for total in totals)
        variance, spread = (xx - x * x).clamp(min=0), (yy - y * y).clamp(min=0).sqrt() * part.weight.sign().cpu()
        if isinstance(part, BatchNorm):
            part.running_mean.copy_(x)
            part.running_var.copy_(variance)
            gain, bias = spread, y
        else:
            part.get_buffer("running_power").copy_(xx)
            slope = spread / (variance + part.eps).sqrt()
            gain, bias = slope * (xx + part.eps).sqrt(), y - slope * x
        part.weight.copy_(gain)
        part.bias.copy_(bias)


def _pooled_parts(norm: nn.Module, layout: Layout) -> Iterator[tuple[PooledNorm, Tensor | None]]:
    parts: Any = [(norm, layout.real)]
    if isinstance(norm, SeparateNorm):
        parts = zip((norm.private, norm.tokens), layout.split(norm.last), strict=True)
    return ((part, rows) for part, rows in parts if isinstance(part, PooledNorm))
