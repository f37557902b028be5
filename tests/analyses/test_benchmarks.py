import pytest

from analyses.benchmarks import binary, capture
from analyses.benchmarks.__main__ import main
from tests import support


@pytest.fixture
def arguments(tmp_path, treebank):
    return ["--models", str(support.save_checkpoint(tmp_path)), "--corpus", str(treebank), "--repeats", "1"]


def test_prints_a_table(arguments, capsys):
    main(arguments)
    header, _, row = capsys.readouterr().out.splitlines()[-3:]
    assert "Usual loop" in header and row.count("|") == header.count("|")


def test_a_wrong_answer_gets_no_time(arguments, monkeypatch):
    loop = capture.hidden_states_loop
    monkeypatch.setattr(capture, "hidden_states_loop", lambda *given: [1.01 * states for states in loop(*given)])
    with pytest.raises(SystemExit, match="differ"):
        main(arguments)


def test_the_binary_benchmark_prints_its_tables(monkeypatch, capsys):
    for name, value in {"INPUTS": 64, "OUTPUTS": 8, "WIDTHS": (8,)}.items():
        monkeypatch.setattr(binary, name, value)
    main(["binary", "--repeats", "1"])
    printed = capsys.readouterr().out
    assert "| 256 |" in printed and "| bmt-6, packed |" in printed
