"""Prepare the data, then train and measure the quantized translation models. Every stage resumes if interrupted."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import repana
from analyses.bmt import scaling
from analyses.bmt.inflation import inflation_rows
from analyses.bmt.presets import FLOAT, PRESETS, THRICE, WEIGHTS, Preset, arms
from analyses.bmt.tables import DOMAINS, SIDES, STUDIES, size_rows
from analyses.experiment import EXPERIMENT, precision, publish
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
    trained = list(_train_models(request))
    quality = pd.concat([_measure_quality(request, preset, *arm) for arm in trained], ignore_index=True)
    first_seed_models = {label: model for label, seed, model in trained if label in THRICE and not seed}
    sources = [Source(label, model) for label, model in first_seed_models.items()]
    options = {"only": STUDIES, "max_tokens": preset.tokens}
    run = execute(sources, preset.treebank, request.work / "encoders", options, report=False)
    results = {study: table[table["measure"] != "singular_value"] for study, table in run.results.items()}
    results |= {"quality": quality, "inflation": pd.DataFrame(_ROW_DEFAULTS | row for row in inflation_rows())}
    results |= {"scaling": pd.DataFrame(fits)} if (fits := list(_scaling_rows(quality))) else {}
    record = {
        "stamp": request.stamp,
        "versions": run.record["versions"],
        "training": {"precision": precision(), **preset.training, **request.changes},
        "mbr_samples": preset.samples,
        "encoders_read": run.record["corpus"],
        "tables": list(results),
    }
    publish(folder, record, results)


def _train_models(request: Request) -> Iterator[tuple[str, int, Path]]:
    """Train every model, tokenizing the shared corpus only once. Yield each one's label, seed and folder."""
    data, scratch = None, request.work / "data" / "token-ids"
    for label, seed, keys in recipes(request):
        recipe = build_recipe(None, keys)
        data = data or TrainingData(recipe, scratch)
        yield label, seed, train_from_float_stage(recipe, False, data)
    shutil.rmtree(scratch, ignore_errors=True)


def recipes(request: Request) -> Iterator[tuple[str, int, dict[str, Any]]]:
    """Prepare the corpus, and yield each model's label, seed and recipe keys.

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
        "seed": 0,
    }
    for label, arm_keys in arms(preset, common):
        keys = common | arm_keys
        if "teacher" in arm_keys:
            keys["teacher"] = models / arm_keys["teacher"] / "seed-0"
        keys["out"] = models / slug(label) / f"seed-{keys['seed']}"
        shape = json.dumps({k: v for k, v in Recipe(**keys, float_stage="").float_stage_recipe().identity.items() if v})
        keys["float_stage"] = request.work / "float-stages" / hashlib.sha256(shape.encode()).hexdigest()[:8]
        if not preset.only or label in preset.only:
            yield label, keys["seed"], keys


def _split_files(request: Request, split: str) -> list[Path]:
    """Return the source and target file of a prepared split."""
    return [request.work / "data" / f"{split}.{language}" for language in request.languages]


def _measure_quality(request: Request, preset: Preset, label: str, seed: int, model: Path) -> pd.DataFrame:
    """Return a model's losses, translation scores and sizes, cached on disk. Quantized models are packed first."""
    folder = request.work / "measured" / model.parent.name / model.name
    path, scheme = folder / "quality.csv", TrainingFolder(model).record()["identity"]["scheme"]
    if not path.exists() or path.stat().st_mtime < (model / "model.safetensors").stat().st_mtime:
        deployed = repana.export(model, folder / "packed", overwrite=True).path if scheme["weights"] else model
        rows = [
            *_loss_rows(request, preset, deployed, folder),
            *_translation_rows(request, preset, deployed, label in THRICE),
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
    """Fit the scaling law to the float and one-bit models, and yield its parameters and their differences."""
    for domain in DOMAINS:
        fits = {}
        for name in (FLOAT, WEIGHTS):
            rows = size_rows(quality, name, domain)
            if len(rows) < scaling.FEWEST_SIZES:
                return
            sizes = rows[list(SIDES)].to_numpy(float)
            fits[name] = scaling.fit(sizes / sizes[0], rows["value"].to_numpy())
        # The two fits' errors are independent, so their resamplings are paired at random.
        order = np.append(0, 1 + np.random.default_rng(0).permutation(len(fits[FLOAT]) - 1))
        for name, parameters in (fits | {"difference": fits[WEIGHTS][order] - fits[FLOAT]}).items():
            for measure, values in zip(scaling.PARAMETERS, parameters.T, strict=True):
                yield _ROW_DEFAULTS | {
                    "model": name,
                    "measure": measure,
                    "group": domain,
                    **scaling.estimate(values),
                    "n": len(rows),
                }
