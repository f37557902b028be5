"""From a recipe to a trained checkpoint, going on from wherever an earlier try stopped."""

import os
import re
import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list

from repana._utils.errors import RepanaError, flag
from repana._utils.files import existing, locked
from repana._utils.progress import progress, say
from repana.checkpoints.address import Address
from repana.checkpoints.checkpoint import check_reachable
from repana.checkpoints.hashes import hash_files
from repana.corpus.wordnet import load_lexicon
from repana.training.data import token_ids as text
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
from repana.training.recipe_file import build_recipe


def train(recipe: str | os.PathLike[str] | None = None, *, overwrite: bool = False, **options: Any) -> Path:
    """Trains a Transformer, and returns its folder, which `analyze` takes like any checkpoint.

    `recipe` is a TOML file, and `options` override its keys; see docs/training.md. The same call goes on from the last
    save, and ends with the weights of an unbroken run.
    """
    return train_from_float_stage(build_recipe(recipe, options), overwrite)


def train_from_float_stage(plan: Recipe, overwrite: bool, data: TrainingData | None = None) -> Path:
    """`train_recipe`, after the float stage if the recipe names one."""
    if plan.float_stage is not None:
        data = _float_stage(plan, overwrite, data)
    return train_recipe(plan, overwrite, data=data)


def _float_stage(recipe: Recipe, overwrite: bool, data: TrainingData | None) -> TrainingData:
    """Trains it, unless it is there. Other models may rest on that folder, so it is never overwritten."""
    shared, out = (TrainingFolder(Path(path).expanduser()) for path in (recipe.float_stage, recipe.out))
    fix = "Choose another --float-stage."
    if shared.path.resolve() == out.path.resolve():
        raise RepanaError(f"--float-stage {shared.path}: is --out too. {fix}")
    TRAINING.check_usable(out.path, overwrite)
    data = data or TrainingData(recipe)
    earlier = TRAINING.resume(out.path, _identity(recipe, data), overwrite)
    if earlier is None or not earlier["step"]:
        if recipe.teacher is not None:
            Teacher(recipe.teacher, get_tokenizer(recipe, data))
        try:
            train_recipe(recipe.float_stage_recipe(), False, data=data, until=recipe.stage_ends[0])
        except RepanaError as error:
            raise RepanaError(re.sub(r"(Raise --steps, or c|C)hoose another --out.*", fix, str(error))) from None
        if not shared.state.exists():
            raise RepanaError(f"{shared.state}: is missing, so nothing can go on from that folder. {fix}")
    return data


def train_recipe(
    plan: Recipe,
    overwrite: bool,
    title: str | None = None,
    data: TrainingData | None = None,
    until: int | None = None,
) -> Path:
    """`material` is that of a recipe with the same corpora. With `until`, it stops after that step."""
    until = until or plan.steps
    folder = TrainingFolder(Path(plan.out).expanduser())
    with open_accelerator(plan) as accelerator, ExitStack() as held, torch.random.fork_rng(devices=[]):
        failure: list[str | None] = [None]
        task = None
        if accelerator.is_main_process:
            try:
                task = _prepare(plan, folder, overwrite, held, data, until)
            except RepanaError as error:
                failure = [str(error)]
        # The other processes wait here, and stop too if the first one failed.
        if message := broadcast_object_list(failure)[0]:
            raise RepanaError(message)
        if folder.record()["step"] < until:
            _train(task or _task(plan, folder), folder, accelerator, title or f"Training {folder.path.name}", until)
    return folder.path


def _task(recipe: Recipe, folder: TrainingFolder) -> Task:
    if not recipe.predicts_tokens:
        return TrainingData(recipe).task(recipe)
    tokenizer = folder.tokenizer()
    if recipe.pretrains:
        return pretraining.PretrainingTask(recipe, tokenizer, folder.ids)
    task = TokenTask(recipe, len(tokenizer), text.read_ids(folder.ids / "train"), text.read_ids(folder.ids / "valid"))
    task.tokenizer, task.teacher = tokenizer, recipe.teacher and Teacher(recipe.teacher, tokenizer)
    return task


