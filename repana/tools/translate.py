"""Translate a corpus with an encoder-decoder, and score the translations."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import pandas as pd
import torch

from repana._utils.errors import RepanaError, option
from repana._utils.files import claiming_file, existing, write_text
from repana.checkpoints.checkpoint import Checkpoint, CheckpointSource, load_checkpoint
from repana.checkpoints.loading import require_all_weights
from repana.checkpoints.structure import has_decoder_input
from repana.corpus.load import CorpusSource, load_corpus
from repana.corpus.readers.textfile import TextFile
from repana.corpus.sentence import Corpus
from repana.extraction.devices import evaluating, pick_device
from repana.extraction.tokenization.conditioning import choose_conditioning
from repana.extraction.tokenization.encoder import Encoder
from repana.options import Folder, ReadingOptions, declarations, resolve
from repana.options.commands import TranslateOptions
from repana.training.generation import decoding, scoring

_BLEU_BY_CHARACTER = (
    "BLEU counts characters, since the references need word segmentation. "
    "For Japanese or Korean, install sacrebleu[ja] or sacrebleu[ko] to count words, as most papers do."
)


@dataclass(frozen=True)
class Translations:
    """The result of `translate`."""

    texts: list[str]
    """One translation for each sentence."""
    scores: pd.DataFrame | None
    """BLEU and chrF, if the corpus has references."""
    notes: list[str]
    """Which language codes or prefix were used, and what was truncated."""
    by_length: pd.DataFrame | None = None
    """The scores for bands of source length, if they were requested."""


def translate(
    checkpoint: CheckpointSource, corpus: CorpusSource, out: Folder | None = None, **options: Unpack[TranslateOptions]
) -> Translations:
    """Translate a corpus, write one line per sentence to `out`, and score the translations if there are references."""
    settings = resolve(options, TranslateOptions)
    if not isinstance(checkpoint, str | os.PathLike) and "device" not in options:
        settings["device"] = None  # a live model stays where it is
    if out is None:
        return _translate(checkpoint, corpus, settings)
    with claiming_file(path := Path(out).expanduser(), [corpus, settings["target"]], settings["overwrite"]):
        translations = _translate(checkpoint, corpus, settings)
        write_text(path, "".join(f"{line}\n" for line in translations.texts))
    return translations


def _translate(source: CheckpointSource, given: CorpusSource, settings: Mapping[str, Any]) -> Translations:
    """Read the corpus, load the model, and generate and score the translations."""
    if not isinstance(given, str | os.PathLike) and not hasattr(given, "__len__"):
        given = list(given)  # it is read a second time, for its blank lines
    corpus = load_corpus(given, **{name: settings[name] for name in ("target", *declarations(ReadingOptions))})
    if settings["by_length"] and not corpus.parallel:
        raise RepanaError(
            f"{option('by_length')}: scores need references, and {corpus.name} has none.",
            hint=f"Give them with {option('target')}.",
        )
    device = settings["device"] and pick_device(settings["device"])
    checkpoint = _load_with_head(source, settings)
    requested = {name: settings[name] for name in ("source_lang", "target_lang", "prefix")}
    conditioning = choose_conditioning(checkpoint, corpus, **requested, translating=True)
    encoder = Encoder.of(checkpoint, conditioning=conditioning)
    texts = [sentence.text for sentence in corpus.read()]
    sources = encoder.sources(texts)
    with evaluating(checkpoint.model, device), torch.random.fork_rng(devices=[]):
        if settings["mbr"]:
            torch.manual_seed(settings["seed"] % 2**64)
        translations = decoding.decode(checkpoint, encoder, sources, settings["beam"], settings["mbr"])
    notes = [*checkpoint.notes, *corpus.notes, *conditioning.notes]
    if truncated := sum(encoded.cut for encoded in sources):
        notes.append(f"{truncated:,} of {len(texts):,} sentences were cut at the limit of {encoder.limit} tokens.")
    result = Translations(_restore_blank_lines(given, texts, translations, settings["encoding"]), None, notes)
    return _with_scores(result, corpus, translations, settings) if corpus.parallel else result


def _with_scores(
    result: Translations, corpus: Corpus, translations: list[str], settings: Mapping[str, Any]
) -> Translations:
    """Add the scores against the corpus's references to a result."""
    texts, references = zip(*((sentence.text, sentence.target or "") for sentence in corpus.read()), strict=True)
    tokenizer, notes = scoring.bleu_tokenizer(references, settings["target_lang"]), list(result.notes)
    if tokenizer == "char":
        notes.append(_BLEU_BY_CHARACTER)
    if settings["mbr"]:
        notes.append("MBR selects translations by chrF, which inflates that score. Judge them by BLEU.")
    bands = scoring.score_by_length(texts, translations, references, tokenizer) if settings["by_length"] else None
    return replace(result, scores=scoring.score(translations, references, tokenizer), notes=notes, by_length=bands)


def _load_with_head(source: CheckpointSource, settings: Mapping[str, Any]) -> Checkpoint:
    """Load an encoder-decoder with its language head, so that it can generate."""
    trust = {name: settings[name] for name in ("trust_remote_code", "allow_pickle")}
    checkpoint = load_checkpoint(source, settings["tokenizer"], **trust)
    if not has_decoder_input(checkpoint.model):
        raise RepanaError(
            f"{checkpoint.name}: is not an encoder-decoder.", "Choose a translation model, or train one with repana."
        )
    if checkpoint.load_as is None:
        if not hasattr(checkpoint.model, "generate"):
            raise RepanaError(f"{checkpoint.name}: has no head.", hint="Load it with AutoModelForSeq2SeqLM.")
        return checkpoint
    with_head = checkpoint.load_as("AutoModelForSeq2SeqLM")
    require_all_weights(checkpoint.name, with_head.fresh)
    return replace(checkpoint, model=with_head.model.float())


def _restore_blank_lines(
    corpus: CorpusSource, sources: list[str], translations: list[str], encoding: str | None
) -> list[str]:
    """Return the translations with an empty line wherever the corpus has one, if it has one sentence per line."""
    if isinstance(corpus, str | os.PathLike):
        path = existing(corpus)
        lines = [line for _, line in TextFile.open(path, encoding).lines()] if path and path.is_file() else []
    else:
        lines = [line for line in corpus if isinstance(line, str)]
    aligned, matched = [], 0
    for line in lines:
        is_next_source = matched < len(sources) and line.strip() == sources[matched].strip()
        aligned.append(translations[matched] if is_next_source else "")
        matched += is_next_source
    one_per_line = matched == len(sources) and sum(bool(line.strip()) for line in lines) < 2 * matched
    return aligned if one_per_line else translations
