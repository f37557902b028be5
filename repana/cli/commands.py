"""The commands. Each one calls a function of `repana.api` and prints the result."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from repana import api
from repana._utils.errors import RepanaError, option, printable
from repana._utils.paths import output_folder
from repana.cli import diagnoses, terminal
from repana.cli.flags import flags_of, with_flags
from repana.options import Option
from repana.version import __version__

app = typer.Typer(
    add_completion=False, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)

_MAIN = "Main commands"
_DATA = "States, figures and tags"
_TRAINING = "Training and translation"
_DESIGN = "Pretraining design"

Checkpoint = Annotated[
    str, typer.Argument(metavar="CHECKPOINT", help="A hub name or folder, optionally as LABEL=NAME@REVISION.")
]
Corpus = Annotated[str, typer.Argument(metavar="CORPUS", help="A file, or a catalogue name such as ud-ewt.")]
TablesFolder = Annotated[
    str | None, typer.Option(metavar="FOLDER", help="Write the full list and the results to this folder.")
]
_CORPUS = Option(
    "A file, a folder, or a catalogue name such as ud-ewt. Python's manual by default.",
    panel="Corpus",
    metavar="SOURCE",
    name="corpus",
)
_OUT = Option(
    "The folder to write. Named after the model and the corpus by default.",
    panel="Output",
    metavar="FOLDER",
    name="out",
)
# `norms --train` has a flag for the options that are often varied. Its `--recipe` sets the other keys.
_OFTEN_VARIED = ("objective", "init", "valid", "steps", "batch_size", "learning_rate", "uniformity", "uniformity_on")
_WITH_TRAIN = [
    # Each domain has its own defaults, so the recipe's default is cut from the help.
    replace(declared, panel="With --train", help=declared.help.partition(" Default:")[0])
    for declared in (
        Option("What to train on: images, text or molecules.", metavar="NAME", name="domain"),
        *flags_of(api.train_norms),
    )
    if declared.name in ("domain", "variants", "seeds", "judge", "recipe", *_OFTEN_VARIED)
]


@app.callback(invoke_without_command=True)
def overview(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", metavar="", help="Show the version.")] = False,
) -> None:
    """Measure what each layer of a Transformer holds and does.

    Start with: repana analyze distilbert/distilgpt2
    """
    if version or context.invoked_subcommand is None:
        print(f"repana {__version__}" if version else context.get_help())
        raise typer.Exit


@app.command(rich_help_panel=_MAIN)
@with_flags([_CORPUS, _OUT, *flags_of(api.analyze, "Studies")])
def analyze(checkpoint: Checkpoint, **options: Any) -> None:
    """Study one checkpoint or store, and write tables, figures and a report."""
    terminal.show_run(api.analyze(checkpoint, **options))


@app.command(rich_help_panel=_MAIN)
@with_flags([_CORPUS, _OUT, *flags_of(api.compare, "Studies")])
def compare(
    checkpoints: Annotated[list[str], typer.Argument(metavar="A B ...", help="Two or more checkpoints or stores.")],
    **options: Any,
) -> None:
    """Study several checkpoints side by side, and measure how similar their layers are."""
    terminal.show_run(api.compare(checkpoints, **options))


@app.command(rich_help_panel=_MAIN)
@with_flags([_CORPUS, _OUT, *flags_of(api.norms, "Studies"), *_WITH_TRAIN])
def norms(
    checkpoints: Annotated[
        list[str] | None, typer.Argument(metavar="A B ...", help="Two or more checkpoints. The first is the baseline.")
    ] = None,
    train: Annotated[bool, typer.Option("--train", metavar="", help="Train norm variants, and compare those.")] = False,
    **options: Any,
) -> None:
    """Rank checkpoints, or newly trained norm variants, by the uniformity of their states.

    The ranking always runs. --only names the studies that replace spectrum, dimensions and classes.
    """
    run = api.rank_or_train_norms(checkpoints or [], train, **options)
    terminal.show_run(run, tables=("ranking", "score", "speed"))


@app.command(rich_help_panel=_DATA)
@with_flags([_CORPUS, _OUT, *flags_of(api.capture)])
def capture(checkpoint: Checkpoint, **options: Any) -> None:
    """Store each layer's state of each token on disk."""
    terminal.show_store(api.capture(checkpoint, **options))


@app.command(rich_help_panel=_DATA)
@with_flags(flags_of(api.restyle))
def figures(run: Annotated[str, typer.Argument(metavar="RUN", help="The run's folder.")], **options: Any) -> None:
    """Redraw a run's figures and report from its tables, or save restyled copies of its figures."""
    if not options:
        terminal.show_run(api.redraw(run))
    else:
        for path in api.restyle(run, **options):
            print(printable(str(path)))