def _prepare(
    recipe: Recipe, folder: TrainingFolder, overwrite: bool, held: ExitStack, data: TrainingData | None, until: int
) -> Task | None:
    """Checks the corpus, and only then touches the folder. Returns the task, if checking it meant making it."""
    TRAINING.check_usable(folder.path, overwrite)
    data = data or TrainingData(recipe)
    identity = _identity(recipe, data)
    earlier = TRAINING.resume(folder.path, identity, overwrite)
    if earlier is None and recipe.teacher is not None:
        Teacher(recipe.teacher, get_tokenizer(recipe, data))
    if earlier is None and recipe.pretrains and recipe.init is not None:
        load_init_checkpoint(recipe)
    is_made_now = not recipe.predicts_tokens and (earlier is None or earlier["step"] < recipe.steps)
    task = data.task(recipe) if is_made_now else None
    held.enter_context(locked(folder.path))
    record = TRAINING.resume(folder.path, identity, overwrite) or folder.begin(identity)
    if record["step"] > until:
        raise RepanaError(
            f"{folder.path}: has trained for {record['step']:,} steps. Raise --steps, or choose another --out."
        )
    if task:
        counts = {"train": {"sentences": len(task.train)}, "valid": {"sentences": len(task.valid)}}
        folder.update(data=counts, notes=data.corpus.notes)
    elif record["step"] < until and not (record.get("tokenised") and folder.ids.is_dir()):
        write_token_data(recipe, folder, data)
    return task


def _identity(recipe: Recipe, data: TrainingData) -> dict[str, Any]:
    texts = {"corpus": data.corpus.sha256, "valid": data.valid and data.valid.sha256}
    out = Path(recipe.out).expanduser()
    texts["anchors"] = data.anchors and data.anchors.sha256
    texts["wordnet"] = load_lexicon(recipe.wordnet).sha256 if recipe.needs_wordnet else None
    models = ("init", "teacher", *["retriever"] * (recipe.retriever != TFIDF))
    return (
        recipe.identity
        | texts
        | {"retriever": None}
        | {key: _fingerprint(key, getattr(recipe, key), out) for key in models}
    )


def _fingerprint(key: str, source: Any, out: Path) -> str | None:
    if source is None:
        return None
    if not isinstance(source, str | os.PathLike):
        raise RepanaError(f"{key} is a {type(source).__name__}. Save it, and pass its folder.")
    commit, folder = check_reachable(source, None, allow_pickle=False), existing(Address.parse(source).name)
    if folder and folder.resolve() == out.resolve():
        raise RepanaError(f"--out {out}: is the folder of --{key}, which would be lost. Choose another.")
    return hash_files(folder, "model*.safetensors" if key == "teacher" else "*.safetensors") if folder else commit


def _train(task: Task, folder: TrainingFolder, accelerator: Accelerator, title: str, until: int) -> None:
    recipe, loop, writes = task.recipe, TrainingLoop(task, accelerator), accelerator.is_main_process
    state = loop.state
    if folder.state.exists() or folder.record()["step"]:
        state.restore(folder.state)
    elif recipe.float_stage is not None:
        state.restore(TrainingFolder(Path(recipe.float_stage).expanduser()).state)
    task.begin_step(state.model, state.step)
    accelerator.wait_for_everyone()
    if writes:
        folder.update(processes=accelerator.num_processes, precision=accelerator.mixed_precision)
    if writes and recipe.unused_keys:
        say(f"{recipe.objective} makes no use of {', '.join(map(flag, recipe.unused_keys))}.")

    def save() -> None:
        if writes:
            keep = bool(recipe.keep_every) and (not state.step % recipe.keep_every or state.step == recipe.steps)
            folder.save(state, task, keep)

    if state.step > folder.record()["step"] or not state.step:  # killed in the midst of a save, or new
        save()
    saved = state.step
    try:
        with progress(title, until, state.step, shown=writes) as advance:
            for due in loop.run(until):
                if due:
                    save()
                    saved = state.step
                advance(1, f"held-out {state.history[-1]['held_out']:.3f}" if state.history else "")
    except Diverged as error:
        raise RepanaError(
            f"{folder.path}: the loss turned NaN or infinite at step {error}. The folder keeps the checkpoint of step "
            f"{saved}. Train into another --out with a lower --learning-rate, a longer --warmup or --pre-norm."
        ) from None
    accelerator.wait_for_everyone()
    if writes and recipe.predicts_tokens:
        folder.update(tokenised=False)
        shutil.rmtree(folder.ids)
