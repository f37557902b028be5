"""Train and measure the models of each objective, and publish the tables. Every stage resumes if interrupted."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import repana
from analyses.evolution.measuring import Job, Text, collect, publish_measurements, study_jobs
from analyses.evolution.presets import PRESETS, Samples
from analyses.evolution.tables import MT, OTHER_SEED, PARTLY_TRAINED, SEEDS, TASKS, TRAINED, UNTRAINED
from analyses.evolution.training import Workspace, train_models
from analyses.experiment import EXPERIMENT
from analyses.parallel import run_jobs
from analyses.request import Request
from repana.checkpoints.hashes import hash_files
from repana.results.tables import write_csv
from repana.training.folder import TrainingFolder

_STAGES = (0, 1 / 6, 1 / 3, 2 / 3, 1)
"""The shares of training at which the development of the curves is measured."""
_DISTANCE_TOKENS = 110_000  # enough for the sample of the study, once special tokens are left out
_DEVELOPMENT_SAMPLE = 5
"""Those measurements take a fifth of the text and of the token types."""


def conduct(request: Request, folder: Path) -> None:
    """Run the whole experiment, and write its tables to `folder`."""
    EXPERIMENT.check_usable(folder, overwrite=False)
    manifest, workspace, samples = train_models(request), Workspace(request), PRESETS[request.preset].samples
    models = workspace.models
    trained = {key: TrainingFolder(path) for key, path in models.items()}
    out = request.work / f"measured-{trained[MT, 0].record()['step']}"  # `--set steps` can extend some runs
    text: dict[str, Any] = {"corpus": workspace.text("analysis")[0], "format": "lines"}

    jobs = list(study_jobs(models, text, samples, out))
    stages = list(_development_jobs(workspace, text, samples, out))
    translations = {seed: out / f"translation-{hash_files(models[MT, seed])[:16]}.csv" for seed in SEEDS}
    scoring = [partial(_translate, models[MT, seed], workspace.text("test"), translations[seed]) for seed in SEEDS]
    main_models = {f"{task} {seed}": models[task, seed] for seed in SEEDS for task in TASKS}
    distance = Job(out / "distance", main_models, {"distance": "distance"}, text | {"max_tokens": _DISTANCE_TOKENS})
    run_jobs([*scoring, *jobs, distance, *stages], request.workers)

    results = collect([*jobs, *stages])
    results["distance"] = _label_pairs(distance.rows("distance"))
    results["development"] = _label_stages(results["development"])
    record = {
        "stamp": request.stamp,
        "names": {task: task for task in TASKS},
        "data": {key: manifest[key] for key in ("sources", "excluded", "splits", "dropped")},
        "training": {arm: _recipe(model) for (arm, _), model in trained.items()},
    }
    training_text = {"corpus": workspace.text("train")[0], "format": "lines"}
    publish_measurements(folder, record, results, [*jobs, *stages], training_text)
    losses = pd.concat({key: one.losses() for key, one in trained.items()}, names=["model", "seed"])
    write_csv(folder / "losses.csv", losses.drop(columns="seconds").reset_index(level=[0, 1]))
    scores = pd.concat({(MT, seed): pd.read_csv(path) for seed, path in translations.items()}, names=["model", "seed"])
    write_csv(folder / "translation.csv", scores.reset_index(level=[0, 1]))


def _recipe(model: TrainingFolder) -> dict[str, object]:
    """Return the settings that a model was trained with, apart from its seed."""
    record = model.record()
    settings = record["identity"] | {"steps": record["step"], "precision": record["recipe"]["precision"]}
    return {key: value for key, value in settings.items() if value is not None and key != "seed"}


def _development_jobs(workspace: Workspace, text: Text, samples: Samples, out: Path) -> Iterator[Job]:
    """Yield the runs that measure the first seed's checkpoints."""
    words = len(Path(text["corpus"]).read_text(encoding="utf-8").split())
    options = {
        **text,
        "max_tokens": max(5000, words // _DEVELOPMENT_SAMPLE),
        "types": samples.information["types"] // _DEVELOPMENT_SAMPLE,
        "frequency_bands": samples.band_ends[-1],
    }
    tables = dict.fromkeys(("information", "change"), "development")
    for task in TASKS:
        model = workspace.models[task, 0]
        kept = TrainingFolder(model).record()["snapshots"]
        for step in dict.fromkeys(kept[round(share * (len(kept) - 1))] for share in _STAGES):
            checkpoint, columns = {task: model / f"checkpoint-{step}"}, {"seed": 0, "progress": step / kept[-1]}
            yield Job(out / f"development-{task.lower()}-{step}", checkpoint, tables, options, columns)


def _label_stages(table: pd.DataFrame) -> pd.DataFrame:
    """Keep the rows about all tokens, and name each one's stage of training in its group."""
    table = table[table["group"] == "all"]
    return table.assign(group=table["progress"].map({0: UNTRAINED, 1: TRAINED}).fillna(PARTLY_TRAINED))


def _label_pairs(table: pd.DataFrame) -> pd.DataFrame:
    """List each distance under both of its models. The group names the other one, and says if its seed differs."""
    table = pd.concat([table, table.assign(model=table["group"], group=table["model"])], ignore_index=True)
    own, other = (table[column].str.split(expand=True) for column in ("model", "group"))
    groups = other[0].where(own[1] == other[1], other[0].map(OTHER_SEED))
    return table.assign(model=own[0], seed=own[1].astype(int), group=groups).query("layer > 0")


def _translate(model: Path, test: list[Path], out: Path) -> None:
    """Write a model's test BLEU and chrF, with greedy search and with a beam of 4, unless they were written before."""
    if not out.exists():
        translate = partial(repana.translate, model, test[0], target=test[1], format="lines")
        scores = {beam: translate(beam=beam).scores for beam in (1, 4)}
        write_csv(out, pd.concat(scores, names=["beam"]).reset_index(level=0))
