"""The output folder of a training run: a checkpoint, plus the state needed to resume."""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
from transformers import PreTrainedTokenizerFast

from repana._utils.files import CHECKPOINT_FILES, UNFINISHED, FolderFormat, reading, refuse_foreign_files, writing_files
from repana.checkpoints.loading import quiet_transformers
from repana.models.senses import SENSES_FILE
from repana.report.figures import drawing, losses
from repana.results.tables import write_csv
from repana.training.objectives.task import Task
from repana.training.state import State
from repana.version import __version__

LOSSES_FILE = "losses.csv"
_MODEL_FILES = (*CHECKPOINT_FILES, SENSES_FILE)


def _snapshot_steps(record: Mapping[str, Any]) -> list[int]:
    """Return the steps of the `checkpoint-STEP` folders that training wrote. Older records give only the interval."""
    if "snapshots" in record:
        return record["snapshots"]
    every = record.get("recipe", {}).get("keep_every")
    return [*range(0, record["step"] + every + 1, every), record["recipe"]["steps"]] if every else []


TRAINING = FolderFormat(
    "training run",
    "training.json",
    version=1,
    files=(*_MODEL_FILES, "state.safetensors", LOSSES_FILE, "losses.pdf", "losses.png"),
    recorded_files=lambda record: [
        f"checkpoint-{step}/{name}" for step in _snapshot_steps(record) for name in _MODEL_FILES
    ],
    required=("identity", "step"),
)


@dataclass(frozen=True)
class TrainingFolder:
    """Reads and writes the files of one training run."""

    path: Path

    @property
    def state(self) -> Path:
        """The file with the weights and optimizer state of the last save."""
        return self.path / "state.safetensors"

    @property
    def ids(self) -> Path:
        """The folder with the tokenized corpus. It is deleted when training finishes."""
        return self.path / ".token-ids"

    def record(self) -> dict[str, Any]:
        """Read training.json, which holds the run's recipe and progress."""
        return TRAINING.read(self.path)

    def update(self, **changes: Any) -> None:
        """Set some entries of training.json."""
        TRAINING.write(self.path, self.record() | changes)

    def losses(self) -> pd.DataFrame:
        """Read the training and held-out loss at each save."""
        with reading(self.path / LOSSES_FILE):
            return pd.read_csv(self.path / LOSSES_FILE)

    def begin(self, identity: dict[str, Any]) -> dict[str, Any]:
        """Delete any earlier run's files and start a new record at step 0. Return that record."""
        self._clear()
        versions = {name: version(name) for name in ("torch", "transformers", "tokenizers", "accelerate")}
        record = {"identity": identity, "versions": {"repana": __version__} | versions, "step": 0, "snapshots": []}
        TRAINING.write(self.path, record)
        return self.record()

    def abandon(self) -> None:
        """Delete the files of a run that failed to start, so that the folder can be used again."""
        self._clear()
        (self.path / TRAINING.record).unlink()

    def tokenizer(self) -> Any:
        """Load the run's tokenizer."""
        with reading(self.path / "tokenizer.json", Exception), quiet_transformers():
            return PreTrainedTokenizerFast.from_pretrained(self.path)

    def save_tokenizer(self, tokenizer: Any) -> None:
        """Write the tokenizer's files into the folder."""
        self._write_atomically(tokenizer.save_pretrained)

    def save(self, state: State, task: Task, keep: bool) -> None:
        """Save the training state, the checkpoint and the loss curve.

        If `keep` is set, also write a permanent `checkpoint-STEP` folder. The state is written first and the record
        last, so that an interrupted save is detected and repeated on resume.
        """
        model: Any = state.model
        writers = [part.save_pretrained for part in (model, task.tokenizer) if part is not None]
        state.write(self.state)
        self._write_atomically(*writers)
        if keep:
            self._write_snapshot(state.step, writers)
        if state.history:
            table = pd.DataFrame(state.history).assign(chance=task.chance)
            write_csv(self.path / LOSSES_FILE, table)
            with drawing.paper_style():
                figure = losses.draw({task.recipe.objective.upper(): table}, task.unit)
            drawing.save(figure, self.path, "losses")
        self.update(step=state.step, recipe=task.recipe.as_json(), unit=task.unit)

    def _write_snapshot(self, step: int, writers: list[Callable[[Path], Any]]) -> None:
        """Write the folder `checkpoint-STEP` unless an earlier attempt did, and record it as this run's own."""
        snapshot, steps = self.path / f"checkpoint-{step}", _snapshot_steps(self.record())
        if step not in steps:
            refuse_foreign_files([snapshot] if snapshot.exists() else [])
            self.update(snapshots=[*steps, step])
        if not snapshot.exists():
            self._write_atomically(*writers, snapshot=snapshot)

    def _write_atomically(self, *writers: Callable[[Path], Any], snapshot: Path | None = None) -> None:
        """Call each writer on a staging folder, then move the files into the run's folder.

        If `snapshot` is given, the files go to that new folder instead, which appears only when it is complete.
        """
        target = self.path if snapshot is None else snapshot.with_name(f".{snapshot.name}{UNFINISHED}")
        with writing_files(target) as staging, quiet_transformers():
            for write in writers:
                write(staging)
        if snapshot is not None:
            target.rename(snapshot)

    def _clear(self) -> None:
        """Delete the files that training writes, and leave all others."""
        shutil.rmtree(self.ids, ignore_errors=True)
        TRAINING.clear(self.path)
