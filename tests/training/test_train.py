import os
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
import sacrebleu
import torch
import transformers as hf
from safetensors.torch import load_file

import repana
from repana import RepanaError
from repana.cli import main
from repana.training.folder import TrainingFolder
from repana.training.objectives.task import BatchLoss
from repana.training.objectives.tokens import TokenTask
from tests import support

TINY = {"vocabulary": 340, "width": 16, "heads": 2, "layers": 2, "decoder_layers": 1, "batch_tokens": 200, "warmup": 10}
SOURCES = support.sentences(600)


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    """The translation of a sentence is its first two words, in the other order."""
    folder, targets = tmp_path_factory.mktemp("text"), [" ".join(one.split()[1::-1]) for one in SOURCES]
    return {
        name: support.write(folder / name, "\n".join(side)) for name, side in (("corpus", SOURCES), ("target", targets))
    }


@pytest.fixture(scope="module")
def translator(text, tmp_path_factory):
    options = TINY | {"width": 32, "layers": 1, "steps": 300, "save_every": 300, "dropout": 0, "learning_rate": 0.01}
    options |= {"batch_tokens": 400, "decay": "linear", "label_smoothing": 0}
    return repana.train(objective="mt", out=tmp_path_factory.mktemp("mt"), **text, **options)


def flags(**options):
    return [part for name, value in options.items() for part in (f"--{name.replace('_', '-')}", str(value))]


def weights(folder):
    return load_file(folder / "model.safetensors")


def test_the_held_out_loss_is_the_saved_models_cross_entropy(text, tmp_path, capsys):
    valid, out = support.sentences(30, 1), tmp_path / "lm"
    given = flags(objective="lm", corpus=text["corpus"], valid=support.write(tmp_path / "v", "\n".join(valid)), out=out)
    assert main(["train", *given, *flags(**TINY, steps=40, keep_every=20)]) == 0
    model, tokenizer = hf.AutoModelForCausalLM.from_pretrained(out), hf.AutoTokenizer.from_pretrained(out)
    ids = [torch.tensor(one) for one in tokenizer(valid)["input_ids"]]
    logits = torch.cat([model(one[None]).logits[0, :-1] for one in ids]).detach()
    first, last = pd.read_csv(out / "losses.csv").itertuples()
    assert last.held_out == pytest.approx(
        float(torch.nn.functional.cross_entropy(logits, torch.cat([one[1:] for one in ids]))), rel=1e-4
    )
    assert last.high < first.low < first.chance and f"{last.held_out:.3f}" in capsys.readouterr().out
    assert {"losses.png", "checkpoint-20", "checkpoint-40"} <= {path.name for path in out.iterdir()}


