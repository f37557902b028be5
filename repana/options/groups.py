"""The options of `analyze`, `compare`, `norms` and `capture`, in groups that other commands also use."""

import os
from collections.abc import Iterable
from typing import Annotated, Any, TypedDict

from repana.options.declaration import Folder, Names, Option, split_list

CorpusSource = str | os.PathLike[str] | Iterable[Any]

POOLINGS = ("mean", "cls", "last")
MODEL_POOLING = "model"
"""The pooling that gives a sentence-transformers model's own embedding."""
SITES = {
    "block": "the residual stream between the blocks",
    "attention": "what a block's attention adds to the stream",
    "mlp": "what its MLP adds",
}
"""Each kind of site that can be captured, and what it holds. `repana.extraction.sublayers` finds them in a model."""


class ReadingOptions(TypedDict, total=False):
    """How to read a corpus file."""

    format: Annotated[
        str | None,
        Option(
            "The corpus's format, such as lines, paragraphs, conllu, conll, csv, json or parquet. Detected by default.",
            panel="Corpus",
            metavar="NAME",
        ),
    ]
    text_column: Annotated[
        str | int | None,
        Option("The column that holds the text, by name or by number from 1.", panel="Corpus", metavar="COLUMN"),
    ]
    encoding: Annotated[
        str | None, Option("The file's text encoding. Detected by default.", panel="Corpus", metavar="NAME")
    ]


class SeedOptions(TypedDict, total=False):
    """The random seed."""

    seed: Annotated[int, Option("The seed of every random sample.", 0, panel="Corpus", minimum=0)]


class DeviceOptions(TypedDict, total=False):
    """Where the model runs."""

    device: Annotated[
        str, Option("The device to run on: auto, cpu, cuda, cuda:1 or mps.", "auto", panel="Model", metavar="DEVICE")
    ]


class RemoteCodeOptions(TypedDict, total=False):
    """Permission to run a checkpoint's code."""

    trust_remote_code: Annotated[bool, Option("Allow the checkpoint to run its own code.", False, panel="Model")]


class TrustOptions(RemoteCodeOptions, total=False):
    """Permissions for checkpoints that are not safe to load by default."""

    allow_pickle: Annotated[
        bool, Option("Allow pytorch_model.bin, read with torch's weights-only loader.", False, panel="Model")
    ]


class TokenizerOptions(TypedDict, total=False):
    """A tokenizer other than the checkpoint's own."""

    tokenizer: Annotated[
        Any, Option("The tokenizer to use, if the checkpoint has none.", panel="Model", metavar="NAME")
    ]


class LanguageOptions(TypedDict, total=False):
    """The language codes and the prefix that a text model gets with each input."""

    source_lang: Annotated[
        str | None,
        Option(
            "The text's language, for a translation model: an ISO code such as en, or the model's own, such as "
            "eng_Latn. Catalogue corpora know theirs.",
            panel="Corpus",
            metavar="CODE",
        ),
    ]
    target_lang: Annotated[
        str | None,
        Option("The language of the translations, written like `source_lang`.", panel="Corpus", metavar="CODE"),
    ]
    prefix: Annotated[
        str | None,
        Option(
            'Text to put before every input, such as "query: ". It replaces the model\'s task prefix or default '
            'prompt; "" turns that off.',
            panel="Model",
            metavar="TEXT",
        ),
    ]


class OverwriteOptions(TypedDict, total=False):
    """Permission to replace earlier output."""

    overwrite: Annotated[
        bool, Option("Delete what repana wrote to `out` earlier, and start again.", False, panel="Output")
    ]


class InputOptions(
    ReadingOptions, LanguageOptions, SeedOptions, TokenizerOptions, DeviceOptions, TrustOptions, total=False
):
    """How to sample the corpus, load the model and capture its states."""

    target: Annotated[
        CorpusSource | None,
        Option("Translations for the decoder: an aligned file or a column.", panel="Corpus", metavar="SOURCE"),
    ]
    max_tokens: Annotated[
        int | None,
        Option(
            "Sample whole sentences up to this many tokens; 0 reads everything. By default, studies use 50,000 "
            "(500,000 if they need only sentence states) and capture reads everything.",
            panel="Corpus",
            minimum=0,
        ),
    ]
    context: Annotated[
        int | None,
        Option(
            "Join each document's sentences, and read them in windows of this many tokens. By default, each sentence "
            "is read alone.",
            panel="Corpus",
            minimum=4,
        ),
    ]
    layers: Annotated[
        str | int | Iterable[int | str] | None,
        Option("The layers to use, such as 0,2,4-6,final. All by default.", panel="Model", metavar="LAYER,..."),
    ]
    sites: Annotated[
        Names,
        Option(
            f"Where to read states: {'; '.join(f'{kind} is {meaning}' for kind, meaning in SITES.items())}. "
            "Studies always include block.",
            ("block",),
            panel="Model",
            metavar="SITE,...",
            choices=tuple(SITES),
            is_list=True,
            parse=lambda kinds: split_list(kinds) or None,
        ),
    ]
    blocks: Annotated[
        Any, Option("The blocks of a live model, as modules or names. Detected by default.", python_only=True)
    ]
    max_length: Annotated[
        int | None,
        Option("Truncate sentences to this many tokens. The model's limit by default.", panel="Model", minimum=4),
    ]
    dtype: Annotated[
        str,
        Option(
            "The type to load the weights in; auto keeps the saved type.",
            "float32",
            panel="Model",
            metavar="TYPE",
            choices=("float32", "bfloat16", "float16", "auto"),
            parse=lambda dtype: str(dtype).removeprefix("torch."),
        ),
    ]
    device_map: Annotated[
        str | None, Option("Spread a large model over all GPUs.", panel="Model", metavar="auto", choices=("auto",))
    ]
    workers: Annotated[
        int | None,
        Option("Share the work among this many local processes, one per GPU if any.", panel="Cluster", minimum=0),
    ]
    scheduler: Annotated[
        str | None,
        Option("The address of your Dask cluster. Its workers must see `out`.", panel="Cluster", metavar="ADDRESS"),
    ]
    store_dtype: Annotated[
        str,
        Option(
            "The type of the stored states; float16 halves their size on disk.",
            "float32",
            panel="Output",
            metavar="TYPE",
            choices=("float32", "float16"),
        ),
    ]


class TaggingOptions(TypedDict, total=False):
    """Which taggers to use."""

    tags: Annotated[
        Names | None,
        Option("The tags to predict: upos, ccg or both.", panel="Tagging", metavar="KIND,...", is_list=True),
    ]
    lang: Annotated[str, Option("The text's language, as a Stanza code.", "en", panel="Tagging", metavar="CODE")]
    stanza_dir: Annotated[
        Folder | None,
        Option("A folder of Stanza models, to avoid the download.", panel="Tagging", metavar="FOLDER", names_file=True),
    ]
    supertagger: Annotated[
        Folder | None,
        Option(
            "A folder written by repana supertagger. The cached one by default.",
            panel="Tagging",
            metavar="FOLDER",
            names_file=True,
        ),
    ]
