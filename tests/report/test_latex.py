import csv
import re
import shutil
import subprocess
import sys
from importlib.resources import files
from types import SimpleNamespace

import pandas as pd
import pytest

from repana._utils.errors import RepanaError
from repana.corpus.catalogue import catalogue
from repana.report.paper.latex import latex_table
from repana.results.run import Run

LIBRARY = (files("repana.report.paper") / "library.bib").read_text(encoding="ascii")
KEYS = re.findall(r"^@\w+\{(\w+),$", LIBRARY, re.MULTILINE)
CELL = re.compile(r"\$(\S+)\$(?: \{\\scriptsize \[\$(\S+)\$, \$(\S+)\$\]\})?")
HOSTILE = [
    *("a_1", "b&c", "50%", "$x^$", r"\end", "~", "<|>", "[x]", "*", "#{", "a--b", '"it\'s" ?`', "two\nlines", "^^M"),
    *("модель", "模型", "🙂", "Székely ą Ġ ß", "β=0.1", "\x00\u202e\ue000", "\U000e0041", "عربى", "e\u0301", "❤️"),
]
needs_tex = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("bibtex")), reason="needs the package texlive-latex-recommended"
)


def made_up(*rows, corpus="private/toy"):
    """Return a run whose study `s` has the given rows of the measure `m`."""
    usual = {"model": "a", "stack": "encoder", "site": "block", "layer": 0, "measure": "m", "group": "all"}
    usual |= {"value": 0.5, "low": None, "high": None, "chance": None, "n": 9}
    table = pd.DataFrame([usual | row for row in rows]).astype(dict.fromkeys(("value", "low", "high", "chance"), float))
    return SimpleNamespace(
        studies=["s", "skipped"],
        record={"corpus": {"name": corpus}},
        has_table=lambda study: study == "s",
        table=lambda study: table,
        series_names=lambda: {(model, "encoder"): model for model in table["model"]},
    )


def cells_of(text):
    """Return the cells of each line of a table, from the headings on."""
    return [line.split(r" \\")[0].split(" & ") for line in text.splitlines()[1:] if r" \\" in line]


