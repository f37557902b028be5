"""Streams parallel corpora twice: once for the keys of their sentences, and once to write the splits."""

import hashlib
import re
from array import array
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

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
    sources: Sequence[Source]
    languages: tuple[str, str] = ("en", "de")
    limits: Limits = field(default_factory=Limits)
    sizes: Mapping[str, int] = field(default_factory=lambda: {"test": 2000, "valid": 2000, "analysis": 12_000})
    exclude: Sequence[str] = TAGGED
    seed: int = 0
    credit: str = "the user's own files, under their own terms"


def language_pair(given: str) -> tuple[str, str]:
    if not (found := re.fullmatch(r"([\w-]+),(?!\1$)([\w-]+)", given)):
        raise RepanaError(f"--languages {given}: not two different codes. Write them like en,fr.")
    return found[1], found[2]


def prepare(plan: Plan, out: Path, overwrite: bool = False) -> dict[str, Any]:
    """Writes `SPLIT.LANGUAGE` files and their manifest, which it returns. Finished work is not done again."""
    PREPARED.check_usable(out, overwrite)
    corpora, excluded = [_load(source) for source in plan.sources], [load_corpus(name) for name in plan.exclude]
    identity = {name: value for name, value in asdict(plan).items() if name != "credit"} | {
        "sources": [corpus.sha256 for corpus in corpora],
        "exclude": [corpus.sha256 for corpus in excluded],
    }
    earlier = PREPARED.resume(out, identity, overwrite)
    if earlier and earlier["files"] and all(_hash(out / name) == sha256 for name, sha256 in earlier["files"].items()):
        return earlier

    dropped: Counter[str] = Counter()
    keys = array("Q", (key(side) for pair in _pairs(corpora, plan.limits, "Reading", dropped) for side in pair))
    texts = (text for corpus in excluded for one in corpus.read() for text in (one.text, one.target) if text)
    reserved = np.array([key(clean(text)) for text in texts], dtype=np.uint64)
    fate, fates = assign(np.frombuffer(keys, np.uint64).reshape(-1, 2), reserved, plan.sizes, plan.seed)
    counts = dict(zip(fates, np.bincount(fate, minlength=len(fates)).tolist(), strict=True))
    if not counts[TRAIN]:
        raise RepanaError(
            f"{corpora[0].name}: of {sum(one.size for one in corpora):,} pairs, {len(fate):,} are fit to use, and none "
            "is left to train on. Lower --test, --valid, --analysis or --min-words, or add text."
        )
    splits = [TRAIN, *plan.sizes]
    names = [[f"{split}.{language}" for language in plan.languages] for split in splits]
    with PREPARED.claim(out, identity, overwrite):
        PREPARED.write(out, {"identity": identity, "files": {}})
        words = _write(
            _pairs(corpora, plan.limits, "Writing", Counter()), fate, [[out / n for n in two] for two in names]
        )
        manifest = {
            "identity": identity,
            "sources": [_describe(corpus, plan.credit) for corpus in corpora],
            "excluded": [_describe(corpus, plan.credit) for corpus in excluded],
            "splits": {split: {"pairs": counts[split], "source_words": words[n]} for n, split in enumerate(splits)},
            "dropped": {**dropped, **{name: count for name, count in counts.items() if name not in splits}},
            "files": {name: _hash(out / name) for two in names for name in two},
        }
        PREPARED.write(out, manifest)
    return manifest


def _load(source: Source) -> Corpus:
    corpus = (
        load_corpus(source) if isinstance(source, str) else load_corpus(source[0], target=source[1], format="lines")
    )
    if not corpus.parallel:
        raise RepanaError(f"{corpus.name}: has no translations. Give two aligned files with --files SOURCE TARGET.")
    return corpus


def _pairs(corpora: Sequence[Corpus], limits: Limits, work: str, dropped: Counter[str]) -> Iterator[tuple[str, str]]:
    with progress(work, sum(corpus.size for corpus in corpora)) as advance:
        for corpus in corpora:
            for number, sentence in enumerate(corpus.read(), start=1):
                pair = clean(sentence.text), clean(sentence.target or "")
                if fault := limits.fault(*pair):
                    dropped[fault] += 1
                else:
                    yield pair
                if not number % 1000:
                    advance(1000)
            advance(corpus.size % 1000)


def _write(pairs: Iterator[tuple[str, str]], fate: np.ndarray, paths: list[list[Path]]) -> list[int]:
    """Returns each split's number of source words."""
    words = [0] * len(paths)
    with ExitStack() as held:
        files = [
            [
                held.enter_context(held.enter_context(replacing(p)).open("w", encoding="utf-8", newline="\n"))
                for p in two
            ]
            for two in paths
        ]
        for pair, split in zip(pairs, fate.tobytes(), strict=True):
            if split < len(files):
                words[split] += pair[0].count(" ") + 1
                for file, side in zip(files[split], pair, strict=True):
                    file.write(side + "\n")
    return words


def _describe(corpus: Corpus, users_credit: str) -> dict[str, Any]:
    entry = catalogue().get(corpus.name.partition(":")[0])
    credit = entry.credit if entry else users_credit
    return {"name": corpus.name, "sentences": corpus.size, "sha256": corpus.sha256, "credit_and_licence": credit}


def _hash(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
