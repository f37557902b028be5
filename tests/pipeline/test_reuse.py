"""A repeated call does only the work that its change needs, and ends with the tables of a run from scratch."""

import json
import shutil
from dataclasses import replace

import pandas as pd
import pytest
import torch
import transformers as hf

import repana
from repana import RepanaError
from repana.cli import main
from repana.extraction import sampling
from repana.pipeline import runner
from repana.report.html.page import write_report
from repana.studies import STUDIES, Findings
from repana.studies.comparisons import similarity
from tests import support

pytestmark = pytest.mark.usefixtures("undrawn")
TEXTS = support.sentences(60)


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    return support.write(tmp_path_factory.mktemp("text") / "toy.conllu", support.conllu(support.tagged_sentences(150)))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    kinds = {"a": "bytes", "b": "bytes", "c": "unigram"}
    return [support.save_checkpoint(folder / name, "gpt2", kind, seed=ord(name)) for name, kind in kinds.items()]


@pytest.fixture
def own_studies():
    before = dict(STUDIES)
    yield
    STUDIES.clear()
    STUDIES.update(before)


def tables(run):
    return {path.name: path.read_text() for path in (run.path / "results").glob("*.csv")}


def constant(subject, value):
    return Findings([subject.row(subject.layers[0], "value", [value], chance=0, n=1)])


def test_another_option_recomputes_and_redraws_only_its_studies(models, tagged, tmp_path, work, monkeypatch, capsys):
    monkeypatch.setattr(runner, "write_report", write_report)
    options = {"only": "probes,predictions", "layers": [3]}
    first = tables(repana.analyze(models[2], tagged, tmp_path, **options))
    work.forget()
    flags = ["--corpus", tagged, "--out", tmp_path, "--only", options["only"], "--layers", 3, "--subwords", "first"]
    assert main(list(map(str, ["analyze", models[2], *flags]))) == 0
    assert not work.captured and work.studies == {"probes"} and work.drawn == ["probes_upos"]
    said = " ".join(capsys.readouterr().out.split())
    assert "Recomputed after a change in subwords: probes." in said and "Reused without computing: predictions." in said
    run = repana.open_run(tmp_path)
    assert "subwords = first" in run.report.read_text() and tables(run)["probes.csv"] != first["probes.csv"]

    (copy,) = (tmp_path / "replaced").iterdir()
    assert (copy / "results" / "probes.csv").read_text() == first["probes.csv"]
    assert json.loads((copy / "settings.json").read_text())["options"]["subwords"] == "mean"
    monkeypatch.setattr(runner, "write_report", lambda run: None)
    work.forget()
    assert tables(repana.analyze(models[2], tagged, tmp_path, **options)) == first
    repana.analyze(models[2], tagged, tmp_path, subwords="first", **options)
    assert not work.computed and not work.loaded and len(list((tmp_path / "replaced").iterdir())) == 2


@pytest.mark.parametrize(
    ("change", "affected"),
    [
        ({"standardize": True}, {"geometry", "probes"}),
        ({"label": "length"}, {"probes"}),
        ({"split_by": "author"}, {"probes"}),
        ({"group_by": "author"}, {"geometry"}),
        ({"seed": 1}, {"geometry", "probes"}),
        ({"layers": [2]}, {"geometry", "probes"}),
    ],
)
def test_a_changed_run_equals_one_from_scratch(models, tmp_path, work, change, affected):
    corpus = pd.DataFrame({"text": support.sentences(120), "author": list("uvwxyz") * 20, "topic": list("pqrs") * 30})
    corpus["length"] = corpus["text"].str.len() > 35
    options = {"only": "geometry,probes", "label": "topic", "layers": [1, 2], "group_by": "topic"}
    repana.analyze(models[0], corpus, tmp_path / "run", **options)
    work.forget()
    run = repana.analyze(models[0], corpus, tmp_path / "run", **options | change)
    assert work.studies == affected and not work.captured
    assert tables(run) == tables(repana.analyze(models[0], corpus, tmp_path / "fresh", **options | change))


