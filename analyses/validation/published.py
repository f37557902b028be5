"""The published values, each with its source and the rows of repana's tables that it is compared with."""

from collections.abc import Mapping
from dataclasses import dataclass

ETHAYARAJH, WHITENING, MTEB = (
    "kawine/contextual",
    "autoliuweijie/BERT-whitening-pytorch",
    "embeddings-benchmark/results",
)
DEFAULT, AUTHORS_SAMPLING, OWN_TOKENS = "repana", "repana, the author's sampling", "repana, GPT-2's own tokens"


@dataclass(frozen=True)
class Published:
    """A published score, or a curve over layers 0 to 11 and the output."""

    name: str
    source: str
    """The GitHub repository."""
    values: tuple[float, ...]
    rows: str
    """A pandas query that selects the rows to compare with."""
    tables: Mapping[str, str]
    """The table for each of repana's settings. The first one is judged, and the others explain a difference."""


def _curve(name: str, values: str, measure: str, tables: Mapping[str, str]) -> Published:
    """Declare one of Ethayarajh's curves. Their layer 12 is the model's output."""
    rows = f"measure == '{measure}' and group != 'sentences' and (layer < 12 or site == 'final')"
    return Published(name, ETHAYARAJH, tuple(map(float, values.split())), rows, tables)


def _score(name: str, source: str, value: float, tables: Mapping[str, str], pooling: str = "mean") -> Published:
    """Declare a Spearman correlation at the model's output."""
    return Published(name, source, (value,), f"site == 'final' and pooling == '{pooling}'", tables)


# From bert/ and gpt2/embedding_space_stats.json, and the column means of bert/self_similarity.csv.
CURVES = (
    _curve(
        "BERT, mean cosine",
        ".105 .168 .219 .245 .327 .377 .420 .398 .399 .484 .561 .675 .477",
        "mean_cosine",
        {DEFAULT: "bert-cased", AUTHORS_SAMPLING: "bert-cased-resampled"},
    ),
    _curve(
        "BERT, intra-sentence similarity",
        ".435 .522 .570 .590 .642 .695 .726 .711 .720 .771 .820 .870 .776",
        "intra_sentence_similarity",
        {DEFAULT: "bert-cased"},
    ),
    _curve(
        "BERT, self-similarity",
        ".954 .921 .871 .823 .798 .781 .765 .744 .731 .754 .782 .839 .755",
        "self_similarity",
        {DEFAULT: "bert-cased", AUTHORS_SAMPLING: "bert-cased-words"},
    ),
    _curve(
        "GPT-2, mean cosine",
        ".611 .644 .597 .614 .587 .573 .578 .582 .595 .617 .667 .758 .978",
        "mean_cosine",
        {DEFAULT: "gpt2-spaceless", AUTHORS_SAMPLING: "gpt2-spaceless-resampled", OWN_TOKENS: "gpt2"},
    ),
    _curve(
        "GPT-2, intra-sentence similarity",
        ".808 .825 .583 .549 .537 .559 .586 .614 .635 .658 .693 .768 .990",
        "intra_sentence_similarity",
        {DEFAULT: "gpt2-spaceless", OWN_TOKENS: "gpt2"},
    ),
)

# From the first repository's README, and from each task's JSON file under the second one's results/.
SCORES = (
    _score("BERT, [CLS], STS-B", WHITENING, 0.2029, {DEFAULT: "bert-stsb"}, "cls"),
    _score("BERT, layers 1 and 12, STS-B", WHITENING, 0.5904, {DEFAULT: "bert-stsb"}, "mean, layers 1+final"),
    _score(
        "BERT, layers 1 and 12, whitened, STS-B",
        WHITENING,
        0.7143,
        {DEFAULT: "bert-stsb-all", "repana, fitted on the test split": "bert-stsb"},
        "mean, whitened, layers 1+final",
    ),
    _score("MiniLM, STS-B", MTEB, 0.820325, {DEFAULT: "minilm-stsb"}),
    _score("MiniLM, STS13", MTEB, 0.806032, {DEFAULT: "minilm-sts13"}),
    _score("MiniLM, STS16", MTEB, 0.789895, {DEFAULT: "minilm-sts16"}),
    _score("MPNet, STS-B", MTEB, 0.834219, {DEFAULT: "mpnet-stsb"}),
)

# From gpucce/outliersvsfreq, outliersvsfreq/experiments/baselines/__main__.py.
OUTLIER_DIMENSIONS = (308, 381)
OUTLIER_TABLE = "bert-outliers"
OUTLIER_MEASURES = {"max_activation": "largest activations", "rogue_share": "largest shares of the mean cosine"}
