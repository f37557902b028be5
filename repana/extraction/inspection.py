"""A few trial passes, which measure rather than assume a model's depth, layout and direction of attention."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from repana._utils.errors import RepanaError, first_line
from repana.checkpoints import structure
from repana.checkpoints.checkpoint import Checkpoint
from repana.checkpoints.loading import some_of
from repana.checkpoints.structure import Blocks, Stack
from repana.extraction.batching import FeaturizedBatch
from repana.extraction.hooks import Enough, watching
from repana.extraction.network import Batch, Network, forward
from repana.modalities.featurizer import Featurizer
from repana.store.sites import FINAL, Layer

Seen = dict[Layer, Tensor]
_LENGTH = 5  # of a trial example; unlike the batch's size of 2, so that the two axes can be told apart


def inspect(checkpoint: Checkpoint, blocks: Blocks | None, with_targets: bool) -> Network:
    model = checkpoint.model
    stacks = structure.find_stacks(model, blocks)
    if checkpoint.featurizer:
        return _inspect_featurized(checkpoint, stacks, checkpoint.featurizer)
    if structure.has_decoder_input(model) and not with_targets:
        stacks = stacks[:1]
    ids = trial_ids(checkpoint, structure.embedding_table(model, stacks[0]))
    usual = [ids[:_LENGTH], ids[-_LENGTH:]]
    other_end = [np.append(ids[: _LENGTH - 1], ids[_LENGTH]), usual[1]]
    try:
        stacks = _running(model, stacks, usual)
        plain = _trial(model, stacks, [usual] * len(stacks))
        changed = _each_in_turn(model, stacks, other_end, usual)
        twins = _each_in_turn(model, stacks, [usual[0], other_end[0]], [usual[0]] * 2)
        padded = _trial(model, stacks, [[usual[0], ids]] * len(stacks)) if structure.config_of(model) else None
    except RepanaError:
        raise
    except Exception as error:
        raise RepanaError(
            f"{checkpoint.name}: does not run on token ids alone ({first_line(error)}).",
            hint=checkpoint.modality.model_hint,
        ) from error

    precision = _precision(plain[0])
    embeddings = tuple(structure.embedding_table(model, stack) for stack in stacks)
    stacks = [_describe(*trials, checkpoint.name) for trials in zip(stacks, plain, changed, twins, strict=True)]
    if len(stacks) == 2:
        stacks = [replace(stacks[0], name="encoder"), replace(stacks[1], name="decoder")]
    pads = padded is not None and all(
        _difference(*trials, _LENGTH) < max(1e-4, 4 * precision) for trials in zip(stacks, plain, padded, strict=True)
    )
    return Network(checkpoint.name, model, tuple(stacks), embeddings, pads, precision)


def _inspect_featurized(checkpoint: Checkpoint, stacks: list[Stack], featurizer: Featurizer) -> Network:
    """Inspect a model whose input is not token ids. Only its first stack is used, as a bidirectional encoder."""
    model, stack = checkpoint.model, stacks[0]
    try:
        (seen,) = _trial(model, [stack], [FeaturizedBatch([], featurizer, featurizer.trial_examples())])
        featurizer.calibrate({states.shape[1] for states in seen.values()})
    except RepanaError as error:
        raise RepanaError(f"{checkpoint.name}: {error}") from None
    except Exception as error:
        raise RepanaError(
            f"{checkpoint.name}: does not run on {checkpoint.modality.name} alone ({first_line(error)}).",
            hint=checkpoint.modality.model_hint,
        ) from error
    depth = len(seen) - 1 - (FINAL in seen)
    output = None if FINAL not in seen or torch.equal(seen[FINAL], seen[depth]) else stack.output
    stack = replace(stack, name="encoder", depth=depth, width=seen[depth].shape[-1], output=output)
    return Network(checkpoint.name, model, (stack,), (None,), True, _precision(seen), featurizer.max_batch_size)


def _precision(seen: Seen) -> float:
    return max(torch.finfo(torch.float32).eps, torch.finfo(seen[0].dtype).eps)


def trial_ids(checkpoint: Checkpoint, table: Tensor | None) -> np.ndarray:
    size = min(len(checkpoint.tokenizer), len(table)) if table is not None else len(checkpoint.tokenizer)
    ordinary = np.setdiff1d(np.arange(size), checkpoint.tokenizer.all_special_ids)
    return np.resize(np.random.default_rng(0).permutation(ordinary), _LENGTH + 3)


def _trial(model: nn.Module, stacks: Sequence[Stack], batch: Batch) -> list[Seen]:
    seen: list[Seen] = [{} for _ in stacks]

    def see(index: int, layer: Layer, states: Tensor) -> None:
        seen[index][layer] = states.to("cpu", copy=True)  # a model may lie on several devices
        if layer == FINAL and index == len(stacks) - 1:
            raise Enough

    with ExitStack() as hooks, suppress(Enough):
        for index, stack in enumerate(stacks):
            hooks.enter_context(watching(stack, partial(see, index)))
        forward(model, batch)
    return seen


def _each_in_turn(model: nn.Module, stacks: list[Stack], own: list[np.ndarray], others: list[np.ndarray]) -> list[Seen]:
    batches = ([own if one is stack else others for one in stacks] for stack in stacks)
    return [_trial(model, stacks, batch)[index] for index, batch in enumerate(batches)]


def _running(model: nn.Module, stacks: list[Stack], examples: list[np.ndarray]) -> list[Stack]:
    """The stacks that text passes through, which leaves out a vision tower. A plain module's gets its final norm."""
    norms: list[tuple[nn.Module, Tensor]] = []

    def note(norm: nn.Module, args: tuple[Any, ...]) -> None:
        norms.extend((norm, given) for given in args[:1])

    with ExitStack() as hooks:
        for norm in filter(structure.is_norm, model.modules()):
            hooks.enter_context(norm.register_forward_pre_hook(note))
        trials = zip(stacks, _trial(model, stacks, [examples] * len(stacks)), strict=True)
    running = [(stack, seen) for stack, seen in trials if 0 in seen]
    if not 1 <= len(running) <= 1 + structure.has_decoder_input(model):
        raise RepanaError(
            f"{type(model).__name__}: text passes through {len(running)} lists of blocks, where one is expected. "
            "From Python, name the blocks with blocks=[...]."
        )
    stack, seen = running[0]
    if stack.output is None and norms and torch.equal(norms[-1][1].cpu(), seen[len(seen) - 1]):
        return [replace(stack, output=norms[-1][0])]
    return [stack for stack, _ in running]