def test_more_layers_are_captured_once(models, tmp_path, work):
    for layers in ([1], [2], [1, 2]):
        run = repana.analyze(models[0], TEXTS, tmp_path, only="geometry", layers=layers)
        assert sorted(set(run.results["geometry"]["layer"])) == layers
    assert work.captured == ["a", "a"]


def test_a_table_that_was_not_asked_for_is_kept_and_its_settings_are_named(models, tagged, tmp_path):
    before = tables(repana.analyze(models[0], tagged, tmp_path, only="geometry,probes", layers=[1]))
    run = repana.analyze(models[0], tagged, tmp_path, only="probes", layers=[1], standardize=True)
    assert tables(run)["geometry.csv"] == before["geometry.csv"]
    assert any("standardize = False in geometry; standardize = True in probes" in text for text in run.warnings)


def test_a_finished_run_needs_neither_its_models_nor_its_states(models, tmp_path, work):
    options = {"corpus": TEXTS, "out": tmp_path, "reference": models[0], "layers": [3]}
    options |= {"only": "predictions,probes,drift,similarity"}
    before = tables(repana.compare(models[:2], **options))
    assert work.loaded == ["a", "b"]
    for _ in range(2):
        work.forget()
        run = repana.compare(models[:2], **options)
        assert not (work.loaded or work.captured or work.computed) and tables(run) == before
        shutil.rmtree(tmp_path / "states", ignore_errors=True)
    assert "probes" in run.skipped
    run = repana.compare(models[:2], standardize=True, **options)
    assert work.captured == ["1-a", "2-b"] and "predictions" not in work.studies


def test_adding_a_model_computes_only_its_rows(models, tmp_path, work):
    a, b, c = models
    options = {"corpus": support.sentences(500), "max_tokens": 4000, "only": "information", "layers": [1]}
    before = repana.compare(a, b, out=tmp_path / "run", **options).results["information"]
    work.forget()
    table = repana.compare(c, a, b, out=tmp_path / "run", **options).results["information"]
    assert (work.loaded, work.captured, work.computed) == (["c"], ["1-c"], [("information", "c")])
    pd.testing.assert_frame_equal(table.query("model != 'c'").reset_index(drop=True), before)
    # Its tokenizer would have drawn other sentences, and it takes the settings of the model that came first.
    fresh = repana.compare(a, c, out=tmp_path / "fresh", **options).results["information"]
    pd.testing.assert_frame_equal(*(one.query("model == 'c'").reset_index(drop=True) for one in (table, fresh)))
    with pytest.raises(RepanaError, match=r"differs in: models\. It also has c"):
        repana.compare(a, b, out=tmp_path / "run", **options)


def test_adding_a_model_compares_only_the_new_pairs(models, tmp_path, monkeypatch):
    options = {"corpus": TEXTS, "only": "similarity", "layers": [1]}
    fresh = repana.compare(models, out=tmp_path / "fresh", **options)
    repana.compare(models[:2], out=tmp_path / "run", **options)
    pairs, measure = [], similarity._similarity_rows

    def watched(subject, layers, other, shuffle, columns):
        pairs.append((subject.label, columns["other_model"]))
        return measure(subject, layers, other, shuffle, columns)

    monkeypatch.setattr(similarity, "_similarity_rows", watched)
    run = repana.compare(models, out=tmp_path / "run", **options)
    assert pairs == [("a", "c"), ("b", "c")] and tables(run) == tables(fresh)
    assert run.outcomes("similarity") == fresh.outcomes("similarity")


