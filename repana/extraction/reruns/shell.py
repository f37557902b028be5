"""Copy a model without the weights of its blocks, leaving the original untouched."""

import copy
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn

from repana.checkpoints.dispatch import materialized

_CAST_TO_FLOAT32 = (torch.float16, torch.bfloat16, torch.float64)


def copy_without(model: nn.Module, emptied: Collection[nn.Module], width: int) -> tuple[nn.Module, dict[int, Any]]:
    """Deep-copy a model in float32, leaving out the weights and hooks of the `emptied` modules.

    The copy is free of accelerate's hooks, and holds its offloaded weights in memory. Quantized weights stay quantized.

    Args:
        model: The model to copy.
        emptied: Modules whose copies keep their attributes but cannot run.
        width: The width of the hidden states. A wider embedding table can only feed the blocks, as Gemma's per-layer
            embeddings do, so just one of its rows is copied.

    Returns:
        The copy, and a mapping from the `id` of each original module to its copy.
    """
    from accelerate.hooks import ModelHook

    # deepcopy uses any object that its memo already holds, in place of a copy.
    memo: dict[int, Any] = {}
    inside = {part for module in emptied for part in module.modules()}
    for module in model.modules():
        if "_hf_hook" in vars(module):
            memo[id(module._hf_hook)] = ModelHook()
        if module in inside:
            memo |= _placeholders(module, keep_class=module in emptied)
    for module in model.modules():
        if module not in inside:
            is_wide_table = isinstance(module, nn.Embedding) and module.embedding_dim > width
            for tensor in _own_tensors(module):
                if id(tensor) not in memo and type(tensor) in (Tensor, nn.Parameter):
                    memo[id(tensor)] = _float32_copy(model, tensor, one_row=is_wide_table and tensor.ndim == 2)
    shell = copy.deepcopy(model, memo)
    # accelerate wraps `to` and its relatives in functions that would act on the original, and keep it in memory.
    for name, value in list(vars(shell).items()):
        if getattr(getattr(value, "__wrapped__", None), "__self__", None) is model:
            del vars(shell)[name]
    return shell, memo


def _placeholders(module: nn.Module, keep_class: bool) -> dict[int, Any]:
    """Return the memo entries that drop one module's own weights and hooks."""
    memo: dict[int, Any] = {id(hooks): type(hooks)() for hooks in (module._forward_hooks, module._forward_pre_hooks)}
    for weight in module.parameters(recurse=False):
        memo[id(weight)] = nn.Parameter(torch.empty(0), requires_grad=False)
    if not keep_class and not any(module.children()):
        # A quantized layer holds tensors in attributes of its own, so a leaf is replaced whole.
        memo[id(module)] = leaf = nn.Module()
        for name, weight in module.named_parameters(recurse=False):
            leaf.register_parameter(name, memo[id(weight)])
    return memo


def _own_tensors(module: nn.Module) -> list[Tensor]:
    """Return a module's parameters and buffers, without those of its submodules."""
    return [*module.parameters(recurse=False), *module.buffers(recurse=False)]


def _float32_copy(model: nn.Module, tensor: Tensor, one_row: bool) -> Tensor:
    """Copy a parameter or buffer. With `one_row`, every row of the copy is a view of the first."""
    values = materialized(model, tensor).detach()
    dtype = torch.float32 if values.dtype in _CAST_TO_FLOAT32 else values.dtype
    values = values[:1].to(dtype, copy=True).expand(values.shape) if one_row else values.to(dtype, copy=True)
    return nn.Parameter(values, requires_grad=False) if isinstance(tensor, nn.Parameter) else values
