"""The training loop.

All randomness in a step is seeded by the step number, so a run resumes exactly without saving generator states.
"""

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
from repana.training.optimizers import build_optimizer, set_rates
from repana.training.state import State


class Diverged(Exception):
    """Raised when a loss or gradient is NaN or infinite. Its argument is the step number."""


class TrainingLoop:
    """Trains a task's model, on one or several processes."""

    def __init__(self, task: Task, accelerator: Accelerator) -> None:
        self.recipe, self.task, self.accelerator = task.recipe, task, accelerator
        model = task.build_model().to(accelerator.device)
        optimizer = build_optimizer(model, self.recipe, accelerator.mixed_precision)
        self.state = State(model, optimizer, accelerator.scaler)
        self.model, self.optimizer = accelerator.prepare(model, optimizer)

    def run(self, until: int | None = None) -> Iterator[bool]:
        """Train up to step `until` (by default, the recipe's last step).

        Yields:
            After each step, whether the held-out loss was just evaluated, in which case the caller should save.
        """
        recipe, state = self.recipe, self.state
        losses, start_time = [], time.monotonic()
        for rows in islice(self.task.schedule(state.step), max(0, (until or recipe.steps) - state.step)):
            losses.append(self.update(state.step + 1, rows))
            state.step += 1
            should_save = state.step in recipe.stage_ends or any(
                interval and state.step % interval == 0 for interval in (recipe.save_every, recipe.keep_every)
            )
            if should_save:
                total, labels = np.sum(losses, axis=0)
                seconds = time.monotonic() - start_time + (state.history[-1]["seconds"] if state.history else 0)
                scores = {"training": float(total / max(1, labels)), **self._evaluate(), "seconds": round(seconds, 1)}
                state.history.append({"step": state.step, **scores})
                losses, start_time = [], time.monotonic()
            yield should_save

    def update(self, step: int, rows: np.ndarray) -> tuple[float, int]:
        """Take one optimizer step on the examples `rows`. Return the summed loss and the number of labels.

        Every process builds the same batch and computes its share. The number of processes therefore affects only
        dropout and terms that span examples, such as batch statistics.
        """
        recipe, accelerator = self.recipe, self.accelerator
        rng = np.random.default_rng([recipe.seed, step, 1])
        batch = self.task.batch(rows, rng)
        torch.manual_seed(int(rng.integers(2**62)) + accelerator.process_index)
        labels, total = self.task.count(batch), torch.zeros((), device=accelerator.device)
        self.model.train()
        self.task.begin_step(self.state.model, step)
        for number, (part, weight) in enumerate(self._micro_batches(batch), start=1):
            with nullcontext() if number == recipe.accumulate else accelerator.no_sync(self.model):
                result = self.task.loss(self.model, part)
                loss = result.loss if result.extra is None else result.loss + self.task.count(part) * result.extra
                if recipe.uniformity:
                    penalty = uniformity_loss(result, recipe.uniformity_on, recipe.has_cls)
                    loss = loss + recipe.uniformity * self.task.count(part) * penalty
                # Gradients are averaged over processes, so multiply by their number to get the sum.
                accelerator.backward(loss * weight * accelerator.num_processes / max(1, labels))
            total += result.loss.detach() * weight
        gradient_norm = accelerator.clip_grad_norm_(self.model.parameters(), recipe.clip or math.inf)
        total = accelerator.reduce(total, "sum")
        # In float16 a gradient may overflow, and the scaler then skips the step.
        if not total.isfinite() or (accelerator.scaler is None and not gradient_norm.isfinite()):
            raise Diverged(step)
        set_rates(self.optimizer, recipe, step)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return float(total), labels

    @torch.no_grad()
    def _evaluate(self) -> dict[str, float]:
        """Return the held-out loss per label, without smoothing or dropout, and its jackknife interval."""
        model: nn.Module = self.state.model.eval()
        rng = np.random.default_rng(HELD_OUT_SEED)
        groups = self.task.held_out_groups(rng)
        sums = torch.zeros(jackknife.GROUPS, 2, device=self.accelerator.device)
        for rows, batch in self.task.held_out(rng):
            for group in np.unique(groups[rows])[self.accelerator.process_index :: self.accelerator.num_processes]:
                part = self._select_rows(batch, torch.from_numpy(groups[rows] == group))
                sums[group] += torch.stack([self.task.loss(model, part).loss, sums.new_tensor(self.task.count(part))])
        parts = self.accelerator.reduce(sums, "sum").cpu().double().numpy()
        replicates = [total / max(1, labels) for total, labels in jackknife.over_sums(list(parts))]
        if not math.isfinite(replicates[0]):
            raise Diverged(self.state.step)
        low, high = jackknife.interval(replicates)
        return {"held_out": float(replicates[0]), "low": low, "high": high, "n": int(parts[:, 1].sum())}

    def _micro_batches(self, batch: Batch) -> Iterator[tuple[Batch, int]]:
        """Yield this process's parts of a batch for gradient accumulation, each with a weight of 1 or 0.

        If there are more parts than examples, a dummy part of weight 0 is yielded, because every process must take part
        in the gradient reduction.
        """
        count = self.accelerator.num_processes * self.recipe.accumulate
        for first in range(self.accelerator.process_index, count, self.accelerator.num_processes):
            idle = first >= len(next(iter(batch.values())))
            yield self._select_rows(batch, slice(1) if idle else slice(first, None, count)), int(not idle)

    def _select_rows(self, batch: Batch, rows: slice | Tensor) -> Batch:
        """Select some examples of a batch and move them to the training device."""
        return {name: value[rows].to(self.accelerator.device) for name, value in batch.items()}
