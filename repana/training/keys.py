"""The keys of a recipe file, which are also the flags of `repana train`, each checked alone. It needs no torch."""

from dataclasses import MISSING, dataclass, field, fields
from numbers import Integral, Real
from typing import Any

from repana._utils.errors import RepanaError, flag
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
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    bool: (bool, "true or false"),
    str: (str, "text in quotes"),
}


def _key(section: str, kind: type, text: str, default: Any = None, **rules: Any) -> Any:
    """Rules: `least` and `below` bound a number, `choices` lists words, a `path` may lie beside the recipe's file,
    a `free` key may change when a run goes on, and an `added` one is younger than the format of a run's record."""
    return field(default=default, metadata={"section": section, "kind": kind, "text": text, **rules})


def _data(text: str, **rules: Any) -> Any:
    return _key("Corpus", str, text, free=True, **rules)  # the sentences count, not where they came from


def _binary(kind: type, text: str, **rules: Any) -> Any:
    return _key("Few bits", kind, text, free=True, **rules)  # the scheme that they add up to counts


def _design(kind: type, text: str, default: Any = None, **rules: Any) -> Any:
    return _key("Pretraining design", kind, text, default, added=True, **rules)


@dataclass(frozen=True, kw_only=True)
class Keys:
    objective: str = _key("Training", str, f"One of: {', '.join(DOMAINS)}.", MISSING, choices=tuple(DOMAINS))
    corpus: Any = _key("Corpus", str, "A file, or a name such as multi30k:train.", MISSING, path=True, free=True)
    out: Any = _key("Output", str, "The folder to write, which becomes a checkpoint.", MISSING, path=True, free=True)
    target: Any = _data("Translations: an aligned file, or a column. They share the vocabulary.", path=True)
    valid: Any = _data("Held-out examples. Without it, a part of the corpus is.", path=True)
    valid_target: Any = _data("The translations of --valid.", path=True)
    format: str | None = _data("The files' format, if it is not detected.")
    text_column: str | None = _data("The column of a CSV or JSON Lines file that holds the text.")
    encoding: str | None = _data("The files' encoding, if it is not detected.")
    label: str | None = _key("Corpus", str, "The column that property predicts, or that marks entailments.")
    vocabulary: int = _key("Corpus", int, "The number of BPE tokens.", 4000, least=260)
    max_length: int = _key("Corpus", int, "Longer sentences are left out, or in simcse cut.", 256, least=4)
    image_size: int | None = _key("Corpus", int, "Pixels a side. The images' own if not given, up to 64.", least=2)
    init: Any = _key(
        "Model",
        str,
        "The encoder that simcse starts from, or a model of ours for lm or mlm to go on from.",
        path=True,
        free=True,
    )
    gentle: bool = _key("Model", bool, "Start a new batch norm with the outputs of the norm that --init had.", False)
    layers: int = _key("Model", int, "Blocks of the encoder.", 6, least=1)
    decoder_layers: int = _key("Model", int, "Blocks of the decoder, for mt and mae.", 3, least=1)
    width: int = _key("Model", int, "The size of a state.", 128, least=2)
    heads: int = _key("Model", int, "Attention heads.", 4, least=1)
    feed_forward: int | None = _key("Model", int, "The inner size. Four times the width if not given.", least=1)
    pre_norm: bool = _key("Model", bool, "Normalise before each sublayer, not after it.", False)
    norm: str = _key(
        "Model", str, "ln, bn, pn, or a pair such as bn+ln for [CLS] and the rest.", "ln", choices=NORMS, added=True
    )
    cls: bool = _key(
        "Model", bool, "Open each sentence with a summary token, in mlm. A pair of norms implies it.", False
    )
    patch_size: int | None = _key("Model", int, "Pixels a side. A quarter of the image if not given.", least=1)
    dropout: float = _key("Model", float, "On embeddings and on each sublayer's output.", 0.1, least=0, below=1)
    steps: int = _key("Training", int, "Updates of the weights.", 3000, least=1, free=True)
    batch_tokens: int = _key("Training", int, "Source tokens in one update, for mt, lm and mlm.", 2048, least=1)
    batch_size: int = _key(
        "Training", int, "Examples in one update, for simcse, mae and property.", 64, least=2, added=True
    )
    learning_rate: float | None = _key(
        "Training", float, "Its peak. 0.15 / width if not given. With --init, 3e-4, or 3e-5 in simcse.", least=0
    )
    warmup: int = _key("Training", int, "Steps up to the peak.", 400, least=1)
    decay: str = _key(
        "Training", str, "inverse-sqrt, or linear to 0.", "inverse-sqrt", choices=("inverse-sqrt", "linear")
    )
    clip: float = _key("Training", float, "The gradient's largest norm; 0 is no limit.", 1.0, least=0)
    label_smoothing: float = _key("Training", float, "In training, not in held-out loss.", 0.1, least=0, below=1)
    token_dropout: float = _key("Training", float, "The share of inputs replaced at random.", 0.0, least=0, below=1)
    mask_ratio: float = _key(
        "Training", float, "The share of patches that mae hides.", 0.75, least=0, below=1, added=True
    )
    uniformity: float = _key("Training", float, "The weight of the uniformity loss.", 0.0, least=0)
    uniformity_on: str = _key(
        "Training", str, "cls, tokens or both.", "cls", choices=("cls", "tokens", "both"), added=True
    )
    seed: int = _key("Training", int, "Seeds the weights, the batches and the noise.", 0, least=0, below=2**32)
    params: float | None = _design(
        float, "In place of --width: the blocks' parameters, 12 × layers × width².", least=48, below=1e13
    )
    embedding_rank: int | None = _design(int, "Factor the token embeddings through this size.", least=1)
    examples: str = _design(str, f"What shares an example: {', '.join(EXAMPLES)}.", "sentences", choices=EXAMPLES)
    anchors: Any = _design(
        str, "The sentences to find neighbours for. The corpus's if not given.", path=True, free=True
    )
    retriever: Any = _design(str, "tfidf, or an encoder, to find them by.", "tfidf", path=True, free=True)
    neighbours: int = _design(int, "The most for an anchor.", 8, least=1, below=1000)
    least_cosine: float = _design(float, "Of a neighbour with its anchor.", 0.0, least=0, below=1)
    anchor_share: float = _design(float, "Of each batch's tokens. The rest is passages.", 0.5, least=0)
    masking: str | None = _design(str, f"The units that mlm masks: {', '.join(MASKINGS)}.", choices=MASKINGS)
    senses: str | None = _design(
        str, "Supersense embeddings, in mlm: for the input, a loss, or both.", choices=("input", "loss", "both")
    )
    wordnet: Any = _design(str, "WordNet's dict folder, if it is in no usual place.", path=True, free=True)
    variant: str | None = _binary(str, f"For mt, in three stages: {', '.join(SCHEMES)}.", choices=tuple(SCHEMES))
    binary_weights: str | None = _binary(str, "In place of the variant's: some of qkv,output,ffn, or none.")
    binary_inputs: str | None = _binary(str, "Likewise, and qk and pv for the two products of attention.")
    bits: int | None = _binary(int, "Of those weights: 1, 2, 4 or 8.", choices=(1, 2, 4, 8))
    bound: float | None = _binary(float, "A fixed bound, in place of each row's largest magnitude.", least=0)
    remedy: str | None = _binary(str, "After a few-bit projection: ln, scale or none.", choices=("ln", "scale", "none"))
    scale: float | None = _binary(
        float, "The divisor of --remedy scale. The root of the inputs' number if not given.", least=0
    )
    shortcut: bool | None = _binary(bool, "Round the output projection.")
    centre_attention: bool | None = _binary(bool, "Take an even share off attention before pv rounds it.")
    stages: str = _key(
        "Few bits", str, "The shares of the steps: float, few-bit weights, and inputs too.", "2:4:4", added=True
    )
    teacher: Any = _binary(str, "A model to distil from, after the float stage.", path=True)
    float_stage: Any = _binary(str, "A folder that keeps the float stage, for all variants that share it.", path=True)
    device: str = _key("Machine", str, "cpu, cuda or mps.", "auto", choices=("auto", "cpu", "cuda", "mps"), free=True)
    precision: str = _key(
        "Machine", str, "Mixed on a GPU if not given.", "auto", choices=("auto", "fp32", "bf16", "fp16"), free=True
    )
    accumulate: int = _key("Machine", int, "Run each batch in N parts, to save memory.", 1, least=1, free=True)
    save_every: int = _key("Output", int, "Steps between held-out losses and saves.", 250, least=1, free=True)
    keep_every: int = _key("Output", int, "Also keep checkpoint-STEP every N steps.", 0, least=0, free=True)

    def __post_init__(self) -> None:
        for key in fields(self):
            object.__setattr__(self, key.name, in_small_letters(key.name, getattr(self, key.name)))
            if problem := problem_with(key.name, getattr(self, key.name)):
                raise RepanaError(f"{flag(key.name)} {problem}")
            if isinstance(value := getattr(self, key.name), Real):  # JSON does not know numpy's numbers
                object.__setattr__(self, key.name, key.metadata["kind"](value))


KEYS = {key.name: key for key in fields(Keys)}


def keys_of(section: str) -> list[str]:
    return [name for name, key in KEYS.items() if key.metadata["section"] == section]


def in_small_letters(name: str, value: Any) -> Any:
    """Papers write these in capitals."""
    return value.lower() if name in ("norm", "variant") and isinstance(value, str) else value


def problem_with(name: str, value: Any) -> str | None:
    rules = KEYS[name].metadata
    if rules.get("path") or (value is None and KEYS[name].default is None):
        return None
    kind, described = _KINDS[rules["kind"]]
    if not isinstance(value, kind) or isinstance(value, bool) != (kind is bool):
        return f"{value!r}: not {described}. Write it as one."
    if "choices" in rules and value not in rules["choices"]:
        return f"{value}: not a choice. Use one of: {', '.join(map(str, rules['choices']))}."
    if "least" in rules and not rules["least"] <= value < rules.get("below", float("inf")):
        limit = f"to under {rules['below']}" if "below" in rules else "up"
        return f"{value}: out of range. Give {described} from {rules['least']} {limit}."
    return None
