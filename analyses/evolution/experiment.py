"""Prepare, train, measure, publish. Each stage goes on from wherever an earlier try stopped."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

import repana
from analyses.evolution.presets import PRESETS, Preset
from analyses.evolution.tables import AGAIN, LM, MT, TASKS
from analyses.experiment import EXPERIMENT, publish
from analyses.request import Request
from data_prep.prepare import Plan, prepare
from repana._utils.files import write_text
from repana.corpus.load import load_corpus
from repana.results.run import Run
from repana.results.tables import write_csv
from repana.training.folder import TrainingFolder

ARMS: dict[str, dict[str, Any]] = {
    **{task: {"objective": task} for task in ("mt", "lm", "mlm")},
    **{f"{task}-2": {"objective": task, "seed": 1} for task in ("mt", "lm", "mlm")},
    **{f"{task}-dropout": {"objective": task, "token_dropout": 0.1} for task in ("mt", "lm")},
}
_OURS = ("objective", "seed", "token_dropout", "layers", "out", "corpus", "target", "valid", "valid_target", "format")
_CLASS = re.compile(r"(NNP|NN|VB|JJ|RB)[A-Z]?|(PRP\$?|IN|CC|DT|,|\.)")
_PUNCTUATION = {",": "comma", ".": "full stop"}


def conduct(request: Request, folder: Path) -> None:
    preset, data, models = PRESETS[request.preset], request.work / "data", request.work / "models"
    EXPERIMENT.check_usable(folder, overwrite=False)
    if not (request.files or preset.corpora):
        raise repana.RepanaError(f"--preset {request.preset}: needs your WMT text. Give it as --files SOURCE TARGET.")
    request.refuse_changes(_OURS)
    plan = Plan(request.files or preset.corpora, request.languages, preset.limits, preset.held_out)
    manifest = prepare(plan, data)

    def sides(split: str) -> list[Path]:
        return [data / f"{split}.{language}" for language in request.languages]

    # Every objective is given both sides, so that all share one vocabulary.
    text = dict(zip(("corpus", "target", "valid", "valid_target"), sides("train") + sides("valid"), strict=True))
    for arm, own in ARMS.items():
        steps = {"steps": preset.mlm_steps} if own["objective"] == "mlm" else {}
        options: Any = {**preset.training, **steps, **request.changes, **own, **text}
        repana.train(out=models / arm, format="lines", **options)

    trained = {arm: TrainingFolder(models / arm) for arm in ARMS}
    measured = request.work / f"measured-{trained['mt'].record()['step']}"  # a short trial may be trained further
    found = dict(_measure(preset, models, sides("analysis")[0], measured))
    record = {
        "stamp": request.stamp,
        "versions": found["change"][0].record["versions"],
        "data": {key: manifest[key] for key in ("sources", "excluded", "splits", "dropped")},
        "training": {arm: one.record()["identity"] | {"steps": one.record()["step"]} for arm, one in trained.items()},
        "samples": {name: _samples(*source) for name, source in found.items()},
    }
    results = {
        name: run.table_with_replicates(study).query("measure != 'umap'") for name, (run, study) in found.items()
    }
    losses = pd.concat({arm: one.losses() for arm, one in trained.items()}, names=["model"]).reset_index(level=0)
    scores = _translation_scores(models / "mt", *sides("test"))
    publish(folder, record, results)
    write_csv(folder / "losses.csv", losses.drop(columns="seconds"))
    write_csv(folder / "translation.csv", scores)


def _measure(preset: Preset, models: Path, held_out: Path, out: Path) -> Iterator[tuple[str, tuple[Run, str]]]:
    """Yields each table's name, with the run and the study that hold it."""
    trio = {task: models / task.lower() for task in TASKS}

    def compare(name: str, given: Mapping[str, Path], **options: Any) -> Run:
        run = repana.compare(given, out=out / name, **options)
        for study, reason in run.skipped.items():
            raise repana.RepanaError(f"{run.path}: the study {study} was skipped. {reason}")
        return run

    def states(run: Run) -> dict[str, Path]:
        """Stores have no model, so a picture of them has no masked tokens."""
        return dict(zip(TASKS, sorted((run.path / "states").iterdir()), strict=True))

    text = {"corpus": held_out, "format": "lines", "max_tokens": preset.tokens}
    whole = text | {"max_tokens": 0, **preset.information}
    yield "information", (compare("information", trio, only="information", **whole), "information")
    main = compare("tokens", trio, only="change,neighbours,influence,projection", words="is,are,was,were", **text)
    yield from ((study, (main, study)) for study in ("change", "neighbours", "influence"))
    yield "tsne_be", (main, "projection")
    yield "tsne_it", (compare("it", states(main), only="projection", words="it"), "projection")

    six = trio | {label: models / f"{task.lower()}-2" for task, label in AGAIN.items()}
    yield "distance", (compare("distance", six, only="distance", layers="1-6", **text), "distance")
    dropout = {task: models / f"{task.lower()}-dropout" for task in (MT, LM)}
    yield "influence_dropout", (compare("dropout", dropout, only="influence", **text), "influence")

    classes = {"corpus": _word_classes(preset.treebank, out / "word-classes.jsonl"), "group_by": "class"}
    tagged = compare("classes", trio, only="change,influence", max_tokens=preset.treebank_tokens, **classes)
    yield from ((f"{study}_treebank", (tagged, study)) for study in ("change", "influence"))
    ccg = compare("ccg", trio, corpus=preset.supertags, only="neighbours", max_tokens=0)
    yield "neighbours_ccg", (ccg, "neighbours")
    yield "tsne_is", (compare("is", states(ccg), only="projection", words="is"), "projection")


def _word_classes(treebank: str, path: Path) -> Path:
    """The treebank with the paper's twelve classes: Penn tags, with inflected ones folded into their base."""

    def word_class(tag: str) -> str | None:
        found = _CLASS.fullmatch(tag)
        return _PUNCTUATION.get(tag, found[1] or found[2]) if found else None

    records = (
        {"tokens": one.forms, "class": [word_class(word.tags.get("xpos", "")) for word in one.words or ()]}
        for one in load_corpus(treebank).read()
    )
    write_text(path, "".join(f"{json.dumps(record)}\n" for record in records))
    return path


def _samples(run: Run, study: str) -> dict[str, dict[str, str]]:
    """What each chart of the study says of its sample, for each model."""
    plots = (plot for plot in run.plots(study) if "umap" not in plot.chart.name)
    return {plot.chart.name: {model: text for (model, _), text in plot.samples.items()} for plot in plots}


def _translation_scores(model: Path, source: Path, target: Path) -> pd.DataFrame:
    scores = {beam: repana.translate(model, source, target=target, format="lines", beam=beam).scores for beam in (1, 4)}
    return pd.concat(scores, names=["beam"]).reset_index(level=0)
