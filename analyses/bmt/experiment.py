"""Prepare, train, measure, publish. Each stage goes on from wherever an earlier try stopped."""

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
from analyses.bmt.tables import DOMAINS, STUDIES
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

_OURS = ("objective", "seed", "out", "corpus", "target", "valid", "valid_target", "format")
_PLACE = {"stack": "decoder", "site": "final", "layer": 0, "group": "all", "n": 0}
_MATRIX_BITS_OF_FLOAT = 16


def conduct(request: Request, folder: Path) -> None:
    preset = PRESETS[request.preset]
    EXPERIMENT.check_usable(folder, overwrite=False)
    trained = list(_trained(request))
    quality = pd.concat([_quality(request, preset, *arm) for arm in trained], ignore_index=True)
    firsts = {label: model for label, seed, model in trained if label in THRICE and not seed}
    sources = [Source(label, model) for label, model in firsts.items()]
    options = {"only": STUDIES, "max_tokens": preset.tokens}
    run = execute(sources, preset.treebank, request.work / "encoders", options, report=False)
    results = {study: table[table["measure"] != "singular_value"] for study, table in run.results.items()}
    results |= {"quality": quality, "inflation": pd.DataFrame(_PLACE | row for row in inflation_rows())}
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


def _trained(request: Request) -> Iterator[tuple[str, int, Path]]:
    """All read one text, which is tokenised once."""
    data, scratch = None, request.work / "data" / "token-ids"
    for label, seed, keys in recipes(request):
        recipe = build_recipe(None, keys)
        data = data or TrainingData(recipe, scratch)
        yield label, seed, train_from_float_stage(recipe, False, data)
    shutil.rmtree(scratch, ignore_errors=True)


def recipes(request: Request) -> Iterator[tuple[str, int, dict[str, Any]]]:
    """Each model's label, seed and keys. Models of one seed and architecture name one folder for their float stage."""
    preset, models = PRESETS[request.preset], request.work / "models"
    if not (request.files or preset.corpora):
        raise repana.RepanaError(f"--preset {request.preset}: needs your WMT text. Give it as --files SOURCE TARGET.")
    request.refuse_changes({*_OURS, *keys_in_section("Quantization")} - {"stages"})
    prepare(
        Plan(request.files or preset.corpora, request.languages, preset.limits, preset.held_out), request.work / "data"
    )
    text = dict(
        zip(
            ("corpus", "target", "valid", "valid_target"),
            _sides(request, "train") + _sides(request, "valid"),
            strict=True,
        )
    )
    common = {
        "precision": precision(),
        **preset.training,
        **request.changes,
        **text,
        "objective": "mt",
        "format": "lines",
        "seed": 0,
    }
    for label, own in arms(preset, common):
        keys = common | own | ({"teacher": models / own["teacher"] / "seed-0"} if "teacher" in own else {})
        keys["out"] = models / slug(label) / f"seed-{keys['seed']}"
        shape = json.dumps({k: v for k, v in Recipe(**keys, float_stage="").float_stage_recipe().identity.items() if v})
        keys["float_stage"] = request.work / "float-stages" / hashlib.sha256(shape.encode()).hexdigest()[:8]
        if not preset.only or label in preset.only:
            yield label, keys["seed"], keys


def _sides(request: Request, split: str) -> list[Path]:
    return [request.work / "data" / f"{split}.{language}" for language in request.languages]


def _quality(request: Request, preset: Preset, label: str, seed: int, model: Path) -> pd.DataFrame:
    """A model with few-bit weights is measured as it was packed."""
    folder = request.work / "measured" / model.parent.name / model.name
    path, scheme = folder / "quality.csv", TrainingFolder(model).record()["identity"]["scheme"]
    if not path.exists() or path.stat().st_mtime < (model / "model.safetensors").stat().st_mtime:
        shipped = repana.export(model, folder / "packed", overwrite=True).path if scheme["weights"] else model
        rows = [*_losses(request, preset, shipped, folder), *_translations(request, preset, shipped, label in THRICE)]
        sizes = _sizes(model, shipped)
        rows += [{"measure": name, "value": sizes[name]} for name in ("file_bytes", "matrix_bytes")]
        write_table(path, pd.DataFrame(_PLACE | {"model": label, "seed": seed} | row | sizes for row in rows))
    return read_table(path)


