"""The 14 figures of Voita et al. (2019), in the paper's order, and two about training."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from analyses.evolution.figures import curves, groups, scatter
from analyses.evolution.tables import Tables
from repana.report.figures import drawing


def figures(tables: Tables) -> Iterator[tuple[str, Figure]]:
    """Yield each figure that the tables allow, with its file name."""
    for part in (curves, groups, scatter):
        for name, scene in part.scenes(tables):
            if scene.cells:
                yield name, drawing.draw_scene(scene)
