"""A separate norm for [CLS], in images, molecules and text: the experiments of Chen et al. (2023)."""

from pathlib import Path

from analyses.experiment import present
from analyses.request import Request
from analyses.sepnorm.claims import claims
from analyses.sepnorm.figures import figures
from analyses.sepnorm.tables import Tables


def compute(request: Request, folder: Path) -> None:
    from analyses.sepnorm.experiment import conduct  # redrawing need not wait for transformers

    conduct(request, folder)


def redraw(folder: Path) -> None:
    tables = Tables(folder)
    present(folder, figures(tables), claims(tables))
