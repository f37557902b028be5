"""The flags that several commands share, declared once."""

import inspect
from collections.abc import Callable
from dataclasses import MISSING, Field
from functools import wraps
from typing import Annotated, Any, TypeVar

import typer

from repana._utils.errors import flag
from repana.training.keys import KEYS

Flag = Callable[[str], inspect.Parameter]
Command = TypeVar("Command", bound=Callable[..., None])


def _flag(name: str, text: str, kind: Any = str | None, default: Any = None, value: str | None = None) -> Flag:
    return lambda panel: inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=default,
        annotation=Annotated[kind, typer.Option(flag(name), help=text, metavar=value, rich_help_panel=panel)],
    )


def _switch(name: str, text: str) -> Flag:
    return _flag(name, text, bool, False)


def _number(name: str, text: str, default: int | None = None) -> Flag:
    return _flag(name, text, int | None, default, "N")


def _panel(title: str, *flags: Flag) -> list[inspect.Parameter]:
    return [one(title) for one in flags]


READING = _panel(
    "Corpus",
    _flag(
        "format",
        "lines, paragraphs, wikitext, conllu, pmb, auto, stagged, semcor, parallel, sts, csv or jsonl.",
        value="NAME",
    ),
    _flag("text_column", "The column of a CSV or JSON Lines file that holds the text.", value="NAME"),
    _flag("encoding", "The file's encoding, if it is not detected.", value="NAME"),
)
DEVICE = _panel("Model", _flag("device", "cpu, cuda, cuda:1 or mps.", str, "auto", "D"))
OVERWRITE = _panel("Output", _switch("overwrite", "Start afresh where something else is in the way."))
INPUTS = [
    *_panel(
        "Corpus",
        _flag(
            "corpus", "A file, a folder of images, or a name such as ud-ewt. Python's manual if not given.", value="X"
        ),
        _flag("target", "Translations for a decoder: an aligned file, or a column.", value="X"),
        _number("max_tokens", "Sample whole sentences up to N tokens; 0 is all. Studies take 50,000, capture all."),
        _number("seed", "Seeds the sample and every study.", 0),
    ),
    *READING,
    *_panel(
        "Model",
        _flag("layers", "Only these, such as 0,2,4-6,final.", value="L,..."),
        _flag("tokenizer", "A name or folder, if the checkpoint has no tokenizer.", value="NAME"),
        _number("max_length", "Cut sentences at N tokens, below the model's own limit."),
        _switch("trust_remote_code", "Run the checkpoint's own code."),
        _switch("allow_pickle", "Read pytorch_model.bin, with torch's tensors-only loader."),
        _flag("dtype", "Load the weights as float32, bfloat16, float16, or auto for as saved.", str, "float32", "TYPE"),
        _flag("device_map", "auto spreads a large model over all GPUs.", value="auto"),
    ),
    *DEVICE,
    *_panel(
        "Cluster",
        _number("workers", "Share the work among N processes here, one to a GPU where there are any."),
        _flag("scheduler", "Use your own Dask cluster. Its workers must see --out too.", value="ADDRESS"),
    ),
    *_panel(
        "Output",
        _flag("out", "The folder to write. Named after model and corpus if not given.", value="FOLDER"),
        _flag("store_dtype", "float16 halves the size of the states on disk.", str, "float32", "TYPE"),
    ),
    *OVERWRITE,
]
TAGGING = _panel(
    "Tagging",
    _flag("tags", "Predict only upos, or only ccg.", value="KIND"),
    _flag("lang", "The text's language, as Stanza names it.", str, "en", "CODE"),
    _flag("stanza_dir", "Local Stanza models, in place of its download.", value="FOLDER"),
    _flag("supertagger", "A folder from repana supertagger, in place of the cached one.", value="FOLDER"),
)
_WORDNET = _flag("wordnet", KEYS["wordnet"].metadata["text"], value="FOLDER")
WORDNET = _panel("Corpus", _WORDNET)
STUDIES = [
    *_panel(
        "Studies",
        _flag(
            "only",
            "Some of: information, change, neighbours, geometry, influence, projection, probes, relatedness, "
            "retrieval, senses, lexicon, predictions, property, similarity, distance, drift, variance, "
            "uniformity, spectrum, dimensions, classes.",
            value="STUDY,...",
        ),
        _switch("standardize", "Give each dimension mean 0 and variance 1 before measuring."),
        _number("types", "Token types for information. Fitted to the corpus; the paper has 1000."),
        _number("clusters", "Clusters for information. Three a type; the paper has 10000."),
        _flag("kmeans", "lloyd, split or minibatch. Small problems get lloyd, and large ones split.", value="METHOD"),
        _flag("words", "The words to project, such as is,are,was,were.", value="WORD,..."),
        _flag(
            "label",
            "Labels of words or of sentences to probe for. Its upos, ccg and supersenses if not given.",
            value="COLUMN,...",
        ),
        _flag("split_by", "Keep the sentences of each value, such as an author, in one fold.", value="COLUMN"),
        _flag("pair", "Each pair's second sentence, if it is not called sentence2.", value="COLUMN"),
        _flag("group_by", "Also measure by these columns. In a chat, by role if not given.", value="COLUMN,..."),
        _flag("subwords", "A word's state in probes and similarity: first, last or mean.", str, "mean", "HOW"),
        _flag("test_on", "A second corpus for the probe of senses, such as streusle.", value="X"),
        _WORDNET,
        _switch("later_only", "In a causal model, measure influence on later tokens alone."),
        _switch("thin", "Store only the states that these studies read. The tables are the same."),
    ),
    *_panel("Tagging", _switch("annotate", "Predict the parts of speech and CCG supertags that the corpus lacks.")),
    *TAGGING,
]


