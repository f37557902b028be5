from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn.metrics.pairwise import cosine_similarity

import repana
from repana import RepanaError
from repana.cli import main
from repana.corpus.wordnet import load_lexicon
from repana.extraction.batching import Examples
from repana.models.senses import sense_losses
from repana.training.data.example_design import ExampleDesign, passages
from repana.training.data.retrieval import Neighbours, find_related, tfidf
from repana.training.data.vocabulary import MASK, PAD, Spelling, Vocabulary, learn_tokenizer
from repana.training.objectives.masking import Masker
from repana.training.objectives.token_targets import IGNORED, Noise, make_batch
from repana.training.recipe import Recipe
from repana.training.recipe_file import build_recipe
from tests import support

TINY = {"vocabulary": 300, "width": 16, "heads": 2, "layers": 1, "batch_tokens": 300, "max_length": 64, "steps": 4}
TEXT = support.sentences(400)


@pytest.fixture(scope="module")
def tokenizer():
    return learn_tokenizer(TEXT, 280, 64, masks=True)


@pytest.fixture(scope="module")
def wordnet(tmp_path_factory):
    return support.wordnet(tmp_path_factory.mktemp("wordnet"))


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return repana.train(objective="mlm", corpus=TEXT, out=tmp_path_factory.mktemp("base"), **TINY)


def masked(tokenizer, texts, *arguments, **options):
    """Return a masked batch, and for each text the fraction of each word's tokens that is selected and masked."""
    encoded = tokenizer(texts)
    masker = Masker(*arguments, spelling=Spelling(tokenizer), **options)
    noise = Noise(np.random.default_rng(0), Vocabulary.of(tokenizer))
    batch = make_batch(masker, [[np.array(ids) for ids in encoded["input_ids"]]], noise)
    marks, shares = torch.stack([batch["labels"] != IGNORED, batch["input_ids"] == MASK]).float(), []
    for row in range(len(texts)):
        words = np.array([-1 if word is None else word for word in encoded.word_ids(row)])
        shares.append(
            [marks[:, row, np.flatnonzero(words == word)].mean(1).tolist() for word in range(words.max() + 1)]
        )
    return batch, shares


def weights(folder):
    return load_file(folder / "model.safetensors")


def test_tokens_spell_their_text_even_inside_a_character(tokenizer):
    encoded = tokenizer("naïve 猫 fox")
    text, ends = Spelling(tokenizer).spell(np.array(encoded["input_ids"]))
    assert text == " naïve 猫 fox|" and list(ends).count(8) == 3


@pytest.mark.parametrize("scheme", ["word", "span", "pmi"])
def test_units_are_masked_replaced_or_kept_whole_within_the_budget(tokenizer, scheme):
    batch, shares = masked(tokenizer, TEXT * 4, scheme, collocations={"the red", "red fox"} if scheme == "pmi" else ())
    words = np.concatenate(shares)
    assert set(words.ravel()) == {0, 1} and words[:, 1].sum() / words[:, 0].sum() == pytest.approx(0.8, abs=0.05)
    ordinary = int(batch["attention_mask"].sum()) - 4 * len(TEXT)
    assert int((batch["labels"] != IGNORED).sum()) == pytest.approx(0.15 * ordinary, abs=1)
    assert not (batch["labels"][batch["input_ids"] == PAD] != IGNORED).any()
    followed = np.concatenate([np.array(one)[1:, 0][np.array(one)[:-1, 0] == 1] for one in shares]).mean()
    assert followed > 0.6 if scheme == "span" else followed < 0.25


def test_one_of_two_overlapping_collocations_is_a_unit(tokenizer):
    _, shares = masked(tokenizer, ["the red fox"] * 3000, "pmi", collocations={"the red", "red fox"})
    patterns = Counter(tuple(int(selected) for selected, _ in one) for one in shares)
    assert not patterns[0, 1, 0] and not patterns[1, 0, 1]
    assert patterns[1, 1, 0] == pytest.approx(patterns[0, 1, 1], rel=0.3)


