"""Muon, rotary positions and the masking rate, as options of training."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import repana
from repana import RepanaError
from repana.models import ReferenceConfig, ReferenceTransformer
from repana.training.data.vocabulary import FIRST_ORDINARY_ID
from repana.training.folder import TrainingFolder
from repana.training.objectives.token_targets import IGNORED
from repana.training.objectives.tokens import TokenTask
from repana.training.optimizers import build_optimizer, orthogonalize, set_rates
from repana.training.recipe import Recipe
from tests import support

TINY = {"vocabulary": 300, "width": 16, "heads": 2, "layers": 2, "batch_tokens": 400, "warmup": 5, "device": "cpu"}
TINY |= {"corpus": support.sentences(600)}


@pytest.mark.parametrize("shape", [(3, 8, 20), (2, 20, 8)])
def test_orthogonalizing_keeps_the_singular_vectors_and_evens_out_the_values(shape):
    matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    matrices[0] *= 1000
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    inner = left.mT @ orthogonalize(matrices) @ right.mT
    values = inner.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(inner, values.diag_embed())
    assert values.min() > 0.65 and values.max() < 1.25


def test_muon_makes_the_updates_of_torchs_muon_and_adam():
    torch.manual_seed(0)
    shape = {"vocab_size": 30, "hidden_size": 16, "intermediate_size": 40, "num_attention_heads": 2}
    model = ReferenceTransformer(ReferenceConfig(**shape, num_hidden_layers=2))
    start = {name: weight.detach().clone() for name, weight in model.named_parameters()}
    theirs = {name: weight.clone().requires_grad_() for name, weight in start.items()}
    matrices = [name for name in start if ".blocks." in name and start[name].ndim == 2]
    peers = [
        torch.optim.Muon([theirs[name] for name in matrices], 0.02, weight_decay=0, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam([theirs[name] for name in start if name not in matrices], 0.001, (0.9, 0.98), 1e-9),
    ]
    recipe = Recipe(objective="lm", corpus="", out="", optimizer="muon", learning_rate=0.001, muon_rate=0.02)
    ours = build_optimizer(model, recipe)
    set_rates(ours, recipe, recipe.warmup)
    for _ in range(4):
        for name, weight in model.named_parameters():
            weight.grad = torch.randn_like(weight)
            theirs[name].grad = weight.grad.clone()
        for optimizer in (ours, *peers):
            optimizer.step()
    for name, weight in model.named_parameters():
        tolerance = 0.06 if name in matrices else 1e-3  # torch's Muon rounds to bfloat16
        assert (weight - theirs[name]).norm() < tolerance * (theirs[name] - start[name]).norm(), name


def test_a_step_that_overflows_in_float16_changes_no_weight():
    model = torch.nn.Sequential(torch.nn.Linear(4, 4))
    blocks = torch.nn.ModuleList([model])
    optimizer = build_optimizer(blocks, Recipe(objective="lm", corpus="", out="", optimizer="muon"), "fp16")
    scaler, before = torch.amp.GradScaler("cpu"), model[0].weight.clone()
    for factor, is_skipped in ((torch.inf, True), (1, False)):
        optimizer.zero_grad()
        scaler.scale(model(torch.ones(4)).sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
        assert torch.equal(model[0].weight, before) == is_skipped and model[0].weight.isfinite().all()


def test_a_run_with_all_three_options_resumes_exactly_and_can_be_analysed(tmp_path):
    options = TINY | {"objective": "mlm", "optimizer": "muon", "positions": "rotary", "mask_rate": 0.3}
    repana.train(out=tmp_path / "resumed", steps=10, **options)
    resumed, whole = (repana.train(out=tmp_path / name, steps=30, **options) for name in ("resumed", "whole"))
    torch.testing.assert_close(*(load_file(one / "model.safetensors") for one in (resumed, whole)), rtol=0, atol=0)
    first, last = TrainingFolder(resumed).losses().itertuples()
    assert last.high < first.low
    run = repana.analyze(whole, corpus=support.sentences(200, 1), out=tmp_path / "run", only="attention,influence")
    assert not run.skipped
    with pytest.raises(RepanaError, match="differs in: optimizer"):
        repana.train(out=whole, steps=40, **options | {"optimizer": "adam"})


@pytest.mark.parametrize("masking", ["token", "word", "span"])
def test_the_masking_rate_applies_to_training_and_not_to_the_held_out_loss(masking, tmp_path, monkeypatch):
    counts, loss = {True: [], False: []}, TokenTask.loss

    def counting(task, model, batch):
        ids = batch["input_ids"].where(batch["labels"] == IGNORED, batch["labels"])
        counts[model.training].append([task.count(batch), int((ids >= FIRST_ORDINARY_ID).sum())])
        return loss(task, model, batch)

    monkeypatch.setattr(TokenTask, "loss", counting)
    valid = support.sentences(300, 1)
    repana.train(objective="mlm", out=tmp_path, steps=10, mask_rate=0.4, masking=masking, valid=valid, **TINY)
    rates = {is_training: np.divide(*np.sum(own, axis=0)) for is_training, own in counts.items()}
    assert rates == pytest.approx({True: 0.4, False: 0.15}, abs=0.03)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"muon_rate": 0.01}, "needs optimizer"),
        ({"positions": "rotary", "width": 12}, "a head has 3"),
        ({"positions": "rotary", "init": "model"}, "is determined by"),
        ({"mask_rate": 30}, "out of range"),
    ],
)
def test_options_that_cannot_work_are_refused(keys, message):
    with pytest.raises(RepanaError, match=message):
        Recipe(objective="mlm", corpus="", out="", **keys)
