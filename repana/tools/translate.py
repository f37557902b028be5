"""From an encoder-decoder and a corpus to translations and their scores."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import pandas as pd
import torch

from repana._utils.errors import RepanaError, require_at_least
from repana._utils.files import claiming_file, existing, write_text
from repana.checkpoints.checkpoint import Checkpoint, CheckpointSource, load_checkpoint
from repana.checkpoints.loading import require_whole
from repana.checkpoints.structure import has_decoder_input
from repana.corpus.load import CorpusSource, load_corpus
from repana.corpus.readers.textfile import TextFile
from repana.extraction.devices import evaluating, pick_device
from repana.extraction.tokenization.encoder import Encoder
from repana.options import Folder, ReadingOptions, check_names
from repana.training.generation import decoding, scoring


class TranslateOptions(ReadingOptions, total=False):
    target: CorpusSource | None
    tokenizer: Any
    device: str
    trust_remote_code: bool
    allow_pickle: bool
    overwrite: bool


@dataclass(frozen=True)
class Translations:
    texts: list[str]
    scores: pd.DataFrame | None
    """BLEU and chrF, if the corpus has translations of its own."""
    notes: list[str]
    by_length: pd.DataFrame | None = None
    """The scores for bands of source length, if they were asked for."""


def translate(
    checkpoint: CheckpointSource,
    corpus: CorpusSource,
    out: Folder | None = None,
    *,
    beam: int = 4,
    mbr: int | None = None,
    seed: int = 0,
    by_length: bool = False,
    **options: Unpack[TranslateOptions],
) -> Translations:
    """Translates a corpus by beam search, or greedily with `beam=1`, and writes a line for each sentence to `out`.

    With `mbr`, it draws that many samples instead, by `seed`, and takes the one that agrees best with the rest.
    """
    check_names(options, TranslateOptions)
    require_at_least(1, beam=beam)
    require_at_least(2, mbr=mbr)
    require_at_least(0, seed=seed)
    if out is None:
        return _translate(checkpoint, corpus, beam, mbr, seed, by_length, options)
    with claiming_file(path := Path(out).expanduser(), [corpus, options.get("target")], bool(options.get("overwrite"))):
        found = _translate(checkpoint, corpus, beam, mbr, seed, by_length, options)
        write_text(path, "".join(f"{line}\n" for line in found.texts))
    return found


def _translate(
    checkpoint: CheckpointSource,
    corpus: CorpusSource,
    beam: int,
    mbr: int | None,
    seed: int,
    by_length: bool,
    options: TranslateOptions,
) -> Translations:
    reading: Any = {name: options.get(name) for name in ("target", "format", "text_column", "encoding")}
    corpus = corpus if isinstance(corpus, str | os.PathLike) or hasattr(corpus, "__len__") else list(corpus)
    text = load_corpus(corpus, **reading)
    if by_length and not text.parallel:
        raise RepanaError(f"--by-length: scores need references, and {text.name} has none. Give them with --target.")
    is_named = isinstance(checkpoint, str | os.PathLike)
    device = pick_device(options.get("device", "auto")) if is_named or "device" in options else None
    loaded, sentences = _with_head(checkpoint, options), list(text.read())
    encoder = Encoder.of(loaded)
    sources = encoder.sources([sentence.text for sentence in sentences])
    with evaluating(loaded.model, device), torch.random.fork_rng(devices=[]):
        if mbr:
            torch.manual_seed(seed % 2**64)
        found = decoding.decode(loaded, encoder, sources, beam, mbr)
    texts = _in_step(corpus, [sentence.text for sentence in sentences], found, options.get("encoding"))
    cut = sum(source.cut for source in sources)
    notes = [*text.notes, *[f"Sentences cut at the limit of {encoder.limit} tokens: {cut:,}."] * bool(cut)]
    if not text.parallel:
        return Translations(texts, None, notes)
    notes += ["MBR chose by chrF, which that score flatters. Judge it by BLEU."] * bool(mbr)
    references = [one.target or "" for one in sentences]
    bands = scoring.score_by_length([one.text for one in sentences], found, references) if by_length else None
    return Translations(texts, scoring.score(found, references), notes, bands)


def _with_head(source: CheckpointSource, options: TranslateOptions) -> Checkpoint:
    trust: dict[str, Any] = {name: bool(options.get(name)) for name in ("trust_remote_code", "allow_pickle")}
    checkpoint = load_checkpoint(source, options.get("tokenizer"), **trust)
    if not has_decoder_input(checkpoint.model):
        raise RepanaError(
            f"{checkpoint.name}: is not an encoder-decoder. Give one, as from repana train --objective mt."
        )
    if checkpoint.load_as is None:
        if not hasattr(checkpoint.model, "generate"):
            raise RepanaError(f"{checkpoint.name}: has no head. Load it with AutoModelForSeq2SeqLM.")
        return checkpoint
    whole = checkpoint.load_as("AutoModelForSeq2SeqLM")
    require_whole(checkpoint.name, whole.fresh)
    return replace(checkpoint, model=whole.model.float())


def _in_step(corpus: CorpusSource, sources: list[str], found: list[str], encoding: str | None) -> list[str]:
    """Where the corpus is a sentence a line, an empty line stays one, so that the two can be laid side by side."""
    if isinstance(corpus, str | os.PathLike):
        path = existing(corpus)
        lines = [line for _, line in TextFile.open(path, encoding).lines()] if path and path.is_file() else []
    else:
        lines = [line for line in corpus if isinstance(line, str)]
    aligned, done = [], 0
    for line in lines:
        matches = done < len(sources) and line.strip() == sources[done].strip()
        aligned.append(found[done] if matches else "")
        done += matches
    return aligned if done == len(sources) and sum(map(bool, map(str.strip, lines))) < 2 * done else found
