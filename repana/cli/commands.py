"""The commands. Each imports its workflow when it runs, so that the others need not wait for torch."""

from typing import Annotated, Any

import typer

import repana
from repana.cli import terminal
from repana.cli.options import (
    DEVICE,
    INPUTS,
    OVERWRITE,
    RANKING,
    READING,
    STUDIES,
    TAGGING,
    TRAINING,
    TRANSLATING,
    VARIANTS,
    with_flags,
)
from repana.training.recipe import KEYS, flag

app = typer.Typer(
    add_completion=False, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)

Checkpoint = Annotated[
    str,
    typer.Argument(
        metavar="CHECKPOINT", help="A hub name or a folder, as LABEL=NAME@REVISION with label and revision optional."
    ),
]


@app.callback(invoke_without_command=True)
def overview(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False
) -> None:
    """What each layer of a Transformer holds about its tokens."""
    if version or context.invoked_subcommand is None:
        print(f"repana {repana.__version__}" if version else context.get_help())
        raise typer.Exit


@app.command()
@with_flags(*INPUTS, *STUDIES)
def analyze(checkpoint: Checkpoint, **options: Any) -> None:
    """From a checkpoint, or a store of its states, to tables, figures and a report."""
    terminal.show_run(repana.analyze(checkpoint, **options))


@app.command()
@with_flags(*INPUTS, *STUDIES)
def compare(
    checkpoints: Annotated[list[str], typer.Argument(metavar="A B ...", help="Two checkpoints or stores, or more.")],
    reference: Annotated[
        str | None, typer.Option(metavar="A", help="Add each model's differences, drift and KL from this one.")
    ] = None,
    series: Annotated[
        bool, typer.Option("--series", help="They are steps of one run: a folder of checkpoint-*, or NAME@step1000 ...")
    ] = False,
    **options: Any,
) -> None:
    """The same studies on several checkpoints, overlaid, and the similarity of their layers."""
    terminal.show_run(repana.compare(checkpoints, reference=reference, series=series, **options))


@app.command()
@with_flags(*INPUTS, *RANKING, *VARIANTS)
def norms(
    checkpoints: Annotated[
        list[str] | None, typer.Argument(metavar="A B ...", help="Two checkpoints or more, the baseline first.")
    ] = None,
    train: Annotated[bool, typer.Option("--train", help="Train norm variants, and compare those.")] = False,
    **options: Any,
) -> None:
    """Rank checkpoints, or norm variants trained here, by the uniformity of their states."""
    usual = {one.name: one.default for one in (*INPUTS, *RANKING, *VARIANTS)}
    given = {name: value for name, value in options.items() if value != usual[name]}
    training = [one.name for one in VARIANTS]
    allowed = {*training, *KEYS, "max_tokens", "overwrite"} if train else usual.keys() - training
    for name in sorted(given.keys() - allowed):
        raise repana.RepanaError(
            f"{flag(name)}: {'does not go with --train. Drop it' if train else 'needs --train. Add that'}."
        )
    if train and checkpoints:
        raise repana.RepanaError(f"{checkpoints[0]}: --train makes its own models. To start from this one, use --init.")
    if train:
        run = repana.train_norms(given.pop("domain", ""), measured_layers=given.pop("layers", None), **given)
    else:
        run = repana.norms(checkpoints or [], **given)
    terminal.show_run(run, ("ranking", "score", "speed", *given.get("only", "").split(",")))


@app.command()
@with_flags(*READING, *TAGGING, *DEVICE, *OVERWRITE)
def annotate(
    corpus: Annotated[str, typer.Argument(metavar="FILE", help="A file, or a corpus's name.")],
    out: Annotated[str, typer.Option(metavar="FILE.conllu", help="The file to write.")],
    **options: Any,
) -> None:
    """Tag text with parts of speech and CCG supertags."""
    terminal.show_path("Model-labelled corpus", repana.annotate(corpus, out, **options))


@app.command()
@with_flags(*DEVICE, *OVERWRITE)
def supertagger(
    out: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="In place of the cache, where annotate looks.")
    ] = None,
    encoder: Annotated[str, typer.Option(metavar="CHECKPOINT")] = "distilbert/distilbert-base-uncased",
    train: Annotated[str, typer.Option(metavar="X")] = "pmb-ccg:train",
    test: Annotated[str, typer.Option(metavar="X")] = "pmb-ccg:test",
    seed: Annotated[int, typer.Option(metavar="N")] = 0,
    **options: Any,
) -> None:
    """Train the CCG supertagger, and report its accuracy."""
    from repana.workflows.supertagger import train_supertagger

    terminal.show_supertagger(train_supertagger(out, encoder=encoder, train=train, test=test, seed=seed, **options))


@app.command()
@with_flags(*INPUTS)
def capture(
    checkpoint: Checkpoint,
    pool: Annotated[
        str | None, typer.Option(metavar="HOW,...", help="Store sentence states only: mean, cls, last.")
    ] = None,
    **options: Any,
) -> None:
    """Store every layer's state of every token."""
    terminal.show_store(repana.capture(checkpoint, pool=pool, **options))


@app.command()
@with_flags(*TRAINING, *OVERWRITE)
def train(
    recipe: Annotated[str | None, typer.Argument(metavar="[RECIPE.toml]", help="Sets any of the flags.")] = None,
    **options: Any,
) -> None:
    """Train a Transformer on text, images or molecules."""
    terminal.show_training(repana.train(recipe, **options))


@app.command()
@with_flags(*TRANSLATING, *DEVICE, *OVERWRITE)
def translate(
    checkpoint: Checkpoint,
    corpus: Annotated[str, typer.Option(metavar="X", help="A file, or a name such as multi30k:val.")],
    target: Annotated[str | None, typer.Option(metavar="X", help="References to score against.")] = None,
    out: Annotated[str | None, typer.Option(metavar="FILE", help="In place of standard output.")] = None,
    beam: Annotated[int, typer.Option(metavar="N", help="The beam's width; 1 is greedy search.")] = 4,
    mbr: Annotated[
        int | None, typer.Option(metavar="N", help="In place of a beam, the best of N samples by chrF.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Seeds those samples.")] = 0,
    by_length: Annotated[bool, typer.Option("--by-length", help="Also score bands of source length.")] = False,
    **options: Any,
) -> None:
    """Translate text, and score it by BLEU and chrF where there are references."""
    options |= {"beam": beam, "mbr": mbr, "seed": seed, "by_length": by_length, "target": target}
    terminal.show_translations(repana.translate(checkpoint, corpus, out, **options), out)


@app.command()
@with_flags(*OVERWRITE)
def export(
    checkpoint: Checkpoint,
    out: Annotated[str, typer.Option(metavar="FOLDER", help="The folder to write.")],
    **options: Any,
) -> None:
    """Pack the few-bit weights of a model from train --variant."""
    terminal.show_export(repana.export(checkpoint, out, **options))


@app.command()
def figures(run: Annotated[str, typer.Argument(metavar="RUN", help="The folder of a run.")]) -> None:
    """Redraw a run's figures and report from its tables."""
    from repana.workflows.figures import redraw

    terminal.show_run(redraw(run))
