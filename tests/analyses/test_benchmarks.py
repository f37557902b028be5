import time

import pandas as pd
import pytest

import repana
from analyses.benchmarks import binary, capture, gpu, measures, peers, reading, release, scale, whole
from analyses.benchmarks.__main__ import main
from repana.studies.tokens import projection
from tests import support


@pytest.fixture
def arguments(tmp_path, treebank, monkeypatch):
    monkeypatch.setattr(capture, "PRODUCTS", 1)
    return ["capture", "--models", str(support.save_checkpoint(tmp_path)), "--corpus", str(treebank), "--repeats", "1"]


def test_prints_a_table(arguments, capsys):
    main(arguments)
    header, _, row = capsys.readouterr().out.splitlines()[-3:]
    assert "Usual loop" in header and row.count("|") == header.count("|")


def test_no_time_is_printed_for_a_wrong_result(arguments, monkeypatch):
    loop = capture.hidden_states_loop
    monkeypatch.setattr(capture, "hidden_states_loop", lambda *given: [1.01 * states for states in loop(*given)])
    with pytest.raises(SystemExit, match="differ"):
        main(arguments)


@pytest.fixture
def few_states(tmp_path, checkpoint, treebank, monkeypatch):
    for name, value in {"CLUSTERS": 30, "QUERIES": 100, "NEIGHBOURS": 5}.items():
        monkeypatch.setattr(measures, name, value)
    return ["--states", str(checkpoint), "--text", str(treebank), "--runs", str(tmp_path), "--repeats", "1"]


def test_each_measure_is_timed_against_its_peers(few_states, capsys):
    main(["measures", "curves", *few_states])
    lines = capsys.readouterr().out.splitlines()
    assert [sum(start in line for line in lines) for start in ("| k-means", "| PWCCA", "| 5 neighbours")] == [3, 1, 2]
    assert lines[-1].startswith("| 3 |")


@pytest.mark.parametrize(("peer", "spoil"), [("pwcca", lambda x: x - 1e-5), ("flat_neighbours", lambda x: x[::-1])])
def test_no_time_is_printed_for_a_measure_that_differs_from_its_peer(few_states, monkeypatch, peer, spoil):
    right = getattr(peers, peer)
    monkeypatch.setattr(peers, peer, lambda *given: spoil(right(*given)))
    with pytest.raises(SystemExit, match="differ"):
        main(["measures", *few_states])


def test_a_missing_faiss_names_its_install_command(monkeypatch):
    monkeypatch.setattr(peers, "find_spec", lambda name: None)
    with pytest.raises(SystemExit, match="pip install faiss-cpu"):
        peers.flat_neighbours([[1.0]], [[1.0]], 1)


def test_a_plain_script_gives_the_tables_of_analyze(tmp_path, treebank, monkeypatch):
    compared, differences = [], whole._differences
    monkeypatch.setattr(whole, "_differences", lambda *tables: compared.extend(tables) or differences(*tables))
    (row,) = whole.measure(str(support.save_checkpoint(tmp_path, num_hidden_layers=2)), str(treebank), 1)
    theirs, ours = compared
    assert row["Peer"] == "a plain script" and set(theirs["study"]) == set(whole.TOLERANCES)
    assert (differences(theirs.assign(high=theirs["high"] * 1.5 + 0.1), ours) > 0.05).all()


@pytest.mark.slow
def test_the_paper_size_benchmark_runs_in_its_own_process(monkeypatch, capsys):
    for name, value in {"ROWS": 3000, "WIDTH": 8, "TYPES": 10, "CLUSTERS": 30}.items():
        monkeypatch.setattr(scale, name, value)
    main(["paper"])
    assert 0.1 < float(capsys.readouterr().out.split()[-3]) < 2


@pytest.mark.slow
def test_the_gpu_benchmark_runs_every_part_at_a_tiny_size(monkeypatch, capsys, undrawn):
    monkeypatch.setattr(projection, "find_spec", lambda name: None)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    main(["gpu"])
    printed = capsys.readouterr().out
    assert "14 tables agree" in printed and "7 objectives" in printed and printed.count("for 14 studies") == 2


def test_the_gpu_benchmark_fails_on_another_result_and_when_time_runs_out(monkeypatch):
    table = pd.DataFrame({"value": [0.5, 100]})
    assert gpu.largest_difference({"change": table}, {"change": table * 1.001}) == pytest.approx(0.001)
    with pytest.raises(SystemExit, match="change: the device differs"):
        gpu.largest_difference({"change": table}, {"change": table + 0.01})
    monkeypatch.setattr(gpu, "TIME_LIMIT", 1)
    monkeypatch.setattr(gpu, "_against_cpu", lambda *given: time.sleep(5))
    with pytest.raises(SystemExit, match="had not ended"):
        main(["gpu"])


def test_the_comparison_with_a_release_counts_the_values_outside_its_intervals(checkpoint, treebank, tmp_path, undrawn):
    for name, scaled in (("old", False), ("new", True)):
        repana.analyze(checkpoint, treebank, tmp_path / name, only="contextuality", standardize=scaled, layers="2")
    (same,), (other,) = (release._agreement(tmp_path / "old", tmp_path / name) for name in ("old", "new"))
    assert same["Inside"] == same["Rows"] == other["Rows"] != other["Inside"] and other["Outside"]


def test_the_binary_benchmark_prints_its_tables(monkeypatch, capsys):
    for name, value in {"INPUTS": 64, "OUTPUTS": 8, "WIDTHS": (8,)}.items():
        monkeypatch.setattr(binary, name, value)
    main(["binary", "--repeats", "1"])
    printed = capsys.readouterr().out
    assert "| 256 |" in printed and "| bmt-6, packed |" in printed


def test_the_reading_benchmark_draws_a_full_sample_from_each_format(checkpoint, monkeypatch):
    monkeypatch.setattr(reading, "TOKENS", 2000)
    rows = list(reading.measure(str(checkpoint), support.sentences(100), repeats=1, megabytes=0.2))
    assert [row["Work"].split(",")[0] for row in rows] == list(reading._FORMATS)
