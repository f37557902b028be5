"""A measure against depth, with one panel per model and one line per group of tokens."""

from dataclasses import replace

from repana.report.findings.trends import describe_extremes, estimates_of
from repana.report.scenes.looks import look, ramp
from repana.report.scenes.marks import Scene
from repana.report.scenes.series import depth_cell, uncrowded
from repana.results.charts import Plot
from repana.results.estimates import mean_of

_BAND_TITLES = {"frequency": "Frequency rank", "position": "Position"}


def scene(plot: Plot) -> Scene:
    """Describe a chart of the kind "groups"."""
    parts = [(panel, series, rows) for panel in plot.chart.panels for series, rows in plot.curves(panel)]
    # Bands are ordered and differ between models. Tags are unordered, and have one style in all panels.
    tags = sorted({group for _, _, rows in parts for group in rows["group"]})
    grouping = str(plot.chart.panels[0].where[-1]) if plot.chart.panels[0].where else ""
    is_ordered = grouping in _BAND_TITLES and all(tag.startswith(("ranks ", "position")) for tag in tags)
    cells = []
    for panel, series, rows in parts:
        groups = list(dict.fromkeys(rows["group"]))
        styles = {group: (look(tags.index(group)), group) for group in sorted(groups)}
        if is_ordered:
            shades = zip(groups, ramp(len(groups)), strict=True)
            styles = {
                band: (replace(look(index), colour=colour), band.split()[-1])
                for index, (band, colour) in enumerate(shades)
            }
        lines = [(rows[rows["group"] == group], plot.blocks[series], *style) for group, style in styles.items()]
        cell = depth_cell(panel, lines, max_ticks=13 if len(parts) < 3 else 8)
        cell.title, cell.model, cell.compared = plot.names[series], plot.names[series], panel.measure
        cell.legend_title = _BAND_TITLES[grouping] if is_ordered else ""
        cells += [cell] if is_ordered else uncrowded(cell)
    per_panel = len(cells) // len(plot.chart.panels)
    columns = 2 if len(cells) == 2 * len(parts) else per_panel if 1 < per_panel <= 3 else None
    return Scene(cells, 2.9 if is_ordered else 2.2, columns)


def describe(plot: Plot) -> list[str]:
    """Name the highest and the lowest group of the last panel, averaged over layers, if they clearly differ."""
    panel, clauses = plot.chart.panels[-1], []
    for series, rows in plot.curves(panel):
        means = {
            group: mean_of(estimates_of(group_rows.to_dict("records"))) for group, group_rows in rows.groupby("group")
        }
        is_confounded = "comparable" in rows and rows["comparable"].eq(False).any()
        finding = (
            "shows no clear difference, since the groups are not comparable"
            if is_confounded
            else describe_extremes(means)
        )
        clauses.append(f"{panel.title}, {plot.names[series]}: averaged over the layers, {finding}")
    return clauses
