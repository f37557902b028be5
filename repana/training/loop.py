"""The training loop. All that is random in a step is seeded by its number, so no generator's state is saved."""

import math
import time
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import islice

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from repana.measures import jackknife
from repana.training.objectives.task import HELD_OUT_SEED, Batch, Task
from repana.training.objectives.uniformity import uniformity_loss
from repana.training.state import State


class Diverged(Exception):
    """A loss or a gradient is not finite. The argument is the step."""


class Loop:
    def __init__(self, task: Task, accelerator: Accelerator) -> None:
        self.recipe, self.task, self.accelerator = task.recipe, task, accelerator
        model = task.build_model().to(accelerator.device)
        optimizer = torch.optim.Adam(model.parameters(), betas=(0.9, 0.98), eps=1e-9, fused=True)
        self.state = State(model, optimizer, accelerator.scaler)
        self.model, self.optimizer = accelerator.prepare(model, optimizer)

    def run(self, until: int | None = None) -> Iterator[bool]:
        """Takes the remaining steps. After each, it yields whether the state has a new held-out loss, to be saved."""
        recipe, state = self.recipe, self.state
        losses, began = [], time.monotonic()
        for rows in islice(self.task.schedule(state.step), max(0, (until or recipe.steps) - state.step)):
            losses.append(self.update(state.step + 1, rows))
            state.step += 1
            due = state.step in recipe.stage_ends or any(
                n and not state.step % n for n in (recipe.save_every, recipe.keep_every)
            )
            if due:
                total, labels = np.sum(losses, axis=0)
                seconds = time.monotonic() - began + (state.history[-1]["seconds"] if state.history else 0)
                scores = {"training": float(total / max(1, labels)), **self._held_out(), "seconds": round(seconds, 1)}
                state.history.append({"step": state.step, **scores})
                losses, began = [], time.monotonic()
            yield due

    def update(self, step: int, rows: np.ndarray) -> tuple[float, int]:
        """Each process takes its share of one batch. Only batch statistics and pairs depend on how many there are."""
        recipe, accelerator = self.recipe, self.accelerator
        rng = np.random.default_rng([recipe.seed, step, 1])
        batch = self.task.batch(rows, rng)
        torch.manual_seed(int(rng.integers(2**62)) + accelerator.process_index)
        labels, total = self.task.count(batch), torch.zeros((), device=accelerator.device)
        self.model.train()
        self.task.begin_step(self.state.model, step)
        for number, (part, weight) in enumerate(self._own_parts(batch), start=1):
            with nullcontext() if number == recipe.accumulate else accelerator.no_sync(self.model):
                scored = self.task.loss(self.model, part)
                loss = scored.loss if scored.extra is None else scored.loss + self.task.count(part) * scored.extra
                if recipe.uniformity:
                    penalty = uniformity_loss(scored, recipe.uniformity_on, recipe.has_cls)
                    loss = loss + recipe.uniformity * self.task.count(part) * penalty
                accelerator.backward(
                    loss * weight * accelerator.num_processes / max(1, labels)
                )  # processes are averaged
            total += scored.loss.detach() * weight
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
        rng = np.random.default_rng(HELD_OUT_SEED)
        groups = self.task.held_out_groups(rng)
        sums = torch.zeros(jackknife.GROUPS, 2, device=self.accelerator.device)
        for rows, batch in self.task.held_out(rng):
            for group in np.unique(groups[rows])[self.accelerator.process_index :: self.accelerator.num_processes]:
                part = self._take(batch, torch.from_numpy(groups[rows] == group))
                sums[group] += torch.stack([self.task.loss(model, part).loss, sums.new_tensor(self.task.count(part))])
        parts = self.accelerator.reduce(sums, "sum").cpu().double().numpy()
        replicates = [total / max(1, labels) for total, labels in jackknife.over_sums(list(parts))]
        if not math.isfinite(replicates[0]):
            raise Diverged(self.state.step)
        low, high = jackknife.interval(replicates)
        return {"held_out": float(replicates[0]), "low": low, "high": high, "n": int(parts[:, 1].sum())}

    def _own_parts(self, batch: Batch) -> Iterator[tuple[Batch, int]]:
        """Where no example is left, a part has weight 0: every process must join in the sum of the gradients."""
        count = self.accelerator.num_processes * self.recipe.accumulate
        for first in range(self.accelerator.process_index, count, self.accelerator.num_processes):
            idle = first >= len(next(iter(batch.values())))
            yield self._take(batch, slice(1) if idle else slice(first, None, count)), int(not idle)

    def _take(self, batch: Batch, rows: slice | Tensor) -> Batch:
        return {name: value[rows].to(self.accelerator.device) for name, value in batch.items()}
