"""The flags that several commands share, declared once."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, TypeVar

import typer

Command = TypeVar("Command", bound=Callable[..., None])


def _flag(name: str, kind: Any, default: Any, panel: str, text: str, metavar: str | None = None) -> inspect.Parameter:
    option = typer.Option(f"--{name.replace('_', '-')}", help=text, metavar=metavar, rich_help_panel=panel)
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option])


READING = (
    _flag(
        "format",
        str | None,
        None,
        "Corpus",
        "lines, paragraphs, wikitext, conllu, pmb, auto, stagged, parallel, csv or jsonl. Detected if not given.",
        "NAME",
    ),
    _flag(
        "text_column", str | None, None, "Corpus", "The column of a CSV or JSON Lines file that holds the text.", "NAME"
    ),
    _flag("encoding", str | None, None, "Corpus", "The file's encoding, if it is not detected.", "NAME"),
)
INPUTS = (
    _flag(
        "corpus",
        str | None,
        None,
        "Corpus",
        "A file, or a name such as ud-ewt, pmb-ccg or books. Python's own manual if not given.",
        "X",
    ),
    _flag("target", str | None, None, "Corpus", "Translations for a decoder: an aligned file, or a column.", "X"),
    *READING,
    _flag(
        "max_tokens",
        int | None,
        None,
        "Corpus",
        "Sample whole sentences up to N tokens; 0 takes all. Studies default to 100,000, capture to all.",
        "N",
    ),
    _flag("seed", int, 0, "Corpus", "Seeds the sample and every study.", "S"),
    _flag("layers", str | None, None, "Model", "Only these, such as 0,2,4-6,final.", "L,..."),
    _flag("device", str, "auto", "Model", "cpu, cuda, cuda:1 or mps.", "D"),
    _flag("tokenizer", str | None, None, "Model", "A name or folder, if the checkpoint has no tokenizer.", "NAME"),
    _flag("max_length", int | None, None, "Model", "Cut sentences at N tokens, below the model's own limit.", "N"),
    _flag("trust_remote_code", bool, False, "Model", "Run the checkpoint's own code."),
    _flag("allow_pickle", bool, False, "Model", "Read pytorch_model.bin, with torch's tensors-only loader."),
    _flag(
        "out", str | None, None, "Output", "The folder to write. Named after model and corpus if not given.", "FOLDER"
    ),
    _flag("store_dtype", str, "float32", "Output", "float16 halves the size of the states on disk.", "TYPE"),
    _flag("overwrite", bool, False, "Output", "Start afresh in a folder that holds something else."),
)
STUDIES = (
    _flag("only", str | None, None, "Studies", "Only these: information, change, neighbours, geometry.", "STUDY,..."),
    _flag(
        "types",
        int | None,
        None,
        "Studies",
        "Token types for information. Fitted to the corpus; the paper has 1000.",
        "N",
    ),
    _flag("clusters", int | None, None, "Studies", "Clusters for information. Three a type; the paper has 10000.", "N"),
    _flag("standardize", bool, False, "Studies", "Give each dimension mean 0 and variance 1 before measuring."),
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
