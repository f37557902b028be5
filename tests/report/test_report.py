import shutil
from itertools import combinations

import matplotlib
import pandas as pd
import pytest
from matplotlib.text import Text

import repana
from repana.report.figures import drawing
from repana.report.findings.trends import trend
from repana.report.html.page import write_report
from repana.results.tables import read_table, write_table
from tests import support

HOSTILE = "=<script>$x^$ [red]_"


def plots(run):
    return [plot for study in run.studies for plot in run.plots(study)]


def test_each_figure_has_its_files_caption_reading_and_finding(finished_run):
    page = finished_run.report.read_text()
    count = len(plots(finished_run))
    assert count >= 20
    for mark in ('<details class="figure" id="figure-', "How to read it", 'class="finding'):
        assert page.count(mark) == count
    assert len(page) < 15e6
    for plot in plots(finished_run):
        pdf = finished_run.figure_file(plot.chart.name, "pdf").read_bytes()
        assert b"/FontFile2" in pdf and b"/Type3" not in pdf
        png = matplotlib.image.imread(finished_run.figure_file(plot.chart.name, "png"))
        assert png.shape[1] in (990, 2040)  # 3.3 or 6.8 inches at 300 dpi


@pytest.mark.filterwarnings("error:constrained_layout")
@pytest.mark.parametrize("run", ["finished_run", "comparison"])
def test_text_is_legible_and_nothing_is_clipped_or_overlaps(request, run):
    before = dict(matplotlib.rcParams)
    for plot in plots(request.getfixturevalue(run)):
        if "umap" in plot.chart.name:  # laid out as its t-SNE twin is
            continue
        figure = drawing.draw(plot)
        figure.draw_without_rendering()
        assert min(text.get_fontsize() for text in figure.findobj(Text) if text.get_text()) >= 7
        boxes = [part.get_tightbbox() for part in (*figure.axes, *figure.legends)]
        assert all(figure.bbox.padded(1).contains(*corner) for box in boxes for corner in box.corners()), (
            plot.chart.name
        )
        assert not any(a.overlaps(b) for a, b in combinations(boxes, 2)), plot.chart.name
    assert dict(matplotlib.rcParams) == before


def test_figures_and_sentences_follow_the_table(finished_run, tmp_path):
    run = repana.open_run(shutil.copytree(finished_run.path, tmp_path / "run"))
    table = run.table("change")
    table.loc[table["measure"] == "pwcca_distance", ["value", "low", "high"]] = 0.777
    write_table(run.path / "results" / "change.csv", table)
    run.studies = ["information", "change"]
    write_report(run)
    assert "between 0.777 and 0.777" in run.report.read_text()
    for name, same in (("change", False), ("information", True)):
        assert (run.figure_file(name, "pdf").read_bytes() == finished_run.figure_file(name, "pdf").read_bytes()) == same


def test_a_figure_can_be_restyled_and_shows_in_a_notebook(finished_run):
    figure = finished_run.figure("information")
    expected = finished_run.results["information"].query("measure == 'input_token'")["value"]
    assert figure.axes[0].lines[0].get_ydata().tolist() == expected.tolist()
    before = figure._repr_png_()
    figure.axes[0].set_title("Mine")
    assert before.startswith(b"\x89PNG") and figure._repr_png_() != before
    assert finished_run.figure("information").axes[0].get_title().startswith("Input token")
    with pytest.raises(repana.RepanaError, match="Choose from: information"):
        finished_run.figure("nothing")


def test_users_text_stays_text(checkpoint, tmp_path):
    corpus = support.write(tmp_path / "<b>$x^$.txt", "\n".join(support.sentences(100)))
    folder = shutil.copytree(checkpoint, tmp_path / HOSTILE)
    run = repana.analyze(folder, corpus, tmp_path / "run", only="change")
    page = run.report.read_text()
    assert "<script>$" not in page and "&lt;script&gt;$x^$" in page and "&lt;b&gt;$x^$.txt" in page
    assert (run.path / "results" / "change.csv").read_text().splitlines()[1].startswith("'=")
    assert set(run.results["change"]["model"]) == {HOSTILE}


@pytest.mark.parametrize("label", ["NA", "1000", "-1", "'=quoted", "'plain", 'a,"b"'])
def test_a_label_reads_back_unchanged(finished_run, tmp_path, label):
    table = finished_run.table("information").assign(model=label)
    write_table(tmp_path / "table.csv", table)
    pd.testing.assert_frame_equal(read_table(tmp_path / "table.csv"), table)


@pytest.mark.parametrize(
    ("values", "margin", "expected"),
    [
        ([4, 3, 2, 1], 0.1, "falls from 4.00 at layer 0 to 1.00 at layer 3 (chance 0.500)"),
        (
            [3, 4, 2, 3],
            0.1,
            "rises from 3.00 at layer 0 to 4.00 at layer 1, then falls to 2.00 at layer 2, "
            "then rises to 3.00 at layer 3 (chance 0.500)",
        ),
        ([3, 4, 2, 3], 2, "shows no clear change, between 2.00 and 4.00 (chance 0.500)"),
        ([3], 0.1, "is 3.00 at layer 0 (chance 0.500)"),
    ],
)
def test_a_sentence_claims_only_what_the_intervals_allow(values, margin, expected):
    rows = pd.DataFrame({"site": "block", "layer": range(len(values)), "value": values, "chance": 0.5})
    assert trend(rows.assign(low=rows["value"] - margin, high=rows["value"] + margin)) == expected
