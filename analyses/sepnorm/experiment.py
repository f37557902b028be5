"""Train and measure the norm variants of each comparison. Every stage resumes if interrupted."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import repana
from analyses.experiment import EXPERIMENT, precision, publish
from analyses.parallel import run_jobs
from analyses.request import Request
from analyses.sepnorm.presets import PRESETS, Preset
from analyses.sepnorm.tables import NAMES, PICTURED, UNTRAINED, Tables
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
    chosen = {
        name: {**preset.comparisons[name], **request.changes} for name in request.comparisons or preset.comparisons
    }
    jobs = {name: _job(name, arguments, preset, request.work) for name, arguments in chosen.items()}
    if request.workers > 1:
        run_jobs(list(jobs.values()), request.workers)
    comparisons, parts = _earlier_comparisons(folder, request.stamp)
    for name, job in jobs.items():
        run = job()  # after the workers, this only times the variants again, now on an idle machine
        recipe = {key: value for key, value in run.record["options"].items() if key not in _PATH_KEYS}
        comparisons[name] = chosen[name] | {"recipe": recipe, "judged_on": run.record["corpus"]}
        comparisons[name] |= {key: run.record[key] for key in ("seeds", "versions")}
        parts[name] = {table: rows.assign(comparison=name) for table, rows in _published_tables(run)}
    names = [name for name in preset.comparisons if name in comparisons]
    record = {"stamp": request.stamp, "comparisons": {name: comparisons[name] for name in names}}
    publish(folder, record, {table: pd.concat(parts[name][table] for name in names) for table in NAMES})


def _job(name: str, arguments: dict[str, Any], preset: Preset, work: Path) -> Callable[[], Run]:
    """Return the function that trains and measures one comparison."""
    mixed = {} if arguments["domain"] == "molecules" else {"precision": precision()}  # narrow models gain no speed
    options = {"seeds": preset.seeds, "measured_layers": "final", **mixed, **arguments}
    return partial(repana.train_norms, out=work / name, **options)


def _earlier_comparisons(folder: Path, stamp: str) -> tuple[dict[str, Any], dict[str, dict[str, pd.DataFrame]]]:
    """Return the record and the tables of each comparison in `folder`, if they were made with the same settings."""
    if not EXPERIMENT.holds(folder) or (record := EXPERIMENT.read(folder))["stamp"] != stamp:
        return {}, {}
    tables, shared = Tables(folder), {key: record[key] for key in ("seeds", "versions") if key in record}
    return (
        {name: shared | comparison for name, comparison in record["comparisons"].items()},
        {name: {table: tables.of(table, name) for table in NAMES} for name in tables.comparisons()},
    )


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
