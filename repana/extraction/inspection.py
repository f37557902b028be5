"""Measure a model's depth, layout and direction of attention with a few trial passes."""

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
from repana.checkpoints.dispatch import materialized
from repana.checkpoints.failures import abbreviate
from repana.checkpoints.structure import Blocks, Stack
from repana.extraction.batching import FeaturizedBatch
from repana.extraction.hooks import StopForward, watching
from repana.extraction.network import Batch, Network, forward
from repana.modalities.featurizer import Featurizer
from repana.store.sites import FINAL, Layer

Trial = dict[Layer, Tensor]
"""The states of each layer of one stack on a trial batch, in the model's own layout."""

# A trial batch's size and length differ, so that the two axes can be told apart.
_BATCH, _LENGTH = 2, 5


def inspect(checkpoint: Checkpoint, blocks: Blocks | None, with_targets: bool) -> Network:
    """Find the stacks that the input passes through, and measure how to read their states.

    Args:
        checkpoint: A model in evaluation mode, with its tokenizer or featurizer.
        blocks: The blocks that the user named, or None to search for them.
        with_targets: Whether to include the decoder of an encoder-decoder.
    """
    model = checkpoint.model
    stacks = structure.find_stacks(model, blocks)
    if checkpoint.featurizer:
        return _inspect_featurized(checkpoint, stacks, checkpoint.featurizer)
    if structure.has_decoder_input(model) and not with_targets:
        stacks = stacks[:1]
    # It is not yet known which stack reads text, but a vision tower has no table of tokens.
    tables = (structure.embedding_table(model, stack) for stack in stacks)
    ids = trial_ids(checkpoint, next((table for table in tables if table is not None), None))
    first, second = ids[:_LENGTH], ids[-_LENGTH:]
    new_ending = np.append(first[:-1], ids[_LENGTH])
    try:
        stacks = _stacks_that_run(model, stacks, [first, second])
        baseline = _run_trial(model, stacks, [[first, second]] * len(stacks))
        changed = _vary_each_stack(model, stacks, [new_ending, second], [first, second])
        side_by_side = _vary_each_stack(model, stacks, [first, new_ending], [first, first])
        padded = _run_trial(model, stacks, [[first, ids]] * len(stacks)) if structure.config_of(model) else None
    except RepanaError:
        raise
    except Exception as error:
        raise RepanaError(
            f"{checkpoint.name}: does not run on token ids alone ({first_line(error)}).",
            hint=checkpoint.modality.model_hint,
        ) from error

    precision = _precision(baseline[0])
    tables = (structure.embedding_table(model, stack) for stack in stacks)
    embeddings = tuple(None if table is None else materialized(model, table) for table in tables)
    stacks = [
        _describe(*trials, checkpoint.name) for trials in zip(stacks, baseline, changed, side_by_side, strict=True)
    ]
    if len(stacks) == 2:
        stacks = [replace(stacks[0], name="encoder"), replace(stacks[1], name="decoder")]
    pads = padded is not None and all(
        _largest_change(_batch_first(stack, alone), _batch_first(stack, with_padding), _LENGTH)
        < max(1e-4, 4 * precision)
        for stack, alone, with_padding in zip(stacks, baseline, padded, strict=True)
    )
    return Network(checkpoint.name, model, tuple(stacks), embeddings, pads, precision)


def _inspect_featurized(checkpoint: Checkpoint, stacks: list[Stack], featurizer: Featurizer) -> Network:
    """Inspect a model whose input is not token ids. Only its first stack is used, as a bidirectional encoder."""
    model, stack = checkpoint.model, stacks[0]
    try:
        (trial,) = _run_trial(model, [stack], [FeaturizedBatch([], featurizer, featurizer.trial_examples())])
        if any(states.ndim != 3 for states in trial.values()):
            raise RepanaError("its blocks give no (batch, length, width) states.", checkpoint.modality.model_hint)
        featurizer.calibrate({states.shape[1] for states in trial.values()})
    except RepanaError as error:
        raise RepanaError(f"{checkpoint.name}: {error.message}", error.hint) from None
    except Exception as error:
        raise RepanaError(
            f"{checkpoint.name}: does not run on {checkpoint.modality.name} alone ({first_line(error)}).",
            hint=checkpoint.modality.model_hint,
        ) from error
    depth = len(trial) - 1 - (FINAL in trial)
    output = None if FINAL not in trial or torch.equal(trial[FINAL], trial[depth]) else stack.output
    stack = replace(stack, name="encoder", depth=depth, width=trial[depth].shape[-1], output=output)
    return Network(checkpoint.name, model, (stack,), (None,), True, _precision(trial), featurizer.max_batch_size)


