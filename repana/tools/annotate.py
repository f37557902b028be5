"""From a corpus to a CoNLL-U file with predicted parts of speech and CCG supertags."""

from pathlib import Path
from typing import Any, Unpack

from repana._utils.files import claiming_file, replacing
from repana.corpus.load import CorpusSource, load_corpus
from repana.corpus.readers.treebank import as_conllu
from repana.options import Folder, ReadingOptions, TaggingOptions, check_names, take
from repana.tagging.corpus_tagging import Tagging


class AnnotateOptions(ReadingOptions, TaggingOptions, total=False):
    device: str
    overwrite: bool


def annotate(corpus: CorpusSource, out: Folder, **options: Unpack[AnnotateOptions]) -> Path:
    """Tags a corpus, and writes it to the CoNLL-U file `out` with the predicted tags marked as model-labelled.

    Parts of speech come from Stanza, and CCG supertags from repana's supertagger, which is trained on first use. Tags
    that the corpus has already are kept. See docs/tagging.md.
    """
    check_names(options, AnnotateOptions)
    path, tagging = Path(out).expanduser(), take(Tagging, options)
    reading: Any = {name: options.get(name) for name in ReadingOptions.__annotations__}
    with claiming_file(path, [corpus], options.get("overwrite", False)):
        text = load_corpus(corpus, **reading)
        tagged = tagging.apply(text, tagging.taggers(text, options.get("device", "auto")))
        with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="\n") as file:
            file.writelines(as_conllu(sentence, number) for number, sentence in enumerate(tagged, 1))
    return path