def test_a_model_that_failed_can_be_left_out_again(models, tmp_path):
    broken = support.altered(support.model("gpt2"), lambda name, weight: weight.fill_(torch.nan))
    options = {"corpus": TEXTS, "out": tmp_path, "only": "geometry", "layers": [1]}
    with pytest.raises(RepanaError):
        repana.compare(models[0], (broken, support.tokenizer("bytes")), **options)
    assert set(repana.compare(models[:2], **options).results["geometry"]["model"]) == {"a", "b"}


def test_a_study_follows_the_table_that_it_reads(models, tmp_path, work):
    options = {"corpus": TEXTS, "out": tmp_path, "layers": "final"}
    before = repana.norms(models[:2], only="spectrum", **options).results["ranking"]
    work.forget()
    run = repana.compare(models[:2], only="uniformity", standardize=True, **options)
    assert work.studies == {"uniformity", "ranking", "layer_ranking", "contrasts"} and not work.captured
    assert run.results["ranking"]["value"].tolist() != before["value"].tolist()


def test_a_new_run_takes_the_states_of_an_earlier_one(models, tmp_path, work):
    options = {"only": "geometry,predictions", "layers": [3]}
    first = repana.analyze(models[0], TEXTS, tmp_path / "first", max_tokens=500, **options)
    work.forget()
    second = repana.analyze(models[0], TEXTS, tmp_path / "second", states=first.path, **options)
    assert not work.captured and tables(second) == tables(first)
    with pytest.raises(RepanaError, match="differ in: corpus"):
        repana.analyze(models[0], TEXTS[1:], tmp_path / "third", states=first.path, **options)
    with pytest.raises(RepanaError, match="is part of the run"):
        repana.analyze(models[0], TEXTS, first.path, states=first.path, overwrite=True)
    assert not (tmp_path / "third").exists()
    shutil.rmtree(first.path)
    assert len(repana.open_store(second.path / "states" / "a").layer(3)) <= 500


def test_a_run_draws_its_sample_once(models, tmp_path, monkeypatch):
    options = {"corpus": TEXTS, "out": tmp_path, "max_tokens": 500, "layers": [3]}
    repana.analyze(models[0], only="geometry", **options)
    store = tmp_path / "states" / "a"
    drawn = repana.open_store(store).sentences
    shutil.rmtree(store)
    monkeypatch.setattr(sampling, "_read_in_stages", lambda *_: pytest.fail("The sample was drawn again."))
    repana.analyze(models[0], only="predictions", **options)
    assert len(drawn) < len(TEXTS) and repana.open_store(store).sentences.equals(drawn)


def test_a_hook_on_a_live_model_is_noticed(tmp_path, work):
    model = support.model("gpt2", hf.AutoModelForCausalLM)
    options = {"corpus": TEXTS, "tokenizer": support.tokenizer("bytes"), "only": "predictions", "layers": [3]}

    def loss(**more):
        table = repana.analyze(model, out=tmp_path, **options, **more).results["predictions"]
        return support.cell(table, "loss", 3, site="final").value

    before = loss()
    shutil.rmtree(tmp_path / "states")
    assert loss() == before and len(work.computed) == len(work.captured) == 1
    hook = model.lm_head.register_forward_hook(lambda module, args, logits: 3 * logits)
    assert loss() > before
    hook.remove()
    model.transformer.h[1].mlp.register_forward_hook(lambda module, args, output: 0 * output)
    with pytest.raises(RepanaError, match="differs in: behaviour"):
        loss()
    assert loss(overwrite=True) != before


def test_a_new_hook_that_spares_the_first_examples_gives_a_warning(tmp_path, recwarn):
    model = support.model("gpt2")
    options = {"corpus": TEXTS, "out": tmp_path, "tokenizer": support.tokenizer(), "only": "geometry", "layers": [1]}
    repana.analyze(model, **options)
    model(torch.tensor([[5, 6]]), output_hidden_states=True)  # transformers adds hooks of its own
    repana.analyze(model, **options)
    assert not any("hooks" in str(warning.message) for warning in recwarn)
    model.h[0].register_forward_hook(lambda module, args, output: None)
    with pytest.warns(UserWarning, match="has other forward hooks"):
        repana.analyze(model, **options)


