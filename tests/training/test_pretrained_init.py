"""Continuing a masked model of transformers, with the options of pretraining design."""

import numpy as np
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

import repana
from repana import RepanaError
from repana.cli import main
from repana.training.data.vocabulary import Spelling, Vocabulary
from repana.training.folder import TrainingFolder
from repana.training.init_checkpoint import load_init_checkpoint
from repana.training.objectives.masking import Masker
from repana.training.objectives.pretraining import PretrainingTask
from repana.training.objectives.token_targets import IGNORED, OBJECTIVES, Noise, make_batch
from repana.training.recipe import Recipe
from tests import support

TEXT = support.sentences(400)
KEYS = {"objective": "mlm", "corpus": TEXT, "batch_tokens": 300, "max_length": 64, "steps": 4, "warmup": 2}
FAMILIES = ("bert", "roberta", "distilbert", "albert", "deberta-v2", "modernbert", "electra", "mpnet")


def tokenizer(kind):
    """Build a small tokenizer whose words have several pieces, and whose special tokens come last."""
    model, trainer, splitter, decoder = {
        "wordpiece": (models.WordPiece, trainers.WordPieceTrainer, pre_tokenizers.BertPreTokenizer, decoders.WordPiece),
        "bytes": (models.BPE, trainers.BpeTrainer, pre_tokenizers.ByteLevel, decoders.ByteLevel),
        "unigram": (models.Unigram, trainers.UnigramTrainer, pre_tokenizers.Metaspace, decoders.Metaspace),
    }[kind]
    backend = Tokenizer(model())
    backend.pre_tokenizer, backend.decoder = splitter(), decoder()
    backend.train_from_iterator(TEXT, trainer(vocab_size=50, show_progress=False))
    backend.add_special_tokens(list(support.SPECIALS.values()))
    ends = [(token, backend.token_to_id(token)) for token in ("[SEP]", "[CLS]")]
    backend.post_processor = processors.BertProcessing(*ends)
    return hf.PreTrainedTokenizerFast(tokenizer_object=backend, model_max_length=512, **support.SPECIALS)


def save(folder, family="bert", **changes):
    support.model(family, hf.AutoModelForMaskedLM, **changes).save_pretrained(folder)
    words = support.tokenizer(model_max_length=512)
    words.backend_tokenizer.decoder = decoders.WordPiece()
    words.backend_tokenizer.enable_padding(length=128)  # as some published tokenizers have it
    words.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return save(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="module")
def wordnet(tmp_path_factory):
    return support.wordnet(tmp_path_factory.mktemp("wordnet"))


@pytest.mark.parametrize("kind", ["wordpiece", "bytes", "unigram"])
def test_whole_words_are_masked_with_any_tokenizer(kind):
    words = tokenizer(kind)
    encoded, noise = words(TEXT), Noise(np.random.default_rng(0), Vocabulary.of(words))
    sentences = [np.array(ids) for ids in encoded["input_ids"]]
    assert Spelling(words).spell(sentences[0])[0].replace("| ", "|") == f"|{TEXT[0]}|"
    shares = {}
    for name, objective in {"token": OBJECTIVES["mlm"], "word": Masker("word", Spelling(words))}.items():
        batch = make_batch(objective, [sentences], noise)
        selected = batch["labels"] != IGNORED
        assert batch["attention_mask"].sum(1).tolist() == [len(ids) for ids in sentences]
        assert not np.isin(batch["labels"], words.all_special_ids).any()
        assert (batch["input_ids"][selected] == words.mask_token_id).float().mean() == pytest.approx(0.8, abs=0.07)
        shares[name] = {
            float(
                selected[row, [place for place, own in enumerate(encoded.word_ids(row)) if own == word]].float().mean()
            )
            for row in range(len(TEXT))
            for word in set(encoded.word_ids(row)) - {None}
        }
    assert shares["word"] == {0, 1} < shares["token"]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_saved_model_gives_the_logits_that_were_trained(family, wordnet, tmp_path):
    """transformers alone is the oracle. It knows neither the supersense table nor the shortcut through the head."""
    keys = {"objective": "mlm", "corpus": "x", "out": "y", "max_length": 64, "senses": "input", "wordnet": wordnet}
    model, words = load_init_checkpoint(Recipe(init=save(tmp_path / "init", family), **keys))
    inputs = words(TEXT[:3], padding=True, return_tensors="pt", return_token_type_ids=False)
    chosen = inputs["input_ids"] % 2 == 1
    before = model.eval()(**inputs, logits_at=chosen).logits
    original = hf.AutoModelForMaskedLM.from_pretrained(tmp_path / "init")
    torch.testing.assert_close(before, original(**inputs).logits[chosen])

    model.senses.allowed[5:20, 3] = 1
    torch.nn.init.normal_(model.senses.weight)
    model.save_pretrained(tmp_path / "saved")
    words.save_pretrained(tmp_path / "saved")
    after = model(**inputs, logits_at=chosen).logits
    assert not torch.allclose(before, after, atol=0.01)
    torch.testing.assert_close(
        after, hf.AutoModelForMaskedLM.from_pretrained(tmp_path / "saved")(**inputs).logits[chosen]
    )
    again = load_init_checkpoint(Recipe(init=tmp_path / "saved", **keys))[0].eval()
    torch.testing.assert_close(again(**inputs, logits_at=chosen).logits, after)


