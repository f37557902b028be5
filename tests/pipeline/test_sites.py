"""Studies run on every chosen site, and the figures show the sites side by side."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import repana
from repana.pipeline.capture import planned_capture
from repana.pipeline.options import Inputs
from repana.report import kinds
from tests import support

pytestmark = pytest.mark.usefixtures("undrawn")
SITES = "block,attention,mlp"
SMALL = {"types": 10, "clusters": 2, "max_tokens": 3000}


def at(table, *sites):
    return table[table["site"].isin(sites)].reset_index(drop=True)


def store_of(run):
    return repana.open_store(next(path for path in sorted(run.path.glob("states/*")) if "+" not in path.name))


@pytest.fixture(scope="module")
def options():
    return {"only": "geometry,information,change,probes", **SMALL}


@pytest.fixture(scope="module")
def run(tmp_path_factory, checkpoint, treebank, options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("repana.pipeline.runner.write_report", lambda run: None)
        return repana.analyze(checkpoint, treebank, tmp_path_factory.mktemp("sites"), sites=SITES, **options)


def test_a_sites_table_is_that_of_its_states_given_as_arrays(run, options, tmp_path):
    store = store_of(run)
    layers = {layer: store.layer(layer, site="mlp") for layer in store.sites["mlp"]}
    arrays = repana.store_from_arrays(layers, store.tokens, tmp_path / "arrays", sentences=store.sentences)
    for study in ("geometry", "change"):
        expected = support.study(study, arrays)[1]
        found = at(run.results[study], "mlp")
        assert len(found) and set(found["layer"]) <= {1, 2, 3}
        pd.testing.assert_series_equal(found["value"], expected["value"], rtol=1e-4)


def test_the_blocks_rows_do_not_change_and_a_rerun_keeps_the_states(run, checkpoint, treebank, options, tmp_path):
    plain = repana.analyze(checkpoint, treebank, tmp_path, **options).results
    for study, table in run.results.items():
        assert {"block", "attention", "mlp"} <= set(table["site"])
        pd.testing.assert_series_equal(at(table, "block", "final")["value"], plain[study]["value"])

    options = options | {"only": "geometry"}
    more = repana.analyze(checkpoint, treebank, tmp_path, sites="attention,mlp", **options)
    pd.testing.assert_frame_equal(more.results["geometry"], run.results["geometry"])
    written = store_of(more).shards[0].stat().st_mtime_ns
    fewer = repana.analyze(checkpoint, treebank, tmp_path, sites="mlp", **options)
    assert set(fewer.results["geometry"]["site"]) == {"block", "final", "mlp"}
    assert store_of(fewer).shards[0].stat().st_mtime_ns == written


@pytest.mark.parametrize("source", ["thin", "store", "states"])
def test_other_sources_of_states_give_the_same_table(run, checkpoint, treebank, tmp_path, source):
    options = {"only": "change", "sites": "mlp"}
    if source == "store":
        other = repana.analyze(store_of(run), out=tmp_path, **options)
    else:
        options |= {"thin": True} if source == "thin" else {"states": run.path}
        other = repana.analyze(checkpoint, treebank, tmp_path, max_tokens=SMALL["max_tokens"], **options)
    pd.testing.assert_frame_equal(other.results["change"], at(run.results["change"], "block", "mlp"))


def test_a_figure_has_a_curve_for_each_site(run):
    axes, table = run.figure("information").axes[0], run.results["information"]
    drawn = [list(line.get_ydata()) for line in axes.lines]
    for site in SITES.split(","):
        assert at(table, site).query("measure == 'input_token'")["value"].tolist() in drawn
    assert "Input token, mlp: " in kinds.describe(run.plots("information")[0])


def test_a_comparison_pairs_each_site_with_the_same_site(treebank, tmp_path):
    """Only the last MLP differs, so nothing may drift or differ at the attention site."""
    base, tuned = support.model("gpt2"), support.model("gpt2")
    with torch.no_grad():
        tuned.h[2].mlp.c_proj.weight.normal_()
    models, options = {"base": base, "tuned": tuned}, {"tokenizer": support.tokenizer(), "max_tokens": 2000}
    run = repana.compare(
        models, corpus=treebank, out=tmp_path, reference="base", only="drift,geometry", sites=SITES, **options
    )
    for study in ("drift", "difference"):
        table = run.results[study]
        moved = table[table["value"].abs() > 1e-5]
        assert "attention" in set(table["site"])
        assert set(zip(moved["site"], moved["layer"], strict=True)) == {("block", 3), ("final", 3), ("mlp", 3)}
    assert ("tuned", "decoder mlp") in run.plots("difference")[0].samples


def test_the_ranking_is_about_the_blocks_alone(treebank, tmp_path):
    models = {"a": support.model("bert"), "b": support.model("bert", seed=1)}
    options = {"tokenizer": support.tokenizer(), "max_tokens": 500, "only": "spectrum", "layers": "3"}
    plain = repana.norms(models, corpus=treebank, out=tmp_path / "plain", **options).results
    with_mlp = repana.norms(models, corpus=treebank, out=tmp_path / "mlp", sites="mlp", **options).results
    assert "mlp" in set(with_mlp["uniformity"]["site"])
    pd.testing.assert_frame_equal(with_mlp["contrasts"], plain["contrasts"])


def test_a_store_without_the_site_is_refused(checkpoint, tmp_path):
    store = repana.capture(checkpoint, support.sentences(30), tmp_path / "store")
    with pytest.raises(repana.RepanaError, match=r"holds no mlp site. Capture with sites='block,mlp'"):
        repana.analyze(store, out=tmp_path / "run", sites="mlp")


def test_altered_inputs_are_read_at_the_site(tmp_path):
    inputs = Inputs(tokenizer=support.tokenizer(), sites="block,mlp")
    with planned_capture(support.model("bert"), inputs.read(["the cat", "the dog"]), inputs) as job:
        store = job.write(tmp_path, overwrite=False)
        cat, dog = (np.flatnonzero(store.tokens["token"] == word) for word in ("cat", "dog"))
        replay = replace(job.replay(store, "encoder"), site="mlp")
        states = replay.with_tokens(cat, store.tokens["token_id"].to_numpy()[dog], [2])
    torch.testing.assert_close(states[2], store.layer(2, site="mlp")[dog])
