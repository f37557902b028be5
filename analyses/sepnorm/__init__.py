"""A separate norm for [CLS], in images, molecules and text: the experiments of Chen et al. (2023)."""

from pathlib import Path

from analyses.experiment import present
from analyses.request import Request
from analyses.sepnorm.adequacy import checks
from analyses.sepnorm.claims import claims
from analyses.sepnorm.figures import figures
from analyses.sepnorm.tables import Tables


def compute(request: Request, folder: Path) -> None:
    """Train and measure the models, and write the tables to `folder`."""
    from analyses.sepnorm.experiment import conduct  # imported here so that redrawing stays fast

    conduct(request, folder)


def redraw(folder: Path) -> None:
    """Redraw the figures and recompute the verdicts from the tables in `folder`."""
    tables = Tables(folder)
    present(folder, figures(tables), claims(tables), list(checks(tables).values()))
