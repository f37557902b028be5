"""The manual's commands and Python examples run as they are printed, page by page, on tiny stand-ins."""

import os
import re
import runpy
import shlex
import sys
from functools import cache
from pathlib import Path

import nbclient
import nbformat
import pytest
import torch
import typer

import repana
from analyses.__main__ import ROOT, _parser
from repana.cli import main
from repana.cli.commands import app
from repana.corpus.catalogue import Entry
from repana.options import resolve
from repana.pipeline import plan, runner
from repana.studies import STUDIES
from repana.tools import norm_training
from repana.training.recipe import Recipe
from tests import support
from tests.manual import stand_ins

BLOCKS = re.compile(r"^( *)```(sh|python|toml)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
PAGES = {
    str(path.relative_to(ROOT)): path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
# The reproductions and the benchmarks have smoke tests of their own.
RUNNABLE = [
    name for name, text in PAGES.items() if BLOCKS.search(text) and not re.search("reproductions|performance", name)
]
DRAWN = ("docs/tutorial.md", "docs/guides/paper.md", "docs/guides/extending.md")
NEEDS_A_CLUSTER_OR_STANZA = {"--scheduler", "--workers", "annotate"}


def blocks_of(page):
    """Yield the language and the text of each block of code."""
    for indent, language, code in BLOCKS.findall(PAGES[page]):
        yield language, re.sub(f"^{indent}", "", code, flags=re.MULTILINE)


def commands_in(code):
    return [shlex.split(line, comments=True) for line in code.replace("\\\n", "").splitlines()]


@pytest.mark.parametrize("page", PAGES)
def test_every_command_parses(page):
    commands = typer.main.get_command(app).commands
    for words in (words for language, code in blocks_of(page) if language == "sh" for words in commands_in(code)):
        match words:
            case ["repana", command, *arguments]:
                commands[command].make_context(command, arguments)
            case ["python", "-m", "analyses", *arguments]:
                _parser().parse_args(arguments)


@pytest.fixture(scope="module")
def shared_files(tmp_path_factory):
    """Return cached functions that give a model's stand-in, and the shortened copy of a catalogue file."""
    root, whole_file = tmp_path_factory.mktemp("stand-ins"), Entry._local

    @cache
    def short_copy(path):
        stand_ins.shorten(path, target := root / path.relative_to(os.environ["REPANA_DATA"]))
        return target

    def short_file(entry, file):
        return (path := whole_file(entry, file)) and short_copy(path)

    return cache(lambda name, is_deep: stand_ins.save_model(name, root / f"deep-{is_deep}" / name, is_deep)), short_file


@pytest.fixture
def follow(shared_files, tmp_path, monkeypatch):
    """Return a function that runs a page's examples in an empty folder, and returns their Python variables."""
    model, short_file = shared_files
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("REPANA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(Entry, "_local", short_file)
    monkeypatch.setattr(plan, "POOLED_MAX_TOKENS", 8000)
    monkeypatch.setattr("repana.measures.embedding.embed", lambda states, *_: states[:, :2])
    support.use_budget(monkeypatch, influence_tokens=200, neighbour_types=5, variance_tokens=300, lens_tokens=100)
    monkeypatch.setattr(norm_training, "resolve", lambda *arguments: resolve(*arguments) | {"seeds": 1})
    validate = Recipe.__post_init__

    def train_briefly(recipe):
        for key, most in {"steps": 5, "keep_every": 3, "batch_size": 8, "batch_tokens": 256}.items():
            object.__setattr__(recipe, key, min(most, getattr(recipe, key)))
        if recipe.init is None:
            vars(recipe).update(width=16, layers=min(2, recipe.layers), decoder_layers=1, vocabulary=400)
        validate(recipe)

    monkeypatch.setattr(Recipe, "__post_init__", train_briefly)

    def run(page):
        blocks, variables = list(blocks_of(page)), {}
        code = "\n".join(code for _, code in blocks)
        for name in set(stand_ins.MODEL_NAMES.findall(code)):
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).symlink_to(model(name, "--layers 30" in code))
        stand_ins.write_user_files(code)
        Path("recipe.toml").write_text("".join(code for language, code in blocks if language == "toml"))
        with monkeypatch.context() as patch:
            patch.setattr(plan, "DEFAULT_MAX_TOKENS", 12_000 if "syntax" in page else 7000)
            for module in () if page in DRAWN else (runner, norm_training):
                patch.setattr(module, "write_report", require_results)
            for language, code in blocks:
                if language == "python":
                    exec(code, variables)
                for words in commands_in(code) if language == "sh" else ():
                    run_command(words, patch)
        return variables

    yield run
    STUDIES.pop("length", None)


def require_results(run):
    """Stand in for the report, whose figures take longer than the studies. A run must not skip all its studies."""
    assert run.results or run.record["options"].get("clusters") == 10_000, run.skipped  # those need millions of tokens


def run_command(words, patch):
    """Run a command of repana, or one that prepares its inputs."""
    match words:
        case ["repana", "annotate", _, "--out", out]:
            Path(out).write_text(support.conllu(support.tagged_sentences(300)))
        case ["repana", *arguments] if NEEDS_A_CLUSTER_OR_STANZA.isdisjoint(arguments):
            assert main(arguments) == 0, words
        case ["python", "-m", "analyses.examples" | "data_prep" as module, *arguments]:
            patch.setattr(sys, "argv", [module, *arguments])
            runpy.run_module(module, run_name="__main__")


def check_tutorial(variables, output):
    assert Path("probe.pdf").exists() and Path("my-probe.pdf").exists() and r"\toprule" in output
    assert set(variables["best"]["model"]) == {"gpt", "bert"}


def check_extending(variables, _):
    row = variables["run"].results["length"].iloc[2]
    store = variables["run"].store()
    expected = store.layer(2)[support.ordinary(store)].norm(dim=1).mean()
    assert row.low < row.value == pytest.approx(float(expected)) and Path("length.pdf").exists()
    del STUDIES["length"]
    assert main(["figures", "runs/length"]) == 0
    assert "Length of the states: " in Path("runs/length/report.html").read_text()


def check_paper(variables, output):
    assert Path("mi.pdf").exists() and r"\toprule" in output and len(variables["vectors"]) == len(variables["rows"])


def check_fine_tunes(variables, _):
    table = variables["run"].results["predictions"]
    slight, heavy = table.query("measure == 'kl_divergence' and group == 'all'").itertuples()
    assert 0 < slight.low < slight.high < heavy.low


def check_norms(variables, _):
    torch.testing.assert_close(variables["again"].state_dict(), variables["model"].state_dict())


def check_python(variables, _):
    assert "similarity" in variables["both"].results and variables["plain"].num_layers == 3


def check_arrays(variables, _):
    assert variables["store"].layers == [0, 1, 2] and not variables["run"].skipped


CHECKS = {
    "tutorial": check_tutorial,
    "extending": check_extending,
    "paper": check_paper,
    "fine-tunes": check_fine_tunes,
    "norms": check_norms,
    "python": check_python,
    "arrays": check_arrays,
}


@pytest.mark.slow
@support.needs_data
@pytest.mark.parametrize("page", RUNNABLE)
def test_the_examples_run(page, follow, capsys):
    variables = follow(page)
    if check := CHECKS.get(Path(page).stem):
        check(variables, capsys.readouterr().out)


@pytest.mark.slow
def test_the_notebook_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path / "jupyter"))
    support.save_checkpoint(tmp_path / "distilbert" / "distilgpt2", "gpt2", "bytes")
    notebook = nbformat.read(ROOT / "examples" / "first_analysis.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert {"text/html", "image/png"} <= {kind for output in outputs for kind in output.get("data", {})}
    assert any("vectors of 16 dimensions" in output.get("text", "") for output in outputs)
    assert (tmp_path / "runs/notebook/uniformity.pdf").exists()


def test_an_edited_study_is_computed_again_and_a_wrong_chart_is_named(checkpoint, treebank, tmp_path, monkeypatch):
    monkeypatch.setitem(STUDIES, "length", None)  # so that it is removed afterwards
    del STUDIES["length"]

    def run(value, measure="constant"):
        chart = repana.Chart("length", "curves", "", (repana.Panel(measure, "", ""),), "", "")
        repana.register_study("length")(
            lambda subject: repana.Findings([subject.row(0, "constant", [value], 0, 1)], [chart])
        )
        return repana.analyze(checkpoint, treebank, tmp_path, only="length").results["length"]["value"].tolist()

    assert (run(1), run(2)) == ([1], [2])
    with pytest.raises(repana.RepanaError, match="no row has the measure 'typo'"):
        run(3, "typo")
