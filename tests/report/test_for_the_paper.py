"""What a run hands over for a paper: restyled figures, methods, references, states and vectors."""

import re
import shutil
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.image import imread

import repana
from repana.cli import main
from repana.studies import STUDIES
from tests import support


def lines(figure):
    return {line.get_label(): line for line in figure.axes[0].lines if not line.get_label().startswith("_")}


def test_a_column_figure_of_two_chosen_models(comparison, tmp_path):
    whole = lines(comparison.figure("information"))
    figure = comparison.figure("information", ["mt", "lm"], "input_token", {"lm": "black"}, "column", chance=False)
    assert figure.get_figwidth() == 3.3 and len(figure.axes) == 1 and list(lines(figure)) == ["lm", "mt"]
    assert to_hex(lines(figure)["lm"].get_color()) == "#000000"
    assert lines(figure)["mt"].get_color() == whole["mt"].get_color()
    assert "chance" not in figure.axes[0].get_title() and all(
        line.get_linestyle() != "--" for line in figure.axes[0].lines
    )
    figure.savefig(tmp_path / "figure.pdf")
    assert b"/FontFile2" in (tmp_path / "figure.pdf").read_bytes()
    assert comparison.figure("similarity_1_2", models=["lm", "mlm"], panels="cka").axes[0].get_title() == "Linear CKA"
    assert "mlm" not in comparison.to_latex("information", "input_token", models="mt,lm")


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"models": "gpt"}, "no model 'gpt'.*Choose from: lm, mlm, mt"),
        ({"models": []}, "no model"),
        ({"panels": "loss"}, r"no panel 'loss'.*0 \(input_token"),
        ({"colors": "red"}, "has 3 lines"),
        ({"colors": {"lm": "blurple"}}, "not a colour"),
        ({"width": "wide"}, "not a width"),
        ({"width": -1}, "not a width"),
    ],
)
def test_a_bad_choice_is_explained(comparison, choice, message):
    with pytest.raises(repana.RepanaError, match=message):
        comparison.figure("information", **choice)


def test_the_command_saves_restyled_copies_and_keeps_the_runs_own(comparison, tmp_path, capsys):
    folder = shutil.copytree(comparison.path, tmp_path / "run", ignore=shutil.ignore_patterns("states"))
    before = (folder / "figures/information.png").read_bytes()
    choice = ["figures", str(folder), "--figure", "information", "--models", "lm", "--width", "column", "--no-chance"]
    assert main(choice) == 0 and imread(folder / "figures/restyled/information.png").shape[1] == 990
    assert main([*choice, "--colors", "lm=red", "--out", str(tmp_path / "paper/mi.pdf")]) == 0
    assert (tmp_path / "paper/mi.pdf").read_bytes().startswith(b"%PDF")
    assert main([*choice, "--out", str(folder / "figures")]) != 0 and "own figures" in capsys.readouterr().err
    assert main([*choice, "--out", str(tmp_path / "mi.eps")]) != 0 and "not a type" in capsys.readouterr().err
    support.write(tmp_path / "paper/information.png", "mine")
    assert main([*choice, "--out", str(tmp_path / "paper")]) != 0 and "exists already" in capsys.readouterr().err
    assert (folder / "figures/information.png").read_bytes() == before


@pytest.fixture(scope="module")
def labelled(tmp_path_factory, checkpoint):
    """A run on a table with an empty row, whose label is the sentence's last word."""
    texts = support.sentences(200)
    table = pd.DataFrame({"text": texts, "ending": [text.split()[-1] for text in texts]})
    table.loc[3, "text"] = ""
    folder = tmp_path_factory.mktemp("labelled")
    table.to_csv(folder / "a_b [@voita2019].csv", index=False)
    return table, repana.analyze(
        checkpoint, folder / "a_b [@voita2019].csv", folder / "run", label="ending", only="probes"
    )