@app.command(rich_help_panel=_DATA)
@with_flags(flags_of(api.annotate))
def annotate(
    corpus: Corpus, out: Annotated[str, typer.Option(metavar="FILE.conllu", help="The file to write.")], **options: Any
) -> None:
    """Tag text with parts of speech and CCG supertags."""
    terminal.show_path("Model-labelled corpus", api.annotate(corpus, out, **options))


@app.command(rich_help_panel=_DATA)
@with_flags(flags_of(api.train_supertagger))
def supertagger(
    out: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="The folder to write. By default the cache that annotate uses.")
    ] = None,
    **options: Any,
) -> None:
    """Train the CCG supertagger, and report its accuracy."""
    terminal.show_supertagger(api.train_supertagger(out, **options))


@app.command(rich_help_panel=_TRAINING)
@with_flags(flags_of(api.train))
def train(
    recipe: Annotated[
        str | None,
        typer.Argument(metavar="[RECIPE.toml]", help="A file that sets any of the flags. Flags override it."),
    ] = None,
    **options: Any,
) -> None:
    """Train a Transformer on text, images or molecules."""
    terminal.show_training(api.train(recipe, **options))


@app.command(rich_help_panel=_TRAINING)
@with_flags(flags_of(api.translate))
def translate(
    checkpoint: Checkpoint,
    corpus: Annotated[str, typer.Option(metavar="SOURCE", help="A file, or a catalogue name such as multi30k:val.")],
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="The file to write. Standard output by default.")
    ] = None,
    **options: Any,
) -> None:
    """Translate text, and score it by BLEU and chrF if there are references."""
    terminal.show_translations(api.translate(checkpoint, corpus, out, **options), out)


@app.command(rich_help_panel=_TRAINING)
@with_flags(flags_of(api.export))
def export(
    checkpoint: Checkpoint,
    out: Annotated[str, typer.Option(metavar="FOLDER", help="The folder to write.")],
    **options: Any,
) -> None:
    """Pack the quantized weights of a model from train --variant."""
    terminal.show_export(api.export(checkpoint, out, **options))


@app.command(rich_help_panel=_DESIGN)
@with_flags(flags_of(api.advise))
def advise(
    checkpoint: Annotated[str | None, typer.Argument(metavar="[CHECKPOINT]", help="A hub name or folder.")] = None,
    out: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="The folder for the plot. One under runs/ by default.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", metavar="", help="Print JSON, and draw the plot only with --out.")
    ] = False,
    **options: Any,
) -> None:
    """Recommend a depth and width for a size, and report a checkpoint's bottlenecks."""
    if as_json:
        print(json.dumps(api.advise(checkpoint, out=out, **options).as_json(), indent=2))
    else:
        folder = output_folder(out, "runs", ["advice", checkpoint or options.get("params", "")], "")
        diagnoses.show_advice(api.advise(checkpoint, out=folder, **options), Path(folder))


@app.command(rich_help_panel=_DESIGN)
@with_flags(flags_of(api.collocations))
def collocations(
    corpus: Corpus,
    out: TablesFolder = None,
    top: Annotated[int, typer.Option(metavar="N", min=0, help="The number of phrases to print.")] = 30,
    **options: Any,
) -> None:
    """Rank a corpus's phrases by pointwise mutual information."""
    diagnosis = api.collocations(corpus, out, **options)
    diagnoses.show_diagnosis(diagnosis, diagnosis.listing.head(top), out)


@app.command(rich_help_panel=_DESIGN)
@with_flags(flags_of(api.related))
def related(corpus: Corpus, out: TablesFolder = None, **options: Any) -> None:
    """Measure how often related sentences share a training example, and what a model gains when they do."""
    diagnoses.show_diagnosis(api.related(corpus, out, **options), None, out)


@app.command(rich_help_panel=_DESIGN)
@with_flags(flags_of(api.senses))
def senses(
    checkpoint: Checkpoint,
    text: Annotated[str | None, typer.Argument(metavar="[TEXT]", help="A sentence, which may contain <mask>.")] = None,
    corpus: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="A file or a catalogue name, instead of TEXT.")
    ] = None,
    out: TablesFolder = None,
    **options: Any,
) -> None:
    """Predict each word's supersense in context, with a model from train --senses."""
    if (text is None) == (corpus is None):
        raise RepanaError(f"senses: takes a sentence or {option('corpus')}.", hint="Give one of the two.")
    diagnosis = api.senses(checkpoint, corpus or [text], out, **options)
    diagnoses.show_diagnosis(diagnosis, None if out else diagnosis.listing.head(None if text else 30), out)
