"""Prepare the data, then train and measure the quantized translation models. Every stage resumes if interrupted."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

import repana
from analyses.bmt import scaling
from analyses.bmt.inflation import inflation_rows
from analyses.bmt.presets import ANALYSED, FLOAT, PRESETS, WEIGHTS, Preset, arms
from analyses.bmt.tables import DOMAINS, SIDES, STUDIES, depth_rows
from analyses.experiment import EXPERIMENT, precision, publish
from analyses.parallel import run_jobs
from analyses.request import Request
from data_prep.prepare import Plan, prepare
from repana._utils.paths import slug
from repana.pipeline.runner import execute
from repana.pipeline.sources import Source
from repana.results.tables import read_table, write_table
from repana.tools.train import train_from_float_stage
from repana.training.data.training_data import TrainingData
from repana.training.folder import TrainingFolder
from repana.training.keys import keys_in_section
from repana.training.recipe import Recipe
from repana.training.recipe_file import build_recipe

_FIXED_KEYS = ("objective", "seed", "out", "corpus", "target", "valid", "valid_target", "format")
_ROW_DEFAULTS = {"stack": "decoder", "site": "final", "layer": 0, "group": "all", "n": 0}
_BITS_PER_FLOAT_WEIGHT = 16


def conduct(request: Request, folder: Path) -> None:
    """Run the whole experiment, and write its tables to `folder`."""
    preset = PRESETS[request.preset]
    EXPERIMENT.check_usable(folder, overwrite=False)
    models = list(recipes(request))
    # Models that share a float stage are one job, which also keeps a student after its teacher.
    stages = dict.fromkeys(keys["float_stage"] for _, keys in models)
    groups = [[(label, keys) for label, keys in models if keys["float_stage"] == stage] for stage in stages]
    run_jobs([partial(_train_and_measure, request, group) for group in groups], request.workers)
    quality = pd.concat([_measure_quality(request, *model) for model in models], ignore_index=True)
    sources = [Source(label, keys["out"]) for label, keys in models if _is_analysed(label, keys)]
    options = {"only": STUDIES, "max_tokens": preset.tokens}
    run = execute(sources, preset.treebank, request.work / "encoders", options, report=False)
    results = {study: table[table["measure"] != "singular_value"] for study, table in run.results.items()}
    results |= {"quality": quality, "inflation": pd.DataFrame(_ROW_DEFAULTS | row for row in inflation_rows())}
    results |= {"scaling": pd.DataFrame(fits)} if (fits := list(_scaling_rows(quality))) else {}
    record = {
        "stamp": request.stamp,
        "versions": run.record["versions"],
        "training": {"precision": precision(), **preset.training, **request.changes},
        "ablation_steps": preset.ablation_steps,
        "mbr_samples": preset.samples,
        "encoders_read": run.record["corpus"],
        "tables": list(results),
    }
    publish(folder, record, results)


def _train_and_measure(request: Request, models: list[tuple[str, dict[str, Any]]]) -> None:
    """Train and measure the models of one float stage, tokenizing their corpus only once."""
    scratch = request.work / "data" / f"token-ids-{models[0][1]['float_stage'].name}"
    data = TrainingData(build_recipe(None, models[0][1]), scratch)
    for label, keys in models:
        train_from_float_stage(build_recipe(None, keys), False, data)
        _measure_quality(request, label, keys)
    shutil.rmtree(scratch, ignore_errors=True)


def _is_analysed(label: str, keys: dict[str, Any]) -> bool:
    """Return whether a model is measured in detail."""
    return label in ANALYSED and not keys["seed"]


def recipes(request: Request) -> Iterator[tuple[str, dict[str, Any]]]:
    """Prepare the corpus, and yield each model's label and recipe keys.

    Models with the same seed and architecture share one folder for their float stage.
    """
    preset, models = PRESETS[request.preset], request.work / "models"
    if not (request.files or preset.corpora):
        raise repana.RepanaError(
            f"--preset {request.preset}: needs your WMT text.", hint="Give it as --files SOURCE TARGET."
        )
    request.refuse_changes({*_FIXED_KEYS, *keys_in_section("Quantization")} - {"stages"})
    prepare(
        Plan(request.files or preset.corpora, request.languages, preset.limits, preset.held_out), request.work / "data"
    )
    files = _split_files(request, "train") + _split_files(request, "valid")
    text = dict(zip(("corpus", "target", "valid", "valid_target"), files, strict=True))
    common = {
        "precision": precision(),
        **preset.training,
        **request.changes,
        **text,
        "objective": "mt",
        "format": "lines",
    }
    for label, arm_keys in arms(preset, common):
        keys = common | arm_keys
        if "teacher" in arm_keys:
            keys["teacher"] = models / arm_keys["teacher"] / f"seed-{keys['seed']}"
        keys["out"] = models / slug(label) / f"seed-{keys['seed']}"
        shape = json.dumps({k: v for k, v in Recipe(**keys, float_stage="").float_stage_recipe().identity.items() if v})
        keys["float_stage"] = request.work / "float-stages" / hashlib.sha256(shape.encode()).hexdigest()[:8]
        yield label, keys


def _split_files(request: Request, split: str) -> list[Path]:
    """Return the source and target file of a prepared split."""
    return [request.work / "data" / f"{split}.{language}" for language in request.languages]


def _measure_quality(request: Request, label: str, keys: dict[str, Any]) -> pd.DataFrame:
    """Return a model's losses, translation scores and sizes, cached on disk. Quantized models are packed first."""
    preset, seed, model = PRESETS[request.preset], keys["seed"], keys["out"]
    folder = request.work / "measured" / model.parent.name / model.name
    path, scheme = folder / "quality.csv", TrainingFolder(model).record()["identity"]["scheme"]
    if not path.exists() or path.stat().st_mtime < (model / "model.safetensors").stat().st_mtime:
        deployed = repana.export(model, folder / "packed", overwrite=True).path if scheme["weights"] else model
        rows = [
            *_loss_rows(request, preset, deployed, folder),
            *_translation_rows(request, preset, deployed, _is_analysed(label, keys)),
        ]
        sizes = _model_sizes(model, deployed)
        rows += [{"measure": name, "value": sizes[name]} for name in ("file_bytes", "matrix_bytes")]
        write_table(path, pd.DataFrame(_ROW_DEFAULTS | {"model": label, "seed": seed} | row | sizes for row in rows))
    return read_table(path)


