"""Measure the time and parameters that each variant adds to the baseline."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from repana._utils.progress import track
from repana.measures import jackknife
from repana.tools.norm_training.trial import UNTRAINED, Trial
from repana.training.hardware import open_accelerator
from repana.training.loop import TrainingLoop
from repana.training.timing import extra_percent, jackknife_over_rounds, time_steps


def speed_rows(trial: Trial) -> Iterator[dict[str, Any]]:
    """Yield result rows with each variant's time per training step and per forward pass.

    The baseline is also timed against a copy of itself, which shows the noise in the ratios.
    """
    arms = [arm for arm in trial.arms if arm.recipe.seed == trial.baseline.recipe.seed and arm.label != UNTRAINED]
    with open_accelerator(trial.baseline.recipe) as accelerator, torch.random.fork_rng(devices=[]):
        baseline = trial.data.task(trial.baseline.recipe)
        for arm in track(arms, "Timing"):
            loops = [TrainingLoop(trial.data.task(arm.recipe), accelerator), TrainingLoop(baseline, accelerator)]
            times = time_steps(loops, arm.recipe.steps // 5)
            parameters, baseline_parameters = (
                sum(weight.numel() for weight in loop.state.model.parameters()) for loop in loops
            )
            common = {
                "model": arm.label,
                "group": "all",
                "n": len(times),
                "parameters": parameters,
                "added_parameters": parameters - baseline_parameters,
            }
            common |= {"device": accelerator.device.type, "threads": torch.get_num_threads()}
            for work, (seconds, baseline_seconds) in zip(("step", "forward"), times.transpose(2, 1, 0), strict=True):
                yield common | _estimate_row(f"seconds_per_{work}", jackknife_over_rounds(np.mean, seconds), np.nan)
                yield common | _estimate_row(
                    f"extra_percent_per_{work}", jackknife_over_rounds(extra_percent, seconds, baseline_seconds), 0
                )
            accelerator.free_memory()


def _estimate_row(measure: str, replicates: np.ndarray, chance: float) -> dict[str, Any]:
    """Return the measure, value, interval and chance columns of a result row."""
    return {"measure": measure, **jackknife.estimate(replicates), "chance": chance}