def test_masking_by_senses_favours_words_with_one_sense(tokenizer, wordnet):
    texts = ["the stone near a river saw every old watch"] * 1000
    batch, shares = masked(tokenizer, texts, "senses", lexicon=load_lexicon(wordnet))
    selected, hidden = np.array(shares).mean(0).T
    assert selected[4] > 2 * selected[1] and hidden.sum() / selected.sum() == pytest.approx(0.9, abs=0.03)
    assert set(batch["senses"].unique().tolist()) == {0, 1 << 17, 1 << 17 | 1 << 27, 1 << 6 | 1 << 39}
    assert (batch["labels"][batch["senses"] != 0] != IGNORED).all()


def test_the_sense_losses():
    allowed = torch.arange(45)[None] < 3
    assert [float(loss) for loss in sense_losses(torch.zeros(1, 45), allowed)] == pytest.approx(
        [2.7081, 3.8067], abs=1e-4
    )
    torch.manual_seed(0)
    allowed = (torch.rand(200, 45) < 0.1) | allowed.roll(5) & (torch.arange(45) == 5)
    outside, uneven = sense_losses(3 * torch.randn(200, 45), allowed)
    assert (uneven >= outside + allowed.sum(1).log() - 1e-5).all()


def test_neighbours_exclude_duplicates_and_nearby_sentences():
    pool = [f"{text} w{number % 37} v{number % 11}" for number, text in enumerate(TEXT[:150])]
    pool += [pool[0].upper(), pool[20]]
    found, cosines = find_related(pool[:30], pool, 4), cosine_similarity(tfidf(pool)[0])
    for anchor in range(30):
        twins = [anchor, *{0: [150], 20: [151]}.get(anchor, [])]
        allowed = [row for row in range(150) if all(abs(row - twin) > 5 for twin in twins)]
        assert found.cosines[anchor] == pytest.approx(np.sort(cosines[anchor, allowed])[::-1][:4], abs=1e-6)
        assert set(found.rows[anchor]) <= set(allowed)


