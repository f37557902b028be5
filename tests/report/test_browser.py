"""The report in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright
from sklearn.metrics.pairwise import cosine_similarity

import repana
from tests import support

HOSTILE = "</script><script>document.title='ran'</script> <img src=x> $x^$"


@pytest.fixture(scope="module")
def run(tmp_path_factory, checkpoint):
    texts = [f"{text} {HOSTILE}" for text in support.sentences(60)]
    folder = tmp_path_factory.mktemp("hostile")
    return repana.analyze(
        checkpoint, texts, folder, only="neighbours,projection", layers="0,2", words="x^$,script>,fox"
    )


@pytest.fixture
def page():
    """A browser page that fails on any console error, and on any request except for the page itself."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("no Chromium on PATH")
    with sync_playwright() as playwright:
        page, faults = playwright.chromium.launch(executable_path=chromium).new_page(offline=True), []
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))
        yield page
    assert not faults


def test_the_reader_picks_a_layer_and_sees_the_true_neighbours_as_text(run, page):
    page.goto(run.report.as_uri())
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == len(run.figures)
    assert page.locator("img").count() == len(run.figures) and page.title() != "ran"
    assert "x^$" in page.inner_text("body") and "</script><script>" in page.inner_text(
        "#example-neighbours"
    ) + page.inner_text("#example-query")

    store = repana.open_store(run.path / "states" / "tiny-gpt")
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
    assert frame.locator("img").count() == len(run.figures)


def test_the_reader_can_switch_between_models(comparison, page):
    page.goto(comparison.report.as_uri())
    page.select_option("#example-layer", label="3")
    page.select_option("#example-model", label="mlm")
    assert page.locator("#example-layer option").all_inner_texts() == ["0", "1", "2"]
    assert page.locator("#example-neighbours mark").count() == 8
