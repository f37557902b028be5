"""Find the sites inside a model's blocks.

To add a kind of site, name it in `repana.options.groups.SITES` and give it a function in `FINDERS`.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

from torch import nn

from repana._utils.errors import RepanaError, not_finite, option
from repana.checkpoints.checkpoint import Checkpoint
from repana.checkpoints.structure import Stack, is_attention
from repana.extraction.batching import FeaturizedBatch
from repana.extraction.block_trace import BlockTrace, Call, tracing
from repana.extraction.hooks import StopForward, Tap
from repana.extraction.inspection import trial_ids
from repana.extraction.network import Batch, Network, forward
from repana.store.sites import BLOCK, Site

_MLP_CLASS = re.compile("mlp|ffn|feedforward|moe", re.IGNORECASE)


def _attention_updates(trace: BlockTrace) -> list[Call] | None:
    """Return what a block's attention adds to the stream: self-attention, and then any cross-attention.

    A block can be taken apart if its updates are attention and then at most one other, which is the MLP. In a hybrid
    model, one other layer that mixes tokens, such as a state-space layer, may take the place of attention.
    """
    if trace.updates is None:
        return None
    attention = [update for update in trace.updates if any(map(is_attention, trace.origin(update)))]
    if not attention:
        return [] if len(trace.updates) <= 2 else None
    # A wrapper with "Attention" in its name may hold the MLP too, whose update must not pass for attention.
    too_many = len(attention) > sum(map(_is_innermost_attention, trace.block.modules()))
    return attention if attention in (trace.updates, trace.updates[:-1]) and not too_many else None


def _is_innermost_attention(module: nn.Module) -> bool:
    """Return whether a module is an attention module that contains no other."""
    return sum(map(is_attention, module.modules())) == 1 and is_attention(module)


def _mlp_updates(trace: BlockTrace) -> list[Call] | None:
    """Return what a block's MLP or mixture of experts adds to the stream, which is its last update."""
    attention = _attention_updates(trace)
    if attention is None or trace.updates is None:
        return None
    others = trace.updates[len(attention) :]
    if len(trace.updates) == len(others) == 1:  # A lone update may as well be a state-space layer's, as in Mamba.
        return others if any(_MLP_CLASS.search(type(module).__name__) for module in trace.origin(others[0])) else []
    return others[-1:]


FINDERS: dict[str, Callable[[BlockTrace], list[Call] | None]] = {
    "attention": _attention_updates,
    "mlp": _mlp_updates,
}
"""For each kind of site, a function that returns the calls whose outputs sum to it in one block.

It returns an empty list if the block has no such site, and None if the block cannot be taken apart.
"""


def find_sites(checkpoint: Checkpoint, network: Network, kinds: Sequence[str]) -> Network:
    """Return a network that can also read the given kinds of site, or raise an error if a block cannot be taken apart.

    This takes one trial pass, unless `block` is the only kind.
    """
    inner_kinds = [kind for kind in FINDERS if kind in kinds]
    if not inner_kinds:
        return network
    taps: dict[str, dict[Site, list[Tap]]] = {stack.name: {} for stack in network.stacks}
    for stack, traces in _trace_blocks(checkpoint, network).items():
        for kind in inner_kinds:
            found = []
            for layer, trace in enumerate(traces, 1):
                where = f"block {layer} of the {stack.name}"
                if not trace.output.isfinite().all():
                    raise not_finite(network.name, where)
                calls = FINDERS[kind](trace) if stack.stream_axis is None else None
                if calls is None:
                    raise RepanaError(
                        f"{network.name}: cannot capture {kind}, because the output of {where} is not its input plus "
                        "the outputs of its attention and its MLP.",
                        hint=f"Use {option('sites', BLOCK)}.",
                    )
                found.append(calls)
            for layer, calls in enumerate(_with_zero_updates(traces, found), 1):
                if calls:
                    taps[stack.name][Site(layer, kind, calls[0].width)] = [call.tap for call in calls]
    return replace(network, taps=taps)


def _with_zero_updates(traces: Sequence[BlockTrace], found: Sequence[list[Call]]) -> Iterator[list[Call]]:
    """Yield each block's calls for one kind of site, including a sublayer whose weights were set to zero.

    No sum can show such a sublayer, so it is taken to be where the other blocks have theirs.
    """

    def by_name(trace: BlockTrace, calls: Sequence[Call]) -> dict[tuple[str, int], Call]:
        names = {module: name for name, module in trace.block.named_modules()}
        return {(names[call.tap.module], call.tap.call): call for call in calls}

    usual = next((list(by_name(*pair)) for pair in zip(traces, found, strict=True) if pair[1]), [])
    for trace, calls in zip(traces, found, strict=True):
        zeros = {} if calls else by_name(trace, [call for call in trace.calls if not call.output.any()])
        yield calls or [zeros[name] for name in usual if name in zeros]


def _trace_blocks(checkpoint: Checkpoint, network: Network) -> dict[Stack, list[BlockTrace]]:
    """Run a trial batch up to the last block, and return each stack's traces."""
    traces: dict[Stack, list[BlockTrace]] = {stack: [] for stack in network.stacks}

    def record(stack: Stack, trace: BlockTrace) -> None:
        traces[stack].append(trace)
        if stack is network.stacks[-1] and len(traces[stack]) == stack.depth:
            raise StopForward

    with ExitStack() as hooks, suppress(StopForward):
        for stack in network.stacks:
            hooks.enter_context(tracing(stack, partial(record, stack)))
        forward(network.model, _trial_batch(checkpoint, network))
    return traces


def _trial_batch(checkpoint: Checkpoint, network: Network) -> Batch:
    """Return a small batch of made-up inputs for each stack."""
    if featurizer := checkpoint.featurizer:
        return [FeaturizedBatch([], featurizer, featurizer.trial_examples())]
    ids = trial_ids(checkpoint, network.embeddings[0])
    return [[ids, ids[::-1].copy()]] * len(network.stacks)
