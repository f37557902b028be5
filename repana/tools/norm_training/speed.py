"""What each variant costs beside the baseline."""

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
    """The baseline is timed against a copy of itself, which shows how far the ratios can be trusted."""
    arms = [arm for arm in trial.arms if arm.recipe.seed == trial.baseline.recipe.seed and arm.label != UNTRAINED]
    with open_accelerator(trial.baseline.recipe) as accelerator, torch.random.fork_rng(devices=[]):
        baseline = trial.data.task(trial.baseline.recipe)
        for arm in track(arms, "Timing"):
            loops = [TrainingLoop(trial.data.task(arm.recipe), accelerator), TrainingLoop(baseline, accelerator)]
            times = time_steps(loops, arm.recipe.steps // 5)
            own, base = (sum(weight.numel() for weight in loop.state.model.parameters()) for loop in loops)
            about = {
                "model": arm.label,
                "group": "all",
                "n": len(times),
                "parameters": own,
                "added_parameters": own - base,
            }
            about |= {"device": accelerator.device.type, "threads": torch.get_num_threads()}
            for work, (mine, theirs) in zip(("step", "forward"), times.transpose(2, 1, 0), strict=True):
                yield about | _row(f"seconds_per_{work}", jackknife_over_rounds(np.mean, mine), np.nan)
                yield about | _row(f"extra_percent_per_{work}", jackknife_over_rounds(extra_percent, mine, theirs), 0)
            accelerator.free_memory()


def _row(measure: str, replicates: np.ndarray, chance: float) -> dict[str, Any]:
    return {"measure": measure, **jackknife.estimate(replicates), "chance": chance}