def compiled(folder, *parts):
    """Compile a document that loads only booktabs, and return its log."""
    body = "\n\\clearpage\n".join(parts)
    document = f"\\documentclass{{article}}\\usepackage{{booktabs}}\\begin{{document}}\n{body}\n\\end{{document}}\n"
    (folder / "paper.tex").write_text(document, encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", timeout=300)
    assert done.returncode == 0, done.stdout[-2000:]
    return (folder / "paper.log").read_text(errors="replace")


def test_cells_are_the_values_of_the_csv(comparison):
    run = Run(comparison.path)
    header, *lines = cells_of(latex_table(run, "geometry", "uniformity", where={"group": "tokens"}))
    with (run.path / "results" / "geometry.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if (row["measure"], row["group"]) == ("uniformity", "tokens")]
    by_layer = {line[0]: line for line in lines}
    assert len(rows) > 10
    for row in rows:
        column = header.index(run.series_names()[row["model"], row["stack"]])
        cell = by_layer["final" if row["site"] == "final" else row["layer"]][column]
        printed = CELL.fullmatch(cell).groups()
        decimals = len(printed[0].partition(".")[2])
        assert decimals >= 2
        assert printed == tuple(f"{float(row[name]):.{decimals}f}" for name in ("value", "low", "high"))


def test_layers_are_rows_and_a_constant_chance_is_the_last_row():
    run = made_up(
        {"site": "final", "layer": 10, "value": -0.0001, "chance": 0.1},
        {"layer": 10, "value": -0.5, "low": -0.52, "high": -0.48, "chance": 0.1},
        {"layer": 2, "value": 0.25, "chance": 0.1},
        {"model": "b", "layer": 2, "value": 0.3, "chance": 0.2},
        {"model": "b", "site": "final", "layer": 2, "value": 0.4, "chance": 0.2},
    )
    text = latex_table(run, "s", "m", models=["b", "a"])
    assert text.startswith("% m (s) on toy; site = block; group = all; brackets give 95% intervals.\n")
    assert cells_of(text) == [
        ["Layer", "b", "a"],
        ["2", "$0.300$", "$0.250$"],
        ["10", "--", r"$-0.500$ {\scriptsize [$-0.520$, $-0.480$]}"],
        ["final", "$0.400$", "$0.000$"],
        ["Chance", "$0.200$", "$0.100$"],
    ]


def test_a_chance_that_varies_has_its_own_column():
    text = latex_table(made_up({"chance": 0.1}, {"layer": 1, "chance": 0.2}), "s", "m")
    assert cells_of(text) == [["Layer", "a", "Chance"], ["0", "$0.500$", "$0.100$"], ["1", "$0.500$", "$0.200$"]]
    assert "interval" not in text


def test_a_model_is_chosen_by_its_label_or_by_one_stack():
    run = made_up({}, {"stack": "decoder"})
    run.series_names = lambda: {("a", stack): f"a {stack}" for stack in ("encoder", "decoder")}
    assert [line[0] for line in cells_of(latex_table(run, "s", "m", ["a"]))[1:]] == ["a encoder", "a decoder"]
    assert [line[0] for line in cells_of(latex_table(run, "s", "m", "a decoder"))[1:]] == ["a decoder"]


def test_a_ranking_has_models_as_rows():
    run = made_up({"rank": 2, "value": 3}, {"model": "b", "rank": 1, "value": 2})
    assert cells_of(latex_table(run, "s", "m")) == [["Model", "Rank", "M"], ["b", "1", "$2$"], ["a", "2", "$3$"]]
    assert [line[0] for line in cells_of(latex_table(run, "s", "m", ["a", "b"]))] == ["Model", "a", "b"]


@pytest.mark.parametrize(
    ("rows", "header"),
    [
        ([{"head": 0}, {"head": 1}], ["Head", "a"]),
        ([{"dose": "x"}, {"dose": "y"}], ["Dose", "a"]),
        ([{}, {}], ["Row", "a"]),
        ([{"layer": n, "other_layer": n + 1} for n in (0, 1)], ["Layer", "a"]),
        ([{"layer": n, "model": m, "rank": r} for n in (0, 1) for r, m in enumerate("ab")], ["Layer", "a", "b"]),
        (
            [{"layer": n, "model": m, "pooling": p} for n in (0, 1) for m, p in [("a", "cls"), ("b", "mean")]],
            ["Pooling", "Layer", "a", "b"],
        ),
    ],
)
def test_leading_columns_are_those_that_tell_rows_apart(rows, header):
    text = latex_table(made_up(*rows), "s", "m")
    assert cells_of(text)[0] == header
    assert text.count("$0.500$") == len(rows)


@pytest.mark.parametrize(("layer", "values"), [(1, ["$1$"]), ("final", ["$2$"]), ([0, "final"], ["$0$", "$2$"])])
def test_a_filter_tells_the_last_block_from_the_output(layer, values):
    run = made_up({"value": 0}, {"layer": 1, "value": 1}, {"site": "final", "layer": 1, "value": 2})
    assert [line[-1] for line in cells_of(latex_table(run, "s", "m", where={"layer": layer}))[1:]] == values


@pytest.mark.parametrize(
    ("value", "width", "cell"),
    [(1234.56, 50, "1235"), (0.00012345, None, "0.000123"), (0.98765, 1e-9, "0.9877"), (float("inf"), None, r"\infty")],
)
def test_decimals_suit_the_data(value, width, cell):
    interval = {"low": value - width / 2, "high": value + width / 2} if width else {}
    assert CELL.search(latex_table(made_up({"value": value} | interval), "s", "m"))[1] == cell


@pytest.mark.parametrize(
    ("arguments", "choices"),
    [
        ({"study": "x"}, "s"),
        ({"study": "skipped"}, "s"),
        ({"measure": "x\ny"}, "m"),
        ({"models": ["a", "x"]}, "a, two lines"),
        ({"models": []}, "a, two lines"),
        ({"models": ["a"], "where": {"layer": 1}}, "two lines"),
        ({"where": {"x": 1}}, "model, stack, site, layer, measure, group, value, low, high, chance, n"),
        ({"where": {"layer": 7}}, "0, 1"),
        ({"where": {"layer": []}}, "0, 1"),
        ({"where": {"layer": 1, "group": "all"}}, "nouns"),
    ],
)
def test_an_unknown_name_or_empty_selection_lists_the_choices(arguments, choices):
    run = made_up({}, {"model": "two\nlines", "layer": 1, "group": "nouns"})
    with pytest.raises(RepanaError) as caught:
        latex_table(run, **{"study": "s", "measure": "m"} | arguments)
    assert caught.value.hint == f"Choose from: {choices}."
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "line"),
    [("модель", r"model' & $1$ \\ % модель"), ("β é", r"$\beta$ \'{e} & $1$ \\ % β é"), ("[x]", r"{[}x{]} & $1$ \\")],
)
def test_names_are_readable(name, line):
    assert line in latex_table(made_up({"model": name, "value": 1}), "s", "m").splitlines()


