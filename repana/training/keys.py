"""The keys of a recipe file, which are also the options of `repana train`. This module does not import torch."""

from dataclasses import MISSING, dataclass, field, fields
from numbers import Integral, Real
from typing import Any

from repana._utils.errors import RepanaError, option
from repana.specs.norm_variants import NORMS
from repana.specs.quantization_config import SCHEMES

DOMAINS = {
    **dict.fromkeys(("mt", "lm", "mlm", "simcse", "simcse-supervised"), "text"),
    "mae": "images",
    "property": "molecules",
}

EXAMPLES = ("sentences", "passages", "neighbours", "neighbours-apart", "random", "random-apart")
COLLOCATION_SCORES = {"pmi": "pmi", "pmi-weighted": "weighted", "pmi-naive": "naive", "frequency": "count"}
MASKINGS = ("token", "word", "span", *COLLOCATION_SCORES, "senses")

_KINDS: dict[type, tuple[Any, str]] = {
    int: (Integral, "an integer"),
    float: (Real, "a number"),
    bool: (bool, "true or false"),
    str: (str, "a string"),
}


def _key(section: str, kind: type, text: str, default: Any = None, **rules: Any) -> Any:
    """Declare a recipe key as a dataclass field.

    Args:
        section: The heading under which the help lists the key.
        kind: The type of its value.
        text: The help text.
        default: The default value, or `MISSING` if the key is required.
        **rules: `least` (inclusive) and `below` (exclusive) bound a number, and `choices` lists the valid values.
            `path` marks a file name, which may be relative to the recipe file. `free` marks a key that may change when
            a run resumes. `added` marks a key that older training records lack.
    """
    return field(default=default, metadata={"section": section, "kind": kind, "text": text, **rules})


def _corpus_key(text: str, **rules: Any) -> Any:
    """Declare a key about reading the corpus. It may change on resume, because the content is compared instead."""
    return _key("Corpus", str, text, free=True, **rules)


def _quantization_key(kind: type, text: str, **rules: Any) -> Any:
    """Declare a quantization key. It may change on resume, because the resulting scheme is compared instead."""
    return _key("Quantization", kind, text, free=True, **rules)


def _design_key(kind: type, text: str, default: Any = None, **rules: Any) -> Any:
    """Declare a pretraining-design key."""
    return _key("Pretraining design", kind, text, default, added=True, **rules)


