"""Prepare the data, then train and measure one model per objective. Every stage resumes if interrupted."""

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
_FIXED_KEYS = (
    "objective",
    "seed",
    "token_dropout",
    "layers",
    "out",
    "corpus",
    "target",
    "valid",
    "valid_target",
    "format",
)
_WORD_CLASS = re.compile(r"(NNP|NN|VB|JJ|RB)[A-Z]?|(PRP\$?|IN|CC|DT|,|\.)")
_PUNCTUATION = {",": "comma", ".": "full stop"}


def conduct(request: Request, folder: Path) -> None:
    """Run the whole experiment, and write its tables to `folder`."""
    preset, data, models = PRESETS[request.preset], request.work / "data", request.work / "models"
    EXPERIMENT.check_usable(folder, overwrite=False)
    if not (request.files or preset.corpora):
        raise repana.RepanaError(
            f"--preset {request.preset}: needs your WMT text.", hint="Give it as --files SOURCE TARGET."
        )
    request.refuse_changes(_FIXED_KEYS)
    plan = Plan(request.files or preset.corpora, request.languages, preset.limits, preset.held_out)
    manifest = prepare(plan, data)

    def split_files(split: str) -> list[Path]:
        return [data / f"{split}.{language}" for language in request.languages]

    # Every objective is given both sides, so that all share one vocabulary.
    text = dict(
        zip(("corpus", "target", "valid", "valid_target"), split_files("train") + split_files("valid"), strict=True)
    )
    for arm, arm_keys in ARMS.items():
        steps = {"steps": preset.mlm_steps} if arm_keys["objective"] == "mlm" else {}
        options: Any = {**preset.training, **steps, **request.changes, **arm_keys, **text}
        repana.train(out=models / arm, format="lines", **options)

    trained = {arm: TrainingFolder(models / arm) for arm in ARMS}
    measured = request.work / f"measured-{trained['mt'].record()['step']}"  # training may be extended later
    sources = dict(_measure(preset, models, split_files("analysis")[0], measured))
    record = {
        "stamp": request.stamp,
        "versions": sources["change"][0].record["versions"],
        "data": {key: manifest[key] for key in ("sources", "excluded", "splits", "dropped")},
        "training": {
            arm: model_folder.record()["identity"] | {"steps": model_folder.record()["step"]}
            for arm, model_folder in trained.items()
        },
        "samples": {name: _sample_descriptions(*source) for name, source in sources.items()},
    }
    results = {
        name: run.table_with_replicates(study).query("measure != 'umap'") for name, (run, study) in sources.items()
    }
    losses = pd.concat(
        {arm: model_folder.losses() for arm, model_folder in trained.items()}, names=["model"]
    ).reset_index(level=0)
    scores = _translation_scores(models / "mt", *split_files("test"))
    publish(folder, record, results)
    write_csv(folder / "losses.csv", losses.drop(columns="seconds"))
    write_csv(folder / "translation.csv", scores)


def _measure(preset: Preset, models: Path, held_out: Path, out: Path) -> Iterator[tuple[str, tuple[Run, str]]]:
    """Run every comparison. Yield each published table's name, with the run and the study that produced it."""
    first_seeds = {task: models / task.lower() for task in TASKS}

    def compare(name: str, checkpoints: Mapping[str, Path], **options: Any) -> Run:
        run = repana.compare(checkpoints, out=out / name, **options)
        for study, reason in run.skipped.items():
            raise repana.RepanaError(f"{run.path}: the study {study} was skipped. {reason}")
        return run

    def states(run: Run) -> dict[str, Path]:
        """Return a run's stores. Unlike models, stores give projections without masked tokens."""
        return dict(zip(TASKS, sorted((run.path / "states").iterdir()), strict=True))

    text = {"corpus": held_out, "format": "lines", "max_tokens": preset.tokens}
    whole_text = text | {"max_tokens": 0, **preset.information}
    yield "information", (compare("information", first_seeds, only="information", **whole_text), "information")
    main = compare(
        "tokens", first_seeds, only="change,neighbours,influence,projection", words="is,are,was,were", **text
    )
    yield from ((study, (main, study)) for study in ("change", "neighbours", "influence"))
    yield "tsne_be", (main, "projection")
    yield "tsne_it", (compare("it", states(main), only="projection", words="it"), "projection")

    both_seeds = first_seeds | {label: models / f"{task.lower()}-2" for task, label in AGAIN.items()}
    yield "distance", (compare("distance", both_seeds, only="distance", layers="1-6", **text), "distance")
    dropout = {task: models / f"{task.lower()}-dropout" for task in (MT, LM)}
    yield "influence_dropout", (compare("dropout", dropout, only="influence", **text), "influence")

    classes = {"corpus": _write_word_classes(preset.treebank, out / "word-classes.jsonl"), "group_by": "class"}
    tagged = compare("classes", first_seeds, only="change,influence", max_tokens=preset.treebank_tokens, **classes)
    yield from ((f"{study}_treebank", (tagged, study)) for study in ("change", "influence"))
    ccg = compare("ccg", first_seeds, corpus=preset.supertags, only="neighbours", max_tokens=0)
    yield "neighbours_ccg", (ccg, "neighbours")
    yield "tsne_is", (compare("is", states(ccg), only="projection", words="is"), "projection")


def _write_word_classes(treebank: str, path: Path) -> Path:
    """Write the treebank with the paper's twelve word classes: Penn tags with inflections merged."""

    def word_class(tag: str) -> str | None:
        match = _WORD_CLASS.fullmatch(tag)
        return _PUNCTUATION.get(tag, match[1] or match[2]) if match else None

    records = (
        {"tokens": sentence.forms, "class": [word_class(word.tags.get("xpos", "")) for word in sentence.words or ()]}
        for sentence in load_corpus(treebank).read()
    )
    write_text(path, "".join(f"{json.dumps(record)}\n" for record in records))
    return path


def _sample_descriptions(run: Run, study: str) -> dict[str, dict[str, str]]:
    """Return, for each chart of a study, the description of each model's sample."""
    plots = (plot for plot in run.plots(study) if "umap" not in plot.chart.name)
    return {plot.chart.name: {model: text for (model, _), text in plot.samples.items()} for plot in plots}


def _translation_scores(model: Path, source: Path, target: Path) -> pd.DataFrame:
    """Return the model's test BLEU and chrF with greedy search and with a beam of 4."""
    scores = {beam: repana.translate(model, source, target=target, format="lines", beam=beam).scores for beam in (1, 4)}
    return pd.concat(scores, names=["beam"]).reset_index(level=0)
