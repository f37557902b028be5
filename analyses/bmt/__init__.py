"""One-bit translation models: the experiments of Zhang et al. (2023), and what binarising does to the states."""

from pathlib import Path

from analyses.bmt.claims import claims
from analyses.bmt.figures import figures
from analyses.bmt.tables import Tables
from analyses.experiment import present
from analyses.request import Request


def compute(request: Request, folder: Path) -> None:
    from analyses.bmt.experiment import conduct  # redrawing need not wait for transformers

    conduct(request, folder)


def redraw(folder: Path) -> None:
    tables = Tables(folder)
    present(folder, figures(tables), claims(tables))
