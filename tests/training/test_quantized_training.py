import json
import shutil

import numpy as np
import pandas as pd
import pytest
import sacrebleu
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

import repana
from repana.cli import main
from repana.training.generation.mbr import pairwise_chrf, select_by_consensus
from repana.training.recipe import Recipe
from tests import support

TINY = {
    "objective": "mt",
    "vocabulary": 300,
    "width": 16,
    "heads": 2,
    "layers": 1,
    "decoder_layers": 1,
    "steps": 10,
    "batch_tokens": 200,
}


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    lines = "".join(f"{text}\t{text.upper()}\n" for text in support.sentences(600))
    return TINY | {"corpus": support.write(tmp_path_factory.mktemp("pairs") / "pairs.tsv", lines)}


@pytest.fixture(scope="module")
def trained(options, tmp_path_factory):
    return repana.train(variant="BMT-6", out=tmp_path_factory.mktemp("bmt") / "model", keep_every=2, **options)


def weights(folder):
    return load_file(folder / "model.safetensors")


def test_each_stage_has_its_own_cosine_schedule():
    recipe = Recipe(**TINY | {"steps": 1000}, variant="bmt-1", corpus="x", out="y", learning_rate=1.0)
    assert [recipe.stage(step) for step in (1, 200, 201, 600, 601, 1000)] == [1, 1, 2, 2, 3, 3]
    assert [recipe.rate(step) for step in (1, 101, 200, 201, 401, 600, 601, 1000)] == pytest.approx(
        [0.02, 0.5, 0, 1, 0.5, 0, 1, 0], abs=1e-3
    )


def test_a_shared_float_stage_gives_the_weights_of_an_uninterrupted_run(trained, options, tmp_path):
    shared = options | {"float_stage": tmp_path / "float"}
    teacher = repana.train(variant="float", out=tmp_path / "teacher", **shared)
    began = (tmp_path / "float/state.safetensors").stat().st_mtime_ns
    torch.testing.assert_close(
        weights(repana.train(variant="bmt-6", out=tmp_path / "a", **shared)), weights(trained), rtol=0, atol=0
    )
    distilled = repana.train(variant="bmt-6", out=tmp_path / "b", teacher=teacher, **shared)
    assert not torch.equal(*(weights(one)["lm_head.weight"] for one in (distilled, trained)))
    assert (tmp_path / "float/state.safetensors").stat().st_mtime_ns == began
    assert [json.loads((trained / f"checkpoint-{step}/config.json").read_text())["stage"] for step in (2, 6, 8)] == [
        1,
        2,
        3,
    ]
    with pytest.raises(repana.RepanaError, match=r"differs in: scheme\. Choose another `float_stage`"):
        repana.train(variant="bmt-6", shortcut=False, out=tmp_path / "c", **shared)
    with pytest.raises(repana.RepanaError, match="has a different vocabulary"):
        repana.train(variant="bmt-1", out=distilled, teacher=teacher, overwrite=True, **options | {"vocabulary": 280})
    with pytest.raises(repana.RepanaError, match="stage 1 of 3"):
        repana.train(variant="bmt-1", out=distilled, teacher=tmp_path / "float", overwrite=True, **shared)
    (teacher / "state.safetensors").unlink()
    assert weights(repana.train(variant="bmt-6", out=distilled, teacher=teacher, **shared))


def test_a_remedy_changes_only_the_quantized_projections_and_shares_their_float_stage(options, tmp_path):
    for remedy in ("none", "scale"):
        found = weights(
            repana.train(
                variant="bmt-2", remedy=remedy, out=tmp_path / remedy, float_stage=tmp_path / "float", **options
            )
        )
        assert any("query_norm" in name for name in found) and not any("contract_norm" in name for name in found)