def test_the_four_designs_differ_only_as_they_should():
    """Every token of a sentence is its number, and anchor a has the neighbours 4a to 4a + 3."""
    lengths = np.random.default_rng(0).integers(3, 9, 200)
    sentences = Examples.of(np.repeat(np.arange(200), lengths), np.repeat(np.arange(200), lengths))
    anchors = Examples.of(np.repeat(1000 + np.arange(50), 4), np.repeat(np.arange(50), 4))
    related, seen = Neighbours(np.arange(200).reshape(50, 4), np.ones((50, 4))), {}
    for kind in ("neighbours", "neighbours-apart", "random", "random-apart"):
        recipe = Recipe(
            objective="lm", corpus="", out="", examples=kind, anchor_share=1, max_length=40, batch_tokens=200
        )
        design = ExampleDesign.of(recipe, sentences, anchors, related)
        steps = [design.take(rows) for rows in islice(design.schedule(0), 20)]
        seen[kind] = [sorted(np.concatenate(step)) for step in steps]
        assert sum(map(len, seen[kind])) == pytest.approx(20 * 200, abs=40)
        assert np.mean([len(one) for step in steps for one in step]) == pytest.approx(26, abs=1)
        groups = [[n - 1000 if n >= 1000 else n // 4 for n in set(one.tolist())] for step in steps[:5] for one in step]
        mixed = np.mean([len(set(own)) / len(own) for own in groups])
        assert mixed == pytest.approx(
            {"neighbours": 0.2, "neighbours-apart": 1}.get(kind, 0.96), abs=0.04 * ("random" in kind) + 1e-9
        )
        assert np.array_equal(next(design.schedule(7)), list(islice(design.schedule(0), 8))[7])
    assert seen["neighbours"] == seen["neighbours-apart"] != seen["random"] == seen["random-apart"]
    joined = passages(sentences, 20)
    assert np.array_equal(np.concatenate(joined.take(range(len(joined.lengths)))), sentences.ids)
    assert 12 < joined.lengths[:-1].min() <= joined.lengths.max() <= 20


def test_factored_embeddings_have_their_rank_and_leave_the_other_weights_paired(tmp_path):
    options = {k: v for k, v in TINY.items() if k != "width"} | {"objective": "lm", "corpus": TEXT, "learning_rate": 0}
    whole, low = (
        repana.train(out=tmp_path / str(rank), params=3100, embedding_rank=rank, **options) for rank in (None, 4)
    )
    shape = repana.advise(low).model
    assert (shape.width, shape.rank, repana.advise(whole).model.rank) == (16, 4, 16)
    assert {name for name, one in weights(whole).items() if not torch.equal(one, weights(low)[name])} == {
        "encoder.embed_tokens.weight"
    }
    assert repana.capture(low, TEXT[:5], tmp_path / "states").layer(0).shape[1] == 16


@pytest.mark.parametrize(
    "keys",
    [{"masking": "pmi", "examples": "neighbours", "anchors": TEXT[:50]}, {"senses": "both", "examples": "passages"}],
)
def test_an_interrupted_run_equals_an_uninterrupted_one(keys, wordnet, tmp_path):
    keys = TINY | keys | {"objective": "mlm", "corpus": TEXT, "wordnet": wordnet}
    whole = repana.train(out=tmp_path / "whole", **keys)
    repana.train(out=tmp_path / "parts", **keys | {"steps": 2})
    torch.testing.assert_close(weights(repana.train(out=tmp_path / "parts", **keys)), weights(whole), rtol=0, atol=0)


def test_training_continues_from_a_model_with_neighbours_from_an_encoder(base, checkpoint, tmp_path):
    keys = {"objective": "mlm", "corpus": TEXT, "init": base, "steps": 1, "learning_rate": 0}
    again = repana.train(out=tmp_path / "again", examples="random-apart", retriever=checkpoint, **keys)
    torch.testing.assert_close(weights(again), weights(base))
    with pytest.raises(RepanaError, match="was not trained by repana with objective='lm'"):
        repana.train(out=tmp_path / "lm", **keys | {"objective": "lm"})
    assert not (tmp_path / "lm").exists()


def test_a_sense_model_learns_senses_and_its_input_does_not_reveal_a_masked_word(wordnet, tmp_path, capsys):
    text = [f"{start} {word} {number}" for number in range(200) for start, word in (("red", "river"), ("old", "likes"))]
    keys = TINY | {"steps": 80, "warmup": 5, "learning_rate": 0.01, "dropout": 0, "senses": "both", "wordnet": wordnet}
    folder = repana.train(objective="mlm", corpus=text, out=tmp_path / "model", **keys)
    table = repana.load_model(folder).encoder.senses
    assert not table.allowed[MASK].any() and table.allowed[:, 17].sum() == table.allowed[:, 37].sum() == 1
    found = repana.senses(folder, ["red <mask> 7", "old <mask> 7", "The stone"], wordnet=wordnet).listing
    assert list(found["supersense"][:2]) == ["noun.object", "verb.emotion"] and list(found["allowed"]) == [45, 45, 2]
    bare, spaced = (repana.senses(folder, [text], wordnet=wordnet).listing for text in ("red<mask>7", "red <mask> 7"))
    assert bare["probability"][0] == spaced["probability"][0]
    assert "were truncated" in repana.senses(folder, ["red " * 99], wordnet=wordnet).notes[-1]
    gold = support.write(
        tmp_path / "gold.conllu", support.conllu_with_senses([[("river", "NOUN"), ("likes", "VERB")]] * 30)
    )
    assert main(["senses", str(folder), "--corpus", str(gold), "--wordnet", str(wordnet)]) == 0
    assert "0.5 (0.5 to 0.5) of the words" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"objective": "lm", "masking": "span"}, "`masking`: needs objective='mlm'"),
        ({"objective": "mt", "examples": "passages"}, "`examples`: needs the objective lm or mlm"),
        ({"neighbours": 3}, "Add examples='neighbours'"),
        ({"embedding_rank": 999}, "above the width"),
        ({"senses": "loss", "masking": "token"}, "part of a word"),
        ({"init": "x", "layers": 2}, "`layers`: is determined by the `init` model"),
        ({"params": 1e6, "width": 64}, "Remove one"),
    ],
)
def test_keys_that_would_do_nothing_are_refused(keys, message):
    with pytest.raises(RepanaError, match=message):
        build_recipe(None, {"objective": "mlm", "corpus": "x", "out": "y"} | keys)


def test_the_cross_entropy_matches_torch():
    from repana.training.objectives.cross_entropy import cross_entropy

    logits, labels = torch.randn(9, 7, dtype=torch.float64, requires_grad=True), torch.arange(9) % 7
    ours, theirs = cross_entropy(logits, labels), torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
    torch.testing.assert_close(*((loss, torch.autograd.grad(3 * loss, logits)) for loss in (ours, theirs)))
