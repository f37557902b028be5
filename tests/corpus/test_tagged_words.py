"""CoNLL column files, words joined to their tags, and the alignment of tokens with words."""

import pytest

from repana import RepanaError
from repana.corpus.alignment import NO_WORD, align, find_offsets
from repana.corpus.load import load_corpus
from repana.corpus.readers import prose, textfile
from repana.corpus.sentence import Word
from repana.corpus.words import split_words
from tests.support import write

ROWS = [
    [("Mara", "NNP", "B-NP", "B-PER"), ("likes", "VBZ", "B-VP", "O"), ("#oslo", "NN", "B-NP", "B-LOC")],
    [("It", "PRP", "B-NP", "O"), ("rains", "VBZ", "B-VP", "O"), (".", ".", "O", "O")],
]
TEXTS = ["Mara likes #oslo", "It rains."]


def columns(layout, start=""):
    blocks = ("".join(layout.format(*row, n=n) + "\n" for n, row in enumerate(rows, start=1)) for rows in ROWS)
    return start + "\n".join(blocks)


def tags(corpus, name):
    return [word.tags.get(name) for sentence in corpus.read() for word in sentence.words]


@pytest.mark.parametrize(
    ("name", "content", "labels"),
    [
        ("a.txt", columns("{0} {1} {2} {3}", "-DOCSTART- -X- O O\n\n"), {"xpos": 1, "chunk": 2, "ner": 3}),
        ("a.conll", columns("{0}\t{3}"), {"ner": 3}),
        ("train", columns("{0} {1}", "# id = 1\n"), {"xpos": 1}),
        ("a.tsv", columns("{n}\t{0}\t{3}\t{3}", "#\ta source\n"), {"ner": 3, "column_4": 3}),
        ("a.txt", columns("doc  0  {n}  {0}  {1}"), {"xpos": 1}),
        ("a.tsv", columns("{0}\t{3}", "token\tlabel\n"), {"label": 3}),
        *(
            ("a.txt", "\n".join(" ".join(row[0] + mark + row[1] for row in rows) for rows in ROWS), {"xpos": 1})
            for mark in "/_|"
        ),
    ],
)
def test_words_get_their_labels(tmp_path, name, content, labels):
    corpus = load_corpus(write(tmp_path / name, content))
    assert [(sentence.row, sentence.text) for sentence in corpus.read()] == list(enumerate(TEXTS))
    expected = {label: [row[index] for rows in ROWS for row in rows] for label, index in labels.items()}
    assert {label: tags(corpus, label) for label in corpus.tags} == expected
    assert corpus.label == list(labels)[-1] and f"{corpus.label}: " in corpus.notes[-1]


def test_the_word_column_can_be_chosen(tmp_path):
    corpus = load_corpus(write(tmp_path / "a.conll", columns("{3}\t{0}")), text_column="2")
    assert [sentence.text for sentence in corpus.read()] == TEXTS and tags(corpus, "ner")[0] == "B-PER"


def test_a_word_that_lacks_a_column_is_named(tmp_path):
    with pytest.raises(RepanaError, match=r"a\.conll, line 8: 1 columns where 2"):
        load_corpus(write(tmp_path / "a.conll", columns("{0}\t{3}") + "stray\n"))


def test_a_word_may_hold_the_separator_and_chinese_gets_no_spaces(tmp_path):
    first, second = load_corpus(write(tmp_path / "a.txt", "1/2/CD cup/NN\n小猫/NN 睡觉/VV 。/PU\n")).read()
    assert (first.forms, second.text) == (["1/2", "cup"], "小猫睡觉。")


@pytest.mark.parametrize(
    "content",
    [
        "and/or either/or\nhis/her yes/no\n",
        "Good morning\nGood night\n\nThank you\nSee you\n",
        "NO WAY\nGO ON\n\nOH NO\nI SEE\n",
    ],
)
def test_plain_text_is_not_taken_for_tagged_words(tmp_path, content):
    corpus = load_corpus(write(tmp_path / "a.txt", content))
    assert [sentence.text for sentence in corpus.read()] == list(filter(None, content.split("\n")))


