"""Load a recipe's corpora, and split them into training and held-out parts."""

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from repana._utils.errors import RepanaError, option
from repana.corpus.load import load_corpus
from repana.corpus.media.molecules import as_molecules, scaffold_of
from repana.corpus.readers.columns import find
from repana.corpus.sentence import Corpus, Sentence
from repana.modalities import modality_named
from repana.training.data import token_ids
from repana.training.keys import DOMAINS
from repana.training.recipe import Recipe

HELD_OUT_SHARE = 0.2
"""The fraction of images or molecules to hold out. Task scores are measured on them too."""
_MAX_HELD_OUT = 10_000


def read(recipe: Recipe) -> tuple[Corpus, Corpus | None]:
    """Load the training corpus, and the held-out corpus if the recipe names one."""
    reading: dict[str, Any] = {"format": recipe.format, "text_column": recipe.text_column, "encoding": recipe.encoding}
    corpus = _adapt_to_objective(load_corpus(recipe.corpus, target=recipe.target, **reading), recipe, "target")
    if recipe.valid is None and recipe.valid_target is not None:
        raise RepanaError(
            f"{option('valid_target')}: needs {option('valid')}, the file that it translates.", hint="Give both."
        )
    if recipe.valid is None:
        return corpus, None
    return corpus, _adapt_to_objective(
        load_corpus(recipe.valid, target=recipe.valid_target, **reading), recipe, "valid_target"
    )


def split(corpus: Corpus, valid: Corpus | None) -> tuple[Corpus, Corpus]:
    """Return the training and held-out corpora, splitting `corpus` if there is no `valid`.

    The split depends only on the corpus, so all seeds and variants are evaluated on the same examples.
    """
    if valid:
        return corpus, valid
    held_out = _held_out_rule(corpus)
    is_held_out = np.fromiter(map(held_out, corpus.read()), bool)

    def subset(chosen: np.ndarray, name: str) -> Corpus:
        return replace(
            corpus,
            name=name,
            read=lambda: (sentence for sentence, kept in zip(corpus.read(), chosen, strict=True) if kept),
            size=int(chosen.sum()),
            sample=hashlib.sha256(chosen.tobytes()).hexdigest(),
        )

    return subset(~is_held_out, corpus.name), subset(is_held_out, f"{corpus.name}, held out")


def _held_out_rule(corpus: Corpus) -> Callable[[Sentence], bool]:
    """Return a function that tells whether an example of the corpus is held out."""
    share = min(HELD_OUT_SHARE, _MAX_HELD_OUT / corpus.size)
    modality = modality_named(corpus.domain)
    if modality.has_words:
        return lambda sentence: token_ids.is_held_out(sentence, corpus)
    if not modality.is_written:
        return lambda sentence: bool(sentence.media and int(sentence.media.sha256[:8], 16) < share * 2**32)
    rare = _molecules_with_rare_scaffolds([sentence.text for sentence in corpus.read()], share)
    return lambda sentence: sentence.text in rare


def _molecules_with_rare_scaffolds(molecules: list[str], share: float) -> set[str]:
    """Select about `share` of the molecules by taking whole scaffolds, rarest first.

    Ties are broken by a hash instead of by file order, because files are often sorted by label.
    """
    groups = defaultdict(list)
    for smiles in molecules:
        groups[scaffold_of(smiles)].append(smiles)
    held: list[str] = []
    for scaffold in sorted(groups, key=lambda name: (len(groups[name]), zlib.crc32(name.encode())))[:-1]:
        if len(held) < share * len(molecules):
            held += groups[scaffold]
    return set(held)


def _adapt_to_objective(corpus: Corpus, recipe: Recipe, target_key: str) -> Corpus:
    """Return the corpus, after checking that it suits the objective. For `property`, also choose the target column.

    `target_key` is the recipe key that supplies this corpus's translations, for error messages.
    """
    both_written = all(modality_named(name).is_written for name in (corpus.domain, recipe.domain))
    if corpus.domain != recipe.domain and not both_written:
        objectives = [name for name, domain in DOMAINS.items() if domain == corpus.domain]
        if recipe.objective == "mae":
            hint = "Give a folder of images, or an IDX file."
        else:
            hint = f"Use {option('objective', objectives[0])}." if objectives else "Choose another corpus."
        raise RepanaError(
            f"{corpus.name}: holds {corpus.domain}, but {recipe.objective} is for {recipe.domain}.", hint=hint
        )
    if recipe.objective == "mt" and not corpus.parallel:
        raise RepanaError(
            f"{corpus.name}: has no translations, which mt needs.", hint=f"Give them with {option(target_key)}."
        )
    if recipe.objective != "property":
        return corpus
    corpus, label = as_molecules(corpus), _find_target_column(corpus, recipe.label)
    return replace(corpus, label=label, notes=(*corpus.notes, f"{corpus.name}: the column to predict is {label}."))


def _find_target_column(corpus: Corpus, label: str | None) -> str:
    """Return the column to predict: `label`, or else the corpus's label column or its only column."""
    columns = list(corpus.fields)
    only_column = columns[0] if len(columns) == 1 else None
    if column := find(columns, [label]) if label else corpus.label or find(columns, ["label"]) or only_column:
        return column
    problem = f"has no column {label}" if label else "does not say which column to predict"
    known = f"It has: {', '.join(columns[:12])}" if columns else "Give a table with one, such as moleculenet:esol"
    raise RepanaError(f"{corpus.name}: {problem}.", hint=f"Name it with {option('label')}. {known}.")
