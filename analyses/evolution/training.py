"""Prepare the text, and train every model of the experiment. Both stages resume if interrupted."""

from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import repana
from analyses.evolution.presets import PRESETS
from analyses.evolution.tables import DROPOUT, LM, MLM, MT, SEEDS
from analyses.experiment import precision
from analyses.parallel import run_jobs
from analyses.request import Request
from data_prep.prepare import Plan, prepare

ARMS: dict[str, dict[str, Any]] = {
    MLM: {"objective": "mlm"},
    MT: {"objective": "mt"},
    LM: {"objective": "lm"},
    DROPOUT[MT]: {"objective": "mt", "token_dropout": 0.1},
    DROPOUT[LM]: {"objective": "lm", "token_dropout": 0.1},
}
SNAPSHOTS = 6
"""How many checkpoints each of the three main models keeps after its initial one."""
_TEXT_KEYS = ("corpus", "target", "valid", "valid_target")
_FIXED_KEYS = ("objective", "seed", "token_dropout", "layers", "out", "format", "keep_every", *_TEXT_KEYS)


@dataclass(frozen=True)
class Workspace:
    """Where a request keeps its text and its models."""

    request: Request

    def text(self, split: str) -> list[Path]:
        """Return the source and target files of a split."""
        return [self.request.work / "data" / f"{split}.{language}" for language in self.request.languages]

    @property
    def models(self) -> dict[tuple[str, int], Path]:
        """The training folder of each arm and seed."""
        with_dropout = [(DROPOUT[task], seed) for task, seed in PRESETS[self.request.preset].token_dropout]
        return {
            (arm, seed): self.request.work / "models" / f"{arm.lower().replace(' ', '-')}-{seed}"
            for arm, seed in (*product((MLM, MT, LM), SEEDS), *with_dropout)
        }


def train_models(request: Request) -> dict[str, Any]:
    """Train every model, and return the manifest of the prepared text."""
    preset, workspace = PRESETS[request.preset], Workspace(request)
    if not (request.files or preset.corpora):
        raise repana.RepanaError(
            f"--preset {request.preset}: needs your WMT text.", hint="Give it as --files SOURCE TARGET."
        )
    request.refuse_changes(_FIXED_KEYS)
    plan = Plan(request.files or preset.corpora, request.languages, preset.limits, preset.held_out)
    manifest = prepare(plan, request.work / "data")
    # Every objective is given both sides, so that all share one vocabulary.
    text: dict[str, Any] = dict(zip(_TEXT_KEYS, workspace.text("train") + workspace.text("valid"), strict=True))
    jobs = []
    for (arm, seed), out in workspace.models.items():
        options: dict[str, Any] = {
            "precision": precision(),
            **preset.training,
            **(preset.mlm if arm == MLM else {}),
            **request.changes,
        }
        if arm not in DROPOUT.values():
            options["keep_every"] = max(1, options["steps"] // SNAPSHOTS)
        jobs.append(partial(repana.train, out=out, seed=seed, format="lines", **options | ARMS[arm] | text))
    run_jobs(jobs, request.workers)
    return manifest
