"""Pretraining design: depth, the embedding's rank, examples, masking and senses, each in a controlled experiment."""

from pathlib import Path

from analyses.experiment import present
from analyses.pretraining.claims import claims
from analyses.pretraining.figures import figures
from analyses.pretraining.tables import Tables
from analyses.request import Request


def compute(request: Request, folder: Path) -> None:
    from analyses.pretraining.experiment import conduct  # redrawing need not wait for transformers

    conduct(request, folder)


def redraw(folder: Path) -> None:
    tables = Tables(folder)
    present(folder, figures(tables), claims(tables))
