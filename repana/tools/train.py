"""Train a model from a recipe, resuming from the last save if there is one."""

import os
import shutil
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list

from repana._utils.errors import RepanaError, option
from repana._utils.files import existing, locked
from repana._utils.progress import progress, say
from repana.checkpoints.address import Address
from repana.checkpoints.checkpoint import check_reachable
from repana.checkpoints.hashes import hash_files
from repana.corpus.wordnet import load_lexicon
from repana.training.data import token_ids
from repana.training.data.retrieval import TFIDF
from repana.training.data.tokenization import get_tokenizer, write_token_data
from repana.training.data.training_data import TrainingData
from repana.training.folder import TRAINING, TrainingFolder
from repana.training.hardware import open_accelerator
from repana.training.init_checkpoint import load_init_checkpoint
from repana.training.loop import Diverged, TrainingLoop
from repana.training.objectives import pretraining
from repana.training.objectives.distillation import Teacher
from repana.training.objectives.task import Task
from repana.training.objectives.tokens import TokenTask
from repana.training.recipe import Recipe
from repana.training.recipe_file import build_recipe, read_recipe
from repana.training.tuned_defaults import OPTIMIZER_KEYS, began_with_adam


def train(recipe: str | os.PathLike[str] | None = None, *, overwrite: bool = False, **options: Any) -> Path:
    """Train a Transformer and return its folder. `options` override the keys of the TOML file `recipe`."""
    built = build_recipe(recipe, options)
    given = read_recipe(recipe).keys() | {name for name, value in options.items() if value is not None}
    if built.predicts_tokens and given.isdisjoint(("init", *OPTIMIZER_KEYS)):
        resumed = (built.float_stage, None if overwrite else built.out)
        if not began_with_adam(Path(folder).expanduser() for folder in resumed if folder is not None):
            built = replace(built, optimizer="muon")
    return train_from_float_stage(built, overwrite)


def train_from_float_stage(recipe: Recipe, overwrite: bool, data: TrainingData | None = None) -> Path:
    """Train a recipe, first training its shared float stage if it names one."""
    if recipe.float_stage is not None:
        data = _ensure_float_stage(recipe, overwrite, data)
    return train_recipe(recipe, overwrite, data=data)


def _ensure_float_stage(recipe: Recipe, overwrite: bool, data: TrainingData | None) -> TrainingData:
    """Train the recipe's float stage unless it exists already. Return the loaded data, for reuse.

    Other models may depend on the float stage's folder, so it is never overwritten.
    """
    shared, out = (TrainingFolder(Path(path).expanduser()) for path in (recipe.float_stage, recipe.out))
    hint = f"Choose another {option('float_stage')}."
    if shared.path.resolve() == out.path.resolve():
        raise RepanaError(
            f"{option('float_stage', str(shared.path))}: is the same folder as {option('out')}.", hint=hint
        )
    TRAINING.check_usable(out.path, overwrite)
    data = data or TrainingData(recipe)
    earlier = TRAINING.resume(out.path, _run_identity(recipe, data), overwrite)
    if earlier is None or not earlier["step"]:
        if recipe.teacher is not None:
            Teacher(recipe.teacher, get_tokenizer(recipe, data))  # fail early if the teacher is unsuitable
        float_recipe, last_step = recipe.float_stage_recipe(), recipe.stage_ends[0]
        identity = _run_identity(float_recipe, data)
        try:
            if record := TRAINING.resume(shared.path, identity, overwrite=False):
                _check_not_past(shared, record, last_step)
        except RepanaError as error:
            raise RepanaError(error.message, hint=hint) from None
        train_recipe(float_recipe, overwrite=False, data=data, until=last_step)
        if not shared.state.exists():
            raise RepanaError(f"{shared.state}: is missing, so training cannot continue from that folder.", hint=hint)
    return data


def train_recipe(
    recipe: Recipe,
    overwrite: bool,
    title: str | None = None,
    data: TrainingData | None = None,
    until: int | None = None,
) -> Path:
    """Train or resume one recipe, and return its folder.

    Args:
        recipe: What to train.
        overwrite: Whether to discard an earlier run in the folder.
        title: The text of the progress bar.
        data: The loaded data of a recipe with the same corpora, to avoid loading them again.
        until: The step after which to stop. By default, the recipe's last.
    """
    until = until or recipe.steps
    folder = TrainingFolder(Path(recipe.out).expanduser())
    with open_accelerator(recipe) as accelerator, ExitStack() as cleanup, torch.random.fork_rng(devices=[]):
        failure: tuple[str, str] | None = None
        task = None
        if accelerator.is_main_process:
            try:
                task = _prepare_folder(recipe, folder, overwrite, cleanup, data, until)
            except RepanaError as error:
                failure = error.message, error.hint
        # The other processes wait here, and stop too if the first one failed.
        if failure := broadcast_object_list([failure])[0]:
            raise RepanaError(*failure)
        if folder.record()["step"] < until:
            _run_loop(
                task or _build_task(recipe, folder), folder, accelerator, title or f"Training {folder.path.name}", until
            )
    return folder.path


def _build_task(recipe: Recipe, folder: TrainingFolder) -> Task:
    """Build the task for a recipe whose folder is already prepared."""
    if not recipe.predicts_tokens:
        return TrainingData(recipe).task(recipe)
    tokenizer = folder.tokenizer()
    if recipe.pretrains:
        return pretraining.PretrainingTask(recipe, tokenizer, folder.ids)
    task = TokenTask(
        recipe, len(tokenizer), token_ids.read_ids(folder.ids / "train"), token_ids.read_ids(folder.ids / "valid")
    )
    task.tokenizer, task.teacher = tokenizer, recipe.teacher and Teacher(recipe.teacher, tokenizer)
    return task