def _losses(request: Request, preset: Preset, model: Path, folder: Path) -> Iterator[dict[str, Any]]:
    source, target = _sides(request, "test")
    texts: Any = (source, {"target": target, "format": "lines"}), (preset.other_domain, {})
    for domain, (corpus, reading) in zip(DOMAINS, texts, strict=True):
        options = {"only": "predictions", "layers": "0", "overwrite": True, "max_tokens": preset.tokens, **reading}
        run = execute([Source("model", model)], corpus, folder / slug(domain), options, report=False)
        row = next(one for one in run.replicates("predictions", ("model", "decoder")) if one["measure"] == "loss")
        numbers = {key: row[key] for key in ("measure", "value", "low", "high", "chance", "n")}
        yield numbers | {"group": domain, "replicates": _written(row["replicates"])}


def _translations(request: Request, preset: Preset, model: Path, in_full: bool) -> Iterator[dict[str, Any]]:
    source, target = _sides(request, "test")
    searches: dict[str, Any] = {"beam": {"by_length": in_full}}
    searches |= {"greedy": {"beam": 1}, "MBR": {"mbr": preset.samples, "by_length": True}} if in_full else {}
    for name, search in searches.items():
        found = repana.translate(model, source, target=target, format="lines", **search)
        assert found.scores is not None
        for row in found.scores.drop(columns="signature").assign(group=name).to_dict("records"):
            yield row | {"replicates": _written(found.scores.attrs["replicates"][row["measure"]])}
        for row in [] if found.by_length is None else found.by_length.query("measure == 'bleu'").to_dict("records"):
            band = {"group": f"{name}, up to {row['most_words']} words", "index": row["most_words"], "n": row["n"]}
            yield band | {key: row[key] for key in ("measure", "value", "low", "high", "chance")}
            yield band | {"measure": "length_ratio", "value": row["length_ratio"]}


def _written(replicates: list[float]) -> str:
    return " ".join(f"{value:.6f}" for value in replicates)


def _sizes(model: Path, shipped: Path) -> dict[str, int]:
    def matrices(path: Path) -> dict[str, Any]:
        state = repana.load_model(path).state_dict()
        return {
            name: one
            for name, one in state.items()
            if ".blocks." in name and one.ndim == 2 and not name.endswith(".unit")
        }

    whole = matrices(model)
    bits = (
        one.numel() * (8 if name.endswith(".packed") else _MATRIX_BITS_OF_FLOAT)
        for name, one in matrices(shipped).items()
    )
    weights = {
        f"{side}_weights": sum(one.numel() for name, one in whole.items() if name.startswith(side))
        for side in ("encoder", "decoder")
    }
    return weights | {"matrix_bytes": sum(bits) // 8, "file_bytes": (shipped / "model.safetensors").stat().st_size}


def _scaling_rows(quality: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for domain in DOMAINS:
        fits = {}
        for name in (FLOAT, WEIGHTS):
            own = quality[quality["model"].str.fullmatch(rf"{name}(, \d+\+\d+)?")]
            own = own.query("measure == 'loss' and group == @domain and seed == 0")
            if len(own) < scaling.FEWEST_SIZES:
                return
            sizes = own[["encoder_weights", "decoder_weights"]].to_numpy(float)
            fits[name] = scaling.fit(sizes / sizes[0], own["value"].to_numpy())
        # The two fits' errors are independent, so their resamplings are paired at random.
        order = np.append(0, 1 + np.random.default_rng(0).permutation(len(fits[FLOAT]) - 1))
        for name, found in (fits | {"difference": fits[WEIGHTS][order] - fits[FLOAT]}).items():
            for measure, values in zip(scaling.PARAMETERS, found.T, strict=True):
                yield _PLACE | {
                    "model": name,
                    "measure": measure,
                    "group": domain,
                    **scaling.estimate(values),
                    "n": len(own),
                }
