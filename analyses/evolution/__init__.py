"""One Transformer under three objectives: the experiment of Voita, Sennrich and Titov (2019)."""

from pathlib import Path

from analyses.evolution.adequacy import checks
from analyses.evolution.claims import claims
from analyses.evolution.figures import figures
from analyses.evolution.tables import Tables
from analyses.experiment import present
from analyses.request import Request


def compute(request: Request, folder: Path) -> None:
    """Train and measure the models, and write the tables to `folder`."""
    from analyses.evolution.experiment import conduct  # imported here so that redrawing stays fast

    conduct(request, folder)


def redraw(folder: Path) -> None:
    """Redraw the figures, and recompute the checks and verdicts, from the tables in `folder`."""
    tables = Tables(folder)
    outcomes = checks(tables)
    present(folder, figures(tables), claims(tables, outcomes), list(outcomes.values()))
