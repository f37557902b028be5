"""Universal parts of speech, from Stanza."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from repana._utils.errors import RepanaError, first_line
from repana._utils.files import reading
from repana.corpus.sentence import Sentence
from repana.extraction.devices import pick_device
from repana.tagging.tagger import Tagger


def stanza_tagger(lang: str, folder: str | os.PathLike[str] | None, device: str) -> Tagger:
    """With a folder, nothing is downloaded. Without one, Stanza fetches the language's models once."""
    try:
        import stanza
    except ImportError:
        raise RepanaError("Parts of speech need Stanza. Run: pip install stanza. Or pass --tags ccg.") from None
    where = (
        _local_models(Path(folder).expanduser(), lang) if folder is not None else {"download_method": "reuse_resources"}
    )
    options = {"processors": "tokenize,pos", "tokenize_pretokenized": True, "logging_level": "ERROR"}
    try:
        pipeline = stanza.Pipeline(lang, device=str(pick_device(device)), **options, **where)
    except RepanaError:
        raise
    except Exception as error:  # a missing language, a missing file and a failed download each raise their own kind
        place = folder or "Stanza's download"
        fix = "Check the folder and --lang." if folder else "Check --lang and the network, or pass --stanza-dir."
        raise RepanaError(f"{place}: gave no tagger for {lang!r} ({first_line(error)[:100]}). {fix}") from error

    def tag(sentences: Sequence[Sentence]) -> list[list[str | None]]:
        document = pipeline([sentence.forms for sentence in sentences])
        return [[word.upos for word in sentence.words] for sentence in document.sentences]

    return Tagger(tag, f"Stanza {stanza.__version__}")


def _local_models(folder: Path, lang: str) -> dict[str, Any]:
    """A folder of Stanza's downloads, or one with a single tagger that the user trained."""
    index = folder / "resources.json"
    if not index.is_file():
        raise RepanaError(f'{index}: no such file. Give Stanza\'s model folder, or write {{"{lang}": {{}}}} there.')
    where: dict[str, Any] = {"dir": str(folder), "download_method": None}
    own = list(folder.glob("*.pt"))
    with reading(index):
        listed = json.loads(index.read_text(encoding="utf-8")).get(lang)
    if not listed:
        if len(own) != 1:
            raise RepanaError(
                f"{folder}: lists no models for {lang!r}, and holds {len(own)} .pt files, not one. Check --lang."
            )
        where |= {"pos_model_path": str(own[0]), "allow_unknown_language": True}
    return where
