import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

import repana
from repana.cli import main
from tests import support


@pytest.fixture
def refused(capsys, tmp_path, monkeypatch):
    """Return a function that runs a command, and checks that it fails with one line and writes nothing."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        assert main([str(argument) for argument in arguments]) != 0
        printed = capsys.readouterr()
        assert not printed.out and printed.err.count("\n") == 1 and not (tmp_path / "runs").exists()
        return printed.err

    return run


def test_analyze_ends_with_a_summary_and_the_reports_path(checkpoint, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["analyze", str(checkpoint), "--max-tokens", "3000", "--only", "change", "--layers", "1-3"]) == 0
    printed = capsys.readouterr()
    assert "Capturing" in printed.err and "Findings for tiny-gpt on python-manual:\nchange " in printed.out
    assert printed.out.endswith("Report: runs/tiny-gpt-python-manual/report.html\n")
    page = (tmp_path / "runs/tiny-gpt-python-manual/report.html").read_text()
    assert "No corpus was given" in page and "--corpus ud-ewt" in page


def test_capture(checkpoint, treebank, tmp_path):
    assert main(["capture", str(checkpoint), "--corpus", str(treebank), "--out", str(tmp_path), "--pool", "mean"]) == 0
    assert repana.open_store(tmp_path).layer(1, pool="mean").shape == (500, 16)


def test_figures_needs_neither_torch_nor_the_states(finished_run, tmp_path):
    folder = shutil.copytree(
        finished_run.path, tmp_path / "run", ignore=shutil.ignore_patterns("states", "figures", "*.html")
    )
    script = (
        "import sys; from repana.cli import main; assert main(sys.argv[1:]) == 0; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, "figures", folder], check=True)
    assert (folder / "report.html").read_bytes() == finished_run.report.read_bytes()


def test_help_imports_nothing_heavy():
    script = "import sys; from repana.cli import main; main(['analyze', '--help']); print(*sys.modules)"
    words = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout.split()
    assert "typer" in words and not {"torch", "pandas", "matplotlib"} & set(words)


def test_an_unknown_model_gives_a_one_line_error(tmp_path):
    command = [sys.executable, "-m", "repana", "analyze", "nobody/no-such-model"]
    done = subprocess.run(
        command, capture_output=True, text=True, cwd=tmp_path, env={**os.environ, "HF_HUB_OFFLINE": "1"}
    )
    assert (
        done.returncode == 1 and done.stderr.count("\n") == 1 and "nobody/no-such-model: no such folder" in done.stderr
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "no such file"), (b"", "empty"), (b"\0\1\2", "binary"), (b"1-x" + b"\t_" * 9, "line 1")],
)
def test_a_bad_corpus_is_refused_before_the_model_loads(refused, tmp_path, content, message):
    corpus = tmp_path / "bad\x1b[2J.conllu"
    if content is not None:
        corpus.write_bytes(content)
    said = refused("analyze", tmp_path, "--corpus", corpus)
    assert message in said and r"bad\x1b[2J.conllu" in said


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--only", "nothing"], "Choose from: information"),
        (["--layers", "9"], "no layer 9"),
        (["--layers", "3-1"], "not a layer"),
        (["--max-tokens", "-5"], "at least 0"),
        (["--max-tokens", "1"], "too few for a whole sentence"),
        (["--max-tokens", "many"], "--max-tokens"),
        (["--clusters", "1"], "at least 2"),
        (["--device", "abacus"], "--device abacus"),
        (["--format", "pdf"], "not a format"),
        (["--bogus"], "--bogus"),
    ],
)
def test_bad_flags(refused, checkpoint, treebank, flags, message):
    assert message in refused("analyze", checkpoint, "--corpus", treebank, *flags)


def drop_a_weight(folder):
    weights = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    del weights["h.1.mlp.c_fc.weight"]
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def pickle_the_weights(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def bring_own_code(folder):
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    support.write(folder / "config.json", json.dumps(config))
    support.write(folder / "own.py", f"open({str(folder / 'ran')!r}, 'w')")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (drop_a_weight, "lack h.1.mlp.c_fc.weight"),
        (pickle_the_weights, "--allow-pickle"),
        (bring_own_code, "--trust-remote-code"),
        (lambda folder: support.write(folder / "model.safetensors", "cut"), "cannot load the model"),
        (lambda folder: [path.unlink() for path in folder.glob("tokenizer*")], "--tokenizer"),
    ],
)
def test_bad_checkpoints(refused, checkpoint, treebank, tmp_path, damage, message):
    folder = shutil.copytree(checkpoint, tmp_path / "model")
    damage(folder)
    assert message in refused("analyze", folder, "--corpus", treebank)
    assert not (folder / "ran").exists()


def test_pickled_weights_load_when_asked(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint, tmp_path / "model")
    pickle_the_weights(folder)
    stores = [
        repana.capture(one, ["a fox"], tmp_path / f"{one.name}-states", allow_pickle=True)
        for one in (folder, checkpoint)
    ]
    assert torch.equal(stores[0].layer(3), stores[1].layer(3))


def test_figures_refuses_a_missing_or_damaged_run(refused, finished_run, tmp_path):
    assert "not a repana run" in refused("figures", tmp_path / "nowhere")
    folder = shutil.copytree(finished_run.path, tmp_path / "run")
    support.write(folder / "results" / "change.csv", "a,b\n1,2\n")
    assert "change.csv: missing or damaged" in refused("figures", folder)