@pytest.mark.slow
def test_a_killed_run_ends_with_the_weights_of_an_uninterrupted_one(text, tmp_path):
    options = TINY | text | {"objective": "mt", "steps": 60, "save_every": 20, "token_dropout": 0.1, "device": "cpu"}
    folder, threads = TrainingFolder(tmp_path / "killed"), {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    command = [sys.executable, "-m", "repana", "train", *flags(**options, out=folder.path)]
    with subprocess.Popen(command, env=os.environ | threads) as process:
        while process.poll() is None and not (folder.path / "losses.csv").exists():
            time.sleep(0.01)
        process.kill()
    assert process.returncode < 0 and folder.record()["step"] < 60
    resumed, whole = repana.train(out=folder.path, **options), repana.train(out=tmp_path / "whole", **options)
    torch.testing.assert_close(weights(resumed), weights(whole), rtol=0, atol=0)
    assert folder.losses().drop(columns="seconds").equals(TrainingFolder(whole).losses().drop(columns="seconds"))


@pytest.mark.slow
def test_two_processes_and_accumulation_make_the_updates_of_one(text, tmp_path):
    options = TINY | {"corpus": text["corpus"], "objective": "mlm", "steps": 8, "dropout": 0.0, "device": "cpu"}
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", "2", "-m", "repana"]
    done = subprocess.run([*launch, "train", *flags(**options, out=tmp_path / "two")], capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.count("Checkpoint:") == 1, done.stderr
    assert TrainingFolder(tmp_path / "two").record()["processes"] == 2
    one = weights(
        repana.train(out=tmp_path / "one", seed=np.int64(0), **options | {"corpus": (one for one in SOURCES)})
    )
    for other in (tmp_path / "two", repana.train(out=tmp_path / "parts", accumulate=3, **options)):
        # The keys' bias has no true gradient, so Adam moves it by rounding noise.
        for name in (name for name in one if not name.endswith("key.bias")):
            torch.testing.assert_close(weights(other)[name], one[name], rtol=0, atol=2e-4)


def test_a_nan_stops_the_run_and_keeps_the_last_good_checkpoint(text, tmp_path, monkeypatch):
    options = TINY | {"corpus": text["corpus"], "objective": "lm", "out": tmp_path}
    good, loss = (
        {name: one.clone() for name, one in weights(repana.train(steps=3, **options)).items()},
        TokenTask.loss,
    )
    monkeypatch.setattr(TokenTask, "loss", lambda *given: BatchLoss(loss(*given).loss * torch.nan, None))
    with pytest.raises(RepanaError, match=r"NaN or infinite at step 4.*step 3"):
        repana.train(steps=6, **options)
    with pytest.raises(RepanaError, match="differs in: width"):
        repana.train(steps=6, **options | {"width": 8})
    torch.testing.assert_close(weights(tmp_path), good, rtol=0, atol=0)


def test_keys_that_are_reported_as_unused_change_no_weight(text, tmp_path, capsys):
    options = TINY | {"objective": "lm", "corpus": text["corpus"], "steps": 2, "decoder_layers": None}
    plain = repana.train(out=tmp_path / "plain", **options)
    assert "ignores" not in capsys.readouterr().err
    idle = repana.train(out=tmp_path / "idle", **options | {"decoder_layers": 1, "batch_size": 8, "mask_ratio": 0.5})
    assert "lm ignores `decoder_layers`, `batch_size`, `mask_ratio`." in capsys.readouterr().err
    torch.testing.assert_close(weights(idle), weights(plain), rtol=0, atol=0)


def test_unequal_files_and_missing_translations_are_refused(text, tmp_path, capsys):
    given = ["train", *flags(objective="mt", corpus=text["corpus"], out=tmp_path / "out")]
    assert main([*given, "--target", str(support.write(tmp_path / "short", "a\nb\n"))]) != 0
    assert main(given) != 0
    unequal, missing = capsys.readouterr().err.strip().splitlines()
    assert "600" in unequal and "short" in unequal and "--target" in missing and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
)
def test_mixed_precision_learns_what_float32_does(device, text, tmp_path):
    options = TINY | {"corpus": text["corpus"], "objective": "lm", "steps": 10, "dropout": 0, "device": device}
    kinds = ("fp32", "bf16", *["fp16"] * (device == "cuda"))
    full, *mixed = (
        TrainingFolder(repana.train(out=tmp_path / kind, precision=kind, **options)).losses() for kind in kinds
    )
    assert all(0 < abs(one["held_out"] - full["held_out"]).item() < 0.3 for one in mixed)


@pytest.mark.parametrize("beam", [1, 3])
def test_a_trained_model_translates_and_is_scored_as_by_sacrebleu(translator, beam, tmp_path):
    sources = support.sentences(40, 2)
    references = [" ".join(one.split()[1::-1]) for one in sources]
    found = repana.translate(translator, sources, tmp_path / "out.txt", target=references, beam=beam)
    assert sum(map(str.__eq__, found.texts, references)) > 35
    chrf = found.scores.set_index("measure").loc["chrf"]
    assert (
        chrf.value == pytest.approx(sacrebleu.corpus_chrf(found.texts, [references]).score) and chrf.chance < chrf.low
    )
    assert (tmp_path / "out.txt").read_text().splitlines() == found.texts


def test_translate_keeps_lines_aligned_and_refuses_other_models(translator, checkpoint, tmp_path, capsys):
    path = support.write(tmp_path / "in.txt", f"{SOURCES[0]}\n\n{SOURCES[1]}\n{SOURCES[2]}\n")
    assert main(["translate", str(translator), "--corpus", str(path), "--format", "lines"]) == 0
    assert list(map(bool, capsys.readouterr().out.splitlines())) == [True, False, True, True]
    with pytest.raises(RepanaError, match="not an encoder-decoder"):
        repana.translate(checkpoint, path)
    with pytest.raises(RepanaError, match="is an input"):
        repana.translate(translator, path, path, overwrite=True)
