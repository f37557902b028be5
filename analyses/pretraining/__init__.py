"""Pretraining design: depth, the embedding's rank, examples, masking and senses, each in a controlled experiment."""

from pathlib import Path

from analyses.claims import write_claims
from analyses.pretraining.claims import claims
from analyses.pretraining.figures import write_figures
from analyses.pretraining.tables import Tables
from analyses.request import Request


def compute(request: Request, folder: Path) -> None:
    from analyses.pretraining.experiment import conduct  # redrawing need not wait for transformers

    conduct(request, folder)


def redraw(folder: Path) -> None:
    tables = Tables(folder)
    write_figures(tables)
    write_claims(folder / "claims.csv", claims(tables))
