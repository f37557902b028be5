"""Filling a run's folder with its tokenizer, its token ids, and what pretraining derives from those."""

import hashlib
import shutil
from typing import Any

from repana._utils.errors import RepanaError
from repana.training.data import token_ids as text
from repana.training.data.training_data import FEWEST_HELD_OUT, Material
from repana.training.data.vocabulary import learn_tokenizer
from repana.training.folder import TrainingFolder
from repana.training.init_checkpoint import load_origin
from repana.training.keys import COLLOCATION_SCORES
from repana.training.objectives import pretraining
from repana.training.recipe import Recipe

_USES = {"train": ("train on", 1), "valid": ("hold out", FEWEST_HELD_OUT), "anchors": ("anchor examples", 1)}


def new_tokenizer(recipe: Recipe, material: Material) -> Any:
    if recipe.init is not None:
        return load_origin(recipe)[1]
    key = recipe.vocabulary, recipe.max_length, recipe.objective == "mlm", recipe.cls
    if key not in material.tokenizers:
        sample = text.vocabulary_sample(material.parts[0].read(), material.corpus.size)
        material.tokenizers[key] = learn_tokenizer(sample, *key)
    return material.tokenizers[key]


def tokenise(recipe: Recipe, folder: TrainingFolder, material: Material) -> None:
    folder.update(tokenised=False, recipe=recipe.as_json())
    if is_new := not folder.record()["step"]:
        folder.save_tokenizer(new_tokenizer(recipe, material))
    alike = (
        recipe.max_length,
        COLLOCATION_SCORES.get(recipe.masking or ""),
        recipe.has_anchors,
        recipe.retriever,
        recipe.neighbours,
    )
    key = hashlib.sha256(repr((folder.tokenizer().backend_tokenizer.to_str(), alike)).encode()).hexdigest()
    if material.scratch and key in material.tokenised:
        shutil.copytree(material.scratch / key, folder.ids, dirs_exist_ok=True)
    else:
        material.tokenised[key] = _fill(recipe, folder, material, is_new)
        if material.scratch:
            shutil.copytree(folder.ids, material.scratch / key, dirs_exist_ok=True)
    folder.update(tokenised=True, **material.tokenised[key])


def _fill(recipe: Recipe, folder: TrainingFolder, material: Material, is_new: bool) -> dict[str, Any]:
    folder.ids.mkdir(exist_ok=True)
    try:
        counts = {name: _write_ids(name, folder, material) for name in list(_USES)[: 2 + bool(material.anchors)]}
        return {
            "data": counts,
            "notes": [*material.corpus.notes, *pretraining.prepare(recipe, folder.tokenizer(), folder.ids)],
        }
    except RepanaError:
        if is_new:
            folder.abandon()
        raise


def _write_ids(name: str, folder: TrainingFolder, material: Material) -> dict[str, int]:
    part = material.anchors if name == "anchors" else material.parts[name == "valid"]
    assert part is not None
    too_long = text.write_ids(part.read(), part, folder.tokenizer(), folder.ids / name)
    lengths, (use, fewest) = text.read_ids(folder.ids / name)[0].lengths, _USES[name]
    if len(lengths) < fewest:
        raise RepanaError(
            f"{part.name}: gives {len(lengths)} sentences to {use}, "
            f"after {too_long} too long, and needs {fewest}. Add text, give --valid, or raise --max-length."
        )
    return {"sentences": len(lengths), "tokens": int(lengths.sum()), "too_long": too_long}
