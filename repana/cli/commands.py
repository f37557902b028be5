"""The commands. Each imports its workflow when it runs, so that the others need not wait for torch."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import repana
from repana._utils.errors import flag
from repana.cli import diagnoses, terminal
from repana.cli.options import (
    DEVICE,
    DIAGNOSING,
    INPUTS,
    OVERWRITE,
    RANKING,
    READING,
    STUDIES,
    TAGGING,
    TRAINING,
    TRANSLATING,
    TRUST,
    VARIANTS,
    WORDNET,
    with_flags,
)
from repana.training.keys import KEYS

app = typer.Typer(
    add_completion=False, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)

Checkpoint = Annotated[
    str,
    typer.Argument(
        metavar="CHECKPOINT", help="A hub name or a folder, as LABEL=NAME@REVISION with label and revision optional."
    ),
]


Corpus = Annotated[str, typer.Argument(metavar="CORPUS", help="A file, or a name such as books.")]
Tables = Annotated[str | None, typer.Option(metavar="FOLDER", help="Write the whole list and the results there.")]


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
    context: typer.Context,
    checkpoints: Annotated[
        list[str] | None, typer.Argument(metavar="A B ...", help="Two checkpoints or more, the baseline first.")
    ] = None,
    train: Annotated[bool, typer.Option("--train", help="Train norm variants, and compare those.")] = False,
    **options: Any,
) -> None:
    """Rank checkpoints, or norm variants trained here, by the uniformity of their states."""
    usual = {one.name: one.default for one in (*INPUTS, *RANKING, *VARIANTS)}
    given = {name: value for name, value in options.items() if value != usual[name]}
    # Even at its usual value, a flag overrides the recipe.
    given |= {name: options[name] for name in ("seed", "device") if _was_typed(context, name)}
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
    terminal.show_run(run, ("ranking", "score", "speed", *given.get("only", "").replace(",", " ").split()))


def _was_typed(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"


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
    from repana.tagging.supertagger_training import train_supertagger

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
@with_flags(*TRUST, *OVERWRITE)
def advise(
    checkpoint: Annotated[str | None, typer.Argument(metavar="[CHECKPOINT]", help="A hub name or a folder.")] = None,
    params: Annotated[
        str | None, typer.Option(metavar="N", help="In its place, a size such as 1.3e9, without embeddings.")
    ] = None,
    heads: Annotated[
        int | None, typer.Option(metavar="N", help="The width is a multiple of it: the model's, or 8.")
    ] = None,
    weights: Annotated[
        bool | None, typer.Option(help="Read the embedding table. Not of a large hub model, unless asked.")
    ] = None,
    out: Annotated[str | None, typer.Option(metavar="FOLDER", help="For the plot. Under runs/ if not given.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, and draw only with --out.")] = False,
    **options: Any,
) -> None:
    """The best depth and width for a size, and a checkpoint's bottlenecks."""
    from repana._utils.paths import output_folder

    folder = out if as_json else output_folder(out, "runs", ["advice", checkpoint or params or ""], "")
    advice = repana.advise(checkpoint, params=params, heads=heads, weights=weights, out=folder, **options)
    if as_json:
        print(json.dumps(advice.as_json(), indent=2))
    else:
        diagnoses.show_advice(advice, Path(folder or ""))


@app.command()
@with_flags(*DIAGNOSING, *DEVICE, *OVERWRITE)
def collocations(
    corpus: Corpus,
    score: Annotated[str, typer.Option(metavar="NAME", help="Rank by pmi, weighted, naive or count.")] = "pmi",
    size: Annotated[
        int | None, typer.Option(metavar="N", help="Of the list. It grows until it covers half the words.")
    ] = None,
    min_count: Annotated[int, typer.Option(metavar="N", help="Occurrences that a candidate needs.")] = 11,
    model: Annotated[
        str | None, typer.Option(metavar="CHECKPOINT", help="A masked model, for its shortcut gap.")
    ] = None,
    sentences: Annotated[int, typer.Option(metavar="N", help="To measure that on.")] = 500,
    top: Annotated[int, typer.Option(metavar="N", min=0, help="Entries to print.")] = 30,
    out: Tables = None,
    **options: Any,
) -> None:
    """Rank a corpus's phrases by pointwise mutual information."""
    options |= {"score": score, "size": size, "min_count": min_count, "model": model, "sentences": sentences}
    found = repana.collocations(corpus, out, **options)
    diagnoses.show(found, found.listing.head(top), out)


@app.command()
@with_flags(*DIAGNOSING, *DEVICE, *OVERWRITE)
def related(
    corpus: Corpus,
    max_length: Annotated[int, typer.Option(metavar="N", help="Of an example: words, or the tokens of --model.")] = 128,
    neighbours: Annotated[int, typer.Option(metavar="N", help="Of each sentence.")] = 8,
    retriever: Annotated[str, typer.Option(metavar="X", help="tfidf, or an encoder, to find them by.")] = "tfidf",
    model: Annotated[
        str | None, typer.Option(metavar="CHECKPOINT", help="A language model, for its gain from one.")
    ] = None,
    sentences: Annotated[int, typer.Option(metavar="N", help="To sample.")] = 1000,
    out: Tables = None,
    **options: Any,
) -> None:
    """How often related sentences share a training example, and what a model gains when they do."""
    options |= {"max_length": max_length, "neighbours": neighbours, "retriever": retriever, "sentences": sentences}
    diagnoses.show(repana.related(corpus, out, model=model, **options), None, out)


@app.command()
@with_flags(*READING, *WORDNET, *DEVICE, *OVERWRITE)
def senses(
    checkpoint: Checkpoint,
    text: Annotated[str | None, typer.Argument(metavar="[TEXT]", help="A sentence, which may hold <mask>.")] = None,
    corpus: Annotated[str | None, typer.Option(metavar="X", help="In its place, a file or a corpus's name.")] = None,
    out: Tables = None,
    **options: Any,
) -> None:
    """Predict each word's supersense in context, by a model from train --senses."""
    if (text is None) == (corpus is None):
        raise repana.RepanaError("senses: takes a sentence or --corpus. Give one of the two.")
    found = repana.senses(checkpoint, corpus or [text], out, **options)
    diagnoses.show(found, None if out else found.listing.head(None if text else 30), out)


@app.command()
def figures(run: Annotated[str, typer.Argument(metavar="RUN", help="The folder of a run.")]) -> None:
    """Redraw a run's figures and report from its tables."""
    from repana.pipeline.figures import redraw

    terminal.show_run(redraw(run))