def test_embeddings_are_the_best_scoring_ones_and_can_be_matched_to_the_users_rows(labelled):
    table, run = labelled
    scores = run.results["probes"].query("measure == 'accuracy'")
    best = scores.loc[scores["value"].idxmax()]
    with pytest.warns(UserWarning, match="source_row"):
        vectors, top = run.embeddings(), run.embeddings(layer=2, pool="mean")
    store = run.store()
    assert best["pooling"] == "last"
    np.testing.assert_array_equal(
        vectors, store.layer("final" if best["site"] == "final" else best["layer"], pool="last")
    )
    np.testing.assert_array_equal(top, store.layer(2, pool="mean"))
    assert table["text"].iloc[store.sentences["source_row"]].tolist() == store.sentences["text"].tolist()


@pytest.mark.filterwarnings("error")
def test_without_a_label_the_embeddings_are_those_of_the_output(finished_run):
    np.testing.assert_array_equal(finished_run.embeddings(), finished_run.store().layer("final", pool="mean"))


def test_the_store_is_found_outside_the_run_and_missed_in_one_line(finished_run, comparison, tmp_path, undrawn):
    states = shutil.copytree(finished_run.store().path, tmp_path / "states")
    run = repana.analyze(states, out=tmp_path / "run", only="updates")
    assert run.store().path.resolve() == states
    shutil.rmtree(states)
    with pytest.raises(repana.RepanaError, match="has no states of"):
        run.store()
    with pytest.raises(repana.RepanaError, match="one of: lm, mlm, mt"):
        comparison.store()
    assert comparison.store("mlm").layer(0).shape[1] == 24


def test_dir_lists_only_the_public_members(finished_run):
    public = "embeddings figure figures moved notes path report results skipped store summary to_latex warnings"
    assert dir(finished_run) == public.split() and all(hasattr(finished_run, name) for name in public.split())


def cited(run):
    return set(re.findall(r"^@\w+\{(\w+),", (run.path / "references.bib").read_text(), re.MULTILINE))


def test_the_references_are_exactly_those_of_the_methods_used(labelled, finished_run):
    _, run = labelled
    assert cited(run) == {"repana", "nadeau2003", "su2021"}
    assert r"a\_b \[\@voita2019\].csv" in (run.path / "methods.md").read_text()
    methods = (finished_run.path / "methods.md").read_text()
    assert cited(finished_run) == set(re.findall(r"@(\w+)", methods)) and "belrose2023" in cited(finished_run)
    assert f"in {finished_run.results['information']['clusters'].iloc[0]:,.0f} clusters" in methods


def test_a_catalogue_corpus_is_cited(checkpoint, tmp_path, monkeypatch):
    (tmp_path / "ud-ewt").mkdir()
    support.write(tmp_path / "ud-ewt/en_ewt-ud-dev.conllu", support.conllu(support.tagged_sentences(60)))
    monkeypatch.setenv("REPANA_DATA", str(tmp_path))
    run = repana.analyze(checkpoint, "ud-ewt:dev", tmp_path / "run", only="updates", seed=7)
    assert cited(run) == {"repana", "silveira2014", "men2024", "gromov2024"}
    assert "seed = 7" in (run.path / "methods.md").read_text()


def test_the_library_has_every_work_that_a_study_cites():
    library = files("repana.report.paper").joinpath("library.bib").read_text()
    keys = {
        key
        for study in STUDIES.values()
        for text in study.about.methods.values()
        for key in re.findall(r"@(\w+)", text)
    }
    assert len(keys) > 30 and [key for key in keys if f"{{{key},\n" not in library] == []
    assert f"version {repana.__version__}" in library


def test_edited_documents_are_left_alone(labelled, tmp_path, capsys):
    folder = shutil.copytree(labelled[1].path, tmp_path / "run")
    edited = (folder / "methods.md").read_text().replace("We analysed", "We studied")
    (folder / "methods.md").write_text(edited)
    (folder / "references.bib").unlink()
    assert main(["figures", str(folder)]) == 0
    assert (folder / "methods.md").read_text() == edited and "methods.md has your own text" in capsys.readouterr().err
    assert (folder / "references.bib").read_bytes() == (labelled[1].path / "references.bib").read_bytes()
