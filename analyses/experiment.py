"""Write an experiment's published folder: its result tables, figures, claims and record."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from analyses.adequacy import Check, write_checks
from analyses.claims import Claim, write_claims
from repana._utils.files import FolderFormat, locked
from repana.measures import jackknife
from repana.report.figures import drawing
from repana.results.tables import write_table

EXPERIMENT = FolderFormat("experiment", "experiment.json", version=1)
TINY_BERT = "google/bert_uncased_L-2_H-128_A-2"
"""The smallest BERT of Turc et al. (2019): 2 blocks of width 128."""


def publish(folder: Path, record: dict[str, Any], results: Mapping[str, pd.DataFrame]) -> None:
    """Replace the folder's record and result tables, and delete its outdated figures."""
    with locked(folder):
        EXPERIMENT.write(folder, record)
        for part in ("results", "figures"):
            shutil.rmtree(folder / part, ignore_errors=True)
        for name, table in results.items():
            write_table(folder / "results" / f"{name}.csv", table)


def present(
    folder: Path, figures: Iterable[tuple[str, Figure | None]], claims: Iterable[Claim], checks: Sequence[Check] = ()
) -> None:
    """Save an experiment's figures, stamped with its preset, its adequacy checks, and the verdicts on its claims."""
    stamp = EXPERIMENT.read(folder)["stamp"]
    with drawing.paper_style():
        for name, figure in figures:
            if figure is not None:
                drawing.stamp(figure, stamp)
                drawing.save(figure, folder / "figures", name)
    if checks:
        write_checks(folder / "adequacy.csv", checks)
    write_claims(folder / "claims.csv", claims)


def precision() -> str:
    """Return the training precision: "bf16" on a CPU with native bfloat16, else "auto". Measurement is in float32."""
    import torch  # imported here so that redrawing stays fast

    return "bf16" if not torch.cuda.is_available() and torch.cpu.get_capabilities().get("avx512_bf16") else "auto"


def over_seeds(table: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Average each row over the seeds that have a value, with a t interval.

    A model with one seed keeps its interval over sentences.
    """
    groups = table.groupby(keys, sort=False)
    table = groups.first().assign(seeds=groups["value"].count())
    known = (values.dropna() if values.count() else values for _, values in groups["value"])
    means = [jackknife.estimate(jackknife.over_values(values)) for values in known]
    table.update(pd.DataFrame(means, index=table.index))
    return table.reset_index()
