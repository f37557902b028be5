"""Write a run's tokenizer, token ids and derived pretraining data into its folder."""

import hashlib
import shutil
from typing import Any

from repana._utils.errors import RepanaError, option
from repana.training.data import token_ids
from repana.training.data.training_data import MIN_HELD_OUT, TrainingData
from repana.training.data.vocabulary import learn_tokenizer
from repana.training.folder import TrainingFolder
from repana.training.init_checkpoint import load_init_checkpoint
from repana.training.keys import COLLOCATION_SCORES
from repana.training.objectives import pretraining
from repana.training.recipe import Recipe

# For each split: its purpose, as error messages phrase it, and the minimum number of sentences.
_SPLITS = {"train": ("train on", 1), "valid": ("hold out", MIN_HELD_OUT), "anchors": ("anchor examples", 1)}


def get_tokenizer(recipe: Recipe, data: TrainingData) -> Any:
    """Return the `init` model's tokenizer, or learn one from the training split. Learned ones are cached."""
    if recipe.init is not None:
        return load_init_checkpoint(recipe)[1]
    key = recipe.vocabulary, recipe.max_length, recipe.objective == "mlm", recipe.cls
    if key not in data.tokenizers:
        sample = token_ids.vocabulary_sample(data.parts[0].read(), data.corpus.size)
        data.tokenizers[key] = learn_tokenizer(sample, *key)
    return data.tokenizers[key]


def write_token_data(recipe: Recipe, folder: TrainingFolder, data: TrainingData) -> None:
    """Write the tokenizer and token ids into `folder`, reusing the ids of an equivalent recipe if possible."""
    folder.update(tokenised=False, recipe=recipe.as_json())
    if is_new := not folder.record()["step"]:
        folder.save_tokenizer(get_tokenizer(recipe, data))
    settings = (
        recipe.max_length,
        COLLOCATION_SCORES.get(recipe.masking or ""),
        recipe.has_anchors,
        recipe.retriever,
        recipe.neighbours,
    )
    key = hashlib.sha256(repr((folder.tokenizer().backend_tokenizer.to_str(), settings)).encode()).hexdigest()
    if data.scratch and key in data.token_records:
        shutil.copytree(data.scratch / key, folder.ids, dirs_exist_ok=True)
    else:
        data.token_records[key] = _tokenize_splits(recipe, folder, data, is_new)
        if data.scratch:
            shutil.copytree(folder.ids, data.scratch / key, dirs_exist_ok=True)
    folder.update(tokenised=True, **data.token_records[key])


def _tokenize_splits(recipe: Recipe, folder: TrainingFolder, data: TrainingData, is_new: bool) -> dict[str, Any]:
    """Tokenize every split and prepare the pretraining data. Return counts and notes for the run's record.

    If the data is unusable and the run `is_new`, its files are removed.
    """
    folder.ids.mkdir(exist_ok=True)
    try:
        splits = ["train", "valid", "anchors"] if data.anchors else ["train", "valid"]
        counts = {name: _tokenize_split(name, recipe, folder, data) for name in splits}
        return {
            "data": counts,
            "notes": [*data.corpus.notes, *pretraining.prepare(recipe, folder.tokenizer(), folder.ids)],
        }
    except RepanaError:
        if is_new:
            folder.abandon()
        raise


def _tokenize_split(name: str, recipe: Recipe, folder: TrainingFolder, data: TrainingData) -> dict[str, int]:
    """Tokenize one split, check that enough sentences remain, and return its counts."""
    train, valid = data.parts
    part = {"train": train, "valid": valid, "anchors": data.anchors}[name]
    assert part is not None
    too_long = token_ids.write_ids(part.read(), part, folder.tokenizer(), recipe.max_length, folder.ids / name)
    lengths, (purpose, minimum) = token_ids.read_ids(folder.ids / name)[0].lengths, _SPLITS[name]
    if len(lengths) < minimum:
        raise RepanaError(
            f"{part.name}: has {len(lengths)} sentences to {purpose} ({too_long} more are too long), "
            f"but needs {minimum}.",
            hint=f"Add text, give {option('valid')}, or raise {option('max_length')}.",
        )
    return {"sentences": len(lengths), "tokens": int(lengths.sum()), "too_long": too_long}
