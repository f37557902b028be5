"""The report in a real browser."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from sklearn.metrics.pairwise import cosine_similarity

import repana
from tests import support

HOSTILE = "</script><script>document.title='ran'</script> <b>bold</b> &amp; <img src=x> $x^$"


@pytest.fixture(scope="module")
def run(tmp_path_factory, checkpoint):
    texts = [f"{text} {HOSTILE}" for text in support.sentences(60)]
    folder = tmp_path_factory.mktemp("hostile")
    studies = "neighbours,projection,predictions"
    models = {"<b>m</b>": checkpoint, "other": support.save_checkpoint(folder / "other", "gpt2", "bytes", seed=1)}
    return repana.compare(
        models, corpus=texts, out=folder / "run", only=studies, layers="0,1,2", words="x^$,script>,fox,bold,the"
    )


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("no Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """A browser page that fails on any console error, and on any request except for the page itself."""
    page, faults = browser.new_page(offline=True), []
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))
    yield page
    page.close()
    assert not faults


def opened(page, name):
    """Unfold a figure as a reader would, and wait until it is drawn."""
    figure = page.locator(f"#figure-{name}")
    if figure.get_attribute("open") is None:
        figure.locator("summary").first.click()
    figure.locator(".scene").scroll_into_view_if_needed()
    figure.locator(".drawn").wait_for()
    return figure


def hover(page, element, x=0.5, y=0.5):
    """Move the mouse to a point of an element, and return the label that appears."""
    element.scroll_into_view_if_needed()
    box = element.bounding_box()
    page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"], steps=2)
    page.wait_for_timeout(150)
    return " ".join(page.locator(".hovertext tspan.line").all_text_contents())


def test_hovering_gives_the_tables_numbers_and_the_legend_switches_a_model_off(comparison, page):
    page.goto(comparison.report.as_uri())
    figure = opened(page, "information")
    points = figure.locator(".plot").first.locator(".point")
    row = comparison.results["information"].query("measure == 'input_token' and model == 'lm' and layer == 1").iloc[0]
    expected = f"lm layer 1 value {row.value:.4g} 95% interval {row.low:.4g} to {row.high:.4g} chance {row.chance:.4g}"
    assert hover(page, points.nth(1)) == f"{expected} n = {row.n:,}"
    count = points.count()
    figure.get_by_role("button", name="mlm").click()
    expect(points).to_have_count(count - 3)
    figure.get_by_role("button", name="mlm").click()
    expect(points).to_have_count(count)


@pytest.mark.parametrize(
    ("name", "study", "selection", "label"),
    [
        ("attention", "attention", "measure == 'induction' and layer == 1 and head == 0", "block 1, head 0"),
        ("change_matrix", "change", "measure == 'pwcca' and layer == 0 and other_layer == 0", "layers 0 and 0"),
    ],
)
def test_heatmaps_can_be_hovered(finished_run, page, name, study, selection, label):
    page.goto(finished_run.report.as_uri())
    value = finished_run.results[study].query(selection)["value"].iloc[0]
    assert hover(page, opened(page, name).locator(".hm image").first, 0.05, 0.95).startswith(
        f"{label} value {value:.4g}"
    )


def test_a_projection_has_a_layer_slider_and_shows_each_points_sentence_as_text(run, page):
    page.goto(run.report.as_uri())
    figure = opened(page, "projection_tsne_type")
    titles = figure.locator(".cell:visible .cell-title")
    expect(titles).to_have_text(["Layer 1"] * 2)
    figure.locator("input[type=range]").fill("1")
    expect(titles).to_have_text(["Layer 2"] * 2)
    figure.get_by_role("button", name="fox").click()
    label = hover(page, figure.locator(".cell:visible .point").first)
    assert "</script>" in label and "<b>bol" in label
    figure.get_by_role("button", name="<b>m</b>").click()
    expect(titles).to_have_count(1)
    assert (
        page.locator("img").count() == 0 and page.locator("b", has_text="bold").count() == 0 and page.title() != "ran"
    )


def test_the_reader_picks_a_sentence_for_the_lens(run, page):
    page.goto(run.report.as_uri())
    page.select_option("#lens-grid select", index=2)
    grid = run.examples("predictions")[0]["lens_grids"][2]
    cells = page.locator("#lens-grid .lens:visible td").all_text_contents()
    assert cells == [
        token.replace("\0", "").replace("\r", "\n") for row in grid["rows"] for token, _ in row["predictions"]
    ]


def test_a_finding_opens_its_figure_and_a_narrow_window_needs_no_sideways_scrolling(comparison, page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(comparison.report.as_uri())
    page.locator("#findings a").nth(2).click()
    figure = page.locator(f"#figure-{comparison.summary['figure'][2]}")
    expect(figure.locator(".drawn")).to_be_visible()
    expect(figure.locator("h3")).to_be_in_viewport()
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    page.evaluate("Promise.all([...document.querySelectorAll('.scene')].map(showScene))")
    expect(page.locator(".drawn")).to_have_count(len(comparison.figures), timeout=60_000)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    links = page.locator("a.file:not([download])").evaluate_all("links => links.map(link => link.getAttribute('href'))")
    assert all((comparison.path / link).exists() for link in links if not link.endswith(".pdf"))
    assert {f"figures/{name}.pdf" for name in comparison.figures} <= set(links)


def test_the_reader_picks_a_layer_and_sees_the_true_neighbours_as_text(run, page):
    page.goto(run.report.as_uri())
    assert "</script><script>" in page.inner_text("#example-neighbours") + page.inner_text("#example-query")

    store = run.store("<b>m</b>")
    page.select_option("#example-occurrence", index=3)
    for layer in (0, 2):
        page.select_option("#example-layer", label=str(layer))
        shown = [float(cell) for cell in page.locator("#example-neighbours td:first-child").all_inner_texts()]
        before, token = page.evaluate(
            "[...document.getElementById('example-query').childNodes].map(node => node.textContent)"
        )[:2]
        texts = store.sentences["text"][store.tokens["sentence"]]
        rows = [
            n
            for n, (text, end) in enumerate(zip(texts, store.tokens["end"], strict=True))
            if text[:end].endswith(before.lstrip("…") + token)
        ]
        nearest = cosine_similarity(store.layer(layer)[rows], store.layer(layer))
        nearest.sort(axis=1)
        assert any(shown == pytest.approx(row[-2:-10:-1], abs=1e-3) for row in nearest)


def test_a_notebook_shows_the_same_page(run, page):
    page.set_content(run._repr_html_())
    frame = page.frame_locator("iframe")
    frame.locator("#example-neighbours tr").nth(7).wait_for()
    frame.locator("#findings a").first.click()
    expect(frame.locator(f"#figure-{run.summary['figure'][0]} .drawn .point").first).to_be_visible()


def test_the_reader_can_switch_between_models(comparison, page):
    page.goto(comparison.report.as_uri())
    page.select_option("#example-layer", label="3")
    page.select_option("#example-model", label="mlm")
    assert page.locator("#example-layer option").all_inner_texts() == ["0", "1", "2"]
    assert page.locator("#example-neighbours mark").count() == 8
