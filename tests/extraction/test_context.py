"""Windows of running text, against the tokenizer's own output on each whole document."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import repana
from repana import RepanaError
from repana.corpus.load import load_corpus
from repana.corpus.running_text import placed_sentences
from repana.extraction.sampling import sample
from repana.extraction.tokenization import context_windows
from repana.extraction.tokenization.encoder import Encoder
from tests import support


def windows_of(corpus, tokenizer, context):
    encoder = Encoder(tokenizer, None, None)
    windows = list(sample(load_corpus(corpus), encoder, 0, 0, context).read())
    return [[token.id for token in encoded.tokens] for encoded in encoder.read(windows)]


@pytest.mark.parametrize("buffer", [250, 1 << 17])
@pytest.mark.parametrize("kind", ["wordpiece", "bytes"])
def test_windows_are_consecutive_pieces_of_the_documents_tokens(kind, buffer, monkeypatch):
    monkeypatch.setattr(context_windows, "_BUFFER_CHARACTERS", buffer)
    monkeypatch.setattr(context_windows, "_BUFFER_CHARACTERS_PER_TOKEN", 0)
    texts, tokenizer = [f"{text} well-known Voyage." for text in support.sentences(40)], support.tokenizer(kind)
    ids = tokenizer(" ".join(texts), add_special_tokens=False)["input_ids"]
    opening, closing = ([2], [3]) if kind == "wordpiece" else ([], [])
    room = 16 - len(opening + closing)
    assert windows_of(texts, tokenizer, 16) == [
        opening + ids[start : start + room] + closing for start in range(0, len(ids), room)
    ]


@settings(max_examples=25)
@given(
    st.lists(st.text("ab é語.", min_size=1, max_size=30).filter(str.strip), min_size=1, max_size=9), st.integers(4, 12)
)
def test_no_token_is_lost_or_repeated_and_no_window_is_too_long(texts, context):
    tokenizer = support.tokenizer("bytes")
    windows = windows_of(texts, tokenizer, context)
    joined = " ".join(sentence.text for sentence in load_corpus(texts).read())
    assert np.concatenate(windows).tolist() == tokenizer(joined)["input_ids"] and max(map(len, windows)) <= context


FILES = {
    "a.conllu": "# newdoc id = a\n{w}\n{w}\n# newdoc\n{w}".format(w=support.conllu([[("fox", "NOUN")]])),
    "a.conll": "-DOCSTART- O\n\nAnn B-PER\nran O\n\nit O\nran O\n\n-DOCSTART- O\n\nBo B-PER\nran O\n",
    "wiki.txt": " \n = A = \n \n One . \n \n = = Part = = \n \n Two . \n \n = B = \n \n Three . \n",
    "named.csv": "text,document\nthe red fox,a\nthe old cat,a\nthe old dog,b\n",
}


@pytest.mark.parametrize("name", FILES)
def test_each_format_says_where_its_documents_start(name, tmp_path):
    corpus = load_corpus(support.write(tmp_path / name, FILES[name]))
    assert np.diff([placed.document for placed in placed_sentences(corpus)]).tolist() == [0, 1]


def test_tags_survive_and_states_are_those_of_the_window(tmp_path):
    documents = [support.tagged_sentences(count, seed=count) for count in (9, 1, 5)]
    path = support.write(tmp_path / "a.conllu", "\n".join(f"# newdoc\n{support.conllu(own)}" for own in documents))
    model = support.model("bert")
    store = repana.capture(model, path, tmp_path / "store", tokenizer=support.tokenizer(), context=12)
    words = store.tokens[~store.tokens["special"]]
    assert list(zip(words["word"], words["upos"], strict=True)) == [w for own in documents for one in own for w in one]
    sizes = [sum(map(len, own)) for own in documents]
    assert words.groupby("sentence").size().tolist() == [min(10, n - at) for n in sizes for at in range(0, n, 10)]
    second = store.tokens["sentence"] == 1
    expected = model(torch.tensor([store.tokens["token_id"][second].tolist()]))[0][0].detach()
    np.testing.assert_allclose(store.layer("final")[second.to_numpy(copy=True)], expected, atol=1e-5)


def test_a_prefix_opens_every_window_and_counts_towards_its_length(tmp_path):
    options = {"tokenizer": support.tokenizer("bytes"), "context": 16, "prefix": "the fox: "}
    tokens = repana.capture(support.model("gpt2"), support.sentences(20), tmp_path, **options).tokens
    assert set(tokens.groupby("sentence").size()[:-1]) == {16}
    assert tokens[tokens["special"]].groupby("sentence")["token"].sum().unique().tolist() == ["theĠfox:"]


def test_a_probe_cannot_recognise_a_label_from_other_windows_of_its_document(tmp_path, undrawn):
    rng, words = np.random.default_rng(0), sorted({word for own in support.LEXICON.values() for word in own})
    texts = [" ".join(rng.choice(rng.choice(words, 3, replace=False), 150)) for _ in range(24)]
    table = pd.DataFrame({"text": texts, "label": rng.permutation(24) % 2})
    options = {"tokenizer": support.tokenizer(), "context": 18, "only": "probes", "label": "label", "layers": "0"}
    rows = repana.analyze(support.model("bert"), table, tmp_path, **options).results["probes"]
    assert (rows["low"] < rows["chance"]).all()


def test_rows_of_a_table_are_documents_and_keep_their_labels(tmp_path):
    table = pd.DataFrame({"text": [" ".join(support.sentences(3, seed)) for seed in (0, 1)], "genre": ["a", "b"]})
    store = repana.capture(support.model("gpt2"), table, tmp_path, tokenizer=support.tokenizer("bytes"), context=8)
    assert store.sentences.groupby("genre")["text"].sum().tolist() == table["text"].tolist()
    assert "Each row of the table is one document" in " ".join(store.notes)


def test_models_share_the_windows_and_results_come_by_position(tmp_path, checkpoint, treebank, undrawn):
    bert = support.save_checkpoint(tmp_path / "bert")
    options = {"corpus": treebank, "out": tmp_path / "run", "context": 32, "max_tokens": 3200, "group_by": "position"}
    run = repana.compare(checkpoint, bert, only="geometry", layers="1", **options)
    first, second = (repana.open_store(tmp_path / "run" / "states" / name) for name in ("1-tiny-gpt", "2-bert"))
    assert first.sentences["text"].equals(second.sentences["text"]) and len(first.sentences) == 100
    bands = run.results["geometry"].query("grouping == 'position' and model == 'tiny-gpt'")["group"].unique()
    assert list(bands) == ["position 0", "position 1", *(f"positions {n}–{2 * n - 1}" for n in (2, 4, 8, 16))]
    assert "groups of windows" in run.plots("geometry")[0].chart.caption

    (tmp_path / "run" / "states" / "2-bert" / "shard-00000.safetensors").unlink()  # only the second model loads now
    repana.compare(checkpoint, bert, only="geometry", layers="1", **options)
    assert repana.open_store(second.path).tokens.equals(second.tokens)
    with pytest.raises(RepanaError, match="overwrite"):
        repana.compare(checkpoint, bert, only="geometry", layers="1", **options | {"context": 16})


@pytest.mark.parametrize(
    ("corpus", "options", "message"),
    [
        (["the fox"], {"context": 5000}, "allows 512 tokens"),
        (support.sentences(9), {"context": 40, "max_tokens": 3}, "too few for a window"),
        ([{"messages": [{"role": "user", "content": "a"}]}], {"context": 8}, "holds conversations"),
    ],
)
def test_what_cannot_be_cut_is_refused(tmp_path, corpus, options, message):
    with pytest.raises(RepanaError, match=message):
        repana.capture(support.model("bert"), corpus, tmp_path, tokenizer=support.tokenizer(), **options)
