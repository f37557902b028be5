"""From a recipe to a trained checkpoint, going on from wherever an earlier try stopped."""

import math
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from accelerate.utils import broadcast_object_list

from repana.corpus.load import load_corpus
from repana.corpus.sentence import Corpus
from repana.errors import RepanaError
from repana.files import locked
from repana.models import ReferenceConfig, ReferenceTransformer
from repana.progress import progress
from repana.states.devices import pick_device
from repana.training import text
from repana.training.folder import TRAINING, TrainingFolder
from repana.training.loop import Diverged, Loop
from repana.training.recipe import Recipe
from repana.training.vocabulary import END, PAD, learn_tokenizer

_FEWEST_HELD_OUT = 10


def train(recipe: str | os.PathLike[str] | None = None, *, overwrite: bool = False, **options: Any) -> Path:
    """Trains a reference Transformer, and returns its folder, which `analyze` takes like any checkpoint.

    `recipe` is a TOML file, and `options` override its keys; see docs/training.md. The same call goes on from the last
    save, and ends with the weights of an unbroken run.
    """
    plan = Recipe.of(recipe, options)
    folder = TrainingFolder(Path(plan.out).expanduser())
    with _accelerator(plan) as accelerator, ExitStack() as held, torch.random.fork_rng(devices=[]):
        failure: list[str | None] = [None]
        if accelerator.is_main_process:
            try:
                _prepare(plan, folder, overwrite, held)
            except RepanaError as error:
                failure = [str(error)]
        # The other processes wait here, and stop too if the first one failed.
        if message := broadcast_object_list(failure)[0]:
            raise RepanaError(message)
        if folder.record()["step"] < plan.steps:
            _train(plan, folder, accelerator)
    return folder.path


@contextmanager
def _accelerator(recipe: Recipe) -> Iterator[Accelerator]:
    device = pick_device(recipe.device).type
    precision = recipe.precision
    if precision == "auto":
        precision = "fp32" if device != "cuda" else "bf16" if torch.cuda.is_bf16_supported(False) else "fp16"
    if precision == "fp16" and device == "cpu":
        raise RepanaError("--precision fp16: needs a GPU. Use bf16 or fp32.")
    # accelerate keeps its first settings for the life of a process, and a program may train with several.
    AcceleratorState._reset_state(reset_partial_state=True)
    try:
        yield Accelerator(cpu=device == "cpu", mixed_precision="no" if precision == "fp32" else precision)
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)


def _prepare(recipe: Recipe, folder: TrainingFolder, overwrite: bool, held: ExitStack) -> None:
    """Checks the text, and only then touches the folder: its record, the tokenizer and the token ids."""
    TRAINING.check_usable(folder.path, overwrite)
    corpus, valid = _read(recipe)
    identity = recipe.identity | {"corpus": corpus.sha256, "valid": valid and valid.sha256}
    held.enter_context(locked(folder.path))
    record = TRAINING.resume(folder.path, identity, overwrite) or folder.begin(identity)
    if record["step"] > recipe.steps:
        raise RepanaError(
            f"{folder.path}: has trained for {record['step']:,} steps. Raise --steps, or choose another --out."
        )
    if record["step"] == recipe.steps or (record.get("tokenised") and folder.ids.is_dir()):
        return
    folder.update(tokenised=False, recipe=recipe.as_json())

    def part(held_out: bool) -> Iterator[Any]:
        if valid:
            return (valid if held_out else corpus).read()
        return (sentence for sentence in corpus.read() if text.is_held_out(sentence, corpus) == held_out)

    if not record["step"]:
        sample = text.vocabulary_sample(part(False), corpus.size)
        folder.save_tokenizer(learn_tokenizer(sample, recipe.vocabulary, recipe.max_length, recipe.objective == "mlm"))
    folder.ids.mkdir(exist_ok=True)
    counts = {}
    for name, source, fewest in (("train", corpus, 1), ("valid", valid or corpus, _FEWEST_HELD_OUT)):
        too_long = text.write_ids(part(name == "valid"), source, folder.tokenizer(), folder.ids / name)
        lengths = text.read_ids(folder.ids / name)[0].lengths
        counts[name] = {"sentences": len(lengths), "tokens": int(lengths.sum()), "too_long": too_long}
        if len(lengths) < fewest:
            folder.abandon()
            raise RepanaError(
                f"{source.name}: gives {len(lengths)} sentences to {'train on' if name == 'train' else 'hold out'}, "
                f"after {too_long} too long, and needs {fewest}. Add text, give --valid, or raise --max-length."
            )
    folder.update(tokenised=True, data=counts, notes=corpus.notes)


def _read(recipe: Recipe) -> tuple[Corpus, Corpus | None]:
    reading = {"format": recipe.format, "text_column": recipe.text_column, "encoding": recipe.encoding}
    corpus = load_corpus(recipe.corpus, target=recipe.target, **reading)
    if recipe.valid is None and recipe.valid_target is not None:
        raise RepanaError("--valid-target: translates the file of --valid, and there is none. Give both.")
    valid = None if recipe.valid is None else load_corpus(recipe.valid, target=recipe.valid_target, **reading)
    for one, flag in ((corpus, "--target"), (valid, "--valid-target")):
        if one and recipe.objective == "mt" and not one.parallel:
            raise RepanaError(f"{one.name}: has no translations, which mt needs. Give them with {flag}.")
    return corpus, valid


def build_model(recipe: Recipe, vocabulary: int) -> ReferenceTransformer:
    torch.manual_seed(recipe.seed)
    config = ReferenceConfig(
        vocab_size=vocabulary,
        hidden_size=recipe.width,
        intermediate_size=recipe.feed_forward or 4 * recipe.width,
        num_attention_heads=recipe.heads,
        num_hidden_layers=recipe.layers,
        decoder_layers=recipe.decoder_layers if recipe.objective == "mt" else 0,
        causal=recipe.objective == "lm",
        pre_norm=recipe.pre_norm,
        dropout=recipe.dropout,
        max_position_embeddings=recipe.max_length,
        pad_token_id=PAD,
        eos_token_id=END,
        decoder_start_token_id=PAD,
    )
    return ReferenceTransformer(config)


def _train(recipe: Recipe, folder: TrainingFolder, accelerator: Accelerator) -> None:
    model, writes = build_model(recipe, len(folder.tokenizer())), accelerator.is_main_process
    loop = Loop(recipe, model, text.read_ids(folder.ids / "train"), text.read_ids(folder.ids / "valid"), accelerator)
    state = loop.state
    if folder.state.exists() or folder.record()["step"]:
        state.restore(folder.state)
    accelerator.wait_for_everyone()
    if writes:
        folder.update(processes=accelerator.num_processes, precision=accelerator.mixed_precision)

    def save() -> None:
        if writes:
            keep = bool(recipe.keep_every) and (not state.step % recipe.keep_every or state.step == recipe.steps)
            folder.save(state, recipe, chance=math.log(model.config.vocab_size), keep=keep)

    if state.step > folder.record()["step"] or not state.step:  # killed in the midst of a save, or new
        save()
    saved = state.step
    try:
        with progress(f"Training {folder.path.name}", recipe.steps, state.step, shown=writes) as advance:
            for due in loop.run():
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
    if writes:
        shutil.rmtree(folder.ids)