def test_the_module_does_not_import_torch():
    code = "import sys, repana.report.paper.latex; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@needs_tex
def test_users_text_compiles(tmp_path):
    characters = "".join(map(chr, [*range(0x530), *range(0x1E00, 0x2300)]))
    names = [*HOSTILE, *(characters[start : start + 40] for start in range(0, len(characters), 40))]
    runs = [
        made_up(*({"model": name} for name in names), corpus="\n".join(HOSTILE)),
        made_up(*({"model": name, "layer": layer} for name in HOSTILE for layer in (0, 1))),
        *(made_up({"group": name}, {"group": name + "2"}) for name in HOSTILE),
        *(made_up({name: 0}, {name: 1}) for name in HOSTILE),
    ]
    assert "Missing character" not in compiled(tmp_path, *(latex_table(run, "s", "m") for run in runs))


@needs_tex
def test_every_measure_compiles_with_all_its_rows(tmp_path, finished_run, comparison):
    tables = []
    for run in (Run(finished_run.path), Run(comparison.path)):
        for study in filter(run.has_table, run.studies):
            for measure, rows in run.table(study).groupby("measure"):
                tables.append(latex_table(run, study, measure))
                header, *lines = cells_of(tables[-1])
                lines = [line for line in lines if line[0] != "Chance"]
                values = [cell for line in lines for title, cell in zip(header, line, strict=True) if title != "Chance"]
                assert sum(bool(CELL.fullmatch(cell)) for cell in values) == rows["value"].count(), (study, measure)
    assert "Missing character" not in compiled(tmp_path, *tables)


def test_the_library_has_one_entry_in_each_paragraph():
    header, *entries = LIBRARY.strip().split("\n\n")
    assert "@" not in header
    assert len(entries) == len(KEYS) == len(set(KEYS))
    assert all(entry.startswith("@") and entry.endswith("\n}") for entry in entries)


@pytest.mark.parametrize("name", catalogue())
def test_the_library_has_the_references_of_every_corpus(name):
    assert catalogue()[name].references
    assert set(catalogue()[name].references) <= set(KEYS)


@needs_tex
def test_the_library_passes_bibtex_and_compiles(tmp_path):
    (tmp_path / "library.bib").write_text(LIBRARY)
    (tmp_path / "paper.aux").write_text("\\citation{*}\n\\bibstyle{plain}\n\\bibdata{library}\n")
    done = subprocess.run(["bibtex", "paper"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "Warning" not in done.stdout, done.stdout
    assert (tmp_path / "paper.bbl").read_text().count(r"\bibitem") == len(KEYS)
    assert "Missing character" not in compiled(tmp_path, r"\bibliography{library}")
