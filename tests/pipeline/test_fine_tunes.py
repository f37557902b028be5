import json
import re

import numpy as np
import peft
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

import repana
from repana import RepanaError
from repana.cli import main
from tests import support

TEXTS = support.sentences(300)


@pytest.fixture
def base(tmp_path):
    return support.save_checkpoint(tmp_path / "base")


def train_adapter(base, folder, auto=hf.AutoModelForSequenceClassification, **config):
    model = auto.from_pretrained(base, num_labels=3)
    config = {"task_type": "SEQ_CLS", "r": 2, "target_modules": ["query", "value"], **config}
    adapted = peft.get_peft_model(model, peft.LoraConfig(layers_to_transform=[1, 2], **config))
    batch = support.tokenizer()(TEXTS[:12], padding=True, return_tensors="pt")
    optimizer = torch.optim.Adam([weight for weight in adapted.parameters() if weight.requires_grad], 0.05)
    for _ in range(3):
        adapted(**batch, labels=torch.arange(12) % 3).loss.backward()
        optimizer.step()
    adapted.save_pretrained(folder)
    return adapted.eval()


def test_an_adapter_moves_only_the_layers_that_it_trained(base, tmp_path, capsys):
    adapted = train_adapter(base, tmp_path / "lora")
    corpus = support.write(tmp_path / "text.txt", "\n".join(TEXTS))
    flags = ["--reference", base, "--corpus", corpus, "--out", tmp_path / "run", "--only", "drift"]
    assert main(list(map(str, ["compare", base, tmp_path / "lora", *flags]))) == 0
    run = repana.open_run(tmp_path / "run")
    drift = run.results["drift"].query("measure == 'relative_drift'")
    assert (drift.query("layer < 2")[["value", "low", "high"]] == 0).all().all()
    assert (drift.query("layer >= 2")["low"] > 0).all() and (drift["chance"].max() > drift["value"].max())
    assert "moved most" in capsys.readouterr().out and run.moved["text"][0] in re.sub(
        "<.*?>", "", run.report.read_text()
    )
    ids = support.tokenizer()(TEXTS[0], return_tensors="pt")
    expected = adapted(**ids, output_hidden_states=True).hidden_states[-1][0]
    torch.testing.assert_close(repana.open_store(run.path / "states/2-lora").layer(3)[: len(expected)], expected)


def test_drift_sees_what_cka_does_not_and_finds_the_sentences_that_moved(tmp_path, undrawn):
    texts = [*TEXTS, "Hi Hi Hi"]

    def before(tokens, rng):
        return [support.noise(tokens, rng)] * 2

    def after(tokens, rng):
        states = support.noise(tokens, rng)
        return [3 * states, states * np.where(tokens["sentence"] == len(TEXTS), -1, 1)[:, None]]

    a, b = (support.planted_store(tmp_path / plant.__name__, texts, plant).path for plant in (before, after))
    run = repana.compare({"a": a, "b": b}, reference="a", out=tmp_path / "run", only="drift,similarity", layers="0,1")
    assert support.cell(run.results["similarity"], "cka", 0, other_layer=0).value == pytest.approx(1)
    assert support.cell(run.results["drift"], "relative_drift", 0).value == pytest.approx(2)
    assert support.cell(run.results["drift"], "cosine_drift", 0).value == pytest.approx(0, abs=1e-6)
    assert run.moved[["text", "drift"]].iloc[0].tolist() == ["Hi Hi Hi", pytest.approx(2)]


def test_differences_are_paired(treebank, tmp_path, undrawn):
    model = support.model("bert")
    tuned = support.altered(model, lambda name, weight: weight.add_(0.02 * ("layer.2.output.LayerNorm.bias" in name)))
    options = {"corpus": treebank, "out": tmp_path, "tokenizer": support.tokenizer(), "layers": "2,3"}
    run = repana.compare({"tuned": tuned, "base": model}, reference=model, only="geometry", **options)
    own, base = (support.cell(run.results["geometry"], "mean_cosine", 3, "tokens", model=m) for m in ("tuned", "base"))
    difference = support.cell(run.results["difference"], "mean_cosine", 3, "tokens")
    assert difference.value == pytest.approx(own.value - base.value, abs=1e-6)
    assert 0 < difference.high - difference.low < (own.high - own.low) / 4
    assert (run.results["difference"].query("layer == 2")[["value", "low", "high"]] == 0).all().all()
    assert run.figure("difference_geometry_uniformity").axes[0].get_ylabel().startswith("Δ")


