"""One-bit translation models: the experiments of Zhang et al. (2023), and what binarising does to the states."""

from pathlib import Path

from analyses.bmt.claims import claims
from analyses.bmt.figures import write_figures
from analyses.bmt.tables import Tables
from analyses.claims import write_claims
from analyses.request import Request


def compute(request: Request, folder: Path) -> None:
    from analyses.bmt.experiment import conduct  # redrawing need not wait for transformers

    conduct(request, folder)


def redraw(folder: Path) -> None:
    tables = Tables(folder)
    write_figures(tables)
    write_claims(folder / "claims.csv", claims(tables))
