"""The run object that users get. Only `store` and `embeddings` import torch."""

import html
import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from repana._utils.errors import RepanaError
from repana.options import split_list
from repana.results.run import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from repana.store.reader import Store

_PUBLIC = "embeddings figure figures moved notes path report results skipped store summary to_latex warnings"


def open_run(path: str | os.PathLike[str]) -> "OpenedRun":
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
    return OpenedRun(Path(path).expanduser())


class OpenedRun(Run):
    """The findings, tables, figures and states of one run. A notebook displays it as its report."""

    def __dir__(self) -> list[str]:
        """List the public members. The others are how repana itself reads a run, and may change."""
        return _PUBLIC.split()

    @property
    def summary(self) -> pd.DataFrame:
        """The main findings, as the report and the terminal give them.

        The columns are `finding` (a sentence), `evidence` (its numbers), `clear` (whether the test found an effect),
        and the `study`, `measure` and `figure` that it comes from.
        """
        from repana.report.findings.summary import as_table, summarise

        return as_table(summarise(self, self.all_plots()))

    @property
    def figures(self) -> list[str]:
        """The names that `figure` accepts."""
        from repana.report.figures.restyling import figure_names

        return figure_names(self)

    def figure(
        self,
        name: str,
        models: str | Iterable[str] | None = None,
        panels: str | int | Iterable[str | int] | None = None,
        colors: str | Iterable[str] | Mapping[str, str] | None = None,
        width: str | float | None = None,
        chance: bool | None = None,
    ) -> "Figure":
        """Draw a new matplotlib figure from the saved table.

        Args:
            name: One of the names in `figures`.
            models: The labels of the models to show. Each keeps the colour that it has in the report.
            panels: The panels to show, by measure, title or position from 0.
            colors: A colour for each line, as a list or as a dict from labels.
            width: "column" (3.3 inches), "page" (6.8) or a number of inches. The text keeps its size.
            chance: True to draw the chance level, or False to leave it out. By default it is a line if it is near
                the data, and otherwise a note under the panel's title.

        Returns:
            The figure. Each line of data has its model's name as its label.

        Example:
            ```python
            run.figure("information", models=["small", "full"], panels="input_token", width="column").savefig("mi.pdf")
            ```
        """
        from repana.report.figures.restyling import restyled

        return restyled(self, name, models, panels, colors, width, chance)

    def to_latex(self, study: str, measure: str, models: str | Iterable[str] | None = None, **where: object) -> str:
        """Format one measure as a LaTeX table with intervals. It needs the package booktabs.

        Args:
            study: One of the keys of `results`.
            measure: A value of that table's column `measure`.
            models: The labels of the models to show, in order. By default, all.
            **where: Values that other columns must have, such as `group="tokens"`.

        Returns:
            A `tabular` with a row for each layer and a column for each model.

        Example:
            ```python
            print(run.to_latex("information", "input_token", models=["small", "full"]))
            ```
        """
        from repana.report.paper.latex import latex_table

        labels = None if models is None else [models] if models in self._labels else split_list(models)
        return latex_table(self, study, measure, labels, where)

    def store(self, model: str | None = None) -> "Store":
        """Open the hidden states that the run measured.

        Args:
            model: A model's label. It may be left out if the run has only one.

        Returns:
            The store. `store.sentences["source_row"]` is each sentence's row in your corpus.

        Example:
            ```python
            states = run.store("small").layer(3)
            ```
        """
        from repana.pipeline.reuse.ownership import locate_store

        return locate_store(self, self._label(model))

    def embeddings(
        self, layer: int | str | None = None, pool: str | None = None, model: str | None = None
    ) -> np.ndarray:
        """Return one vector for each sentence.

        Args:
            layer: A layer's number, or "final". By default, the layer that scored best on the run's first label of
                sentences, or "final" if it has none. Whitened and averaged candidates are not considered.
            pool: "mean", "cls", "last" or "model". By default, the one that scored best, or else the model's own.
            model: A model's label. It may be left out if the run has only one.

        Returns:
            A float32 array of shape (sentences, width). Row i is row `run.store().sentences["source_row"][i]` of your
            corpus. A warning says if that is not simply row i, as when the corpus was sampled.

        Example:
            ```python
            vectors = run.embeddings()
            ```
        """
        store = self.store(model)
        best = self._best_embedding(self._label(model), layer, pool)
        stack = store.stack()
        usual = stack.default_pooling or next(iter(stack.poolings or ()), "mean")
        layer = best.get("layer", stack.layers[-1]) if layer is None else layer
        rows = store.sentences.get("source_row", store.sentences.index)
        if not np.array_equal(rows, np.arange(len(rows))):
            warnings.warn(
                f"The {len(rows):,} vectors are not one for each row of the corpus. "
                'Their rows are in run.store().sentences["source_row"].',
                stacklevel=2,
            )
        return store.layer(layer, pool=pool or best.get("pooling", usual)).numpy()  # type: ignore[arg-type]

    def _best_embedding(self, label: str, layer: int | str | None, pool: str | None) -> dict[str, int | str]:
        """Return the layer and pooling with the best score among those allowed, or nothing if none was scored."""
        for plot in (plot for plots in self.all_plots().values() for plot in plots if plot.chart.kind == "best_layer"):
            first = plot.chart.panels[0]
            panels = [
                panel for panel in plot.chart.panels if (panel.measure, panel.group) == (first.measure, first.group)
            ]
            series = next((one for one in self.series_names() if one[0] == label), None)
            rows = pd.concat([panel.rows(plot.table, series) for panel in panels]) if series else pd.DataFrame()
            if "pooling" not in rows:
                continue
            rows = rows.assign(layer=rows["layer"].astype(object).where(rows["site"] != "final", "final"))
            rows = rows[rows["pooling"].notna() & (pool is None or rows["pooling"] == pool)]
            if len(rows := rows if layer is None else rows[rows["layer"] == layer]):
                return dict(rows.iloc[rows["value"].argmax()][["layer", "pooling"]])
        return {}

    @property
    def _labels(self) -> list[str]:
        """The labels of the run's models."""
        return [model["label"] for model in self.record["models"]]

    def _label(self, model: str | None) -> str:
        """Return the label that the user gave, or the only one."""
        if model in self._labels or (model is None and len(self._labels) == 1):
            return model or self._labels[0]
        problem = "has several models" if model is None else f"has no model {model!r}"
        raise RepanaError(f"{self.path}: {problem}.", hint=f"Pass model= one of: {', '.join(self._labels)}.")

    def _repr_html_(self) -> str | None:
        """Show the report in a frame, which keeps its styles and scripts apart from the notebook's."""
        if not self.report.exists():
            return None
        page = html.escape(self.report.read_text(encoding="utf-8"))
        return f'<iframe srcdoc="{page}" sandbox="allow-scripts" style="width: 100%; height: 80vh; border: 0"></iframe>'
