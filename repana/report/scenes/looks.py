"""The colours and markers that tell models and groups apart."""

from dataclasses import replace

import seaborn as sns

from repana.report.scenes.marks import Look
from repana.results.charts import ModelStack, Plot

# The palette's most distinct colours come first, and its pale ones last.
_COLOURS = tuple(sns.color_palette("colorblind").as_hex()[index] for index in (0, 3, 2, 4, 1, 9, 7, 5, 6, 8))
_MARKERS = "os^DvPX<>*p"
BAND, CHANCE, CEILING = Look("#cfcfcf", width=5), Look(dash="dashed", width=0.8), Look(dash="dotted", width=0.8)


def look(index: int) -> Look:
    """Return the style of series number `index`. No two of the first hundred have the same colour and marker."""
    return Look(_COLOURS[index % len(_COLOURS)], _MARKERS[index % len(_MARKERS)])


def look_of(plot: Plot, series: ModelStack) -> Look:
    """Return a stack's style, which is the same in every figure of its run.

    The sites of a single stack differ in colour. With several stacks, a site has its stack's colour and another marker.
    """
    order = list(plot.names)
    stack = (series[0], series[1].partition(" ")[0]) if plot.stack_count > 1 else series
    colour = plot.colours.get(series) or look(order.index(stack if stack in order else series)).colour
    return replace(look(order.index(series)), colour=colour)


def ramp(count: int) -> list[str]:
    """Return colours for `count` ordered lines, from dark to light."""
    return list(sns.color_palette("viridis", count + 1).as_hex()[:count])


def shades(palette: str) -> list[str]:
    """Return evenly spaced colours from one end of a continuous palette to the other."""
    colours = sns.color_palette(palette, as_cmap=True)
    return list(sns.color_palette([colours(step / 32)[:3] for step in range(33)]).as_hex())
