"""Time whole commands, and the studies of wide layers, beside an earlier release. This works only on Linux."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

import repana
from analyses.benchmarks.processes import ROOT, Cost, analyze_in_process
from analyses.benchmarks.timing import require

RELEASE_STUDIES = "information,change,neighbours,geometry,influence,projection,probes,predictions"
WIDE_TOKENS, WIDTHS = 42_000, (2048, 4096)
_WIDE_STUDIES = ("change", "geometry", "probes")
_ROW_KEY = ["measure", "site", "layer", "group", "other_layer", "index"]
_SENTENCE_LENGTH, _TYPES, _TAGS = 21, 5000, 17


@contextmanager
def checkout(commit: str) -> Iterator[Path]:
    """Yield a temporary folder with the package as it was in a commit."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "-C", ROOT, "archive", commit, "repana"], capture_output=True, check=False)
        require(not archive.returncode, f"{commit}: git has no such commit here. Use a full clone.")
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        yield Path(folder)


def commands(model: str, release: Path, *flags: str) -> Iterator[tuple[str, list[dict[str, str]]]]:
    """Yield a table of the release's default run and of three runs of today's code, and then their profiles."""
    # The release has neither a tuned lens nor a way to leave out sinks.
    same_work = ["--only", RELEASE_STUDIES, "--lenses", "logit", "--keep-sinks"]
    runs = {"--quick": ["--quick"], "The release's studies": same_work, "The default run": []}
    with tempfile.TemporaryDirectory() as scratch:
        old = analyze_in_process([model, *flags], Path(scratch, "release"), release)
        costs = {name: analyze_in_process([model, *flags, *own], Path(scratch, name)) for name, own in runs.items()}
        agreement = list(_agreement(Path(scratch, "release"), Path(scratch, "The release's studies")))
    yield f"repana analyze {model}", [_beside(name, old, cost) for name, cost in costs.items()]
    yield "Today's values inside the release's intervals", agreement
    steps = costs["The default run"].steps
    profile = [
        {"Step": step} | {name: f"{cost.steps.get(step, 0):.1f}" for name, cost in costs.items()} for step in steps
    ]
    yield "Seconds for each step", profile


def _agreement(old_folder: Path, new_folder: Path) -> Iterator[dict[str, str]]:
    """Yield, for each study, how many of the rows that both runs have lie inside the old run's intervals."""
    new = repana.open_run(new_folder).results
    for study, old in repana.open_run(old_folder).results.items():
        key = [column for column in _ROW_KEY if column in old and column in new[study]]
        both = old.dropna(subset="low").merge(new[study].dropna(subset="low"), on=key, suffixes=("_old", ""))
        slack = 1e-6 * both["value"].abs().clip(lower=1)  # an interval may have no width
        outside = both[~both["value"].between(both["low_old"] - slack, both["high_old"] + slack)]
        if len(both):
            measures = ", ".join(outside["measure"].unique())
            yield {"Study": study, "Rows": str(len(both)), "Inside": str(len(both) - len(outside)), "Outside": measures}


def wide_layers(release: Path) -> Iterator[dict[str, str]]:
    """Yield the cost of three studies on two synthetic layers. The release runs only at the lower width."""
    for width in WIDTHS:
        with tempfile.TemporaryDirectory() as scratch:
            store = str(_wide_store(Path(scratch, "states"), width))
            for study in _WIDE_STUDIES:
                arguments, out = [store, "--only", study], Path(scratch, study)
                old = analyze_in_process(arguments, out / "old", release) if width == WIDTHS[0] else None
                yield _beside(f"{study}, width {width:,}", old, analyze_in_process(arguments, out / "new"), False)


def _wide_store(folder: Path, width: int) -> Path:
    """Write two layers of tagged Zipf-distributed tokens. Each state is its type's vector plus noise."""
    rng, odds = np.random.default_rng(0), 1 / np.arange(1, _TYPES + 1)
    types = rng.choice(_TYPES, WIDE_TOKENS, p=odds / odds.sum())
    lower = rng.standard_normal((_TYPES, width), np.float32)[types] + rng.standard_normal(
        (WIDE_TOKENS, width), np.float32
    )
    upper = lower + rng.standard_normal(lower.shape, np.float32) / 2
    tokens = pd.DataFrame(
        {
            "sentence": np.arange(WIDE_TOKENS) // _SENTENCE_LENGTH,
            "token": np.char.add("t", types.astype(str)),
            "upos": np.char.add("T", (types % _TAGS).astype(str)),
        }
    )
    return repana.store_from_arrays([lower, upper], tokens, folder).path


def _beside(work: str, old: Cost | None, new: Cost, with_start_up: bool = True) -> dict[str, str]:
    """Return a table row that compares today's cost with the release's, if that was measured."""

    def seconds(cost: Cost) -> float:
        return cost.seconds - (0 if with_start_up else cost.steps["start-up"])

    return {
        "Work": work,
        "The release": f"{seconds(old):.0f} s" if old else "",
        "Today": f"{seconds(new):.0f} s",
        "Speed-up": f"{seconds(old) / seconds(new):.1f}" if old else "",
        "The release's memory": old.memory if old else "",
        "Today's": new.memory,
    }