@pytest.mark.parametrize(
    "keys",
    [{"masking": "pmi", "examples": "neighbours", "anchors": TEXT[:50]}, {"senses": "both", "optimizer": "muon"}],
)
def test_an_interrupted_run_equals_an_uninterrupted_one(keys, bert, wordnet, tmp_path):
    keys = KEYS | keys | {"init": bert, "wordnet": wordnet}
    whole = repana.train(out=tmp_path / "whole", **keys)
    repana.train(out=tmp_path / "parts", **keys | {"steps": 2})
    parts = repana.train(out=tmp_path / "parts", **keys)
    first, second, initial = (load_file(folder / "model.safetensors") for folder in (whole, parts, bert))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert first.keys() == initial.keys() and not any(
        first[name].equal(initial[name]) for name in first if "dense" in name
    )
    assert TrainingFolder(whole).record()["recipe"]["learning_rate"] == 5e-5
    assert hf.AutoTokenizer.from_pretrained(whole).model_max_length == 512


def test_a_passage_has_one_summary_token(bert, tmp_path, monkeypatch):
    batches, loss = [], PretrainingTask.loss
    monkeypatch.setattr(PretrainingTask, "loss", lambda *arguments: batches.append(arguments[2]) or loss(*arguments))
    repana.train(out=tmp_path / "out", init=bert, examples="passages", **KEYS)
    counts = np.concatenate([[(ids == 2).sum(1), (ids == 3).sum(1)] for ids in (b["input_ids"] for b in batches)], 1)
    assert (counts[0] == 1).all() and counts[1].mean() > 3


def test_a_pretrained_model_learns_senses_and_can_be_analysed(bert, wordnet, tmp_path):
    text = ["red river the fox", "old likes the fox"] * 100
    keys = KEYS | {"corpus": text, "valid": text, "steps": 120, "learning_rate": 0.01, "dropout": 0, "senses": "both"}
    folder = repana.train(out=tmp_path / "model", init=bert, wordnet=wordnet, **keys)
    found = repana.senses(folder, ["red [MASK] the fox", "old [MASK] the fox"], wordnet=wordnet).listing
    assert list(found["supersense"]) == ["noun.object", "verb.emotion"]
    assert repana.capture(folder, TEXT[:5], tmp_path / "states").num_layers == 4
    with pytest.raises(RepanaError, match="Set senses='both'"):
        repana.train(out=tmp_path / "more", init=folder, **KEYS)
    plain = repana.train(out=folder, init=bert, overwrite=True, **KEYS)
    with pytest.raises(RepanaError, match="predicts no senses"):
        repana.senses(plain, ["red"], wordnet=wordnet)


@pytest.mark.parametrize(
    ("make", "flags", "message"),
    [
        (lambda folder: support.save_checkpoint(folder, "gpt2", "bytes"), [], "is not a masked language model"),
        (lambda folder: support.save_checkpoint(folder, "gpt2"), [], "is not a masked language model"),
        (lambda folder: support.save_checkpoint(folder, "bart"), [], "is not a masked language model"),
        (support.save_checkpoint, [], "its files lack cls.predictions"),
        (lambda folder: save(folder, max_position_embeddings=40), [], "Set --max-length 40"),
        (lambda folder: save(folder, "albert"), ["--senses", "both"], "Set --senses to input or loss"),
    ],
)
def test_an_unsuitable_model_is_refused_before_anything_is_written(make, flags, message, wordnet, tmp_path, capsys):
    corpus, init = support.write(tmp_path / "text.txt", "\n".join(TEXT)), make(tmp_path / "init")
    capsys.readouterr()
    paths = ["--corpus", corpus, "--init", init, "--out", tmp_path / "out", "--wordnet", wordnet]
    assert main(["train", "--objective", "mlm", *map(str, paths), *flags]) != 0
    assert message in " ".join(capsys.readouterr().err.split()) and not (tmp_path / "out").exists()
