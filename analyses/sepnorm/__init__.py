"""A separate norm for [CLS], in images, molecules and text: the experiments of Chen et al. (2023)."""

from pathlib import Path

from analyses.claims import write_claims
from analyses.request import Request
from analyses.sepnorm.claims import claims
from analyses.sepnorm.figures import write_figures
from analyses.sepnorm.tables import Tables


def compute(request: Request, folder: Path) -> None:
    from analyses.sepnorm.experiment import conduct  # redrawing need not wait for transformers

    conduct(request, folder)


def redraw(folder: Path) -> None:
    tables = Tables(folder)
    write_figures(tables)
    write_claims(folder / "claims.csv", claims(tables))
