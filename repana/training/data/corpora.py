"""The corpora of a recipe: what is trained on, and what is held out."""

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from repana._utils.errors import RepanaError
from repana.corpus.load import load_corpus
from repana.corpus.readers.columns import find
from repana.corpus.readers.molecules import as_molecules, scaffold_of
from repana.corpus.sentence import Corpus, Sentence
from repana.training.data import token_ids as text
from repana.training.recipe import Recipe

HELD_OUT_SHARE = 0.2
"""Of images and molecules, where the task's score is measured too."""
_MOST_HELD_OUT = 10_000


def read(recipe: Recipe) -> tuple[Corpus, Corpus | None]:
    """The corpus, and that of --valid."""
    reading = {"format": recipe.format, "text_column": recipe.text_column, "encoding": recipe.encoding}
    corpus = _suited(load_corpus(recipe.corpus, target=recipe.target, **reading), recipe, "--target")
    if recipe.valid is None and recipe.valid_target is not None:
        raise RepanaError("--valid-target: translates the file of --valid, and there is none. Give both.")
    if recipe.valid is None:
        return corpus, None
    return corpus, _suited(load_corpus(recipe.valid, target=recipe.valid_target, **reading), recipe, "--valid-target")


def split(corpus: Corpus, valid: Corpus | None) -> tuple[Corpus, Corpus]:
    """It depends on the corpus alone, so all seeds and variants are judged on the same examples."""
    if valid:
        return corpus, valid
    held_out = _held_out_rule(corpus)
    flags = np.fromiter(map(held_out, corpus.read()), bool)

    def part(chosen: np.ndarray, name: str) -> Corpus:
        return replace(
            corpus,
            name=name,
            read=lambda: (one for one, kept in zip(corpus.read(), chosen, strict=True) if kept),
            size=int(chosen.sum()),
            sample=hashlib.sha256(chosen.tobytes()).hexdigest(),
        )

    return part(~flags, corpus.name), part(flags, f"{corpus.name}, held out")


def _held_out_rule(corpus: Corpus) -> Callable[[Sentence], bool]:
    share = min(HELD_OUT_SHARE, _MOST_HELD_OUT / corpus.size)
    if corpus.domain == "text":
        return lambda sentence: text.is_held_out(sentence, corpus)
    if corpus.domain == "images":
        return lambda sentence: bool(sentence.picture and int(sentence.picture.sha256[:8], 16) < share * 2**32)
    rare = _of_rare_scaffolds([sentence.text for sentence in corpus.read()], share)
    return lambda sentence: sentence.text in rare


def _of_rare_scaffolds(molecules: list[str], share: float) -> set[str]:
    """Whole scaffolds are held out, the rarest first. Ties go by a hash, since files are often sorted by label."""
    groups = defaultdict(list)
    for smiles in molecules:
        groups[scaffold_of(smiles)].append(smiles)
    held: list[str] = []
    for scaffold in sorted(groups, key=lambda name: (len(groups[name]), zlib.crc32(name.encode())))[:-1]:
        if len(held) < share * len(molecules):
            held += groups[scaffold]
    return set(held)


def _suited(corpus: Corpus, recipe: Recipe, target_flag: str) -> Corpus:
    if (corpus.domain == "images") != (recipe.domain == "images"):
        fix = "Give a folder of images, or an IDX file" if recipe.domain == "images" else "Use --objective mae"
        raise RepanaError(
            f"{corpus.name}: holds {corpus.domain}, and {recipe.objective} is for {recipe.domain}. {fix}."
        )
    if recipe.objective == "mt" and not corpus.parallel:
        raise RepanaError(f"{corpus.name}: has no translations, which mt needs. Give them with {target_flag}.")
    if recipe.domain != "molecules":
        return corpus
    corpus, label = as_molecules(corpus), _property(corpus, recipe.label)
    return replace(corpus, label=label, notes=(*corpus.notes, f"{corpus.name}: the column to predict is {label}."))


def _property(corpus: Corpus, label: str | None) -> str:
    columns = list(corpus.fields)
    lone = columns[0] if len(columns) == 1 else None
    if found := find(columns, [label]) if label else corpus.label or find(columns, ["label"]) or lone:
        return found
    problem = f"has no column {label}" if label else "does not say which column to predict"
    known = f"It has: {', '.join(columns[:12])}" if columns else "Give a table with one, such as moleculenet:esol"
    raise RepanaError(f"{corpus.name}: {problem}. Name it with --label. {known}.")
