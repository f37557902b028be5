"""Each kind of folder that commit 3bef9bb wrote still opens, and gives the values that it gave then."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
import transformers
from safetensors.torch import load_file

import repana
from tests.formats.write_3bef9bb import MLM, SENTENCE

FIXTURES = Path(__file__).parent / "3bef9bb"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "copy"))


def token_uniformity(run):
    table = run.results["geometry"]
    return table.query("measure == 'uniformity' and group == 'tokens' and site == 'block'")["value"].tolist()


def test_a_pooled_store_in_float16():
    store = repana.open_store("pooled-store")
    assert store.layer(1, pool="mean")[3].tolist() == EXPECTED["pooled"]
    fresh = repana.capture("encoder", "toy.conllu", "fresh")
    for pool in ("mean", "cls"):
        torch.testing.assert_close(store.layer("final", pool=pool), fresh.layer("final", pool=pool), atol=5e-3, rtol=0)
    assert store.tokens["upos"].iloc[1] == "DET" and len(store.sentences) == 40
    with pytest.raises(repana.RepanaError):
        store.layer(1)


def test_a_thin_store_gives_the_table_that_it_gave_then(undrawn):
    store, released = repana.open_store("thin-run/states/encoder"), token_uniformity(repana.open_run("thin-run"))
    assert json.loads((store.path / "manifest.json").read_text())["format_version"] == 2
    assert len(released) == 3
    assert token_uniformity(repana.analyze(store, out="again", only="geometry")) == pytest.approx(released, abs=1e-4)


def test_the_command_that_wrote_a_thin_run_still_works_on_its_folder(undrawn):
    released = token_uniformity(repana.open_run("thin-run"))
    run = repana.analyze("encoder", "toy.conllu", "thin-run", only="geometry", thin=True)
    assert token_uniformity(run) == pytest.approx(released, abs=1e-4)


def test_a_run_that_is_resumed_recomputes_its_tables_and_keeps_the_old_ones(undrawn):
    released = Path("thin-run/results/geometry.csv").read_text()
    run = repana.analyze("encoder", "toy.conllu", "thin-run", only="probes")
    assert run.record["format_version"] == 2 and Path("thin-run/results/geometry.csv").read_text() == released
    assert any(warning.startswith("results/geometry.csv is out of date") for warning in run.warnings)
    run = repana.analyze("encoder", "toy.conllu", "thin-run", only="geometry")
    assert "Recomputed after a change in the study's version: geometry." in run.notes
    assert [path.read_text() for path in run.path.glob("replaced/*/results/geometry.csv")] == [released]
    assert [path.name for path in run.path.glob("states/*")] == ["encoder"]


@pytest.mark.parametrize("name", ["trained", "packed", "sepnorm"])
def test_a_saved_model_gives_the_states_that_it_gave_then(name):
    states = repana.capture(name, [SENTENCE], "states").layer("final")[:2]
    torch.testing.assert_close(states, torch.tensor(EXPECTED[name]), atol=1e-4, rtol=0)


def test_the_auto_classes_load_a_training_folder():
    import repana.models  # noqa: F401

    model = transformers.AutoModelForMaskedLM.from_pretrained("trained")
    assert torch.equal(model.lm_head.weight, load_file("trained/model.safetensors")["lm_head.weight"])


def test_an_interrupted_training_resumes_to_the_weights_of_the_unbroken_one():
    before = pd.read_csv("interrupted/losses.csv")
    resumed = repana.train(out="interrupted", **MLM)
    weights, unbroken = load_file(resumed / "model.safetensors"), load_file("trained/model.safetensors")
    # The keys' bias has no true gradient, so Adam moves it by rounding noise, which differs between CPUs.
    names = [name for name in unbroken if not name.endswith("key.bias")]
    torch.testing.assert_close([weights[name] for name in names], [unbroken[name] for name in names], atol=1e-3, rtol=0)
    losses = pd.read_csv(resumed / "losses.csv")
    assert losses["step"].tolist() == [2, 4] and losses["seconds"][0] == before["seconds"][0]


def test_a_finished_training_is_kept_and_can_be_extended():
    weights = Path("trained/model.safetensors").read_bytes()
    assert (repana.train(out="trained", **MLM) / "model.safetensors").read_bytes() == weights
    repana.train(out="trained", **MLM | {"steps": 6})
    assert pd.read_csv("trained/losses.csv")["step"].tolist() == [2, 4, 6]


def test_a_packed_model_translates():
    assert repana.translate("packed", [SENTENCE], beam=1).texts == EXPECTED["translations"]


def test_load_model_builds_the_converted_norms():
    inputs = transformers.AutoTokenizer.from_pretrained("sepnorm")(SENTENCE, return_tensors="pt")
    states = repana.load_model("sepnorm")(**inputs).last_hidden_state[0, :2]
    torch.testing.assert_close(states, torch.tensor(EXPECTED["sepnorm"]), atol=1e-4, rtol=0)


def test_a_supertagger_tags():
    shutil.copytree("encoder", "toy/encoder")  # a folder takes precedence over the hub model of the same name
    lines = repana.annotate([SENTENCE], "tagged.conllu", tags="ccg", supertagger="supertagger").read_text().splitlines()
    assert [line.split("CCG=")[1] for line in lines if "CCG=" in line] == EXPECTED["supertags"]
