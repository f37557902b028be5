"""Tag a corpus, and diagnose choices of pretraining design."""

from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from repana.api.signatures import with_options
from repana.options import CorpusSource, Folder
from repana.options.commands import (
    AdviseOptions,
    AnnotateOptions,
    CollocationOptions,
    RelatedOptions,
    SensesOptions,
    SupertaggerOptions,
)

if TYPE_CHECKING:
    from repana.tools.advise import Advice
    from repana.tools.diagnostics.diagnosis import Diagnosis


@with_options()
def annotate(corpus: CorpusSource, out: Folder, **options: Unpack[AnnotateOptions]) -> Path:
    """Tag a corpus with parts of speech and CCG supertags, and write it as CoNLL-U.

    Parts of speech come from Stanza. Supertags come from repana's supertagger, which is trained on first
    use. Tags that the corpus already has are kept, and predicted ones are marked as model-labelled.

    Args:
        corpus: A file, a catalogue name or an iterable of strings.
        out: The CoNLL-U file to write.

    Returns:
        The path of that file.

    Example:
        ```python
        path = repana.annotate(["The fox saw a river."], "tagged.conllu", tags="upos")
        ```
    """
    from repana.tools.annotate import annotate

    return annotate(corpus, out, **options)


@with_options()
def train_supertagger(out: Folder | None = None, **options: Unpack[SupertaggerOptions]) -> Path:
    """Train the CCG supertagger that `annotate` uses, and measure its accuracy.

    Args:
        out: The folder to write. By default the cache, where `annotate` looks for it.

    Returns:
        The supertagger's folder.
    """
    from repana.tagging.supertagger_training import train_supertagger

    return train_supertagger(out, **options)


@with_options()
def advise(
    checkpoint: Folder | None = None, *, out: Folder | None = None, **options: Unpack[AdviseOptions]
) -> "Advice":
    """Recommend a depth and width for a parameter budget, and report a checkpoint's bottlenecks.

    The recommendation follows the law of Levine et al. (2020). Give either `checkpoint` or `params`.

    Args:
        checkpoint: A hub name or folder. Its size is the budget.
        out: A folder for the plot and `advice.json`. By default, nothing is written.

    Returns:
        The advice, with `parameters`, `depth`, `width`, `extrapolated`, `warnings` and `notes`. For a
        checkpoint, `model` describes its shape and the rank of its embeddings.

    Example:
        ```python
        advice = repana.advise(params=1.3e9)
        shape = advice.depth, advice.width
        ```
    """
    from repana.tools.advise import advise

    return advise(checkpoint, out=out, **options)


@with_options()
def collocations(corpus: CorpusSource, out: Folder | None = None, **options: Unpack[CollocationOptions]) -> "Diagnosis":
    """Rank a corpus's phrases by pointwise mutual information, and measure how much a masked model relies on them.

    The shortcut gap is the extra loss on a token when its whole collocation is masked, not the token alone.

    Args:
        corpus: A file, a catalogue name or an iterable of strings.
        out: A folder for the tables and the figure. By default, nothing is written.

    Returns:
        A diagnosis: `listing` is the ranked phrases, `results` the shortcut gap of `model`, and `notes`
        says what was counted.

    Example:
        ```python
        top = repana.collocations("ud-ewt", min_count=5).listing.head(10)
        ```
    """
    from repana.tools.diagnostics.collocations import collocations

    return collocations(corpus, out, **options)


@with_options()
def related(corpus: CorpusSource, out: Folder | None = None, **options: Unpack[RelatedOptions]) -> "Diagnosis":
    """Measure how often related sentences share a training example, and what a model gains when they do.

    Args:
        corpus: A file, a catalogue name or an iterable of strings, in the order used for training.
        out: A folder for the tables and the figure. By default, nothing is written.

    Returns:
        A diagnosis: `listing` is the related pairs, `results` has the measures `same_example` and, with
        `model`, `context_gain`, and `notes` says what was counted.

    Example:
        ```python
        table = repana.related("ud-ewt", sentences=200).results
        ```
    """
    from repana.tools.diagnostics.related import related

    return related(corpus, out, **options)


@with_options()
def senses(
    checkpoint: Folder, corpus: CorpusSource, out: Folder | None = None, **options: Unpack[SensesOptions]
) -> "Diagnosis":
    """Predict the WordNet supersense of each word in its context.

    A word gets the most likely of the supersenses that WordNet allows for it, and `<mask>` the most likely of all.

    Args:
        checkpoint: A model from `train` with `senses="loss"` or `senses="both"`.
        corpus: A file, a catalogue name or an iterable of strings.
        out: A folder for the tables. By default, nothing is written.

    Returns:
        A diagnosis: `listing` has one row per word, `results` the accuracy if the corpus has supersenses,
        and `notes` says what was counted.

    Example:
        ```python
        words = repana.senses("runs/sense-model", ["They walk near the <mask>."]).listing
        ```
    """
    from repana.tools.diagnostics.senses import senses

    return senses(checkpoint, corpus, out, **options)
