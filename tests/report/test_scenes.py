"""The figure standard, checked on the descriptions that both renderers draw."""

import base64
import gzip
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repana.report import kinds
from repana.report.figures import drawing
from repana.report.html.scene_data import packed
from repana.report.scenes.series import MAX_LINES
from tests.report.tables import plot, table


def curve(means, model="a", **columns):
    return table(means, np.random.default_rng(0), model, shared=np.zeros(10)).assign(**columns)


@settings(max_examples=25)
@given(st.floats(-20, 20), st.floats(-20, 20))
def test_the_data_fill_the_axis_and_no_level_is_lost(chance, ceiling):
    (cell,) = kinds.scene(plot([curve([4, 5, 6], chance=chance, ceiling=ceiling)])).cells
    low, high = cell.y.limits
    assert low < 4 and high > 6 and 2 / (high - low) > 0.6
    for role, level in (("chance", chance), ("ceiling", ceiling)):
        is_drawn = any(mark.role == role for mark in cell.marks)
        assert is_drawn != any(note.startswith(role) for note in cell.notes)
        assert low < level < high or not is_drawn


@pytest.mark.parametrize(("chance", "lines", "notes"), [(None, 0, ["chance 0"]), (True, 1, []), (False, 0, [])])
def test_a_far_chance_level_can_be_forced_on_or_off(chance, lines, notes):
    (cell,) = kinds.scene(plot([curve([4, 5])]), chance).cells
    assert sum(mark.role == "chance" for mark in cell.marks) == lines and cell.notes == notes
    assert (cell.y.limits[0] < 0) == bool(lines)


def test_eight_deep_models_are_split_into_panels_that_share_their_limits():
    scene = kinds.scene(plot([curve(np.linspace(0, number, 81), f"m{number}") for number in range(8)]))
    lines = [[mark for mark in cell.marks if mark.role == "data"] for cell in scene.cells]
    assert [len(own) for own in lines] == [4, 4] and MAX_LINES < 8
    assert len({mark.look.colour for own in lines for mark in own}) == 8
    assert scene.cells[0].y.limits == scene.cells[1].y.limits and len(scene.cells[0].x.ticks) <= 13


def test_both_renderers_get_the_same_values():
    rows = curve([4.25, 5.5, 6.75])
    drawn = plot([rows])
    (line,) = (line for line in drawing.draw(drawn).axes[0].lines if line.get_label() == "a")
    content = json.loads(gzip.decompress(base64.b64decode(packed(kinds.scene(drawn)))))
    assert line.get_ydata().tolist() == rows["value"].tolist()
    assert content["cells"][0]["marks"][0]["data"]["y"] == pytest.approx(rows["value"].tolist(), rel=1e-5)


def test_a_model_keeps_its_colour_in_every_figure(comparison):
    colours = {
        (mark.label, mark.look.colour)
        for plots in comparison.all_plots().values()
        for drawn in plots
        for cell in kinds.scene(drawn).cells
        for mark in cell.marks
        if mark.role == "data" and mark.label in ("lm", "mlm", "mt")
    }
    assert len(colours) == len({colour for _, colour in colours}) == 3
