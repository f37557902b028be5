from itertools import islice

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from scipy.special import log_softmax
from sklearn.metrics.pairwise import cosine_similarity

import repana
from repana.corpus.media.molecules import scaffold_of
from repana.training.data.training_data import TrainingData
from repana.training.hardware import open_accelerator
from repana.training.loop import TrainingLoop
from repana.training.objectives.task import BatchLoss
from repana.training.objectives.uniformity import mean_squared_cosine, uniformity_loss
from repana.training.recipe import Recipe
from tests import support

TINY = {"width": 16, "heads": 2, "layers": 1, "pre_norm": True, "batch_size": 16, "warmup": 5, "learning_rate": 1e-2}


@pytest.fixture(scope="module")
def recipes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("domains")
    return {
        "mae": TINY | {"corpus": support.image_folder(folder / "images", 150), "decoder_layers": 1, "dropout": 0.0},
        "property": TINY | {"corpus": support.molecule_table(folder / "m.csv"), "label": "oxygens"},
        "simcse": TINY | {"corpus": support.sentences(500), "init": support.save_checkpoint(folder / "bert")},
    }


@pytest.mark.parametrize("objective", ["mae", "property", "simcse"])
def test_muon_trains_the_blocks_of_every_domain(recipes, objective):
    task = task_of(recipes, objective, optimizer="muon", learning_rate=0, muon_rate=0.01)
    with open_accelerator(task.recipe) as accelerator:
        loop = TrainingLoop(task, accelerator)
        before = {name: weight.clone() for name, weight in loop.model.named_parameters()}
        loop.update(1, next(task.schedule(0)))
    moved = [name for name, weight in loop.model.named_parameters() if not torch.equal(weight, before[name])]
    assert len(moved) >= 6 and all(".blocks." in f".{name}" or ".layer." in name for name in moved)


def task_of(recipes, objective, **changes):
    recipe = Recipe(**{"objective": objective, "out": "unused"} | recipes[objective.partition("-")[0]] | changes)
    return TrainingData(recipe).task(recipe)


@pytest.mark.parametrize("objective", ["mae", "property"])
def test_training_beats_a_guess(objective, recipes, tmp_path):
    repana.train(objective=objective, out=tmp_path, steps=150, norm="bn+ln", **recipes[objective])
    last = pd.read_csv(tmp_path / "losses.csv").iloc[-1]
    assert last["high"] < 0.8 * last["chance"]


@pytest.mark.parametrize(("objective", "norm"), [("mae", "pn"), ("property", "bn+bn"), ("simcse", "bn+ln")])
def test_a_run_in_two_parts_equals_an_uninterrupted_one(objective, norm, recipes, tmp_path):
    options = recipes[objective] | {"objective": objective, "norm": norm, "uniformity": 0.1, "uniformity_on": "both"}
    for out, steps in (("whole", 9), ("parts", 4), ("parts", 9)):
        repana.train(out=tmp_path / out, steps=steps, **options)
    whole, parts = (load_file(tmp_path / out / "model.safetensors") for out in ("whole", "parts"))
    torch.testing.assert_close(whole, parts, rtol=0, atol=0)


def test_the_autoencoder_never_sees_what_it_is_scored_on(recipes):
    task = task_of(recipes, "mae")
    model, batch = task.build_model().eval(), task.batch(np.arange(4), np.random.default_rng(0))
    hidden = (
        torch.ones(4, 16).scatter(1, batch["shown"], 0).view(4, 1, 4, 4).repeat_interleave(2, 2).repeat_interleave(2, 3)
    )
    predicted = model(**batch).patches
    assert hidden.mean() == 0.75 and torch.equal(
        model(batch["pixel_values"] + hidden, batch["shown"]).patches, predicted
    )
    image = torch.nn.functional.fold(predicted.transpose(1, 2), 8, 2, stride=2)
    torch.testing.assert_close(
        task.loss(model, batch).loss / 4, (image - batch["pixel_values"])[hidden.bool()].square().mean()
    )


def test_no_scaffold_is_in_both_splits(recipes):
    train, held_out = TrainingData(Recipe(objective="property", out="unused", **recipes["property"])).parts
    sides = [{scaffold_of(one.text) for one in part.read()} for part in (train, held_out)]
    assert not sides[0] & sides[1] and 0.2 <= held_out.size / (train.size + held_out.size) < 0.22


def test_supervised_simcse_takes_entailments_as_positives_and_contradictions_as_negatives(recipes):
    texts = list(dict.fromkeys(support.sentences(60)))
    rows = [(texts[n], texts[n + 20], "ENTAILMENT") for n in range(12)] + [
        (texts[0], texts[40], "contradiction"),
        (texts[1], texts[41], "neutral"),
    ]
    table = pd.DataFrame(rows, columns=["premise", "hypothesis", "label"])
    task = task_of(recipes, "simcse-supervised", corpus=table, valid=table)
    model = task.build_model().eval()
    with torch.no_grad():
        states = [
            model(**task.tokenizer(texts[n], return_tensors="pt")).last_hidden_state[0, 0]
            for n in (0, 1, 2, 20, 21, 22, 40)
        ]
        found = task.loss(model, task.batch(np.arange(3), None)).loss
    assert float(found) == pytest.approx(
        -np.trace(log_softmax(cosine_similarity(states[:3], states[3:]) / 0.05, 1)), rel=1e-4
    )


