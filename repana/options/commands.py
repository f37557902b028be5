"""The options of each command other than `analyze`. The keys of a training recipe are in `repana.training.keys`."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypedDict

from repana.options.declaration import Folder, Names, Option
from repana.options.groups import (
    MODEL_POOLING,
    POOLINGS,
    CorpusSource,
    DeviceOptions,
    InputOptions,
    LanguageOptions,
    OverwriteOptions,
    ReadingOptions,
    RemoteCodeOptions,
    SeedOptions,
    TaggingOptions,
    TokenizerOptions,
    TrustOptions,
)
from repana.options.studies import RunOptions, WordNetOptions


class CompareOptions(RunOptions, total=False):
    """The options of `compare`."""

    reference: Annotated[
        Any,
        Option(
            "The checkpoint to measure the others against. Adds their differences, drift and KL divergence from it.",
            metavar="CHECKPOINT",
        ),
    ]
    series: Annotated[
        bool,
        Option(
            "Treat the checkpoints as steps of one training run: a folder of checkpoint-* folders, or revisions "
            "such as NAME@step1000.",
            False,
        ),
    ]


class CaptureOptions(InputOptions, OverwriteOptions, total=False):
    """The options of `capture`."""

    pool: Annotated[
        Names | None,
        Option(
            "Store only one state per sentence, for each of these poolings.",
            (),
            panel="Output",
            metavar="HOW,...",
            choices=(*POOLINGS, MODEL_POOLING),
            is_list=True,
        ),
    ]


class AnnotateOptions(ReadingOptions, TaggingOptions, DeviceOptions, OverwriteOptions, total=False):
    """The options of `annotate`."""


class SupertaggerOptions(SeedOptions, DeviceOptions, OverwriteOptions, total=False):
    """The options of `repana supertagger`."""

    encoder: Annotated[
        str, Option("The frozen encoder to build on.", "distilbert/distilbert-base-uncased", metavar="CHECKPOINT")
    ]
    train: Annotated[str, Option("The CCG corpus to train on.", "pmb-ccg:train", metavar="SOURCE")]
    test: Annotated[str, Option("The CCG corpus to measure accuracy on.", "pmb-ccg:test", metavar="SOURCE")]


class VariantOptions(OverwriteOptions, total=False):
    """The options of `train_norms` that are not keys of a recipe."""

    variants: Annotated[
        Names | Mapping[str, Mapping[str, Any]] | None,
        Option(
            "The norm variants to train, such as ln,bn+ln,bn+bn. The first is the baseline. All seven by default.",
            metavar="NORM,...",
        ),
    ]
    seeds: Annotated[int, Option("The number of models to train per variant.", 3, minimum=1)]
    judge: Annotated[
        Folder | Iterable[Folder] | None,
        Option("For text: the corpora of scored pairs to evaluate on. stsb:test by default.", metavar="SOURCE,..."),
    ]
    recipe: Annotated[
        Folder | None,
        Option("A TOML file that sets any key of a training recipe.", metavar="FILE", names_file=True),
    ]
    measured_layers: Annotated[
        str | int | Iterable[int | str] | None,
        Option("The layers to measure, such as 0,2,final. All by default.", python_only=True),
    ]
    max_tokens: Annotated[
        int | None, Option("Measure on up to this many tokens, 200,000 by default; 0 uses all.", minimum=0)
    ]


class TranslateOptions(
    ReadingOptions,
    LanguageOptions,
    SeedOptions,
    TokenizerOptions,
    DeviceOptions,
    TrustOptions,
    OverwriteOptions,
    total=False,
):
    """The options of `translate`."""

    target: Annotated[
        CorpusSource | None,
        Option("The reference translations: an aligned file or a column.", panel="Corpus", metavar="SOURCE"),
    ]
    beam: Annotated[int, Option("The beam width; 1 is greedy search.", 4, minimum=1)]
    mbr: Annotated[
        int | None,
        Option(
            "Use minimum Bayes risk decoding: draw this many samples, and keep the one with the highest chrF "
            "against the others.",
            minimum=2,
        ),
    ]
    by_length: Annotated[bool, Option("Also score each band of source length.", False)]


class AdviseOptions(RemoteCodeOptions, OverwriteOptions, total=False):
    """The options of `advise`."""

    params: Annotated[
        float | str | None,
        Option("A parameter budget without embeddings, such as 1.3e9 or 125M, instead of a checkpoint.", metavar="N"),
    ]
    heads: Annotated[
        int | None,
        Option("Make the width a multiple of this. By default, the model's number of heads, or 8.", minimum=1),
    ]
    weights: Annotated[
        bool | None,
        Option("Read the embedding table to measure its rank. Done by default, except for large models on the hub."),
    ]


class DiagnosisOptions(ReadingOptions, SeedOptions, DeviceOptions, TrustOptions, OverwriteOptions, total=False):
    """The options that `collocations` and `related` share."""


class CollocationOptions(DiagnosisOptions, total=False):
    """The options of `collocations`."""

    score: Annotated[
        str,
        Option("The score to rank phrases by.", "pmi", metavar="NAME", choices=("pmi", "weighted", "naive", "count")),
    ]
    size: Annotated[
        int | None,
        Option("The number of phrases to list. By default, enough to cover half of the words.", minimum=1),
    ]
    min_count: Annotated[int, Option("Ignore phrases that occur fewer times than this.", 11, minimum=1)]
    model: Annotated[
        Folder | None, Option("A masked language model whose shortcut gap is measured.", metavar="CHECKPOINT")
    ]
    sentences: Annotated[int, Option("The number of sentences to measure the shortcut gap on.", 500, minimum=1)]


class RelatedOptions(DiagnosisOptions, total=False):
    """The options of `related`."""

    max_length: Annotated[
        int, Option("The length of a training example, in words, or in the tokens of `model`.", 128, minimum=1)
    ]
    neighbours: Annotated[int, Option("The number of related sentences to find per sentence.", 8, minimum=1)]
    retriever: Annotated[
        Folder, Option("How to find related sentences: tfidf, or an encoder checkpoint.", "tfidf", metavar="NAME")
    ]
    model: Annotated[
        Folder | None,
        Option("A language model whose gain from a related sentence is measured.", metavar="CHECKPOINT"),
    ]
    sentences: Annotated[int, Option("The number of sentences to sample.", 1000, minimum=1)]


class SensesOptions(ReadingOptions, WordNetOptions, DeviceOptions, OverwriteOptions, total=False):
    """The options of `senses`."""


class FigureOptions(TypedDict, total=False):
    """The options of `repana figures`."""

    figure: Annotated[
        Names | None, Option("The figures to restyle. By default, all.", (), metavar="NAME,...", is_list=True)
    ]
    models: Annotated[str | None, Option("The labels of the models to show.", metavar="LABEL,...")]
    panels: Annotated[
        str | None, Option("The panels to show, by measure, title or position from 0.", metavar="PANEL,...")
    ]
    colors: Annotated[str | None, Option("A colour for each line, in order or as LABEL=COLOUR.", metavar="COLOUR,...")]
    width: Annotated[str | None, Option("column, page, or a number of inches.", metavar="WIDTH")]
    chance: Annotated[
        bool | None, Option("Draw the chance level, or leave it out. By default it is drawn if it is near the data.")
    ]
    out: Annotated[
        str | None,
        Option(
            "A folder, or for one figure a .pdf, .png or .svg file. By default, RUN/figures/restyled.", metavar="PATH"
        ),
    ]