def test_sentences_of_a_paragraph_share_its_row_and_can_be_selected(tmp_path):
    corpus = load_corpus(write(tmp_path / "a.txt", "One. Two.\n\n\nThree.\nFour. Five.\n"), format="paragraphs")
    assert [(sentence.row, sentence.text) for sentence in corpus.select([1, 3])] == [(0, "Two."), (3, "Four.")]


@pytest.mark.parametrize("chunk_size", [1, 25, 1000])
def test_dividing_long_paragraphs_changes_no_sentence(tmp_path, monkeypatch, chunk_size):
    paragraphs = ['It rained.\nWe met Mr.\nHolt there.\n"Far?"\nhe asked. So\nit was!\n Yes.', "A\nB.", "Last"]
    path = write(tmp_path / "a.txt", "\n" + "\n \n\n".join(paragraphs))
    monkeypatch.setattr(textfile, "_CHUNK_SIZE", chunk_size)
    monkeypatch.setattr(prose, "_LONG_PARAGRAPH", 5)
    found = list(load_corpus(path, format="paragraphs").read())
    assert [s.text for s in found] == [s for text in paragraphs for s in prose.split_sentences(text.replace("\n", " "))]
    assert [sentence.row for sentence in found] == [1, 2, 4, 4, 7, 10, 14]


@pytest.mark.parametrize("text", ["кошка спит на окне", "कुत्ते भौंकते हैं", "a café 😀 b", "แมว นั่ง ที่"])
@pytest.mark.parametrize("to_piece", [chr, "<0x{:02X}>".format])
def test_each_byte_belongs_to_its_own_word(text, to_piece):
    pieces = [to_piece(byte) for byte in text.encode()]
    expected = [index for index, word in enumerate(text.split()) for _ in f" {word}".encode()][1:]
    assert align(text, split_words(text), find_offsets(text, pieces)) == expected


@pytest.mark.parametrize(
    ("text", "pieces", "owners"),
    [
        ("a жж юю b", ["▁a", "<unk>", "<unk>", "▁b"], [0, NO_WORD, NO_WORD, 3]),
        ("ที่ a", ["▁ท", "ี่", "▁a"], [0, 0, 1]),
    ],
)
def test_a_token_gets_the_right_word_or_none(text, pieces, owners):
    assert align(text, split_words(text), find_offsets(text, pieces)) == owners


def test_a_bare_space_cannot_be_the_only_token_of_a_word():
    words = [Word(0, 2), Word(2, 8)]
    assert align("ในที่สุด", words, [(0, 1), (0, 8)], ["▁", "ในที่สุด"]) == [NO_WORD, 1]
    assert align("ในที่สุด", words, [(0, 1), (0, 2), (2, 8)], ["▁", "ใน", "ที่สุด"]) == [0, 0, 1]


def test_conll_2009_is_not_conllu(tmp_path):
    words = [("Cats", "NNS", 2), ("sleep", "VBP", 0), ("soundly", "RB", 2)]
    block = "".join(
        f"{n}\t{form}\t{form.lower()}\t{form.lower()}\t{tag}\t{tag}\t_\t_\t{head}\t{head}\tDEP\tDEP\t_\t_\n"
        for n, (form, tag, head) in enumerate(words, start=1)
    )
    corpus = load_corpus(write(tmp_path / "train.txt", f"{block}\n{block}"))
    assert "upos" not in corpus.tags
    assert [word.tags["xpos"] for word in next(corpus.read()).words] == ["NNS", "VBP", "RB"]


@pytest.mark.parametrize(
    ("name", "start", "line"),
    [
        ("a.conllu", "# newdoc\n\n", "# sent_id = {0}\n1\tword{0}\t_\tX\t_\t_\t0\troot\t_\t_\n\n"),
        ("a.conll", "-DOCSTART- O\n\n", "# id = {0}\nword{0} O\n\n"),
    ],
)
def test_drawn_sentences_are_found_among_blocks_without_words(tmp_path, name, start, line):
    corpus = load_corpus(write(tmp_path / name, "".join(start * (n % 3 == 0) + line.format(n) for n in range(9))))
    assert [(one.row, one.text) for one in corpus.select([0, 4, 8])] == [(n, f"word{n}") for n in (0, 4, 8)]