TRANSLATING = [
    one
    for one in INPUTS
    if one.name in (*(own.name for own in READING), "tokenizer", "trust_remote_code", "allow_pickle")
]


TRUST = [one for one in INPUTS if one.name == "trust_remote_code"]
DIAGNOSING = [
    *(one for one in TRANSLATING if one.name != "tokenizer"),
    *_panel("Corpus", _number("seed", "Seeds the sample.", 0)),
]


def _recipe_flag(key: Field[Any]) -> inspect.Parameter:
    """None stands for a flag that is not given, and so leaves the recipe's value."""
    kind, name = key.metadata["kind"], flag(key.name)
    usual = "" if key.default in (None, MISSING) or kind is bool else f" Usually {key.default}."
    option = typer.Option(
        f"{name}/--no-{name[2:]}" if kind is bool else name,
        help=key.metadata["text"] + usual,
        metavar={int: "N", bool: None}.get(kind, "X"),
        rich_help_panel=key.metadata["section"],
    )
    return inspect.Parameter(
        key.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )


TRAINING = [_recipe_flag(key) for key in KEYS.values()]
RANKING = [
    *(one for one in STUDIES if one.name in ("standardize", "pair")),
    *_panel(
        "Studies",
        _flag("pool", "The summary state: cls, mean or last. [CLS] where there is one, or else the mean.", value="HOW"),
        _flag("label", "The column of classes to colour by, of scores, or with --train to predict.", value="COLUMN"),
        _flag("only", "Studies to run in place of the pictures, such as spectrum,probes.", value="STUDY,..."),
    ),
]
_VARIED = ("objective", "init", "valid", "steps", "batch_size", "learning_rate", "uniformity", "uniformity_on")
VARIANTS = _panel(
    "With --train",
    _flag("domain", "images, text or molecules.", value="NAME"),
    _flag("variants", "Such as ln,bn+ln,bn+bn, the baseline first. All seven if not given.", value="NORM,..."),
    _number("seeds", "Models for each variant. Usually 3."),
    _flag("judge", "For text: scored pairs to judge on. Usually stsb:test.", value="X,..."),
    _flag("recipe", "A TOML file that sets any key of repana train.", value="FILE"),
    *(_flag(name, KEYS[name].metadata["text"], KEYS[name].metadata["kind"] | None, value="X") for name in _VARIED),
)


def with_flags(*flags: inspect.Parameter) -> Callable[[Command], Callable[..., None]]:
    """Shows typer these flags in place of a command's `**options`."""

    def decorate(command: Command) -> Callable[..., None]:
        own = [one for one in inspect.signature(command).parameters.values() if one.kind is not one.VAR_KEYWORD]

        @wraps(command)
        def flagged(**values: Any) -> None:
            command(**values)

        flagged.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
        flagged.__annotations__ = {one.name: one.annotation for one in (*own, *flags)}
        return flagged

    return decorate
