"""Train reference models, pack them, and translate with them."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from repana._utils.errors import RepanaError, option
from repana.api.recipe_types import TrainNormsOptions, TrainOptions
from repana.api.runs import norms
from repana.api.signatures import RECIPE_OPTIONS, options_of, with_options
from repana.options import OPTIONS, CorpusSource, Folder, declarations
from repana.options.commands import TranslateOptions, VariantOptions
from repana.options.groups import OverwriteOptions

if TYPE_CHECKING:
    from repana.checkpoints.checkpoint import CheckpointSource
    from repana.pipeline.opened_run import OpenedRun
    from repana.tools.export import Export
    from repana.tools.translate import Translations


@with_options({**RECIPE_OPTIONS, **declarations(OverwriteOptions)})
def train(recipe: Folder | None = None, **options: Unpack[TrainOptions]) -> Path:
    """Train a Transformer on text, images or molecules.

    Repeating a call resumes it from the last save. `objective`, `corpus` and `out` are required, here or in the
    recipe. A keyword that is None keeps the recipe's value, or else the default given below.

    Args:
        recipe: A TOML file that sets any of the keywords below, except `overwrite`. Keywords override it.

    Returns:
        The folder of the trained checkpoint, which `analyze` accepts like any other.

    Example:
        ```python
        folder = repana.train(objective="mlm", corpus="ud-ewt", out="runs/mlm", layers=2, width=16, steps=10)
        ```
    """
    from repana.tools.train import train

    return train(recipe, **options)


@with_options({**declarations(VariantOptions), **{name: key for name, key in RECIPE_OPTIONS.items() if name != "norm"}})
def train_norms(
    domain: str, corpus: CorpusSource | None = None, out: Folder | None = None, **options: Unpack[TrainNormsOptions]
) -> "OpenedRun":
    """Train several norm variants with the same seeds, and compare them as `norms` does.

    Repeating a call resumes it, and trains only the variants and seeds that are new. `variants` may also be a dict
    from labels to keys of a recipe. The keys of `train` apply to all variants, so `layers` is the models' depth.
    Each domain has its own recipe, which takes precedence over the defaults given below.

    Args:
        domain: "images", "text" or "molecules".
        corpus: The training data. Each domain has a default.
        out: The folder to write. By default, one under `runs/`.

    Returns:
        The run, with the tables of `norms` and also `score`, `speed` and `seeds`.

    Example:
        ```python
        run = repana.train_norms("images", "my-images", variants="ln,bn+ln", seeds=2, steps=100)
        scores = run.results["score"]
        ```
    """
    from repana.tools.norm_training import train_norms

    return train_norms(domain, corpus, out, **options)


def rank_or_train_norms(checkpoints: Sequence[str], train: bool, **given: Any) -> "OpenedRun":
    """Call `train_norms` if `train` is set and `norms` otherwise, after rejecting options meant for the other."""
    accepted = {"corpus", "out", *options_of(norms)}
    if train:
        accepted = {"corpus", "out", "domain", *options_of(train_norms)}
    for name in sorted(given.keys() - accepted):
        if not train:
            raise RepanaError(f"{option(name)}: needs {option('train', True)}.", hint="Add it.")
        if given.pop(name) != OPTIONS[name].default:
            raise RepanaError(f"{option(name)}: does not go with {option('train', True)}.", hint="Remove it.")
    if not train:
        return norms(checkpoints, **given)
    if checkpoints:
        raise RepanaError(
            f"{checkpoints[0]}: {option('train', True)} makes its own models.",
            hint=f"To start from this one, use {option('init')}.",
        )
    return train_norms(given.pop("domain", ""), measured_layers=given.pop("layers", None), **given)


@with_options()
def translate(
    checkpoint: "CheckpointSource", corpus: CorpusSource, out: Folder | None = None, **options: Unpack[TranslateOptions]
) -> "Translations":
    """Translate a corpus with an encoder-decoder, and score it by BLEU and chrF if there are references.

    Args:
        checkpoint: A hub name or folder, or a live model with `tokenizer`.
        corpus: A file, a catalogue name such as "multi30k:val", or an iterable of strings.
        out: A text file to write, with one translation per line. By default, nothing is written.

    Returns:
        The translations: `texts` is a list of strings, `scores` and `by_length` are tables or None, and
        `notes` says which language codes or prefix were used, and what was truncated.

    Example:
        ```python
        texts = repana.translate("google-t5/t5-small", ["A dog runs."], target_lang="de").texts
        ```
    """
    from repana.tools.translate import translate

    return translate(checkpoint, corpus, out, **options)


@with_options()
def export(checkpoint: Folder, out: Folder, **options: Unpack[OverwriteOptions]) -> "Export":
    """Pack a model's quantized weights into a smaller checkpoint that gives the same outputs.

    Args:
        checkpoint: A finished model from `train` with a `variant` such as "bmt-1".
        out: The folder to write.

    Returns:
        The packed checkpoint's `path`, and its sizes: `matrix_bytes`, `matrix_bytes_in_bfloat16`,
        `file_bytes` and `model_bytes_in_bfloat16`.

    Example:
        ```python
        size = repana.export("runs/mt", "runs/mt-packed").file_bytes
        ```
    """
    from repana.tools.export import export

    return export(checkpoint, out, **options)