@dataclass(frozen=True, kw_only=True)
class Keys:
    """Every recipe key, with its type, help text, default and valid range."""

    objective: str = _key("Training", str, f"One of: {', '.join(DOMAINS)}.", MISSING, choices=tuple(DOMAINS))
    corpus: Any = _key("Corpus", str, "A file, or a name such as multi30k:train.", MISSING, path=True, free=True)
    out: Any = _key("Output", str, "The folder to write, which becomes a checkpoint.", MISSING, path=True, free=True)
    target: Any = _corpus_key(
        "The translations, as an aligned file or a column. Both languages share a vocabulary.", path=True
    )
    valid: Any = _corpus_key("The held-out corpus. By default, part of the training corpus is held out.", path=True)
    valid_target: Any = _corpus_key("The translations of the held-out corpus.", path=True)
    format: str | None = _corpus_key("The file format. Detected by default.")
    text_column: str | None = _corpus_key("The column of a table that holds the text.")
    encoding: str | None = _corpus_key("The text encoding. Detected by default.")
    label: str | None = _key(
        "Corpus", str, "The column to predict (property), or with entailment labels (simcse-supervised)."
    )
    vocabulary: int = _key("Corpus", int, "The number of BPE tokens.", 4000, least=260)
    max_length: int = _key(
        "Corpus", int, "The token limit. Longer sentences are skipped, or truncated in simcse.", 256, least=4
    )
    image_size: int | None = _key("Corpus", int, "Image side in pixels. Default: the median size, up to 64.", least=2)
    init: Any = _key(
        "Model",
        str,
        "The model to start from: an encoder for simcse, a masked model for mlm, or repana's own for lm.",
        path=True,
        free=True,
    )
    gentle: bool = _key(
        "Model", bool, "Calibrate new batch norms to match the outputs of the norms that they replace.", False
    )
    layers: int = _key("Model", int, "The number of encoder blocks.", 6, least=1)
    decoder_layers: int = _key("Model", int, "The number of decoder blocks, for mt and mae.", 3, least=1)
    width: int = _key("Model", int, "The hidden size.", 128, least=2)
    heads: int = _key("Model", int, "The number of attention heads.", 4, least=1)
    feed_forward: int | None = _key("Model", int, "The feed-forward size. Default: four times the width.", least=1)
    pre_norm: bool = _key("Model", bool, "Normalize before each sublayer instead of after it.", False)
    positions: str = _key(
        "Model",
        str,
        "How mt, lm and mlm encode positions: sinusoidal or rotary.",
        "sinusoidal",
        choices=("sinusoidal", "rotary"),
        added=True,
    )
    norm: str = _key(
        "Model",
        str,
        "ln, bn, pn, or a pair such as bn+ln for [CLS] and the other tokens.",
        "ln",
        choices=NORMS,
        added=True,
    )
    cls: bool = _key(
        "Model", bool, "Start each sentence with a summary token (mlm only). Implied by a pair of norms.", False
    )
    patch_size: int | None = _key("Model", int, "Patch side in pixels. Default: a quarter of the image side.", least=1)
    dropout: float = _key("Model", float, "The dropout rate of embeddings and sublayer outputs.", 0.1, least=0, below=1)
    steps: int = _key("Training", int, "The number of optimizer steps.", 3000, least=1, free=True)
    batch_tokens: int = _key("Training", int, "Source tokens per step, for mt, lm and mlm.", 2048, least=1)
    batch_size: int = _key("Training", int, "Examples per step, for simcse, mae and property.", 64, least=2, added=True)
    optimizer: str = _key(
        "Training",
        str,
        "adam, or muon for the blocks' matrices with Adam for the rest. A new mt, lm or mlm model without a given "
        "learning rate uses muon.",
        "adam",
        choices=("adam", "muon"),
        added=True,
    )
    learning_rate: float | None = _key(
        "Training",
        float,
        "Adam's peak learning rate. Default: 0.15 / width; from a model of repana 3e-4, from another masked model "
        "5e-5, and in simcse 3e-5.",
        least=0,
    )
    muon_rate: float | None = _key(
        "Training", float, "Muon's peak learning rate. Default: 2.5 times Adam's.", least=0, added=True
    )
    warmup: int = _key("Training", int, "The number of learning-rate warm-up steps.", 400, least=1)
    decay: str = _key(
        "Training",
        str,
        "The learning-rate decay: inverse-sqrt, or linear to 0.",
        "inverse-sqrt",
        choices=("inverse-sqrt", "linear"),
    )
    clip: float = _key("Training", float, "The maximum gradient norm. 0 turns clipping off.", 1.0, least=0)
    label_smoothing: float = _key(
        "Training", float, "Label smoothing. The held-out loss is computed without it.", 0.1, least=0, below=1
    )
    token_dropout: float = _key(
        "Training", float, "The fraction of input tokens to replace at random.", 0.0, least=0, below=1
    )
    mask_rate: float = _key(
        "Training",
        float,
        "The fraction of tokens that mlm predicts in training. The held-out loss always uses 0.15.",
        0.15,
        least=0.01,
        below=1,
        added=True,
    )
    mask_ratio: float = _key(
        "Training", float, "The fraction of patches that mae masks.", 0.75, least=0, below=1, added=True
    )
    uniformity: float = _key("Training", float, "The weight of the uniformity loss.", 0.0, least=0)
    uniformity_on: str = _key(
        "Training",
        str,
        "The states that the uniformity loss applies to: cls, tokens or both.",
        "cls",
        choices=("cls", "tokens", "both"),
        added=True,
    )
    seed: int = _key("Training", int, "The seed for weights, batches, masking and dropout.", 0, least=0, below=2**32)
    params: float | None = _design_key(
        float, "Set the width from this number of block parameters, 12 × layers × width².", least=48, below=1e13
    )
    embedding_rank: int | None = _design_key(int, "Factorize the token embedding matrix with this rank.", least=1)
    examples: str = _design_key(
        str, f"How sentences are grouped into examples: {', '.join(EXAMPLES)}.", "sentences", choices=EXAMPLES
    )
    anchors: Any = _design_key(
        str, "The sentences to find neighbours for. Default: the training corpus.", path=True, free=True
    )
    retriever: Any = _design_key(
        str, "How to find neighbours: tfidf, or an encoder checkpoint.", "tfidf", path=True, free=True
    )
    neighbours: int = _design_key(int, "The maximum number of neighbours per anchor.", 8, least=1, below=1000)
    least_cosine: float = _design_key(
        float, "The minimum cosine similarity of a neighbour to its anchor.", 0.0, least=0, below=1
    )
    anchor_share: float = _design_key(
        float, "The fraction of each batch's tokens in anchor examples. The rest are passages.", 0.5, least=0
    )
    masking: str | None = _design_key(str, f"The units that mlm masks: {', '.join(MASKINGS)}.", choices=MASKINGS)
    senses: str | None = _design_key(
        str, "Use supersense embeddings in mlm: input, loss or both.", choices=("input", "loss", "both")
    )
    wordnet: Any = _design_key(str, "WordNet's dict folder, if it is not in a standard location.", path=True, free=True)
    variant: str | None = _quantization_key(
        str, f"The quantized mt model to train, in three stages: {', '.join(SCHEMES)}.", choices=tuple(SCHEMES)
    )
    binary_weights: str | None = _quantization_key(
        str, "The weights to quantize, overriding the variant: some of qkv,output,ffn, or none."
    )
    binary_inputs: str | None = _quantization_key(
        str, "The inputs to binarize: some of qkv,output,ffn and the attention products qk,pv, or none."
    )
    bits: int | None = _quantization_key(int, "Bits per quantized weight: 1, 2, 4 or 8.", choices=(1, 2, 4, 8))
    bound: float | None = _quantization_key(
        float, "A fixed clipping bound. Default: each row's largest magnitude.", least=0
    )
    remedy: str | None = _quantization_key(
        str, "The variance correction after a quantized projection: ln, scale or none.", choices=("ln", "scale", "none")
    )
    scale: float | None = _quantization_key(
        float, "The divisor for the scale remedy. Default: the square root of the input size.", least=0
    )
    shortcut: bool | None = _quantization_key(bool, "Add a residual connection around the attention output projection.")
    centre_attention: bool | None = _quantization_key(
        bool, "Subtract uniform attention before binarizing attention weights (pv)."
    )
    stages: str = _key(
        "Quantization",
        str,
        "The ratio of steps in the stages: float, quantized weights, quantized weights and inputs.",
        "2:4:4",
        added=True,
    )
    teacher: Any = _quantization_key(str, "A model to distil from, after the float stage.", path=True)
    float_stage: Any = _quantization_key(
        str, "A folder in which to train the float stage once, for reuse by other variants.", path=True
    )
    device: str = _key("Machine", str, "cpu, cuda or mps.", "auto", choices=("auto", "cpu", "cuda", "mps"), free=True)
    precision: str = _key(
        "Machine",
        str,
        "fp32, bf16 or fp16. Default: mixed precision on a GPU.",
        "auto",
        choices=("auto", "fp32", "bf16", "fp16"),
        free=True,
    )
    accumulate: int = _key(
        "Machine", int, "Accumulate gradients over N parts of each batch, to save memory.", 1, least=1, free=True
    )
    save_every: int = _key("Output", int, "Evaluate and save every N steps.", 250, least=1, free=True)
    keep_every: int = _key("Output", int, "Also keep checkpoint-STEP every N steps.", 0, least=0, free=True)

    def __post_init__(self) -> None:
        for key in fields(self):
            object.__setattr__(self, key.name, normalize_case(key.name, getattr(self, key.name)))
            if problem := find_value_problem(key.name, getattr(self, key.name)):
                raise RepanaError(f"{option(key.name)} {problem}")
            if isinstance(value := getattr(self, key.name), Real):  # numpy numbers cannot be written as JSON
                object.__setattr__(self, key.name, key.metadata["kind"](value))