def trial_ids(checkpoint: Checkpoint, table: Tensor | None) -> np.ndarray:
    """Return a few random ids of ordinary tokens that both the tokenizer and the embedding table have."""
    size = min(len(checkpoint.tokenizer), len(table)) if table is not None else len(checkpoint.tokenizer)
    ordinary = np.setdiff1d(np.arange(size), checkpoint.tokenizer.all_special_ids)
    return np.resize(np.random.default_rng(0).permutation(ordinary), _LENGTH + 3)


def _precision(trial: Trial) -> float:
    """Return the relative rounding step of the states, once they are stored as float32."""
    return max(torch.finfo(torch.float32).eps, torch.finfo(trial[0].dtype).eps)


def _run_trial(model: nn.Module, stacks: Sequence[Stack], batch: Batch) -> list[Trial]:
    """Run one batch, and return the states of every layer of each stack."""
    trials: list[Trial] = [{} for _ in stacks]

    def record(index: int, layer: Layer, states: Tensor) -> None:
        trials[index][layer] = states.to("cpu", copy=True)  # a model may be spread over several devices
        if layer == FINAL and index == len(stacks) - 1:
            raise StopForward

    with ExitStack() as hooks, suppress(StopForward):
        for index, stack in enumerate(stacks):
            hooks.enter_context(watching(stack, partial(record, index)))
        forward(model, batch)
    return trials


def _vary_each_stack(
    model: nn.Module, stacks: list[Stack], varied: list[np.ndarray], fixed: list[np.ndarray]
) -> list[Trial]:
    """Return each stack's states when it reads the `varied` examples and any other stack reads the `fixed` ones."""
    batches = ([varied if other is stack else fixed for other in stacks] for stack in stacks)
    return [_run_trial(model, stacks, batch)[index] for index, batch in enumerate(batches)]


def _stacks_that_run(model: nn.Module, stacks: list[Stack], examples: list[np.ndarray]) -> list[Stack]:
    """Keep the stacks that text passes through, which drops a vision tower. Find a plain module's final norm."""
    norm_inputs: list[tuple[nn.Module, Tensor]] = []

    def record_input(norm: nn.Module, args: tuple[Any, ...]) -> None:
        norm_inputs.extend((norm, states) for states in args[:1])

    with ExitStack() as hooks:
        for norm in filter(structure.is_norm, model.modules()):
            hooks.enter_context(norm.register_forward_pre_hook(record_input))
        trials = zip(stacks, _run_trial(model, stacks, [examples] * len(stacks)), strict=True)
    running = [(stack, trial) for stack, trial in trials if 0 in trial]
    if not 1 <= len(running) <= 1 + structure.has_decoder_input(model):
        raise RepanaError(
            f"{type(model).__name__}: text passes through {len(running)} lists of blocks, where one is expected.",
            hint="From Python, name the blocks with blocks=[...].",
        )
    stack, trial = running[0]
    if stack.output is None and norm_inputs and torch.equal(norm_inputs[-1][1].cpu(), trial[len(trial) - 1]):
        return [replace(stack, output=norm_inputs[-1][0])]
    return [stack for stack, _ in running]


