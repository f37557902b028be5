"""Measure the pretrained models, and publish the tables. Every run resumes if interrupted."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from analyses.evolution import presets
from analyses.evolution.measuring import collect, publish_measurements, study_jobs
from analyses.evolution.tables import LM, MLM, MT
from analyses.experiment import EXPERIMENT
from analyses.parallel import run_jobs
from analyses.request import Request
from data_prep.prepare import Plan, prepare

_STAND_IN = "google-t5/t5-small"
_NAMES = {MLM: "BERT (MLM)", LM: "GPT-2 (LM)"}
_CHECKPOINTS = {MLM: "google-bert/bert-base-cased", LM: "openai-community/gpt2"}


@dataclass(frozen=True)
class Preset:
    """The models and sample sizes for one size of the experiment."""

    checkpoints: Mapping[str, Any]
    samples: presets.Samples
    corpus: str | None = None
    """By default, the held-out text of the `evolution` preset with the same name."""


PRESETS = {
    "smoke": Preset(_CHECKPOINTS | {MT: _STAND_IN}, presets.SMOKE_SAMPLES),
    "small": Preset(
        _CHECKPOINTS | {MT: _STAND_IN},
        presets.Samples({"types": 300}, hidden_tokens=1000, treebank=None),
    ),
    "paper": Preset(_CHECKPOINTS | {MT: "Helsinki-NLP/opus-mt-en-de"}, presets.PAPER_SAMPLES, "books"),
}


def conduct(request: Request, folder: Path) -> None:
    """Run the whole experiment, and write its tables to `folder`."""
    EXPERIMENT.check_usable(folder, overwrite=False)
    preset = PRESETS[request.preset]
    is_stand_in = preset.checkpoints[MT] == _STAND_IN
    record: dict[str, Any] = {
        "stamp": request.stamp,
        "names": _NAMES | {MT: "T5 (stand-in for MT)" if is_stand_in else "OPUS-MT (MT)"},
        "checkpoints": {task: str(checkpoint) for task, checkpoint in preset.checkpoints.items()},
        "stand_ins": [MT] if is_stand_in else [],
    }
    if preset.corpus:
        text = counted = record["data"] = {"corpus": preset.corpus}
    else:
        data, shared = request.work / "data", presets.PRESETS[request.preset]
        manifest = prepare(Plan(shared.corpora, ("en", "de"), shared.limits, shared.held_out), data)
        text, counted = ({"corpus": str(data / f"{split}.en"), "format": "lines"} for split in ("analysis", "train"))
        record["data"] = {key: manifest[key] for key in ("sources", "splits")}
    models = {(task, 0): checkpoint for task, checkpoint in preset.checkpoints.items()}
    jobs = list(study_jobs(models, text, preset.samples, request.work / "measured"))
    run_jobs(jobs, request.workers)
    publish_measurements(folder, record, collect(jobs), jobs, counted)
