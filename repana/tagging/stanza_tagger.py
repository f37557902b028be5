"""Predict universal part-of-speech tags with Stanza."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from repana._utils.errors import RepanaError, first_line, option
from repana._utils.files import reading
from repana.corpus.sentence import Sentence
from repana.extraction.devices import pick_device
from repana.tagging.tagger import Tagger


def stanza_tagger(lang: str, folder: str | os.PathLike[str] | None, device: str) -> Tagger:
    """Load Stanza's tagger for `lang` from `folder`, or without a folder, download it on first use."""
    try:
        import stanza
    except ImportError:
        raise RepanaError(
            "Part-of-speech tagging needs Stanza.", hint=f"Run `pip install stanza`, or pass {option('tags', 'ccg')}."
        ) from None
    model_options = (
        _local_models(Path(folder).expanduser(), lang) if folder is not None else {"download_method": "reuse_resources"}
    )
    options = {"processors": "tokenize,pos", "tokenize_pretokenized": True, "logging_level": "ERROR"}
    try:
        pipeline = stanza.Pipeline(lang, device=str(pick_device(device)), **options, **model_options)
    except RepanaError:
        raise
    except Exception as error:  # Stanza raises a different type for a missing language, file or download
        source = folder or "Stanza's download"
        hint = f"Check the folder and {option('lang')}."
        if not folder:
            hint = f"Check {option('lang')} and the network, or pass {option('stanza_dir')}."
        raise RepanaError(f"{source}: has no tagger for {lang!r} ({first_line(error)[:100]}).", hint=hint) from error

    def tag(sentences: Sequence[Sentence]) -> list[list[str | None]]:
        document = pipeline([sentence.forms for sentence in sentences])
        return [[word.upos for word in sentence.words] for sentence in document.sentences]

    return Tagger(tag, f"Stanza {stanza.__version__}")


def _local_models(folder: Path, lang: str) -> dict[str, Any]:
    """Return the `stanza.Pipeline` arguments for a folder of Stanza's downloads, or of one user-trained tagger."""
    index = folder / "resources.json"
    if not index.is_file():
        raise RepanaError(
            f"{index}: no such file.", hint=f'Give Stanza\'s model folder, or write {{"{lang}": {{}}}} there.'
        )
    model_options: dict[str, Any] = {"dir": str(folder), "download_method": None}
    model_files = list(folder.glob("*.pt"))
    with reading(index):
        listed = json.loads(index.read_text(encoding="utf-8")).get(lang)
    if not listed:
        if len(model_files) != 1:
            raise RepanaError(
                f"{folder}: lists no models for {lang!r}, and holds {len(model_files)} .pt files instead of one.",
                hint=f"Check {option('lang')}.",
            )
        model_options |= {"pos_model_path": str(model_files[0]), "allow_unknown_language": True}
    return model_options
