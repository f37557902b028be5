import gc

import pytest
from hypothesis import settings

import repana
from repana.pipeline import partial_report, runner
from repana.report.figures import drawing
from repana.results.run import FIGURE_FORMATS
from tests import support

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Send the tests that need UMAP or the shared runs to one process, because each takes half a minute to set up.

    They count as slow, and so do the tests of the pipeline, which all run whole analyses.
    """
    for item in items:
        shares = {"finished_run", "comparison"} & set(getattr(item, "fixturenames", ()))
        shares = shares or item.path.stem == "test_projection"
        item.add_marker(pytest.mark.xdist_group("shared" if shares else item.path.stem))
        if shares or item.path.parent.name == "pipeline":
            item.add_marker(pytest.mark.slow)
    gc.freeze()  # otherwise every analysis's garbage collection would scan all of torch


@pytest.fixture
def undrawn(monkeypatch):
    """Skip drawing figures, which takes longer than measuring a tiny model."""
    monkeypatch.setattr(runner, "write_report", lambda run: None)


@pytest.fixture(scope="session", autouse=True)
def small_pictures():
    with pytest.MonkeyPatch.context() as patch:
        support.use_budget(
            patch, projection_points=120, class_points=60, attention_tokens=400, ablation_tokens=200, tuned_lens_steps=2
        )
        support.use_budget(patch, twonn_states=400, sequence_tokens=700, permutations=39)
        patch.setattr(drawing, "FIGURE_FORMATS", ("png",))
        patch.setattr(partial_report, "MIN_PAUSE", float("inf"))
        yield


@pytest.fixture(autouse=True)
def every_format_beside_the_finished_run(request, monkeypatch):
    """Save PDFs only in tests that compare figures with the finished run's. Elsewhere they double the drawing time."""
    if "finished_run" in request.fixturenames:
        monkeypatch.setattr(drawing, "FIGURE_FORMATS", FIGURE_FORMATS)


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    return support.save_checkpoint(tmp_path_factory.mktemp("models") / "tiny-gpt", "gpt2", "bytes")


@pytest.fixture(scope="session")
def treebank(tmp_path_factory):
    return support.write(
        tmp_path_factory.mktemp("corpora") / "toy.conllu", support.conllu(support.tagged_sentences(500))
    )


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, checkpoint, treebank):
    """A finished run that many tests share. Copy it before changing it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(drawing, "FIGURE_FORMATS", FIGURE_FORMATS)
        return repana.analyze(checkpoint, treebank, tmp_path_factory.mktemp("runs") / "run")


@pytest.fixture(scope="session")
def comparison(tmp_path_factory, checkpoint, treebank):
    """A finished comparison of three objectives and tokenizers, with two widths and depths."""

    folder = tmp_path_factory.mktemp("comparison")
    mlm = support.save_checkpoint(folder / "b", "bert", num_hidden_layers=2, hidden_size=24)
    mt = support.save_checkpoint(folder / "t", "t5", "unigram")
    return repana.compare(
        f"lm={checkpoint}", f"mlm={mlm}", f"mt={mt}", corpus=treebank, out=folder / "run", max_tokens=4000
    )
