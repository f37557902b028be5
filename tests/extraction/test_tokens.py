"""Subwords are aligned with the words of the corpus."""

import json

import pytest
import sentencepiece
import transformers as hf

import repana
from repana.corpus.alignment import find_offsets
from tests import support

PHRASE = [("a", "DET"), ("well-known", "ADJ"), ("21st", "NUM"), ("try", "NOUN")]


@pytest.fixture
def capture(tmp_path):
    def run(tagged, tokenizer, model=None, **options):
        corpus = support.write(tmp_path / "a.conllu", support.conllu(tagged))
        return repana.capture(
            model or support.model("bert"), corpus, tmp_path / "store", tokenizer=tokenizer, **options
        )

    return run


@pytest.fixture
def marian(tmp_path):
    """A tokenizer that gives no offsets."""
    text = [*support.sentences(100), "a well-known 21st try"]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(text), model_prefix=tmp_path / "sp", vocab_size=50, character_coverage=1, minloglevel=2
    )
    pieces = sentencepiece.SentencePieceProcessor(str(tmp_path / "sp.model"))
    vocabulary = {pieces.id_to_piece(id): id for id in range(50)} | {"<pad>": 50}
    support.write(tmp_path / "vocab.json", json.dumps(vocabulary))
    return hf.MarianTokenizer(str(tmp_path / "sp.model"), str(tmp_path / "sp.model"), str(tmp_path / "vocab.json"))


def words(store):
    rows = store.tokens.dropna(subset="word").drop_duplicates(["sentence", "word_index"])
    return list(zip(rows["word"], rows["upos"], strict=True))


@pytest.mark.filterwarnings("ignore:Recommended")
@pytest.mark.parametrize("kind", ["wordpiece", "bytes", "unigram", "marian"])
def test_words_match_the_corpus_under_any_tokenizer(capture, request, kind):
    tokenizer = request.getfixturevalue(kind) if kind == "marian" else support.tokenizer(kind)
    store = capture([PHRASE], tokenizer)
    tokens = store.tokens
    assert tokens["token_id"].tolist() == tokenizer("a well-known 21st try").input_ids
    assert words(store) == PHRASE
    assert (tokens["word"].isna() == tokens["special"]).all()
    for word, pieces in tokens.groupby("word")["token"]:
        assert "".join(piece.lstrip("#Ġ▁") for piece in pieces) == word


def test_a_word_with_no_tokens_is_counted_and_shifts_no_tag(capture):
    store = capture([[("red", "ADJ"), ("\u200b", "SYM"), ("fox", "NOUN")]], support.tokenizer())
    assert words(store) == [("red", "ADJ"), ("fox", "NOUN")]
    assert "Left out 1 of 3 words, such as '\\u200b'" in store.notes[-1] and "33% of the words" in store.warnings[0]


@pytest.mark.parametrize(("family", "limit"), [("bert", 32), ("roberta", 31), ("gpt2", 32), ("bart", 32)])
def test_the_length_limit_comes_from_the_model_and_truncation_is_reported(capture, family, limit):
    model = support.model(family, max_position_embeddings=32)
    store = capture([[("fox", "NOUN")] * 100, [("red", "ADJ"), ("saw", "VERB")]], support.tokenizer(), model)
    assert store.tokens.groupby("sentence").size().tolist() == [limit, 4]
    assert store.tokens["token"][limit - 1] == "[SEP]"
    assert words(store)[-2:] == [("red", "ADJ"), ("saw", "VERB")]
    assert store.manifest["notes"] == [f"Cut 1 sentence at the limit of {limit} tokens."]
    assert "lies beyond the length limit" in store.warnings[0]


def test_plain_text_has_words_and_an_unknown_token_is_not_special(tmp_path):
    tokens = repana.capture(
        support.model("bert"), ["(well-known) ж fox."], tmp_path, tokenizer=support.tokenizer()
    ).tokens
    assert tokens.drop_duplicates("word_index")["word"].dropna().tolist() == ["(", "well-known", ")", "ж", "fox", "."]
    assert tokens["token"][tokens["special"]].tolist() == ["[CLS]", "[SEP]"]


@pytest.mark.parametrize(
    ("text", "pieces", "expected"),
    [
        ("The Café", ["the", "caf", "##e"], ["The", "Caf", "é"]),
        ("a жж and b", ["▁a", "▁", "<unk>", "▁and", "▁b"], ["a", "ж", "жж", "and", "b"]),
        ("ﬁne day ж", ["fine</w>", "d@@", "ay", "<unk>"], ["ﬁne", "d", "ay", "ж"]),
    ],
)
def test_offsets_are_found_for_a_tokenizer_without_them(text, pieces, expected):
    assert [text[start:end] for start, end in find_offsets(text, pieces)] == expected


def test_a_sample_is_whole_sentences_from_all_over_the_file(tmp_path):
    texts = list(dict.fromkeys(support.sentences(300)))
    stores = [
        repana.capture(
            support.model("bert"), texts, tmp_path / str(n), tokenizer=support.tokenizer(), max_tokens=500, seed=seed
        )
        for n, seed in enumerate((0, 0, 1))
    ]
    first, again, other = ([texts.index(text) for text in store.sentences["text"]] for store in stores)
    assert first == again != other and first == sorted(first) and first[-1] > 250
    assert 480 < len(stores[0].tokens) <= 500
    assert len(stores[0].tokens) == sum(len(texts[index].split()) + 2 for index in first)


def test_the_users_columns_reach_the_sentence_table(tmp_path):
    records = [
        {"text": "a fox", "id": 1, "mixed": 1, "tags": ["x"]},
        {"text": "=cat", "id": 2, "mixed": "NA", "score": 0.5},
    ]
    corpus = support.write(tmp_path / "a.jsonl", "\n".join(map(json.dumps, records)))
    table = repana.capture(support.model("bert"), corpus, tmp_path / "s", tokenizer=support.tokenizer()).sentences
    assert table[["text", "id", "mixed"]].to_numpy().tolist() == [["a fox", 1, "1"], ["=cat", 2, "NA"]]
    assert (table["tags"][0], table["score"][1]) == ('["x"]', 0.5)