def test_only_models_that_also_behave_alike_are_called_identical(tmp_path):
    twins = {name: support.model("gpt2") for name in ("plain", "hooked", "twin")}
    twins["hooked"].h[1].mlp.register_forward_hook(lambda module, args, output: 0 * output)
    run = repana.compare(twins, corpus=TEXTS, out=tmp_path, tokenizer=support.tokenizer(), only="geometry", layers=[1])
    assert [text.split(" have")[0] for text in run.warnings if "identical" in text] == ["twin and plain"]


def test_a_checkpoint_that_was_saved_again_is_checked(tmp_path, work):
    def analyze(seed):
        folder = support.save_checkpoint(tmp_path / "model", seed=seed)
        return repana.analyze(folder, TEXTS, tmp_path / "run", only="geometry", layers=[1])

    assert tables(analyze(0)) == tables(analyze(0)) and len(work.computed) == 1
    with pytest.raises(RepanaError, match="differs in: weights"):
        analyze(1)


def test_a_new_version_of_a_study_is_recomputed(models, tagged, tmp_path, work, monkeypatch):
    options = {"corpus": tagged, "out": tmp_path, "layers": [1]}
    repana.analyze(models[0], only="geometry,probes", **options)
    monkeypatch.setitem(STUDIES, "geometry", replace(STUDIES["geometry"], version=99))
    run = repana.analyze(models[0], only="probes", **options)
    assert any(text.startswith("results/geometry.csv is out of date") for text in run.warnings)
    work.forget()
    run = repana.analyze(models[0], only="geometry,probes", **options)
    assert work.studies == {"geometry"} and not work.loaded and not any("out of date" in text for text in run.warnings)


def test_the_content_of_a_file_that_a_study_reads_is_part_of_its_key(models, tmp_path, own_studies, work):
    number = tmp_path / "number.txt"
    repana.register_study("mine", version=1, parameters={"file": number})(
        lambda subject: constant(subject, float(subject.options.file.read_text()))
    )
    for text in ("1", "1", "2"):
        number.write_text(text)
        assert repana.analyze(models[0], TEXTS, tmp_path / "run", only="mine").results["mine"]["value"][0] == int(text)
    assert len(work.computed) == 2


def test_installing_an_optional_package_recomputes_its_study(models, tmp_path, work, monkeypatch):
    monkeypatch.setitem(STUDIES, "geometry", replace(STUDIES["geometry"], optional_packages=("toy_extra",)))
    repana.analyze(models[0], TEXTS, tmp_path / "run", only="geometry", layers=[1])
    monkeypatch.syspath_prepend(support.write(tmp_path / "toy_extra.py", "").parent)
    run = repana.analyze(models[0], TEXTS, tmp_path / "run", only="geometry", layers=[1])
    assert len(work.computed) == 2 and "Recomputed after a change in the installed packages: geometry." in run.notes


def test_a_changed_test_corpus_is_read_again(models, tmp_path, work):
    def write(name, seed):
        return support.write(tmp_path / name, support.conllu_with_senses(support.tagged_sentences(200, seed)))

    corpus = write("train.conllu", 0)
    for seed in (1, 1, 2):
        repana.analyze(
            models[0], corpus, tmp_path / "run", only="senses", layers=[1], test_on=write("test.conllu", seed)
        )
    assert len(work.computed) == 2


@pytest.mark.parametrize(
    ("name", "kept"),
    [("results/geometry.csv", kept) for kept in (0, 0.5, -3)]
    + [("results/geometry.json", 0.5), ("replicates/geometry-2.json", 0.5)],
)
def test_a_file_that_was_cut_short_is_recomputed(models, tmp_path, name, kept):
    options = {"corpus": TEXTS, "out": tmp_path, "only": "geometry", "layers": [1]}
    before = tables(repana.compare(models[:2], **options))
    whole = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(whole[: kept if kept < 0 else int(kept * len(whole))])
    assert tables(repana.compare(models[:2], **options)) == before and (tmp_path / name).read_bytes() == whole