def _describe(stack: Stack, plain: Seen, changed: Seen, twins: Seen, name: str) -> Stack:
    """In `changed`, the first example ends in another token than in `plain`. `twins` has both in one batch."""
    depth = len(plain) - 1 - (FINAL in plain)
    time_first = frozenset(layer for layer, states in plain.items() if len(states) != 2)
    stack = replace(stack, depth=depth, width=plain[depth].shape[-1], time_first=time_first)
    plain_rows = {layer: stack.batch_first(layer, states) for layer, states in plain.items()}
    moved = (stack.batch_first(0, changed[0]) - plain_rows[0])[0].float().norm(dim=1).argmax()
    for size, length, _ in (states.shape for states in plain_rows.values()):
        # Longer is fine where the model pads on the right by itself, so that the last token keeps its row.
        if size != 2 or length < _LENGTH or (length > _LENGTH and moved != _LENGTH - 1):
            raise RepanaError(
                f"{name}: its blocks do not keep one state for each token. Name others with blocks=[...]."
            )
    # Dynamic quantisation scales by the whole batch, so there only examples of one batch can agree.
    swapped = {layer: states.flip(int(layer in time_first)) for layer, states in twins.items()}
    causal = min(_difference(stack, *pair, _LENGTH - 1) for pair in ((plain, changed), (twins, swapped))) < 1e-5
    output = None if FINAL not in plain or torch.equal(plain_rows[FINAL], plain_rows[depth]) else stack.output
    return replace(stack, name="decoder" if causal else "encoder", causal=causal, output=output)


def _difference(stack: Stack, a: Seen, b: Seen, tokens: int) -> float:
    """The largest relative change in the first example's first tokens, over all layers."""
    pairs = ([stack.batch_first(layer, seen[layer])[0, :tokens].float() for seen in (a, b)] for layer in a)
    return max(float(((x - y).norm(dim=1) / x.norm(dim=1).clamp(min=1e-30)).nan_to_num().max()) for x, y in pairs)


def refuse_unloaded_weights(checkpoint: Checkpoint, network: Network) -> None:
    unused = checkpoint.modality.unused_weights
    if len(network.stacks) == 1 and not network.stacks[0].causal:
        unused += ("decoder.",)
    fix = "Check that config.json belongs to these weights."
    if fresh := [name for name in checkpoint.fresh_weights if not any(part in name for part in unused)]:
        raise RepanaError(
            f"{checkpoint.name}: its files lack {some_of(fresh)}, or give another shape, so they would be random. {fix}"
        )
    names = {module: name for name, module in network.model.named_modules()}
    lists = tuple(f"{names[stack.blocks[0]].rpartition('.')[0]}." for stack in network.stacks)
    prefix = f"{getattr(network.model, 'base_model_prefix', '')}."
    inside = (name for name in checkpoint.unplaced_weights if name.removeprefix(prefix).startswith(lists))
    if unplaced := [name for name in inside if name.endswith(".weight")]:
        raise RepanaError(f"{checkpoint.name}: its blocks have no place for {some_of(unplaced)} of its files. {fix}")
