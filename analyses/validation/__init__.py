"""repana's numbers beside those that other authors published for the same models and data."""

from pathlib import Path

from analyses.experiment import present
from analyses.request import Request
from analyses.validation.comparison import Comparison
from analyses.validation.figures import figures
from repana.results.tables import write_csv


def compute(request: Request, folder: Path) -> None:
    """Run repana in each published setting, and write the tables to `folder`."""
    from analyses.validation.experiment import conduct  # imported here so that redrawing stays fast

    conduct(request, folder)


def redraw(folder: Path) -> None:
    """Redraw the figures, the comparison and the verdicts from the tables in `folder`."""
    comparison = Comparison(folder)
    write_csv(folder / "comparison.csv", comparison.table)
    present(folder, figures(comparison), comparison.claims())
