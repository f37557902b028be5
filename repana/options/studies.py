"""The options that studies read. To add one, declare it in `StudyOptions` and name it in the study."""

from collections.abc import Iterable
from typing import Annotated, Any, TypedDict

from repana._utils.errors import RepanaError, option
from repana.options.averages import NO_AVERAGES, parse_averages
from repana.options.declaration import Folder, Names, Option, split_list
from repana.options.groups import MODEL_POOLING, POOLINGS, InputOptions, OverwriteOptions, SeedOptions, TaggingOptions


def _parse_ranks(value: Any) -> tuple[str, ...]:
    """Return the ranks of `frequency_bands` in ascending order."""
    ranks = split_list(value)
    if wrong := [rank for rank in ranks if not (rank.isdecimal() and len(rank) < 10 and int(rank))]:
        raise RepanaError(
            f"{option('frequency_bands', wrong[0])}: not a frequency rank.",
            hint="Give whole numbers from 1, as in 10,100,1000.",
        )
    return tuple(map(str, sorted(set(map(int, ranks)))))


class WordNetOptions(TypedDict, total=False):
    """Where WordNet is."""

    wordnet: Annotated[
        Folder | None,
        Option("WordNet's dict folder, if it is not in a standard location.", metavar="FOLDER", names_file=True),
    ]


class StudyOptions(SeedOptions, WordNetOptions, total=False):
    """The options that can change a study's table."""

    standardize: Annotated[bool, Option("Scale each dimension to mean 0 and variance 1 before measuring.", False)]
    keep_sinks: Annotated[
        bool,
        Option("Keep attention sinks, the tokens with a very large norm, in the studies of token states.", False),
    ]
    types: Annotated[
        int | None,
        Option(
            "The number of token types in the information study. Chosen from the corpus size by default; "
            "Voita et al. (2019) use 1,000.",
            minimum=2,
        ),
    ]
    clusters: Annotated[
        int | None,
        Option(
            "The number of clusters in the information study. Three per type by default; "
            "Voita et al. (2019) use 10,000.",
            minimum=2,
        ),
    ]
    kmeans: Annotated[
        str | None,
        Option(
            "The k-means method. By default, lloyd for small problems and nearby for large ones.",
            metavar="METHOD",
            choices=("lloyd", "nearby", "split", "minibatch"),
            parse=lambda method: None if method == "auto" else method,
        ),
    ]
    words: Annotated[
        Names | None, Option("The words to project, such as is,are,was,were.", (), metavar="WORD,...", is_list=True)
    ]
    projections: Annotated[
        Names,
        Option(
            "The methods that project words. By default, t-SNE, and UMAP if it is installed.",
            ("tsne", "umap"),
            metavar="METHOD,...",
            choices=("tsne", "umap"),
            is_list=True,
        ),
    ]
    label: Annotated[
        Names | None,
        Option(
            "The word or sentence labels to probe for and to colour by. By default, the corpus's upos, ccg and "
            "supersense tags.",
            (),
            metavar="COLUMN,...",
            is_list=True,
        ),
    ]
    subwords: Annotated[
        str,
        Option(
            "How a word's state is taken from its subwords, in probes, syntax and similarity.",
            "mean",
            metavar="HOW",
            choices=("first", "last", "mean"),
        ),
    ]
    description_length: Annotated[
        bool, Option("Also measure how well each layer compresses the probes' labels (Voita and Titov 2020).", False)
    ]
    span: Annotated[
        int, Option("The number of blocks that the updates study measures its angular distance across.", 1, minimum=1)
    ]
    lenses: Annotated[
        Names,
        Option(
            "The lenses of the predictions study: logit, tuned or none. By default, both lenses are used.",
            ("logit", "tuned"),
            metavar="LENS,...",
            choices=("logit", "tuned", "none"),
            is_list=True,
        ),
    ]
    ablation_tokens: Annotated[
        int | None,
        Option(
            "The number of tokens that the ablation study scores, from whole examples. By default, about 1,000, and in "
            "a causal model only the first 128 of an example.",
            minimum=100,
        ),
    ]
    later_only: Annotated[bool, Option("In a causal model, measure influence on later tokens only.", False)]
    hidden_tokens: Annotated[
        int | None,
        Option(
            "The number of tokens that the influence study hides in each group, one per example. By default, about "
            "200 in sentences.",
            minimum=100,
        ),
    ]
    frequency_bands: Annotated[
        Names | Iterable[int] | None,
        Option(
            "The ranks at which frequency bands end, such as 10,100,1000. A last band holds all rarer tokens. By "
            "default, the bands are chosen to suit the sample.",
            (),
            metavar="RANK,...",
            is_list=True,
            parse=_parse_ranks,
        ),
    ]
    group_by: Annotated[
        Names | None,
        Option(
            "Also measure each group of these columns separately; position gives bands of token positions. "
            "Conversations are grouped by role by default.",
            (),
            metavar="COLUMN,...",
            is_list=True,
        ),
    ]
    split_by: Annotated[
        str | None,
        Option("Keep sentences that share this column's value, such as an author, in one fold.", metavar="COLUMN"),
    ]
    pair: Annotated[
        str | None, Option("The column with each pair's second sentence, if it is not sentence2.", metavar="COLUMN")
    ]
    pool: Annotated[
        str | None,
        Option(
            "How to summarise a sentence or image in one state. By default, a sentence-transformers model's own "
            "pooling; for others, cls if there is a summary token, and mean otherwise.",
            metavar="HOW",
            choices=(*POOLINGS, MODEL_POOLING),
        ),
    ]
    whiten: Annotated[
        int | None,
        Option(
            "The number of components that whitened sentence embeddings keep; 0 turns whitening off. By default, one "
            "for every five sentences, up to the width.",
            minimum=0,
        ),
    ]
    average_layers: Annotated[
        Names | None,
        Option(
            f"Averages of layers to try as sentence embeddings, such as 1+final,11+12, or {NO_AVERAGES}. By default, "
            "the first block and the last layer.",
            (),
            metavar="LAYER+LAYER,...",
            is_list=True,
            parse=parse_averages,
        ),
    ]
    test_on: Annotated[
        Folder | None,
        Option("A second corpus to test the sense probe on, such as streusle.", metavar="SOURCE", names_file=True),
    ]


class SelectionOptions(TypedDict, total=False):
    """Which studies run."""

    only: Annotated[
        Names | None,
        Option(
            "Run only these studies, such as information,change,probes. An unknown name prints the full list.",
            metavar="STUDY,...",
            is_list=True,
        ),
    ]


class RunOptions(InputOptions, SelectionOptions, StudyOptions, TaggingOptions, OverwriteOptions, total=False):
    """All options of `analyze`, `compare` and `norms`."""

    quick: Annotated[
        bool, Option("Take a first look: 10,000 tokens, smaller samples, and none of the slow studies.", False)
    ]
    annotate: Annotated[
        bool, Option("Predict the parts of speech and CCG supertags that the corpus lacks.", False, panel="Tagging")
    ]
    thin: Annotated[
        bool,
        Option(
            "Store only the states that the studies read, as a run does by itself when the disk is too small. The "
            "tables do not change.",
            False,
            panel="Output",
        ),
    ]
    states: Annotated[
        Folder | None,
        Option(
            "An earlier run or store to take the states from, instead of capturing them again.",
            panel="Output",
            metavar="RUN",
        ),
    ]