KEYS = {key.name: key for key in fields(Keys)}


def keys_in_section(section: str) -> list[str]:
    """Return the names of the keys listed under a help section."""
    return [name for name, key in KEYS.items() if key.metadata["section"] == section]


def normalize_case(name: str, value: Any) -> Any:
    """Lowercase the value of `norm` or `variant`, which papers write in capitals. Leave other keys alone."""
    return value.lower() if name in ("norm", "variant") and isinstance(value, str) else value


def find_value_problem(name: str, value: Any) -> str | None:
    """Describe what is wrong with a key's value and how to fix it, or return None if it is valid."""
    rules = KEYS[name].metadata
    if rules.get("path") or (value is None and KEYS[name].default is None):
        return None
    kind, described = _KINDS[rules["kind"]]
    if not isinstance(value, kind) or isinstance(value, bool) != (kind is bool):
        return f"{value!r}: not {described}. Give {described}."
    if "choices" in rules and value not in rules["choices"]:
        return f"{value}: not a valid choice. Use one of: {', '.join(map(str, rules['choices']))}."
    if "least" in rules and not rules["least"] <= value < rules.get("below", float("inf")):
        upper = f" and below {rules['below']}" if "below" in rules else ""
        return f"{value}: out of range. Give {described} of at least {rules['least']}{upper}."
    return None