def _prepare_folder(
    recipe: Recipe, folder: TrainingFolder, overwrite: bool, cleanup: ExitStack, data: TrainingData | None, until: int
) -> Task | None:
    """Validate the inputs, then lock the folder and write its record and token ids.

    Nothing is written until the inputs are known to be usable. The lock is held until `cleanup` closes.

    Returns:
        The task, if it had to be built to validate the examples, and otherwise None.
    """
    TRAINING.check_usable(folder.path, overwrite)
    data = data or TrainingData(recipe)
    identity = _run_identity(recipe, data)
    earlier = TRAINING.resume(folder.path, identity, overwrite)
    # Loading the teacher and the `init` model validates them.
    if earlier is None and recipe.teacher is not None:
        Teacher(recipe.teacher, get_tokenizer(recipe, data))
    if earlier is None and recipe.pretrains and recipe.init is not None:
        load_init_checkpoint(recipe)
    needs_task = not recipe.predicts_tokens and (earlier is None or earlier["step"] < recipe.steps)
    task = data.task(recipe) if needs_task else None
    cleanup.enter_context(locked(folder.path))
    record = TRAINING.resume(folder.path, identity, overwrite) or folder.begin(identity)
    _check_not_past(folder, record, until)
    if task:
        counts = {"train": {"sentences": len(task.train)}, "valid": {"sentences": len(task.valid)}}
        folder.update(data=counts, notes=data.corpus.notes)
    elif record["step"] < until and not (record.get("tokenised") and folder.ids.is_dir()):
        write_token_data(recipe, folder, data)
    return task


def _check_not_past(folder: TrainingFolder, record: dict[str, Any], step: int) -> None:
    """Raise an error if the run in `folder` has already trained for more than `step` steps."""
    if record["step"] > step:
        raise RepanaError(
            f"{folder.path}: has already trained for {record['step']:,} steps.",
            hint=f"Raise {option('steps')}, or choose another {option('out')}.",
        )


def _run_identity(recipe: Recipe, data: TrainingData) -> dict[str, Any]:
    """Return all that must be unchanged for a run to resume: its settings, and hashes of its corpora and models."""
    out = Path(recipe.out).expanduser()
    return recipe.identity | {
        "corpus": data.corpus.sha256,
        "valid": data.valid and data.valid.sha256,
        "anchors": data.anchors and data.anchors.sha256,
        "wordnet": load_lexicon(recipe.wordnet).sha256 if recipe.needs_wordnet else None,
        "retriever": None if recipe.retriever == TFIDF else _fingerprint_model("retriever", recipe.retriever, out),
        "init": _fingerprint_model("init", recipe.init, out),
        "teacher": _fingerprint_model("teacher", recipe.teacher, out),
    }


def _fingerprint_model(key: str, source: Any, out: Path) -> str | None:
    """Return a hash of the weights, or the hub commit, of the model that the recipe key `key` names."""
    if source is None:
        return None
    if not isinstance(source, str | os.PathLike):
        raise RepanaError(f"{key} is a {type(source).__name__}.", hint="Save it, and pass its folder.")
    commit, folder = check_reachable(source, None, allow_pickle=False), existing(Address.parse(source).name)
    if folder and folder.resolve() == out.resolve():
        raise RepanaError(
            f"{option('out', str(out))}: is also the folder of {option(key)}, which would be lost.",
            hint="Choose another folder.",
        )
    return hash_files(folder, "model*.safetensors" if key == "teacher" else "*.safetensors") if folder else commit


def _run_loop(task: Task, folder: TrainingFolder, accelerator: Accelerator, title: str, until: int) -> None:
    """Restore the last save, if any, and train up to step `until`, saving at the recipe's intervals."""
    recipe, loop, is_main = task.recipe, TrainingLoop(task, accelerator), accelerator.is_main_process
    state = loop.state
    if folder.state.exists() or folder.record()["step"]:
        state.restore(folder.state)
    elif recipe.float_stage is not None:
        state.restore(TrainingFolder(Path(recipe.float_stage).expanduser()).state)
    task.begin_step(state.model, state.step)
    accelerator.wait_for_everyone()
    if is_main:
        folder.update(processes=accelerator.num_processes, precision=accelerator.mixed_precision)
    if is_main and recipe.unused_keys:
        say(f"{recipe.objective} ignores {', '.join(map(option, recipe.unused_keys))}.")

    def save() -> None:
        if is_main:
            keep = bool(recipe.keep_every) and (not state.step % recipe.keep_every or state.step == recipe.steps)
            folder.save(state, task, keep)

    if state.step > folder.record()["step"] or not state.step:  # the last save was interrupted, or the run is new
        save()
    saved = state.step
    try:
        with progress(title, until, state.step, shown=is_main) as advance:
            for should_save in loop.run(until):
                if should_save:
                    save()
                    saved = state.step
                advance(1, f"held-out {state.history[-1]['held_out']:.3f}" if state.history else "")
    except Diverged as error:
        raise RepanaError(
            f"{folder.path}: the loss turned NaN or infinite at step {error}. The folder keeps the checkpoint of step "
            f"{saved}.",
            hint=f"Train into another {option('out')} with a lower {option('learning_rate')}, "
            f"a longer {option('warmup')}, or {option('pre_norm', True)}.",
        ) from None
    accelerator.wait_for_everyone()
    if is_main and recipe.predicts_tokens:
        folder.update(tokenised=False)
        shutil.rmtree(folder.ids)
