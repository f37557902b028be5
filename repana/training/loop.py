"""The training loop. All that is random in a step is seeded by its number, so no generator's state is saved."""

import math
import time
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import islice
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from repana.measures import jackknife
from repana.training import batches
from repana.training.objectives import IGNORED, Batch, Noise, count_labels, make_batch, summed_loss
from repana.training.recipe import Recipe
from repana.training.state import State
from repana.training.text import Sides

_HELD_OUT_SEED = 0  # every run is judged on the same masks


class Diverged(Exception):
    """A loss or a gradient is not finite. The argument is the step."""


class Loop:
    def __init__(self, recipe: Recipe, model: Any, train: Sides, valid: Sides, accelerator: Accelerator) -> None:
        self.recipe, self.train, self.valid, self.accelerator = recipe, train, valid, accelerator
        self.vocabulary: int = model.config.vocab_size
        model.to(accelerator.device)
        optimizer = torch.optim.Adam(model.parameters(), betas=(0.9, 0.98), eps=1e-9, fused=True)
        self.state = State(model, optimizer, accelerator.scaler)
        self.model, self.optimizer = accelerator.prepare(model, optimizer)

    def run(self) -> Iterator[bool]:
        """Takes the remaining steps. After each, it yields whether the state has a new held-out loss, to be saved."""
        recipe, state = self.recipe, self.state
        plan = batches.schedule(self.train, recipe.batch_tokens, recipe.seed, state.step)
        losses, began = [], time.monotonic()
        for rows in islice(plan, max(0, recipe.steps - state.step)):
            losses.append(self._update(state.step + 1, rows))
            state.step += 1
            due = state.step == recipe.steps or any(
                n and not state.step % n for n in (recipe.save_every, recipe.keep_every)
            )
            if due:
                total, labels = np.sum(losses, axis=0)
                seconds = time.monotonic() - began + (state.history[-1]["seconds"] if state.history else 0)
                scores = {"training": float(total / max(1, labels)), **self._held_out(), "seconds": round(seconds, 1)}
                state.history.append({"step": state.step, **scores})
                losses, began = [], time.monotonic()
            yield due

    def _update(self, step: int, rows: np.ndarray) -> tuple[float, int]:
        """Each process takes its share of one batch, so the update is the same however many there are."""
        recipe, accelerator = self.recipe, self.accelerator
        rng = np.random.default_rng([recipe.seed, step, 1])
        batch = self._batch(self.train, rows, rng, recipe.token_dropout)
        torch.manual_seed(int(rng.integers(2**62)) + accelerator.process_index)
        labels, total = count_labels(batch), torch.zeros((), device=accelerator.device)
        self.model.train()
        for number, part in enumerate(self._own_parts(batch), start=1):
            with nullcontext() if number == recipe.accumulate else accelerator.no_sync(self.model):
                loss = summed_loss(self.model, part, recipe.label_smoothing)
                accelerator.backward(loss * accelerator.num_processes / max(1, labels))  # processes are averaged
            total += loss.detach()
        size = accelerator.clip_grad_norm_(self.model.parameters(), recipe.clip or math.inf)
        total = accelerator.reduce(total, "sum")
        # In float16 a gradient may overflow, and the scaler then skips the step.
        if not total.isfinite() or (accelerator.scaler is None and not size.isfinite()):
            raise Diverged(step)
        for group in self.optimizer.param_groups:
            group["lr"] = recipe.rate(step)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return float(total), labels

    @torch.no_grad()
    def _held_out(self) -> dict[str, float]:
        """The loss for each label, without smoothing or dropout, with its interval over groups of sentences."""
        model: nn.Module = self.state.model.eval()
        rng = np.random.default_rng(_HELD_OUT_SEED)
        groups = rng.permutation(len(self.valid[0].lengths)) % jackknife.GROUPS
        sums = torch.zeros(jackknife.GROUPS, 2, device=self.accelerator.device)
        for rows in batches.by_length(self.valid, 2048, rng):
            batch = self._batch(self.valid, rows, rng)
            for group in np.unique(groups[rows])[self.accelerator.process_index :: self.accelerator.num_processes]:
                part = self._take(batch, torch.from_numpy(groups[rows] == group))
                sums[group] += torch.stack([summed_loss(model, part), sums.new_tensor(count_labels(part))])
        parts = self.accelerator.reduce(sums, "sum").cpu().double().numpy()
        replicates = [total / max(1, labels) for total, labels in jackknife.over_sums(list(parts))]
        if not math.isfinite(replicates[0]):
            raise Diverged(self.state.step)
        low, high = jackknife.interval(replicates)
        return {"held_out": float(replicates[0]), "low": low, "high": high, "n": int(parts[:, 1].sum())}

    def _batch(self, sides: Sides, rows: np.ndarray, rng: np.random.Generator, token_dropout: float = 0) -> Batch:
        examples = [side.take(rows) for side in sides[: 1 + (self.recipe.objective == "mt")]]
        return make_batch(self.recipe.objective, examples, Noise(rng, self.vocabulary), token_dropout)

    def _own_parts(self, batch: Batch) -> Iterator[Batch]:
        count = self.accelerator.num_processes * self.recipe.accumulate
        for first in range(self.accelerator.process_index, count, self.accelerator.num_processes):
            if first < len(batch["labels"]):
                yield self._take(batch, slice(first, None, count))
            else:  # no example is left, but every process must join in the sum of the gradients
                idle = self._take(batch, slice(1))
                yield idle | {"labels": torch.full_like(idle["labels"], IGNORED)}

    def _take(self, batch: Batch, rows: slice | Tensor) -> Batch:
        return {name: value[rows].to(self.accelerator.device) for name, value in batch.items()}