def test_identical_checkpoints_are_flagged(base, tmp_path, undrawn):
    twin = support.save_checkpoint(tmp_path / "twin")
    run = repana.compare(twin, reference=base, corpus=TEXTS, out=tmp_path / "run", only="drift")
    assert "twin and base have identical weights" in run.warnings[0] and run.moved.empty


def test_models_of_other_shapes_have_differences_but_no_drift(base, checkpoint, tmp_path, undrawn):
    run = repana.compare(base, checkpoint, reference=base, corpus=TEXTS, out=tmp_path / "run", only="drift,geometry")
    assert "other tokens" in run.skipped["drift"] and "difference" in run.results


def test_a_reference_can_be_added_to_a_finished_comparison(base, tmp_path, undrawn):
    other = support.save_checkpoint(tmp_path / "other", seed=1)
    options = {"corpus": TEXTS, "out": tmp_path / "run", "only": "change", "layers": "1,2"}
    assert list(repana.compare(base, other, **options).results) == ["change"]
    assert list(repana.compare(base, other, reference=base, **options).results) == ["change", "difference"]
    difference = repana.compare(base, other, reference=other, **options).results["difference"]
    assert set(zip(difference["model"], difference["reference"], strict=True)) == {("base", "other")}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_hidden_layers": 4}, r"lack encoder\.layer\.3\..*random"),
        ({"intermediate_size": 32}, r"encoder\.layer\.0\.\S*dense.*another shape"),
        ({"num_hidden_layers": 2}, r"no place for encoder\.layer\.2\."),
    ],
)
def test_weights_that_do_not_load_are_named(base, tmp_path, change, message):
    support.write(base / "config.json", json.dumps(json.loads((base / "config.json").read_text()) | change))
    with pytest.raises(RepanaError, match=message):
        repana.capture(base, TEXTS, tmp_path / "store")


def test_an_adapter_whose_weights_do_not_load_is_refused(base, tmp_path):
    train_adapter(base, tmp_path / "lora")
    path = tmp_path / "lora/adapter_model.safetensors"
    save_file({name.replace("layer.1.", "layer.7."): one.clone() for name, one in load_file(path).items()}, path)
    with pytest.raises(RepanaError, match=r"layer\.1\..*did not load"):
        repana.capture(tmp_path / "lora", TEXTS, tmp_path / "store")


def test_a_missing_peft_names_its_install_command(base, tmp_path, monkeypatch):
    train_adapter(base, tmp_path / "lora")
    monkeypatch.setattr("repana.checkpoints.adapters.find_spec", lambda name: None)
    with pytest.raises(RepanaError, match="pip install peft"):
        repana.capture(tmp_path / "lora", TEXTS[:1], tmp_path / "store")


def test_an_adapter_of_a_masked_model_finds_the_base_beside_it(tmp_path, monkeypatch):
    for seed, place in enumerate(("project/base", "base")):
        support.save_checkpoint(tmp_path / place, auto=hf.AutoModelForMaskedLM, seed=seed)
    monkeypatch.chdir(tmp_path / "project")
    config = peft.LoraConfig(task_type="FEATURE_EXTRACTION", target_modules=["query"], init_lora_weights=False)
    adapted = peft.get_peft_model(hf.AutoModelForMaskedLM.from_pretrained("base"), config).eval()
    adapted.save_pretrained("adapter")
    monkeypatch.chdir(tmp_path)
    expected = adapted.bert(**support.tokenizer()(TEXTS[0], return_tensors="pt")).last_hidden_state[0]
    torch.testing.assert_close(repana.capture("project/adapter", TEXTS[:1], "store").layer(3), expected)


def test_predictions_gain_a_later_reference_and_notice_another_head(tmp_path, undrawn):
    def save(name, scale):
        model = support.model("llama", hf.AutoModelForCausalLM)
        support.altered(model, lambda key, weight: weight.mul_(scale if "lm_head" in key else 1)).save_pretrained(name)
        return name

    a, b = save(tmp_path / "a", 1), save(tmp_path / "b", 2)
    options = {"corpus": TEXTS[:40], "out": tmp_path / "run", "tokenizer": support.tokenizer("bytes")}
    repana.compare(a, b, only="predictions", **options)
    assert "predictions" in repana.compare(a, b, reference=a, only="drift", **options).results
    run = repana.compare(a, b, reference=a, only="predictions", **options)
    assert support.cell(run.results["predictions"], "kl_divergence", 3, site="final").low > 0
    run = repana.compare(a, save(b, 1), reference=a, only="predictions", **options)
    assert support.cell(run.results["predictions"], "kl_divergence", 3, site="final").value == pytest.approx(
        0, abs=1e-6
    )
