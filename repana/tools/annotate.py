"""Tag a corpus with parts of speech and CCG supertags, and write it as CoNLL-U."""

from pathlib import Path
from typing import Unpack

from repana._utils.files import claiming_file, replacing
from repana.corpus.load import CorpusSource, load_corpus
from repana.corpus.readers.treebank import as_conllu
from repana.options import Folder, ReadingOptions, declarations, resolve, take
from repana.options.commands import AnnotateOptions
from repana.tagging.corpus_tagging import Tagging


def annotate(corpus: CorpusSource, out: Folder, **options: Unpack[AnnotateOptions]) -> Path:
    """Predict the tags that a corpus lacks, write it to the CoNLL-U file `out`, and return that path."""
    settings = resolve(options, AnnotateOptions)
    path, tagging = Path(out).expanduser(), take(Tagging, options)
    with claiming_file(path, [corpus], settings["overwrite"]):
        text = load_corpus(corpus, **{name: settings[name] for name in declarations(ReadingOptions)})
        tagged = tagging.apply(text, tagging.taggers(text, settings["device"]))
        with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="\n") as file:
            file.writelines(as_conllu(sentence, number) for number, sentence in enumerate(tagged, 1))
    return path