def test_batches_resume_anywhere_and_repeat_no_example_within_an_epoch(recipes):
    task = task_of(recipes, "mae")
    steps = list(islice(task.schedule(0), 20))
    assert all(np.array_equal(next(task.schedule(done)), rows) for done, rows in enumerate(steps))
    assert len(set(np.concatenate(steps[: len(task.train) // 16]))) == len(task.train) // 16 * 16


@given(st.integers(2, 12), st.integers(2, 12))
def test_the_uniformity_loss_is_the_mean_squared_cosine_of_distinct_pairs(count, width):
    rows = np.random.default_rng(0).normal(size=(count, width))
    expected = np.square(cosine_similarity(rows))[~np.eye(count, dtype=bool)].mean()
    assert float(mean_squared_cosine(torch.tensor(rows))) == pytest.approx(expected, abs=1e-5)


def test_the_uniformity_loss_separates_cls_from_the_other_tokens():
    states = torch.tensor([[[1.0, 0], [1, 0], [1, 0]], [[2, 0], [0, 1], [9, 9]]])
    scored = BatchLoss(None, states, torch.tensor([[1, 1, 1], [1, 1, 0]]))
    assert [float(uniformity_loss(scored, on, True)) for on in ("cls", "tokens", "both")] == pytest.approx(
        [1, 1 / 3, 4 / 3]
    )


def test_the_uniformity_loss_spreads_the_summary_states(recipes):
    def spread(weight):
        task = task_of(recipes, "mae", uniformity=weight)
        with open_accelerator(task.recipe) as accelerator:
            loop = TrainingLoop(task, accelerator)
            for step, rows in zip(range(1, 41), task.schedule(0), strict=False):
                loop.update(step, rows)
        return repana.measures.uniformity(
            task.loss(loop.model, task.batch(np.arange(100), np.random.default_rng(0))).states[:, 0].detach()
        )

    assert spread(3.0) < spread(0.0) - 0.5


@pytest.mark.parametrize(
    ("objective", "changes", "message"),
    [
        ("mae", {"corpus": ["Text."]}, "holds text, but mae is for images"),
        ("mae", {"image_size": 8, "patch_size": 3}, "equal patches"),
        ("mae", {"objective": "lm"}, "Use objective='mae'"),
        ("mae", {"objective": "lm", "norm": "bn"}, "the future"),
        ("mae", {"norm": "bn+pn"}, "not a valid choice"),
        ("property", {"label": None}, "which column to predict.*oxygens, early"),
        ("simcse", {"init": None}, "`init`, the model to start from, is required"),
        ("simcse", {"objective": "simcse-supervised"}, "no column sentence2"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(objective, changes, message, recipes, tmp_path):
    with pytest.raises(repana.RepanaError, match=message):
        repana.train(**{"objective": objective, "out": tmp_path / "out"} | recipes[objective] | changes)
    assert not list(tmp_path.glob("out/[!.]*"))


def test_a_collapsed_encoder_has_the_chance_loss_and_paraphrases_are_marked_by_one(recipes):
    texts = list(dict.fromkeys(support.sentences(100)))
    table = pd.DataFrame({"sentence1": texts[:45], "sentence2": texts[45:90], "label": [1, 1, 0] * 15})
    task = task_of(recipes, "simcse-supervised", corpus=table, valid=table, steps=1, learning_rate=0.0)
    assert [first for first, *_ in task.train] == table["sentence1"][table["label"] == 1].tolist()
    with open_accelerator(task.recipe) as accelerator:
        loop = TrainingLoop(task, accelerator)
        loop.state.model.encoder.layer[-1].output.LayerNorm.weight.data.zero_()
        list(loop.run())
    assert loop.state.history[-1]["held_out"] == pytest.approx(task.chance, abs=1e-4)


def test_measurements_as_r_and_pandas_write_them_stay_numbers(recipes, tmp_path):
    table = pd.read_csv(recipes["property"]["corpus"], dtype=str).assign(source="ChEMBL")
    table.loc[:1, "oxygens"] = ["NA", "1e-05"]
    table.to_csv(tmp_path / "m.csv", index=False)
    task = task_of(recipes, "property", corpus=tmp_path / "m.csv")
    assert task.head["classes"] is None and len(task.train) + len(task.valid) == len(table) - 1
    table.assign(oxygens=[">10", *table["oxygens"][2:], ">10"]).to_csv(tmp_path / "m.csv", index=False)
    with pytest.raises(repana.RepanaError, match="numbers, and also '>10'"):
        task_of(recipes, "property", corpus=tmp_path / "m.csv", valid=tmp_path / "m.csv")
