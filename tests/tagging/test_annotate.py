"""The real Stanza pipeline and the real supertagger, both trained here on a toy grammar."""

import json
import re
import shutil
import sys
from pathlib import Path

import conllu
import pytest

import repana
from repana import RepanaError
from repana.cli import main
from repana.corpus.load import load_corpus
from repana.tagging import supertagger
from tests import support

TRAINING, HELD_OUT = support.tagged_sentences(1000, seed=1), support.tagged_sentences(500, seed=2)


@pytest.fixture(scope="module")
def stanza_dir(tmp_path_factory):
    from stanza.models import tagger

    folder = tmp_path_factory.mktemp("stanza")
    # Stanza's scorer needs trees, so every word is attached to the first.
    trees = re.sub(
        r"^(\d+)(.*)(\t_){4}$",
        lambda word: f"{word[1]}{word[2]}\t{int(word[1] != '1')}\tdep\t_\t_",
        support.conllu(TRAINING[:300]),
        flags=re.MULTILINE,
    )
    data = support.write(folder / "toy.conllu", trees + "\n")
    settings = (
        "--lang en --shorthand en_toy --save_name tagger.pt --no_pretrain --hidden_dim 32 --num_layers 1 --no_char "
        "--word_emb_dim 16 --transformed_dim 8 --tag_emb_dim 4 --deep_biaff_hidden_dim 16 --dropout 0 --lr 0.02 "
        "--composite_deep_biaff_hidden_dim 4 --batch_size 32 --max_steps 80 --eval_interval 80 --word_dropout 0"
    )
    tagger.main(["--train_file", str(data), "--eval_file", str(data), "--save_dir", str(folder), *settings.split()])
    support.write(folder / "resources.json", json.dumps({"en": {}}))
    return folder


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    folder = tmp_path_factory.mktemp("supertagger")
    train, test = (
        support.write(folder / f"{n}.stagged", support.stagged(part)) for n, part in enumerate((TRAINING, HELD_OUT))
    )
    encoder = support.save_checkpoint(folder / "encoder", hidden_size=48)
    command = list(
        map(str, ["supertagger", "--encoder", encoder, "--train", train, "--test", test, "--out", folder / "tagger"])
    )
    assert main(command) == 0
    return command


@pytest.fixture
def taggers(stanza_dir, training):
    return {"stanza_dir": stanza_dir, "supertagger": training[-1]}


@pytest.fixture
def plain(tmp_path):
    return support.write(tmp_path / "plain.txt", "\n".join(" ".join(word for word, _ in one) for one in HELD_OUT))


def accuracy(corpus, kind, expected):
    pairs = zip(
        (word for one in corpus.read() for word in one.words), (tag for one in HELD_OUT for _, tag in one), strict=True
    )
    hits = [word.tags[kind] == expected(tag) for word, tag in pairs]
    return sum(hits) / len(hits)


@pytest.mark.slow
def test_plain_text_through_annotate_and_analyze(plain, taggers, checkpoint, tmp_path):
    out = tmp_path / "tagged.conllu"
    flags = ["--stanza-dir", taggers["stanza_dir"], "--supertagger", taggers["supertagger"]]
    assert main(list(map(str, ["annotate", plain, "--out", out, *flags]))) == 0
    corpus = load_corpus(out)
    assert accuracy(corpus, "upos", str) > 0.95
    reported = json.loads((Path(taggers["supertagger"]) / "supertagger.json").read_text())["scores"]
    assert accuracy(corpus, "ccg", support.SUPERTAGS.get) == pytest.approx(reported["accuracy"][0])
    assert reported["accuracy"][1] > reported["baseline"][2]

    studies = "neighbours,probes,change"
    run = repana.analyze(checkpoint, out, tmp_path / "a", only=studies, layers="1,2")
    assert {"neighbours_upos", "neighbours_ccg", "probes_upos", "probes_ccg", "change_by_pos"} <= set(run.figures)
    for table in run.results.values():
        assert set(table["labels"].dropna()) == {"model-labelled"}
    assert run.report.read_text().count("(the tags are model-labelled)") == 5
    direct = repana.analyze(checkpoint, plain, tmp_path / "b", only=studies, layers="1,2", annotate=True, **taggers)
    assert all(direct.results[study].equals(run.results[study]) for study in run.results)


def test_the_file_is_conllu_and_keeps_the_text(taggers, tmp_path):
    texts = ['"Don\'t," said\tthe fox...', "# 1 | _ \u200b a\u2028b", "the fox " * 400]
    out = repana.annotate(texts, tmp_path / "a.conllu", **taggers)
    first = conllu.parse(out.read_text())[0]
    assert [word["form"] for word in first] == ['"', "Do", "n't", ",", '"', "said", "the", "fox", "..."]
    assert first.metadata["model_labelled"] == "upos ccg"
    sentences = list(load_corpus(out).read())
    assert [one.text.split() for one in sentences] == [text.split() for text in texts]
    assert (
        "upos" in sentences[2].words[-1].tags and "ccg" not in sentences[2].words[-1].tags
    )  # past the encoder's limit


def test_tags_that_the_corpus_has_are_kept(treebank, training, tmp_path):
    corpus = load_corpus(
        repana.annotate(treebank, tmp_path / "a.conllu", supertagger=training[-1], stanza_dir="unused")
    )
    assert (corpus.tags, corpus.model_labelled) == (("ccg", "upos"), ("ccg",))


def test_the_supertagger_is_trained_once_and_then_found_in_the_cache(training, plain, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(supertagger.Supertagger, "fit", lambda *_: pytest.fail("trained again"))
    assert main(training) == 0 and "most frequent tag" in capsys.readouterr().out
    shutil.copytree(training[-1], tmp_path / "supertagger")
    monkeypatch.setenv("REPANA_CACHE", str(tmp_path))
    assert load_corpus(repana.annotate(plain, tmp_path / "a.conllu", tags="ccg")).tags == ("ccg",)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stanza_dir": "nowhere"}, "resources.json: no such file"),
        ({"supertagger": "nowhere"}, "not a repana supertagger"),
        ({"lang": "de", "tags": "ccg", "supertagger": None}, "no such tagger for 'de'"),
    ],
)
def test_a_missing_tagger_writes_nothing(plain, taggers, tmp_path, options, message):
    with pytest.raises(RepanaError, match=message):
        repana.annotate(plain, tmp_path / "a.conllu", **taggers | options)
    assert list(tmp_path.iterdir()) == [plain]


def test_an_existing_file_is_kept_and_the_input_always(plain):
    with pytest.raises(RepanaError, match="overwrite=True"):
        repana.annotate(["A sentence."], plain)
    with pytest.raises(RepanaError, match="is an input"):
        repana.annotate(plain, plain, overwrite=True)


def test_without_stanza_the_message_names_the_install(plain, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "stanza", None)
    with pytest.raises(RepanaError, match="pip install stanza"):
        repana.annotate(plain, tmp_path / "a.conllu")


def test_without_a_folder_stanza_downloads_and_a_failure_gives_a_one_line_error(plain, tmp_path, monkeypatch):
    def offline(lang, download_method, **_):
        raise ConnectionError(f"{download_method} for {lang}\nand more")

    monkeypatch.setattr("stanza.Pipeline", offline)
    with pytest.raises(RepanaError, match=r"\(reuse_resources for de\).*stanza_dir"):
        repana.annotate(plain, tmp_path / "a.conllu", lang="de")
