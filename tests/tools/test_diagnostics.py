import numpy as np
import pandas as pd
import pytest
import torch
import transformers as hf

import repana
from repana import RepanaError
from repana.cli import main
from repana.extraction.reruns.text_model import open_text_model
from tests import support

TEXT = support.sentences(400)


def saved(folder, family, auto, kind="wordpiece", change=None):
    model = support.model(family, auto)
    (support.altered(model, change) if change else model).save_pretrained(folder)
    support.tokenizer(kind).save_pretrained(folder)
    return folder


def trained(objective, text, folder, **keys):
    sizes = {"vocabulary": 400, "width": 32, "heads": 2, "layers": 1, "batch_tokens": 600, "steps": 150, "warmup": 10}
    return repana.train(
        objective=objective, corpus=text, out=folder, learning_rate=0.01, dropout=0, pre_norm=True, **sizes | keys
    )


def words(count):
    return [f"{a}{b}x" for a in "bcdfghjk" for b in "aeiou"][:count]


@pytest.mark.parametrize(("family", "auto"), [("bert", hf.AutoModelForMaskedLM), ("gpt2", hf.AutoModelForCausalLM)])
def test_losses_match_the_models_own_loss(family, auto, tmp_path):
    examples = [np.arange(7, 7 + size) for size in (3, 9, 5)]
    with open_text_model(saved(tmp_path, family, auto)) as text_model:
        found = text_model.losses(examples, [np.array([0, 2])] * 3, [np.array([20, 21])] * 3, "")
    logs = [
        auto.from_pretrained(tmp_path)(torch.tensor(one)[None]).logits[0].log_softmax(1).detach() for one in examples
    ]
    assert found == pytest.approx([-float(one[0, 20] + one[2, 21]) for one in logs], rel=1e-4)


def test_a_planted_shortcut_is_found_and_a_model_without_attention_has_none(tmp_path, capsys):
    rng, firsts, seconds, fillers = np.random.default_rng(0), words(8), words(16)[8:], words(36)[16:]
    text = [f"{firsts[n]} {seconds[n]}, " + ", ".join(rng.choice(fillers, 3)) for n in rng.integers(8, size=1500)]
    found = repana.collocations(
        text, tmp_path / "out", model=trained("mlm", text, tmp_path / "mlm", steps=400), sentences=100
    )
    assert set(found.listing["ngram"]) == {f"{a} {b}" for a, b in zip(firsts, seconds, strict=True)}
    assert found.results.query("measure == 'excess_gap'")["low"].min() > 0.3
    assert len(pd.read_csv(tmp_path / "out/collocations.csv")) == 8 and (tmp_path / "out/collocations.png").exists()
    deaf = saved(
        tmp_path / "deaf", "bert", hf.AutoModelForMaskedLM, change=lambda name, one: "value" in name and one.mul_(1e-3)
    )
    corpus = support.write(tmp_path / "text.txt", "\n".join(TEXT))
    assert repana.collocations(corpus, model=deaf, sentences=50).results["value"].abs().max() < 1e-3
    assert main(["collocations", str(corpus), "--top", "2"]) == 0 and "collocations cover" in capsys.readouterr().out
    with pytest.raises(RepanaError, match="holds another diagnosis"):
        repana.collocations(corpus, tmp_path / "out")


def test_related_sentences_share_an_example_only_where_they_are_adjacent(tmp_path):
    rng, topics = np.random.default_rng(0), np.repeat(np.arange(100), 4)
    text = [f"=topic{topic} item{number}" for number, topic in enumerate(topics)]
    ordered = repana.related(text, tmp_path, max_length=8).results.iloc[0]
    assert (ordered["value"], ordered["n"], ordered["chance"]) == (1, 1200, pytest.approx(3 / 399))
    assert pd.read_csv(tmp_path / "related.csv")["text"].str.startswith("'=").all()
    shuffled = repana.related(list(rng.permutation(text)), max_length=8).results.iloc[0]
    assert shuffled["low"] <= shuffled["chance"] <= shuffled["high"] < 0.05


def test_a_model_that_has_learnt_topics_gains_from_a_related_sentence(tmp_path):
    rng, topics = np.random.default_rng(0), np.array(words(40)).reshape(8, 5)
    text = [" ".join(rng.choice(topics[topic], 4)) for topic in np.repeat(rng.integers(8, size=150), 12)]
    model = trained("lm", text, tmp_path / "lm", examples="passages", max_length=10)
    gain = repana.related(text, model=model, sentences=100).results.query("measure == 'context_gain'").iloc[0]
    assert gain["group"] == "all" and gain["low"] > 0.3
    with pytest.raises(RepanaError, match="not a masked language model"):
        repana.collocations(text, model=model)


@pytest.mark.parametrize("arguments", [["collocations"], ["related"], ["collocations", "--score", "x"]])
def test_too_little_text_gives_a_one_line_error(arguments, tmp_path, capsys):
    assert main([*arguments, str(support.write(tmp_path / "a.txt", "One line."))]) == 1
    assert capsys.readouterr().err.splitlines()[-1].startswith("repana: ")
