"""The manual's Python examples and the README's commands run, with toys for the models and corpora that they name.

The other pages' commands are parsed.
"""

import re
import shlex
from pathlib import Path

import pytest
import torch
import typer

import repana
from analyses.__main__ import _parser
from repana.cli import main
from repana.cli.commands import app
from repana.studies import STUDIES
from repana.tools import norm_training as variants
from tests import support

DOCS = Path(__file__).parent.parent / "docs"
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]


def commands_of(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    return [shlex.split(line, comments=True) for block in blocks for line in block.replace("\\\n", "").splitlines()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_resolve(page):
    text, commands = page.read_text(), typer.main.get_command(app).commands
    for words in commands_of(page):
        match words:
            case ["repana", command, *arguments]:
                commands[command].make_context(command, arguments)
            case ["python", "-m", "analyses", *arguments]:
                _parser().parse_args(arguments)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]


def test_the_readmes_commands_run(treebank, tmp_path, monkeypatch, undrawn):
    """Commands with --annotate are left out, because its taggers are large."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(variants, "write_report", lambda run: None)
    commands = [words[1:] for words in commands_of(PAGES[0]) if words[:1] == ["repana"] and "--annotate" not in words]
    named = {word for words in commands for word in words if "/" in word and not word.startswith("runs/")}
    for name in {*named, "my-fine-tune", *(f"my-trainer-output/checkpoint-{step}" for step in (1, 2))}:
        # A local folder takes precedence over the hub model of the same name.
        parts = (support.vision_model("vit"), support.image_processor()) if "dino" in name else None
        for part in parts or (support.model("bert", num_hidden_layers=1), support.tokenizer()):
            part.save_pretrained(name)
    reviews = (f"{text},{'ab'[row % 2]}" for row, text in enumerate(support.sentences(200)))
    support.write(tmp_path / "reviews.csv", "text,sentiment\n" + "\n".join(reviews))
    support.image_folder(tmp_path / "my-images", 300)
    support.write(tmp_path / "tiny.toml", "steps = 2\nwidth = 8\nheads = 2\nlayers = 1\nbatch_size = 8\n")
    smaller = {
        "analyze": "--only geometry,probes --max-tokens 2000",
        "compare": "--only geometry --max-tokens 1000",
        "norms": "--only geometry --max-tokens 1000",
        "norms --train": "--recipe tiny.toml --corpus my-images --seeds 1",
        "train": "tiny.toml --vocabulary 280",
    }
    repana.analyze("my-fine-tune", treebank, "runs/demo", only="geometry")
    for words in commands:
        toys = [str(treebank) if word in ("ud-ewt", "ud-pud", "multi30k:train", "books") else word for word in words]
        assert main(toys + smaller.get(" ".join(words[:2]), smaller.get(words[0], "")).split()) == 0, words
    assert len(commands) > 10


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


@pytest.fixture
def run_examples(checkpoint, treebank, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(page, checkpoint=checkpoint):
        code = "\n".join(re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL))
        code = re.sub(r'"(distilbert|openai-community)/[\w-]+"', repr(str(checkpoint)), code)

        names = {}
        exec(code.replace('"ud-ewt"', repr(str(treebank))), names)
        return names

    yield run
    STUDIES.pop("length", None)


def test_a_custom_study(run_examples, tmp_path):
    row = run_examples("extending.md")["run"].results["length"].iloc[2]
    expected = repana.open_store("runs/length/states/tiny-gpt").layer(2).norm(dim=1).mean()
    assert row.low < row.value == pytest.approx(float(expected)) and (tmp_path / "length.pdf").exists()
    del STUDIES["length"]
    assert main(["figures", "runs/length"]) == 0
    assert "Length of the states: " in (tmp_path / "runs/length/report.html").read_text()


def test_an_edited_study_is_computed_again_and_a_wrong_chart_is_named(run_examples, checkpoint, treebank):
    def run(value, measure="constant"):
        chart = repana.Chart("length", "curves", "", (repana.Panel(measure, "", ""),), "", "")
        repana.register_study("length")(
            lambda subject: repana.Findings([subject.row(0, "constant", [value], 0, 1)], [chart])
        )
        return repana.analyze(checkpoint, treebank, "run", only="length").results["length"]["value"].tolist()

    assert (run(1), run(2)) == ([1], [2])
    with pytest.raises(repana.RepanaError, match="no row has the measure 'typo'"):
        run(3, "typo")


def test_the_python_page(run_examples):
    names = run_examples("python.md")
    assert "similarity" in names["both"].results and names["plain"].num_layers == 3


def test_the_page_on_the_report(run_examples, tmp_path, capsys, undrawn):
    names = run_examples("report.md")
    assert (tmp_path / "mi.pdf").exists() and r"\toprule" in capsys.readouterr().out
    assert len(names["vectors"]) == len(names["rows"])


def test_the_page_on_damage(run_examples, undrawn):
    table = run_examples("predictions.md")["run"].results["predictions"]
    slight, heavy = table.query("measure == 'kl_divergence' and group == 'all'").itertuples()
    assert 0 < slight.low < slight.high < heavy.low


def test_the_page_on_arrays(run_examples, undrawn):
    names = run_examples("arrays.md")
    assert names["store"].layers == [0, 1, 2] and not names["run"].skipped


def test_the_page_on_norms(run_examples, tmp_path):
    names = run_examples("norms.md", support.save_checkpoint(tmp_path / "bert"))
    torch.testing.assert_close(names["again"].state_dict(), names["model"].state_dict())
