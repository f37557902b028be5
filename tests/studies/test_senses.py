import numpy as np
import pytest
import torch
import transformers as hf
from tokenizers import Tokenizer, models, pre_tokenizers

import repana
from tests import support
from tests.support import cell


def corpus(path, count, seed=0):
    """A corpus in which each noun occurrence has a random supersense, so that only a planted state can predict it."""
    rng, text = np.random.default_rng(seed), support.conllu_with_senses(support.tagged_sentences(count, seed))
    parts = text.replace("noun.object", "noun.act").split("noun.act")
    return support.write(path, "".join(part + rng.choice(["noun.act", "noun.food"]) for part in parts[:-1]) + parts[-1])


def test_a_planted_sense_is_found_and_the_word_alone_gives_the_baseline(tmp_path):
    def plant(tokens, rng):
        return [support.encode(tokens[column], rng, noise=0.1) for column in ("word", "supersense")]

    store = support.planted_store(tmp_path / "store", corpus(tmp_path / "a.conllu", 500), plant)
    table = support.study("senses", store)[1]
    word, sense = (cell(table, "sense_accuracy", layer, "ambiguous") for layer in (0, 1))
    assert sense.value > 0.99 and word.high < 0.56 and word.chance == pytest.approx(0.5, abs=0.05)
    neighbours = support.study("neighbours", store)[1]
    assert cell(neighbours, "supersense", 1).low > 0.9 > 0.6 > cell(neighbours, "supersense", 0).high
    assert cell(support.study("probes", store)[1], "accuracy", 1, "supersense").value > 0.99


def test_a_probe_is_tested_on_another_corpus_without_learning_from_it(checkpoint, tmp_path, undrawn):
    text = support.conllu_with_senses(support.tagged_sentences(300))
    swapped = text.replace("verb.", "noun.").replace("noun.", "adv.")
    options = {"corpus": support.write(tmp_path / "a.conllu", text), "only": "senses", "layers": "1"}
    for name, content, (low, high) in (("same", text, (0.5, 1)), ("other", swapped, (0, 0))):
        other = support.write(tmp_path / f"{name}.conllu", content)
        row = cell(
            repana.analyze(checkpoint, out=tmp_path / name, test_on=other, **options).results["senses"],
            "sense_accuracy",
            1,
            "test",
        )
        assert low <= row.value <= high and low <= row.chance <= high


@pytest.mark.parametrize("planted", ["sense", "lemma"])
def test_the_embedding_table_is_judged_by_senses_and_not_by_forms_of_one_lemma(planted, tmp_path, undrawn):
    lemmas = [f"{a}{b}{c}t" for a in "bcdfg" for b in "aeiou" for c in "lmnprs"]
    senses = {lemma: 5 + number % 5 for number, lemma in enumerate(lemmas)}
    folder = support.wordnet(tmp_path / "wordnet")
    support.write(
        folder / "index.sense", "".join(f"{word}%1:{sense:02}:00:: 0 1 0\n" for word, sense in senses.items())
    )
    vocabulary = ["?", *lemmas, *(f"{lemma}s" for lemma in lemmas)]
    core = Tokenizer(models.WordLevel({word: number for number, word in enumerate(vocabulary)}, "?"))
    core.pre_tokenizer, model = pre_tokenizers.Whitespace(), support.model("gpt2")
    labels = [senses[lemma] if planted == "sense" else lemma for lemma in lemmas] * 2
    model.wte.weight.data[1:301] = torch.tensor(support.encode(labels, np.random.default_rng(0)))
    options = {"tokenizer": hf.PreTrainedTokenizerFast(tokenizer_object=core), "only": "lexicon", "wordnet": folder}
    row = cell(repana.analyze(model, lemmas, tmp_path / "run", **options).results["lexicon"], "same_supersense", 0)
    assert row.n == 300 and row.chance == pytest.approx(59 / 299)
    assert row.value == 1 if planted == "sense" else row.low < row.chance < row.high


def test_the_report_names_no_best_layer_unless_one_beats_the_baseline(checkpoint, tmp_path):
    corpus = support.write(tmp_path / "a.conllu", support.conllu_with_senses(support.tagged_sentences(300)))
    run = repana.analyze(checkpoint, corpus, tmp_path / "run", only="senses", layers="0,1")
    assert run.results["senses"].groupby("group")["ties_best"].any().all()
    assert "no layer is clearly above chance" in run.report.read_text()  # here the lemma alone decides the sense
