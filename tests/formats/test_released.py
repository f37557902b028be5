"""What an earlier release wrote must open in every later one. Never regenerate these files: add a new folder."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import repana
from repana.cli import main


@pytest.fixture
def run(tmp_path):
    return repana.open_run(shutil.copytree(Path(__file__).parent / "1" / "run", tmp_path / "run"))


def test_a_run_of_format_1_opens_and_is_drawn(run):
    assert (
        run.record["format_version"] == 1
        and len(run.replicates("geometry", ("tiny", "encoder"))[0]["replicates"]) == 11
    )
    assert main(["figures", str(run.path)]) == 0
    assert (run.path / "figures" / "geometry_uniformity.png").exists() and "toy.conllu" in run.report.read_text()


def test_a_store_of_format_1_gives_the_table_that_it_gave_then(run, tmp_path, undrawn):
    store = repana.open_store(run.path / "states" / "tiny")
    assert store.layer(1).shape == (len(store.tokens), 8) and store.layer("final", pool="cls").shape == (40, 8)
    assert store.tokens["upos"].iloc[1] == "DET"
    again = repana.analyze(store, out=tmp_path / "again", only="geometry").results["geometry"]
    released = run.results["geometry"].drop(columns="chance")  # the chance levels have been corrected since
    pd.testing.assert_frame_equal(again[released.columns], released, atol=1e-3)
