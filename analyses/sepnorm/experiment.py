"""Train and measure the norm variants of each comparison. Every stage resumes if interrupted."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

import repana
from analyses.experiment import EXPERIMENT, publish
from analyses.request import Request
from analyses.sepnorm.presets import OUR_MLM, PRESETS, Preset
from analyses.sepnorm.tables import NAMES, PICTURED, UNTRAINED
from data_prep.cleaning import Limits
from data_prep.prepare import Plan, prepare
from repana.results.run import Run
from repana.results.tables import read_table

TAIL = 0.75  # where the spectrum's tail is read, as a fraction of the ranks; any layer norm removes the last ones
_FIXED_KEYS = ("objective", "norm", "seed", "out", "uniformity", "uniformity_on")
_PATH_KEYS = ("corpus", "valid", "init")


def conduct(request: Request, folder: Path) -> None:
    """Run the comparisons, and write their tables to `folder`."""
    preset = PRESETS[request.preset]
    EXPERIMENT.check_usable(folder, overwrite=False)
    request.refuse_changes(_FIXED_KEYS)
    for name in set(request.comparisons) - preset.comparisons.keys():
        raise repana.RepanaError(
            f"--comparisons: there is no {name!r}.", hint=f"Choose from: {', '.join(preset.comparisons)}."
        )
    runs, comparisons = {}, {}
    for name in request.comparisons or preset.comparisons:
        arguments: dict[str, Any] = {**preset.comparisons[name], **request.changes}
        options = _with_own_mlm(arguments, preset, request.work) if arguments.get("init") == OUR_MLM else arguments
        runs[name] = repana.train_norms(out=request.work / name, seeds=preset.seeds, measured_layers="final", **options)
        recipe = {key: value for key, value in runs[name].record["options"].items() if key not in _PATH_KEYS}
        comparisons[name] = arguments | {"recipe": recipe, "judged_on": runs[name].record["corpus"]}
    versions = next(iter(runs.values())).record["versions"]
    record = {"stamp": request.stamp, "versions": versions, "seeds": preset.seeds, "comparisons": comparisons}
    parts = {name: dict(_published_tables(run)) for name, run in runs.items()}
    results = {
        table: pd.concat([tables[table].assign(comparison=name) for name, tables in parts.items()]) for table in NAMES
    }
    publish(folder, record, results)


def _with_own_mlm(arguments: dict[str, Any], preset: Preset, work: Path) -> dict[str, Any]:
    """Train the preset's MLM, and return `arguments` with it as `init`. Unsupervised SimCSE reuses its text."""
    prepare(
        Plan(preset.mlm_corpora, limits=Limits(max_words=40), sizes=dict.fromkeys(("test", "valid", "analysis"), 500)),
        work / "data",
    )
    text: dict[str, Any] = {"corpus": work / "data" / "train.en", "format": "lines"}
    mlm = repana.train(
        objective="mlm", cls=True, valid=work / "data" / "valid.en", out=work / "mlm", **text, **preset.mlm
    )
    reuses_text = arguments["objective"] == "simcse" and "corpus" not in arguments
    return (text if reuses_text else {}) | arguments | {"init": mlm}


def _published_tables(run: Run) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield a run's tables by name, with the large ones reduced to the rows that figures and claims use."""
    yield from ((name, run.table(name)) for name in ("uniformity", "score", "speed"))
    yield "spectrum", run.table("spectrum").query("measure == 'singular_value' and model in @PICTURED")
    yield "dimensions", run.table("dimensions").query("measure == 'mean' and model in @PICTURED")
    classes = run.table("classes")
    yield "classes", classes[classes["model"].isin([*PICTURED, UNTRAINED])]
    seeds = read_table(run.path / "results" / "seeds.csv")
    in_tail = (seeds["index"] == round(TAIL * seeds["index"].max())) & (seeds["measure"] == "singular_value")
    yield "seeds", seeds[seeds["index"].isna() | in_tail]