def _describe(stack: Stack, baseline: Trial, changed: Trial, side_by_side: Trial, name: str) -> Stack:
    """Fill in a stack's depth, layout and causality from its states on three trial batches.

    Args:
        stack: The stack as it was found.
        baseline: Its states on two examples.
        changed: The same, but with another last token in the first example.
        side_by_side: Its states on both versions of the first example, in one batch.
        name: The checkpoint's name, for errors.
    """
    stack = _with_layout(stack, baseline)
    baseline, changed, side_by_side = (_batch_first(stack, trial) for trial in (baseline, changed, side_by_side))
    changed_position = (changed[0] - baseline[0])[0].float().norm(dim=1).argmax()
    for states in baseline.values():
        size, length = states.shape[:2]
        # Extra positions are fine if the model pads on the right by itself, so that each token keeps its row.
        is_shifted = length > _LENGTH and changed_position != _LENGTH - 1
        if states.ndim != 3 or size != _BATCH or length < _LENGTH or is_shifted:
            raise RepanaError(
                f"{name}: its blocks do not keep one state for each token.", hint="Name others with blocks=[...]."
            )
    # Dynamic quantization scales by the whole batch, so there only examples within one batch can agree.
    swapped = {layer: states.flip(0) for layer, states in side_by_side.items()}
    causal = min(_largest_change(*pair, _LENGTH - 1) for pair in ((baseline, changed), (side_by_side, swapped))) < 1e-5
    has_final_norm = FINAL in baseline and not torch.equal(baseline[FINAL], baseline[stack.depth])
    return replace(
        stack, name="decoder" if causal else "encoder", causal=causal, output=stack.output if has_final_norm else None
    )


def _with_layout(stack: Stack, trial: Trial) -> Stack:
    """Fill in a stack's depth and width, and the order of its states' axes."""
    depth = len(trial) - 1 - (FINAL in trial)
    shape = trial[depth].shape
    time_first = frozenset(layer for layer, states in trial.items() if states.ndim == 3 and len(states) != _BATCH)
    stack = replace(stack, depth=depth, width=shape[-1], time_first=time_first)
    if len(shape) == 3:
        return stack
    stream_axis = 0 if shape[1:3] == (_BATCH, _LENGTH) else 2
    return replace(stack, stream_axis=stream_axis, streams=shape[stream_axis])


def _batch_first(stack: Stack, trial: Trial) -> Trial:
    """Convert each layer's trial states to the layout (batch, length, width)."""
    return {layer: stack.batch_first(layer, states) for layer, states in trial.items()}


def _largest_change(a: Trial, b: Trial, tokens: int) -> float:
    """Return the largest relative difference between two trials in the first example's first tokens, in any layer."""
    pairs = ([trial[layer][0, :tokens].float() for trial in (a, b)] for layer in a)
    return max(float(((x - y).norm(dim=1) / x.norm(dim=1).clamp(min=1e-30)).nan_to_num().max()) for x, y in pairs)


def refuse_unloaded_weights(checkpoint: Checkpoint, network: Network) -> None:
    """Raise an error if the states would depend on random weights, or if the files hold blocks that the model lacks."""
    unused = checkpoint.modality.unused_weights
    if len(network.stacks) == 1 and not network.stacks[0].causal:
        unused += ("decoder.",)
    hint = "Check that config.json belongs to these weights."
    if missing := [name for name in checkpoint.fresh_weights if not any(part in name for part in unused)]:
        if prefixed := [name for name in checkpoint.unexpected_weights if name.endswith(f".{missing[0]}")]:
            hint = f"They hold {prefixed[0]} instead. If that is the same weight, save the model without the prefix."
        raise RepanaError(
            f"{checkpoint.name}: its files lack {abbreviate(missing)}, or give another shape, so they would be random.",
            hint,
        )
    names = {module: name for name, module in network.model.named_modules()}
    block_lists = tuple(f"{names[stack.blocks[0]].rpartition('.')[0]}." for stack in network.stacks)
    prefix = f"{getattr(network.model, 'base_model_prefix', '')}."
    in_blocks = (name for name in checkpoint.unexpected_weights if name.removeprefix(prefix).startswith(block_lists))
    if unexpected := [name for name in in_blocks if name.endswith(".weight")]:
        raise RepanaError(
            f"{checkpoint.name}: its blocks have no place for {abbreviate(unexpected)} of its files.", hint
        )
