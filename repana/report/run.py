"""The run object that users get: the saved tables, and figures drawn from them."""

import html
import os
from pathlib import Path
from typing import TYPE_CHECKING

from repana._utils.errors import RepanaError
from repana.results.run import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def open_run(path: str | os.PathLike[str]) -> "DrawableRun":
    """Open the folder that `analyze`, `compare` or `norms` wrote. No model is loaded.

    Args:
        path: The run's folder, which holds `run.json`.

    Returns:
        The run, with its tables in `results` and its figures through `figure`.

    Example:
        ```python
        run = repana.open_run("runs/gpt2-ud-ewt")
        run.results["information"].query("measure == 'input_token'")
        ```
    """
    return DrawableRun(Path(path).expanduser())


class DrawableRun(Run):
    """The result tables, figures and report of one run. A notebook displays it as its report."""

    @property
    def figures(self) -> list[str]:
        """The names that `figure` accepts."""
        return [plot.chart.name for study in self.studies for plot in self.plots(study)]

    def figure(self, name: str) -> "Figure":
        """Draw a new matplotlib figure from the saved table, which you can restyle and save.

        Args:
            name: One of the names in `figures`.
        """
        from repana.report.figures.drawing import draw

        for study in self.studies:
            if any(chart.name == name for outcome in self.outcomes(study) for chart in outcome.charts):
                return draw(next(plot for plot in self.plots(study) if plot.chart.name == name))
        raise RepanaError(f"{self.path}: has no figure {name!r}.", hint=f"Choose from: {', '.join(self.figures)}.")

    def _repr_html_(self) -> str | None:
        """Show the report in a frame, which keeps its styles and scripts apart from the notebook's."""
        if not self.report.exists():
            return None
        page = html.escape(self.report.read_text(encoding="utf-8"))
        return f'<iframe srcdoc="{page}" sandbox="allow-scripts" style="width: 100%; height: 80vh; border: 0"></iframe>'
