"""The folder of a training run. It is a checkpoint itself, and beside that holds what is needed to go on."""

import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
from transformers import PreTrainedTokenizerFast

from repana._utils.files import UNFINISHED, FolderFormat, reading, writing_files
from repana.checkpoints.loading import quiet_transformers
from repana.report.figures import drawing, losses
from repana.results.tables import write_csv
from repana.training.objectives.task import Task
from repana.training.state import State
from repana.version import __version__

TRAINING = FolderFormat("training run", "training.json", version=1)
LOSSES_FILE = "losses.csv"
_OURS = re.compile(
    r"(model|state)\.safetensors|(config|generation_config|tokenizer|tokenizer_config)\.json|losses\.(csv|pdf|png)"
)


@dataclass(frozen=True)
class TrainingFolder:
    path: Path

    @property
    def state(self) -> Path:
        return self.path / "state.safetensors"

    @property
    def ids(self) -> Path:
        """The tokenised corpus, while the run is unfinished."""
        return self.path / ".token-ids"

    def record(self) -> dict[str, Any]:
        return TRAINING.read(self.path)

    def update(self, **changes: Any) -> None:
        TRAINING.write(self.path, self.record() | changes)

    def losses(self) -> pd.DataFrame:
        with reading(self.path / LOSSES_FILE):
            return pd.read_csv(self.path / LOSSES_FILE)

    def begin(self, identity: dict[str, Any]) -> dict[str, Any]:
        self._clear()
        versions = {name: version(name) for name in ("torch", "transformers", "tokenizers", "accelerate")}
        TRAINING.write(self.path, {"identity": identity, "versions": {"repana": __version__} | versions, "step": 0})
        return self.record()

    def abandon(self) -> None:
        """Frees the folder of a run that could not start."""
        self._clear()
        (self.path / TRAINING.record).unlink()

    def tokenizer(self) -> Any:
        with reading(self.path / "tokenizer.json", Exception), quiet_transformers():
            return PreTrainedTokenizerFast.from_pretrained(self.path)

    def save_tokenizer(self, tokenizer: Any) -> None:
        self._write_whole(tokenizer.save_pretrained)

    def save(self, state: State, task: Task, keep: bool) -> None:
        """The state goes first and the record last, so that a save which was cut short is known, and done again."""
        model: Any = state.model
        writers = [one.save_pretrained for one in (model, task.tokenizer) if one is not None]
        state.write(self.state)
        self._write_whole(*writers)
        if keep and not (kept := self.path / f"checkpoint-{state.step}").exists():
            self._write_whole(*writers, kept=kept)
        if state.history:
            table = pd.DataFrame(state.history).assign(chance=task.chance)
            write_csv(self.path / LOSSES_FILE, table)
            with drawing.paper_style():
                figure = losses.draw({task.recipe.objective.upper(): table}, task.unit)
            drawing.save(figure, self.path, "losses")
        self.update(step=state.step, recipe=task.recipe.as_json(), unit=task.unit)

    def _write_whole(self, *writers: Callable[[Path], Any], kept: Path | None = None) -> None:
        """A kept checkpoint appears as a whole folder."""
        target = self.path if kept is None else kept.with_name(f".{kept.name}{UNFINISHED}")
        with writing_files(target) as staging, quiet_transformers():
            for write in writers:
                write(staging)
        if kept is not None:
            target.rename(kept)

    def _clear(self) -> None:
        """Deletes what a run writes, and no other file."""
        shutil.rmtree(self.ids, ignore_errors=True)
        kept = [path for path in self.path.glob("checkpoint-*") if TRAINING.holds(self.path) and path.is_dir()]
        for folder in (*kept, self.path):
            for path in folder.iterdir():
                if _OURS.fullmatch(path.name):
                    path.unlink()
            if folder != self.path and not any(folder.iterdir()):
                folder.rmdir()