def _loss_rows(request: Request, preset: Preset, model: Path, folder: Path) -> Iterator[dict[str, Any]]:
    """Yield a row with the model's loss in domain, and one out of domain."""
    source, target = _split_files(request, "test")
    texts: Any = (source, {"target": target, "format": "lines"}), (preset.other_domain, {})
    for domain, (corpus, reading) in zip(DOMAINS, texts, strict=True):
        options = {"only": "predictions", "layers": "0", "overwrite": True, "max_tokens": preset.tokens, **reading}
        run = execute([Source("model", model)], corpus, folder / slug(domain), options, report=False)
        row = next(entry for entry in run.replicates("predictions", ("model", "decoder")) if entry["measure"] == "loss")
        numbers = {key: row[key] for key in ("measure", "value", "low", "high", "chance", "n")}
        yield numbers | {"group": domain, "replicates": _format_replicates(row["replicates"])}


def _translation_rows(request: Request, preset: Preset, model: Path, all_searches: bool) -> Iterator[dict[str, Any]]:
    """Yield BLEU and chrF rows for beam search, and with `all_searches` also for greedy, MBR and by length."""
    source, target = _split_files(request, "test")
    searches: dict[str, Any] = {"beam": {"by_length": all_searches}}
    searches |= {"greedy": {"beam": 1}, "MBR": {"mbr": preset.samples, "by_length": True}} if all_searches else {}
    for name, search in searches.items():
        translations = repana.translate(model, source, target=target, format="lines", **search)
        assert translations.scores is not None
        for row in translations.scores.drop(columns="signature").assign(group=name).to_dict("records"):
            yield row | {"replicates": _format_replicates(translations.scores.attrs["replicates"][row["measure"]])}
        if translations.by_length is None:
            continue
        for row in translations.by_length.query("measure == 'bleu'").to_dict("records"):
            band = {"group": f"{name}, up to {row['most_words']} words", "index": row["most_words"], "n": row["n"]}
            yield band | {key: row[key] for key in ("measure", "value", "low", "high", "chance")}
            yield band | {"measure": "length_ratio", "value": row["length_ratio"]}


def _format_replicates(replicates: list[float]) -> str:
    """Join jackknife replicates into one CSV cell."""
    return " ".join(f"{value:.6f}" for value in replicates)


def _model_sizes(model: Path, deployed: Path) -> dict[str, int]:
    """Return the number of block weights in each stack, and the deployed model's size in bytes."""

    def matrices(path: Path) -> dict[str, Any]:
        state = repana.load_model(path).state_dict()
        return {
            name: tensor
            for name, tensor in state.items()
            if ".blocks." in name and tensor.ndim == 2 and not name.endswith(".unit")
        }

    float_matrices = matrices(model)
    bits = (
        tensor.numel() * (8 if name.endswith(".packed") else _BITS_PER_FLOAT_WEIGHT)
        for name, tensor in matrices(deployed).items()
    )
    weights = {
        f"{side}_weights": sum(tensor.numel() for name, tensor in float_matrices.items() if name.startswith(side))
        for side in ("encoder", "decoder")
    }
    return weights | {"matrix_bytes": sum(bits) // 8, "file_bytes": (deployed / "model.safetensors").stat().st_size}


def _scaling_rows(quality: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Fit the scaling law to the float and one-bit models, and yield its parameters."""
    for domain, name in product(DOMAINS, (FLOAT, WEIGHTS)):
        rows = depth_rows(quality, name, domain)
        if len(rows) >= scaling.FEWEST_SIZES:
            sizes = rows[list(SIDES)].to_numpy(float)
            fits = scaling.fit(sizes / sizes[0], rows["value"].to_numpy())
            for measure, values in zip(scaling.PARAMETERS, fits.T, strict=True):
                location = {"model": name, "measure": measure, "group": domain, "n": len(rows)}
                yield _ROW_DEFAULTS | location | scaling.estimate(values)