def test_export_translate_and_analyze_run_in_a_row_with_the_same_outputs(trained, options, tmp_path, capsys, undrawn):
    packed, texts = tmp_path / "packed", support.sentences(30, seed=1)
    assert main(["export", str(trained), "--out", str(packed)]) == 0 and "16.00" in capsys.readouterr().out
    made = repana.export(trained, packed)
    assert made.matrix_bytes == (3 * 4 * 16 * 16 + 2 * 2 * 16 * 64) // 8
    assert (
        made.file_bytes
        == (packed / "model.safetensors").stat().st_size
        < (trained / "model.safetensors").stat().st_size
    )
    for search in ({"beam": 2}, {"mbr": 3}):
        assert (
            repana.translate(packed, texts[:4], **search).texts == repana.translate(trained, texts[:4], **search).texts
        )
    tables = [
        repana.analyze(f"m={one}", texts, tmp_path / f"run-{one.name}", only="variance,geometry").results
        for one in (packed, trained)
    ]
    for study in ("variance", "geometry"):
        pd.testing.assert_frame_equal(tables[0][study], tables[1][study])


def test_what_cannot_be_packed_is_refused(trained, checkpoint, tmp_path):
    for source, out, message in (
        (checkpoint, tmp_path / "a", "no weights to pack"),
        (trained / "checkpoint-2", tmp_path / "a", "stage 1 of 3"),
        (trained, trained, "would be lost"),
        (trained, trained / "checkpoint-4", "would be lost"),
    ):
        with pytest.raises(repana.RepanaError, match=message):
            repana.export(source, out, overwrite=True)
    assert not (tmp_path / "a").exists()


def test_an_unfinished_third_stage_is_not_exported(trained, tmp_path):
    stopped = shutil.copytree(trained, tmp_path / "stopped")
    record = json.loads((stopped / "training.json").read_text())
    (stopped / "training.json").write_text(json.dumps(record | {"step": record["step"] - 1}))
    with pytest.raises(repana.RepanaError, match="before the end of stage 3"):
        repana.export(stopped, tmp_path / "packed")
    assert not (tmp_path / "packed").exists()


def test_nan_is_not_exported(trained, tmp_path):
    model = repana.load_model(broken := shutil.copytree(trained, tmp_path / "broken"))
    next(model.parameters()).data.fill_(torch.nan)
    model.save_pretrained(broken)
    with pytest.raises(repana.RepanaError, match="NaN"):
        repana.export(broken, tmp_path / "packed")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"bits": 4}, "`bits`: changes a variant"),
        ({"variant": "bmt-1", "bits": 3}, "1, 2, 4, 8"),
        ({"variant": "bmt-1", "objective": "lm"}, "Use objective='mt'"),
        ({"variant": "bmt-1", "binary_weights": "qk"}, "not a part of a block"),
        ({"variant": "bmt-1", "stages": "1:1"}, "like 2:4:4"),
        ({"variant": "bmt-1", "steps": 2}, "into three"),
    ],
)
def test_an_invalid_quantization_switch_is_named(keys, message):
    with pytest.raises(repana.RepanaError, match=message):
        Recipe(**TINY | keys, corpus="x", out="y")


@given(st.lists(st.text("ab c", max_size=12), min_size=2, max_size=4))
def test_the_mbr_utility_matches_sacrebleus_chrf(texts):
    expected = [[sacrebleu.sentence_chrf(mine, [theirs]).score for theirs in texts] for mine in texts]
    np.testing.assert_allclose(pairwise_chrf(texts), expected, atol=1e-9)


def test_mbr_takes_the_consensus():
    assert select_by_consensus(["zzz", "the old dog", "the red fox", "a red fox", "the red cat"]) == "the red fox"


def test_mbr_is_seeded_flags_its_utility_and_scores_by_length(trained, capsys):
    texts = [" ".join(text.split()[: 1 + place % 2]) for place, text in enumerate(support.sentences(12))]
    first, again, other = (
        repana.translate(trained, texts, target=texts, mbr=2, seed=seed, by_length=True) for seed in (0, 0, 1)
    )
    assert first.texts == again.texts != other.texts and "chrF" in first.notes[-1]
    bands = first.by_length.query("measure == 'chrf'")
    short = [place for place, text in enumerate(texts) if len(text.split()) <= bands["most_words"].iloc[0]]
    assert bands["n"].sum() == 12 and len(bands) > 1
    assert bands["value"].iloc[0] == pytest.approx(
        sacrebleu.corpus_chrf([first.texts[n] for n in short], [[texts[n] for n in short]]).score
    )
