"""A model that can be run for its states, and what a few trial passes reveal about it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from repana.errors import RepanaError, first_line
from repana.states import structure
from repana.states.checkpoint import Checkpoint
from repana.states.devices import device_of, fast_products
from repana.states.hooks import Enough, watching
from repana.states.layers import FINAL, Layer
from repana.states.structure import Blocks, Stack

Batch = Sequence[Sequence[np.ndarray]]
"""For each stack, each example's token ids."""
Seen = dict[Layer, Tensor]


@dataclass(frozen=True)
class Network:
    model: nn.Module
    stacks: tuple[Stack, ...]
    embeddings: tuple[Tensor | None, ...]
    pads: bool
    """Whether padding leaves the states as they are. If not, a batch holds examples of one length."""
    precision: float
    """The relative rounding step of the states."""

    @classmethod
    def inspect(cls, checkpoint: Checkpoint, blocks: Blocks | None, with_targets: bool) -> "Network":
        """Finds the stacks, and measures rather than assumes their depth, layout and direction of attention."""
        model = checkpoint.model
        stacks = structure.find_stacks(model, blocks)
        if _has_decoder_input(model) and not with_targets:
            stacks = stacks[:1]
        ids = _trial_ids(checkpoint, structure.embedding_table(model, stacks[0]))
        try:
            stacks = _running(model, stacks, ids)
            plain = _trial(model, stacks, [ids[:5], ids[5:10]])
            changed = _trial(model, stacks, [np.append(ids[:4], ids[10]), ids[5:10]])
            padded = _trial(model, stacks, [ids[:5], ids[2:]]) if structure.config_of(model) else None
        except RepanaError:
            raise
        except Exception as error:
            raise RepanaError(
                f"{checkpoint.name}: does not run on token ids alone ({first_line(error)}). "
                "Choose a text model, or wrap it in a module that takes a batch of ids."
            ) from error

        precision = max(torch.finfo(torch.float32).eps, torch.finfo(plain[0][0].dtype).eps)
        embeddings = tuple(structure.embedding_table(model, stack) for stack in stacks)
        stacks = [_describe(*trials, checkpoint.name) for trials in zip(stacks, plain, changed, strict=True)]
        if len(stacks) == 2:
            stacks = [replace(stacks[0], name="encoder"), replace(stacks[1], name="decoder")]
        pads = padded is not None and all(
            _difference(stack, *trials, 5) < max(1e-4, 4 * precision)
            for stack, *trials in zip(stacks, plain, padded, strict=True)
        )
        return cls(model, tuple(stacks), embeddings, pads, precision)

    def layers(self) -> dict[str, list[Layer]]:
        return {stack.name: [*range(stack.depth + 1), FINAL] for stack in self.stacks}

    def run(
        self, batch: Batch, wanted: Mapping[str, Sequence[Layer]], keep: Callable[[str, Layer, Tensor], None]
    ) -> None:
        """Calls `keep(stack, layer, states)` with a copy of the (tokens, width) states of each wanted layer, padding
        left out. The pass ends at the last of them, so neither higher blocks nor the output head run."""
        device = device_of(self.model)
        pending = {(stack, layer) for stack, layers in wanted.items() for layer in layers}

        def see(stack: Stack, real: Tensor, layer: Layer, states: Tensor) -> None:
            is_also_final = layer == stack.depth and stack.output is None
            for name in (layer, FINAL) if is_also_final else (layer,):
                if (stack.name, name) in pending:
                    pending.remove((stack.name, name))
                    keep(stack.name, name, _batch_first(stack, states)[:, : real.shape[1]][real])
            if not pending:
                raise Enough

        with ExitStack() as hooks, suppress(Enough):
            for stack, examples in zip(self.stacks, batch, strict=True):
                hooks.enter_context(watching(stack, partial(see, stack, _pad(examples, device)[1])))
            with fast_products(device):
                _forward(self.model, batch)
        if pending:
            raise RepanaError(
                "The model skipped a block on some inputs. Name blocks that always run with blocks=[...]."
            )


def _has_decoder_input(model: nn.Module) -> bool:
    config = structure.config_of(model)
    return bool(
        config and config.is_encoder_decoder and any(name.endswith("decoder") for name, _ in model.named_modules())
    )


def _pad(examples: Sequence[np.ndarray], device: torch.device) -> tuple[Tensor, Tensor]:
    """Always on the right, whatever the tokenizer prefers: padding on the left would shift positions."""
    ids = pad_sequence([torch.tensor(example, dtype=torch.long) for example in examples], batch_first=True)
    real = torch.arange(ids.shape[1]) < torch.tensor([len(example) for example in examples])[:, None]
    return ids.to(device), real.to(device)


