"""Kills, full disks, second writers, NaN and hostile text: one clear line or recovery, and never a wrong number."""

import errno
import json
import resource
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest
import torch
import transformers as hf

import repana
from analyses.trials import kills
from repana import RepanaError
from repana._utils.files import claiming_file, locked
from repana.cli import main
from repana.extraction import shard_writer as filling
from repana.report.figures import canvas
from repana.studies.tokens import projection
from tests import support

TINY = ["--objective", "lm", "--vocabulary", "280", "--layers", "1", "--width", "8", "--steps", "2"]


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    return support.write(tmp_path_factory.mktemp("text") / "toy.txt", "\n".join(support.sentences(300)))


def last_line(capsys):
    said = capsys.readouterr().err
    assert "Traceback" not in said
    return said.splitlines()[-1]


def test_a_killed_command_resumes_to_the_same_result(text):
    rows = list(kills.trial(text, kills=2, studies="information,change"))
    assert [(row["Then finished"], row["Same bytes"]) for row in rows] == [("2", "2")] * 3


@contextmanager
def files_up_to(size):
    """Limit the size of files, so that writes fail as they do on a full disk."""
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("size", [100, 3000, 30_000])
@pytest.mark.parametrize("command", ["capture", "train"])
def test_a_failed_write_gives_a_one_line_error_and_a_rerun_finishes(command, size, checkpoint, text, tmp_path, capsys):
    arguments = [command, *(TINY if command == "train" else [str(checkpoint)]), "--corpus", str(text), "--out"]
    assert main([*arguments, str(tmp_path / "whole")]) == 0
    with files_up_to(size):
        assert main([*arguments, str(tmp_path / "broken")]) == 1
    assert str(tmp_path / "broken") in last_line(capsys)
    assert main([*arguments, str(tmp_path / "broken")]) == 0
    for path in (tmp_path / "whole").glob("*.safetensors"):
        assert path.name == "state.safetensors" or (tmp_path / "broken" / path.name).read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [(KeyboardInterrupt(), 130, "Interrupted"), (OSError(errno.ENOSPC, "No space left on device"), 1, "No space")],
)
def test_a_failure_during_a_run_gives_a_one_line_error(
    fault, status, message, checkpoint, text, tmp_path, monkeypatch, capsys
):
    def fail(*_):
        raise fault

    monkeypatch.setattr(filling, "write_shard", fail)
    assert main(["analyze", str(checkpoint), "--corpus", str(text), "--out", str(tmp_path)]) == status
    assert message in last_line(capsys)


def test_a_second_process_is_kept_out_of_folders_and_files(checkpoint, text, tmp_path, capsys):
    for arguments in (["analyze", checkpoint, "--corpus"], ["train", *TINY, "--corpus"], ["collocations"]):
        with locked(tmp_path):
            assert main([*map(str, arguments), str(text), "--out", str(tmp_path)]) == 1
        assert "another process" in last_line(capsys)
    out = tmp_path / "own" / "out.txt"
    with claiming_file(out, [], False):
        for job in (lambda: repana.annotate(text, out), lambda: repana.translate(checkpoint, text, out)):
            with pytest.raises(RepanaError, match="another process"):
                job()
    assert not list(out.parent.iterdir())


@pytest.mark.parametrize("study", ["predictions", "projection"])
def test_nan_caused_only_by_the_mask_token_is_refused(study, text, tmp_path):
    model = support.model("bert", hf.AutoModelForMaskedLM, tie_word_embeddings=False)
    model.get_input_embeddings().weight.data[support.tokenizer().mask_token_id] = torch.nan
    with pytest.raises(RepanaError, match="gives NaN"):
        repana.analyze(model, text, tmp_path, tokenizer=support.tokenizer(), only=study)
    assert not list(tmp_path.glob("results/*"))


@pytest.mark.parametrize("search", [{"beam": 1}, {"beam": 2}, {"mbr": 2}])
def test_nan_gives_no_translations(search, tmp_path):
    model = support.model("t5", hf.AutoModelForSeq2SeqLM)
    model.decoder.final_layer_norm.weight.data[0] = torch.nan
    with pytest.raises(RepanaError, match="gives NaN"):
        repana.translate(model, ["a fox"], tmp_path / "out.txt", tokenizer=support.tokenizer("unigram"), **search)
    assert not list(tmp_path.iterdir())


def test_a_newer_run_is_refused_by_name_and_kept(checkpoint, text, tmp_path):
    record = support.write(tmp_path / "run.json", json.dumps({"format_version": 99}))
    for job in (lambda: repana.open_run(tmp_path), lambda: repana.analyze(checkpoint, text, tmp_path)):
        with pytest.raises(RepanaError, match="run format 99 is newer"):
            job()
    assert list(tmp_path.iterdir()) == [record]


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pickle_that_holds_code_is_not_run_even_when_pickles_are_allowed(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save({"weight": Payload(tmp_path / "ran")}, folder / "pytorch_model.bin")
    with pytest.raises(RepanaError, match="cannot load"):
        repana.capture(folder, ["a fox"], tmp_path / "states", allow_pickle=True)
    assert not (tmp_path / "ran").exists()


def test_a_kernel_from_the_hub_counts_as_the_checkpoints_code(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text()) | {"attn_implementation": "nobody/no-kernel"}
    support.write(folder / "config.json", json.dumps(config))
    with pytest.raises(RepanaError, match="trust_remote_code=True"):
        repana.capture(folder, ["a fox"], tmp_path / "states")


@pytest.mark.filterwarnings("error:Glyph")
def test_labels_stay_text_everywhere(checkpoint, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(projection, "find_spec", lambda _: None)
    names = ["=1+1", "-x", "@a", "NA", "null", "007", r"$\frac$", "_under", "<script>", "[bold]\x1b[2J", "𓀀語", ""]
    column = "kind\x1b[2J$"
    rows = ({"text": one, column: names[n % len(names)]} for n, one in enumerate(support.sentences(400)))
    corpus = support.write(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows)))
    flags = ["--corpus", corpus, "--only", "geometry", "--layers", "1", "--group-by", column, "--out", tmp_path / "run"]
    assert main(["analyze", f"[red]<i>\x1b[2J={checkpoint}", *map(str, flags)]) == 0
    said, run = "".join(capsys.readouterr()), repana.open_run(tmp_path / "run")
    assert "\x1b" not in said and "Capturing [red]<i>" in said
    assert set(run.results["geometry"]["group"]) == {"tokens", "sentences", *names[:-1]}
    assert "[red]&lt;i&gt;" in run.report.read_text() and "[red]<i>" not in run.report.read_text()
    cells = pd.read_csv(run.path / "results" / "geometry.csv", keep_default_na=False)["group"]
    assert not cells.str.match(r"[=+\-@]").any()


def test_characters_that_no_font_has_can_be_told_apart():
    assert canvas.literal("é \U00013000 \U00013001") == r"é \U00013000 \U00013001"
