"""Prepare a parallel corpus in two streaming passes: one to hash its sentences, and one to write the splits."""

import hashlib
import re
from array import array
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from data_prep.cleaning import Limits, clean, key
from data_prep.splitting import TRAIN, assign
from repana._utils.errors import RepanaError
from repana._utils.files import FolderFormat, replacing
from repana._utils.progress import progress
from repana.corpus.catalogue import catalogue
from repana.corpus.load import load_corpus
from repana.corpus.sentence import Corpus

PREPARED = FolderFormat(
    "prepared corpus",
    "manifest.json",
    version=1,
    recorded_files=lambda record: [
        f"{split}.{language}"
        for split in (TRAIN, *record["identity"]["sizes"])
        for language in record["identity"]["languages"]
    ],
    required=("identity", "files"),
)
TAGGED = ("ud-ewt", "ud-pud", "pmb-ccg")
"""The corpora that models are analysed on, and so must not be trained on. STREUSLE is a part of the first."""

Source = str | tuple[str, str]
"""A catalogue name or a file of pairs, or two aligned files."""


@dataclass(frozen=True)
class Plan:
    """What to prepare: the sources, the filters, the sizes of the held-out splits, and the corpora to exclude."""

    sources: Sequence[Source]
    languages: tuple[str, str] = ("en", "de")
    limits: Limits = field(default_factory=Limits)
    sizes: Mapping[str, int] = field(default_factory=lambda: {"test": 2000, "valid": 2000, "analysis": 12_000})
    exclude: Sequence[str] = TAGGED
    seed: int = 0
    credit: str = "the user's own files, under their own terms"


def language_pair(text: str) -> tuple[str, str]:
    """Parse two language codes, such as "en,de"."""
    if not (match := re.fullmatch(r"([\w-]+),(?!\1$)([\w-]+)", text)):
        raise RepanaError(f"--languages {text}: not two different codes.", hint="Write them like en,fr.")
    return match[1], match[2]


def prepare(plan: Plan, out: Path, overwrite: bool = False) -> dict[str, Any]:
    """Write `SPLIT.LANGUAGE` files and a manifest into `out`, unless they are up to date. Return the manifest."""
    PREPARED.check_usable(out, overwrite)
    corpora = [_load_parallel(source) for source in plan.sources]
    excluded = [load_corpus(name) for name in plan.exclude]
    identity = {name: value for name, value in asdict(plan).items() if name != "credit"} | {
        "sources": [corpus.sha256 for corpus in corpora],
        "exclude": [corpus.sha256 for corpus in excluded],
    }
    earlier = PREPARED.resume(out, identity, overwrite)
    if (
        earlier
        and earlier["files"]
        and all(_file_hash(out / name) == sha256 for name, sha256 in earlier["files"].items())
    ):
        return earlier

    dropped: Counter[str] = Counter()
    keys = array("Q", (key(side) for pair in _clean_pairs(corpora, plan.limits, "Reading", dropped) for side in pair))
    texts = (text for corpus in excluded for pair in corpus.read() for text in (pair.text, pair.target) if text)
    reserved = np.array([key(clean(text)) for text in texts], dtype=np.uint64)
    assignment, outcomes = assign(np.frombuffer(keys, np.uint64).reshape(-1, 2), reserved, plan.sizes, plan.seed)
    counts = dict(zip(outcomes, np.bincount(assignment, minlength=len(outcomes)).tolist(), strict=True))
    if not counts[TRAIN]:
        raise RepanaError(
            f"{corpora[0].name}: of {sum(corpus.size for corpus in corpora):,} pairs, {len(assignment):,} are usable, "
            "and none is left to train on.",
            hint="Lower --test, --valid, --analysis or --min-words, or add text.",
        )
    splits = [TRAIN, *plan.sizes]
    names = [[f"{split}.{language}" for language in plan.languages] for split in splits]
    with PREPARED.claim(out, identity, overwrite):
        PREPARED.write(out, {"identity": identity, "files": {}})
        paths = [[out / name for name in pair_of_files] for pair_of_files in names]
        words = _write_splits(_clean_pairs(corpora, plan.limits, "Writing", Counter()), assignment, paths)
        manifest = {
            "identity": identity,
            "sources": [_describe_corpus(corpus, plan.credit) for corpus in corpora],
            "excluded": [_describe_corpus(corpus, plan.credit) for corpus in excluded],
            "splits": {split: {"pairs": counts[split], "source_words": words[n]} for n, split in enumerate(splits)},
            "dropped": {**dropped, **{name: count for name, count in counts.items() if name not in splits}},
            "files": {name: _file_hash(out / name) for pair_of_files in names for name in pair_of_files},
        }
        PREPARED.write(out, manifest)
    return manifest


def _load_parallel(source: Source) -> Corpus:
    """Load a source, and check that it has translations."""
    corpus = (
        load_corpus(source) if isinstance(source, str) else load_corpus(source[0], target=source[1], format="lines")
    )
    if not corpus.parallel:
        raise RepanaError(
            f"{corpus.name}: has no translations.", hint="Give two aligned files with --files SOURCE TARGET."
        )
    return corpus


def _clean_pairs(
    corpora: Sequence[Corpus], limits: Limits, description: str, dropped: Counter[str]
) -> Iterator[tuple[str, str]]:
    """Yield the cleaned pairs that pass `limits`, and count the others in `dropped` by reason."""
    with progress(description, sum(corpus.size for corpus in corpora)) as advance:
        for corpus in corpora:
            for number, sentence in enumerate(corpus.read(), start=1):
                pair = clean(sentence.text), clean(sentence.target or "")
                if fault := limits.fault(*pair):
                    dropped[fault] += 1
                else:
                    yield pair
                if number % 1000 == 0:
                    advance(1000)
            advance(corpus.size % 1000)


def _write_splits(pairs: Iterator[tuple[str, str]], assignment: np.ndarray, paths: list[list[Path]]) -> list[int]:
    """Write each pair to the files of its assigned split. Return the number of source words in each split."""
    words = [0] * len(paths)
    with ExitStack() as open_files:

        def open_atomically(path: Path) -> TextIO:
            temporary = open_files.enter_context(replacing(path))
            return open_files.enter_context(temporary.open("w", encoding="utf-8", newline="\n"))

        files = [[open_atomically(path) for path in pair_of_files] for pair_of_files in paths]
        for pair, split in zip(pairs, assignment.tobytes(), strict=True):
            if split < len(files):
                words[split] += pair[0].count(" ") + 1
                for file, side in zip(files[split], pair, strict=True):
                    file.write(side + "\n")
    return words


def _describe_corpus(corpus: Corpus, users_credit: str) -> dict[str, Any]:
    """Return a corpus's manifest entry, with its credit from the catalogue, or else the user's."""
    entry = catalogue().get(corpus.name.partition(":")[0])
    credit = entry.credit if entry else users_credit
    return {"name": corpus.name, "sentences": corpus.size, "sha256": corpus.sha256, "credit_and_licence": credit}


def _file_hash(path: Path) -> str | None:
    """Return a file's SHA-256, or None if it does not exist."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