def _forward(model: nn.Module, batch: Batch) -> None:
    device, config = device_of(model), structure.config_of(model)
    ids, real = _pad(batch[0], device)
    if config is None:
        model(ids)
        return
    inputs: dict[str, Any] = {"input_ids": ids, "attention_mask": real.long()}
    if _has_decoder_input(model):
        # Without targets, the pass ends before the decoder reads these.
        ids, real = _pad(batch[-1], device)
        inputs.update(decoder_input_ids=ids, decoder_attention_mask=real.long())
    if getattr(config, "use_cache", False):
        inputs["use_cache"] = False
    model(**inputs)


def _trial_ids(checkpoint: Checkpoint, table: Tensor | None) -> np.ndarray:
    size = min(len(checkpoint.tokenizer), len(table)) if table is not None else len(checkpoint.tokenizer)
    ordinary = np.setdiff1d(np.arange(size), checkpoint.tokenizer.all_special_ids)
    return np.random.default_rng(0).choice(ordinary, 11, replace=len(ordinary) < 11)


def _trial(model: nn.Module, stacks: Sequence[Stack], examples: Sequence[np.ndarray]) -> list[Seen]:
    seen: list[Seen] = [{} for _ in stacks]

    def see(index: int, layer: Layer, states: Tensor) -> None:
        seen[index][layer] = states.clone()
        if layer == FINAL and index == len(stacks) - 1:
            raise Enough

    with ExitStack() as hooks, suppress(Enough):
        for index, stack in enumerate(stacks):
            hooks.enter_context(watching(stack, partial(see, index)))
        _forward(model, [examples] * len(stacks))
    return seen


def _running(model: nn.Module, stacks: list[Stack], ids: np.ndarray) -> list[Stack]:
    """The stacks that text passes through, which leaves out a vision tower. A plain module's gets its final norm."""
    norms: list[tuple[nn.Module, Tensor]] = []
    with ExitStack() as hooks:
        for norm in filter(structure.is_norm, model.modules()):
            hooks.enter_context(
                norm.register_forward_pre_hook(lambda module, args: norms.extend((module, a) for a in args[:1]))
            )
        trials = [
            (stack, seen) for stack, seen in zip(stacks, _trial(model, stacks, [ids[:5]]), strict=True) if 0 in seen
        ]
    if not 1 <= len(trials) <= 1 + _has_decoder_input(model):
        raise RepanaError(
            f"{type(model).__name__}: text passes through {len(trials)} lists of blocks, where one is expected. "
            "From Python, name the blocks with blocks=[...]."
        )
    stack, seen = trials[0]
    if stack.output is None and norms and torch.equal(norms[-1][1], seen[len(seen) - 1]):
        return [replace(stack, output=norms[-1][0])]
    return [stack for stack, _ in trials]


def _describe(stack: Stack, plain: Seen, changed: Seen, name: str) -> Stack:
    """`plain` is of two examples of five tokens, and `changed` has another fifth token in the first."""
    depth = len(plain) - 1 - (FINAL in plain)
    stack = replace(stack, depth=depth, width=plain[depth].shape[-1], time_first=len(plain[0]) != 2)
    shapes = {_batch_first(stack, states).shape[:2] for states in plain.values()}
    moved = (_batch_first(stack, changed[0]) - _batch_first(stack, plain[0]))[0].float().norm(dim=1)
    # Longer is fine where the model pads on the right by itself: the fifth token is then still the fifth row.
    if any(size != 2 or length < 5 or (length > 5 and moved.argmax() != 4) for size, length in shapes):
        raise RepanaError(f"{name}: its blocks do not keep one state for each token. Choose others with blocks=[...].")
    causal = _difference(stack, plain, changed, 4) < 1e-5
    output = None if FINAL not in plain or torch.equal(plain[FINAL], plain[depth]) else stack.output
    return replace(stack, name="decoder" if causal else "encoder", causal=causal, output=output)


def _difference(stack: Stack, a: Seen, b: Seen, tokens: int) -> float:
    """The largest relative change in the first example's first tokens, over all layers."""
    pairs = ([_batch_first(stack, seen[layer])[0, :tokens].float() for seen in (a, b)] for layer in a)
    return max(float(((x - y).norm(dim=1) / x.norm(dim=1).clamp(min=1e-30)).max()) for x, y in pairs)


def _batch_first(stack: Stack, states: Tensor) -> Tensor:
    return states.transpose(0, 1) if stack.time_first else states