def test_a_finished_run_repairs_a_damaged_shard(models, tmp_path):
    repana.analyze(models[0], TEXTS, tmp_path, only="geometry", layers=[1])
    (shard,) = tmp_path.glob("states/a/shard-*")
    whole = shard.read_bytes()
    shard.write_bytes(whole[:-9])
    repana.analyze(models[0], TEXTS, tmp_path, only="geometry", layers=[1])
    assert shard.read_bytes() == whole


def test_predictions_need_only_the_final_layer(models, tmp_path):
    final, whole = (
        repana.analyze(models[0], TEXTS, tmp_path / str(layers), only="predictions", layers=layers)
        for layers in ("final", None)
    )
    losses = [support.cell(run.results["predictions"], "loss", 3, site="final").value for run in (final, whole)]
    assert losses[0] == pytest.approx(losses[1])


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"only": "change", "layers": "final"}, "No numbered layer"),
        ({"only": "change", "layers": "1"}, "between two layers"),
        ({"only": "probes"}, "no upos or ccg tags"),
        ({"only": "predictions"}, "no language head"),
        ({"only": "information"}, "larger corpus"),
        ({"only": "projection", "words": "absent"}, "absent"),
        ({"only": "geometry", "corpus": TEXTS[:3]}, "there are 3"),
    ],
)
def test_a_skip_that_can_be_foreseen_captures_nothing(tmp_path, work, capsys, options, reason):
    run = repana.analyze(
        support.model("bert"), out=tmp_path, tokenizer=support.tokenizer(), **{"corpus": TEXTS} | options
    )
    assert reason in run.skipped[options["only"]] and not work.captured
    assert f"{options['only']} will be skipped" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["report.html", "run.json", "results/geometry.csv", "figures/geometry.png"])
def test_overwriting_never_replaces_a_file_of_the_users(models, tmp_path, name):
    (mine := tmp_path / name).parent.mkdir(exist_ok=True)
    mine.write_text('{"mine": true}')
    with pytest.raises(RepanaError, match=f"{name}: is not recorded as repana's own"):
        repana.analyze(models[0], TEXTS, tmp_path, only="geometry", overwrite=True)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [mine] and mine.read_text() == '{"mine": true}'


@pytest.mark.parametrize("record", ["", "{"])
def test_an_empty_record_does_not_make_a_folder_a_run(models, tmp_path, record):
    (tmp_path / "run.json").write_text(record)
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(RepanaError, match="is not recorded as repana's own"):
        repana.analyze(models[0], TEXTS, tmp_path, only="geometry", overwrite=True)
    assert (tmp_path / "report.html").read_text() == "mine"


def test_overwriting_says_what_it_deletes_and_deletes_nothing_else(models, tmp_path, capsys):
    for standardize in (False, True):
        repana.analyze(models[0], TEXTS, tmp_path, only="geometry", layers=[1], standardize=standardize)
    store = repana.capture(models[1], TEXTS, tmp_path / "states" / "b", layers=[0])
    names = ("manifest.json", "results/notes.csv", "states/a/notes.txt", "replaced/notes.txt")
    mine = [support.write(tmp_path / name, "mine") for name in names]
    capsys.readouterr()
    run = repana.analyze(models[1], TEXTS, tmp_path, only="predictions", layers=[3], overwrite=True)
    said = capsys.readouterr().err
    assert "the tables and figures of geometry; the states in states/a; the replaced tables geometry-" in said
    assert all(path.read_text() == "mine" for path in mine) and repana.open_store(store.path).layers == [0]
    assert run.studies == ["predictions"] and not [*tmp_path.rglob("*geometry*"), *tmp_path.glob("states/a/shard-*")]
