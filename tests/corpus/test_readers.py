import gzip
import json
import struct
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from repana import RepanaError
from repana.corpus.load import load_corpus
from repana.corpus.readers.ccg import split_category
from repana.corpus.readers.formats import FORMATS
from repana.corpus.readers.prose import split_sentences
from repana.corpus.readers.textfile import LONGEST_LINE
from repana.training.keys import KEYS
from repana.training.recipe_file import read_recipe
from tests.support import conllu, write

WRAPPED = """CHAPTER ONE

The ferry left the quay at dawn, and Mr. Holt stood at the rail with
his hat in his hand. Nobody had come to see him off, which suited
him well enough. "Is it far?" he asked the boy who coiled the ropes
on the deck below.

It was far. The café on the other bank would be shut by the time
they tied up, and the rain had only just begun to fall on the grey
water of the estuary.
"""
AUTO = (
    "ID=toy.1 PARSER=GOLD NUMPARSE=1\n"
    r"(<T S[dcl] 0 2> (<L NP PRP PRP Zoë NP>) (<T S[dcl]\NP 0 2> "
    r"(<L ((S[dcl]\NP)/PP)/NP VBD VBD put ((S[dcl]\NP_1)/PP_2)/NP_3>) (<T NP 0 2> (<L LRB -LRB- -LRB- ( LRB>) "
    r"(<T NP 0 2> (<L NP PRP PRP it NP>) (<L RRB -RRB- -RRB- -RRB- RRB>) ) ) ) )" + "\n"
)
PMB = "# newdoc id = a\n# tok:gold\ttok:gold\n# raw sent = Zoë isn't in New York.\n" + "".join(
    f"{form}\t{form}\tsym\tSEM\t{tag}\tO\t[]\n"
    for form, tag in [
        ("Zoë", "n"),
        ("is", r"(s:dcl\np)/pp"),
        ("n't", "s/s"),
        ("in", "pp/np"),
        ("New~York", "n"),
        (".", "."),
    ]
)
SAMPLES = {
    "lines.txt": ("The café is shut.\n\nNA\n# not a comment\n", ["The café is shut.", "NA", "# not a comment"]),
    "wrapped.txt": (
        WRAPPED,
        [
            "CHAPTER ONE",
            "The ferry left the quay at dawn, and Mr. Holt stood at the rail with his hat in his hand.",
            "Nobody had come to see him off, which suited him well enough.",
            '"Is it far?" he asked the boy who coiled the ropes on the deck below.',
            "It was far.",
            "The café on the other bank would be shut by the time they tied up, and the rain had only just begun to "
            "fall on the grey water of the estuary.",
        ],
    ),
    "wiki.txt": (
        " \n = Café = \n \n A well @-@ known café ( 1 @.@ 5 km ) . It is shut . \n",
        ["A well-known café (1.5 km).", "It is shut."],
    ),
    "bank.conllu": (
        "# text = Café, please\n" + conllu([[("Café", "NOUN"), (",", "PUNCT"), ("please", "INTJ")]]),
        ["Café, please"],
    ),
    "bank.conll": (PMB, ["Zoë isn't in New York."]),
    "bank.auto": (AUTO, ["Zoë put (it)"]),
    "tags.txt": ("Zoë|NNP|NP does|VBZ|S\\NP n't|RB|S\\S .|.|.\n", ["Zoë doesn't."]),
    "pairs.tsv": ('"Hi," I said.\tHallo\nBye now\tTschüss\n', ['"Hi," I said.', "Bye now"]),
    "excel.tsv": ('"""Hi,"" I said."\tHallo\nBye now\tTschüss\n', ['"Hi," I said.', "Bye now"]),
    "quoted.tsv": ('"Hi there"\t"Hallo"\n"Bye now"\t"Tschüss"\n', ["Hi there", "Bye now"]),
    "table.csv": ('id,Text\n1,"Café, ""shut"""\n2,null\n', ['Café, "shut"', "null"]),
    "table.tsv": ('id\tsentence\n1\t"Café" it said\n2\tNA\n', ['"Café" it said', "NA"]),
    "labelled.tsv": ("1\tgood café\n0\tbad film\n", ["good café", "bad film"]),
    "words.conll": ("Café\tB-LOC\nshut\tO\n\nNA\tO\n", ["Café shut", "NA"]),
    "slashes.txt": ("Café/NN shut/VBD ./.\n", ["Café shut."]),
    "array.json": ('[\n{"text": "Café"},\n{"text": "null"}\n]\n', ["Café", "null"]),
    "br-a01": (
        "<s snum=1>\n<wf pos=NN lemma=café lexsn=1:06:00::>Café</wf>\n<punc>.</punc>\n<punc>.</punc>\n</s>\n",
        ["Café.."],
    ),
    "chat.jsonl": ('{"messages": [{"role": "user", "content": "Café?"}]}\n', ["Café?"]),
    "words.jsonl": ('{"tokens": ["Café", "NA"], "tags": ["A", null]}\n', ["Café NA"]),
    "records.jsonl": ('{"text": "Café", "id": 1}\n\n{"text": "null"}\n', ["Café", "null"]),
}
SAVINGS = {
    "clean": str.encode,
    "gzip": lambda text: gzip.compress(text.encode()),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "no last newline": lambda text: text.removesuffix("\n").encode(),
}


def read(path, **options):
    return list(load_corpus(path, **options).read())


def tagged(sentence, tag):
    return [(sentence.text[word.start : word.end], word.tags.get(tag)) for word in sentence.words]


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("name", SAMPLES)
def test_each_format_however_it_was_saved(tmp_path, name, saving):
    content, texts = SAMPLES[name]
    clean = write(tmp_path / name, content)
    saved = write(tmp_path / f"é {name.upper()}{'.gz' * (saving == 'gzip')}", SAVINGS[saving](content))
    assert [sentence.text for sentence in read(saved)] == texts
    assert load_corpus(saved).sha256 == load_corpus(clean).sha256


def test_ranges_and_empty_nodes(tmp_path):
    words = [("0.1", "yo", "PRON"), (1, "Voy", "VERB"), ("2-3", "al", "_"), (2, "a", "ADP"), (3, "el", "DET")]
    words += [(4, "mar", "NOUN"), ("4.1", "voy", "VERB")]
    split = [("1-2", "don't", "_"), (1, "do", "AUX"), (2, "n't", "PART")]
    first, second = read(write(tmp_path / "a.conllu", conllu([words, split])))
    assert (first.text, second.text) == ("Voy al mar", "don't")
    assert tagged(first, "upos") == [("Voy", "VERB"), ("al", "ADP"), ("mar", "NOUN")]
    assert tagged(second, "upos") == [("do", "AUX"), ("n't", "PART")]


def test_an_underscore_is_a_word_but_no_tag(tmp_path):
    (sentence,) = read(write(tmp_path / "a.conllu", conllu([[("_", "SYM"), ("fox", "_")]])))
    assert tagged(sentence, "upos") == [("_", "SYM"), ("fox", None)]


def test_conllu_without_text_follows_space_after_and_may_have_spaces_for_tabs(tmp_path):
    content = "1 Hi _ INTJ _ _ 0 root _ SpaceAfter=No\n2 ! _ PUNCT _ _ 1 punct _ _\n"
    assert tagged(read(write(tmp_path / "a.txt", content))[0], "upos") == [("Hi", "INTJ"), ("!", "PUNCT")]
    assert read(tmp_path / "a.txt")[0].text == "Hi!"


def test_ccg_categories_and_brackets_come_back_whole(tmp_path):
    assert tagged(read(write(tmp_path / "a.auto", AUTO))[0], "ccg")[1:3] == [
        ("put", r"((S[dcl]\NP)/PP)/NP"),
        ("(", "LRB"),
    ]
    assert tagged(read(write(tmp_path / "a.conll", PMB))[0], "ccg")[2:5] == [
        ("n't", "s/s"),
        ("in", "pp/np"),
        ("New York", "n"),
    ]


@pytest.mark.parametrize(
    ("category", "left", "right"),
    [
        (r"(S\NP)/NP", ["NP"], ["NP"]),
        ("NP/N", [], ["N"]),
        (r"((S\NP)\(S\NP))/NP", [r"S\NP", "NP"], ["NP"]),
        (r"((S[dcl]\NP)/PP)/NP", ["NP"], ["NP", "PP"]),
        (r"(s:dcl\np)/(s:ng\np)", ["np"], [r"s:ng\np"]),
        (".", [], []),
    ],
)
def test_parts_of_a_category(category, left, right):
    assert split_category(category) == (tuple(left), tuple(right))


def test_lines_break_only_at_line_ends(tmp_path):
    assert [s.text for s in read(write(tmp_path / "a.txt", "one\u2028two\x85three\nfour\n"))] == [
        "one\u2028two\x85three",
        "four",
    ]


def test_unpunctuated_lines_of_even_length_stay_apart(tmp_path):
    lines = [f"the quick fox number {number} walks near the old river" for number in range(30)]
    assert len(read(write(tmp_path / "a.txt", "\n".join(lines[:15]) + "\n\n" + "\n".join(lines[15:])))) == 30


def test_aligned_files_keep_their_alignment_past_a_blank_line(tmp_path):
    corpus = load_corpus(
        write(tmp_path / "a.en", "one\n\nthree\tand\n"), target=write(tmp_path / "a.de", "eins\nzwei\ndrei\n\n")
    )
    assert [(s.text, s.target) for s in corpus.read()] == [("one", "eins"), ("three\tand", "drei")]
    assert "left out 1 of 3" in corpus.notes[0]


def test_aligned_files_of_unequal_length_are_refused(tmp_path):
    with pytest.raises(RepanaError, match=r"a\.en has 3 sentences and .*a\.de has 1"):
        load_corpus(write(tmp_path / "a.en", "a\nb\nc\n"), target=write(tmp_path / "a.de", "x\n"))


def test_other_columns_keep_their_values(tmp_path):
    content = "Survey export\n\nzip;text;score;stars;target\n007;Good;0.50;5;pos\n;;;;\n123;Bad;1;;neg\n"
    first, second = read(write(tmp_path / "a.csv", content))
    assert first.fields == {"zip": "007", "score": 0.5, "stars": 5, "target": "pos"}
    assert (second.fields["zip"], second.fields["stars"], second.target) == ("123", None, None)


@pytest.mark.parametrize(
    ("content", "texts", "noted"),
    [
        ("Source,Kaggle,\nid,text,stars\n1,Good film,5\n", ["Good film"], 2),
        ("Source,Kaggle\nid,text\n1,Good film\n", ["id", "1"], 1),
        ("source,kind\nGood film,text\n", ["Good film"], 1),
        ("id,sentence\n1,a|text|b\n", ["a|text|b"], None),
        ("id,text\n1,source\n", ["source"], None),
        ('"",""\nbody\nGood film\n', ["Good film"], None),
        ("My export\nsmiles,y\nCCO,1\n", ["CCO"], 2),
        ("body;\nGood film;\n", ["Good film"], None),
    ],
)
def test_a_header_that_might_be_another_line_is_told(tmp_path, content, texts, noted):
    corpus = load_corpus(write(tmp_path / "a.csv", content))
    assert [sentence.text for sentence in corpus.read()] == texts
    assert [f"line {noted} was read as the header" in note for note in corpus.notes[:-1]] == ([True] if noted else [])


def test_a_table_of_molecules_with_tabs_may_have_a_title(tmp_path):
    path = write(tmp_path / "a.tsv", "My export\t\nSMILES\ty\nCCO\t1\nCCN\t2\n")
    assert [(sentence.text, sentence.fields["y"]) for sentence in read(path)] == [("CCO", 1), ("CCN", 2)]


def test_the_text_column_settles_which_line_is_the_header(tmp_path):
    path = write(tmp_path / "a.csv", "Source,Kaggle\nid,text\n1,Good film\n")
    assert [sentence.text for sentence in read(path, text_column="text")] == ["Good film"]


def test_a_guess_at_the_targets_encoding_is_told(tmp_path):
    (note,) = load_corpus(["Bye"], target=write(tmp_path / "a.de", "Tschüss".encode("cp1252"))).notes
    assert "a.de: not UTF-8" in note


def test_the_advice_for_unmarked_utf_16_works(tmp_path):
    path = write(tmp_path / "a.txt", "Café".encode("utf-16-le"))
    with pytest.raises(RepanaError, match="encoding=") as caught:
        read(path)
    assert read(path, encoding=str(caught.value).split("'")[-2])[0].text == "Café"


def test_only_a_plain_space_parts_the_cells_of_conllu(tmp_path):
    (sentence,) = read(write(tmp_path / "a.conllu", "1 10\xa0000 _ NUM _ _ 0 root _ _\n"))
    assert tagged(sentence, "upos") == [("10\xa0000", "NUM")]


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_columns_can_be_named(tmp_path, name):
    path = write(tmp_path / name, "en,de\nHi,Hallo\n".replace(",", "\t" if name == "a.tsv" else ","))
    assert [(s.text, s.target) for s in read(path, text_column="en", target="de")] == [("Hi", "Hallo")]


def test_a_generator_is_a_corpus():
    corpus = load_corpus(text for text in ["one", "two"])
    assert [s.text for s in corpus.read()] == [s.text for s in corpus.read()] == ["one", "two"]


def test_the_default_corpus_is_prose_and_says_what_it_is():
    corpus = load_corpus(None)
    texts = [sentence.text for sentence in corpus.read()]
    assert sum(len(text.split()) for text in texts) > 30_000
    assert len(set(texts)) == len(texts) and not any("::=" in text or "\n" in text for text in texts)
    assert "ud-ewt" in corpus.notes[0]


GOOD = conllu([[("a", "X")] * 3, [("b", "X")] * 3]) + "\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.conllu", GOOD + conllu([[("2-x", "b", "X")]]), r"line 9: '2-x' is not a word ID"),
        ("a.conllu", GOOD + "1\tb\n", "line 9: CoNLL-U has 10"),
        ("a.conllu", GOOD.replace("\n\n", "\n"), "line 4: ID 1 where 4 is due"),
        ("a.conllu", conllu([[("1-2", "al", "_"), (1, "a", "X")]]), "line 2: .* inside the range"),
        ("a.conllu", "1 New York _ PROPN _ _ 0 root _ _\n2 ! _ X _ _ 1 x _ _", "line 1: 11 cells .* by tabs"),
        ("a.conllu", "# only a comment\n", "no sentences"),
        ("a.conll", PMB + "a\tb\n", "line 10: PMB has 7"),
        ("a.auto", AUTO[:-9], "line 2: not a whole derivation"),
        ("a.stagged", "a|B|C d|E\n", r"line 1: 'd\|E'"),
        ("a.tsv", "a b\tc d\ne f\tg h\nno tab\n", "line 3: no tab"),
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "line 2: not JSON"),
        ("a.jsonl", '{"text": "a"}\n{"text": 3}\n', "line 2: 'text' is missing or is not a string"),
        ("a.jsonl", '{"text": "\\ud800"}\n', "sentence 1: .*surrogate"),
        pytest.param("a.jsonl", "[" * 100_000, "line 1: JSON nested over 100", id="deep"),
        ("a.csv", "id,body\n1,a\n", "line 1: no column 'text' among 'id', 'body'.*text_column"),
        ("a.csv", "id,text\n1,a\n2,b, c\n", "line 3: 3 cells under 2 columns"),
        ("a.csv", 'id,text\n1,"open\n2,b\n', "line 2: broken quoting"),
        ("a.csv", '"",""\n', "line 1: no header row"),
        ("a-ubyte", struct.pack(">4I", 0x803, 60_000, 1000, 1000), "byte 4: .* the limit is"),
        ("a.txt", "", "empty"),
        ("a.txt", " \n\n", "no sentences"),
        ("a.txt", b"\x89PNG\r\n\x1a\n\0\0", "binary"),
        ("a.txt", "é\n".encode() + b"\xff\n", "line 2: not valid utf-8"),
        ("a.txt.gz", gzip.compress(b"words " * 99, mtime=0)[:-9], "damaged gzip"),
    ],
)
def test_a_fault_names_its_file_and_place(tmp_path, name, content, message):
    with pytest.raises(RepanaError, match=message) as caught:
        load_corpus(write(tmp_path / name, content))
    assert name in str(caught.value) and "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("ud_ewt", "Did you mean ud-ewt"),
        ("a b c " * 200, "no such file"),
        (["a", None], r"corpus\[1\]"),
        (7, "is a int"),
    ],
)
def test_what_is_no_corpus_is_refused(source, message):
    with pytest.raises(RepanaError, match=message):
        load_corpus(source)


@given(st.sampled_from(list(SAMPLES)), st.sampled_from([None, None, None, *FORMATS]), st.data())
def test_a_damaged_file_gives_a_corpus_or_our_own_error(tmp_path_factory, name, format, data):
    content = SAMPLES[name][0]
    start = data.draw(st.integers(0, len(content)))
    damaged = (
        content[:start]
        + data.draw(st.text('\t\n |",;#-_.(1é', max_size=4))
        + content[start + data.draw(st.integers(0, 9)) :]
    )
    try:
        found = read(write(tmp_path_factory.mktemp("fuzz") / name, damaged), format=format)
    except RepanaError as error:
        assert name in str(error)
    else:
        assert all(0 <= w.start <= w.end <= len(s.text) for s in found for w in s.words or ())


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["text", "role", "content", "messages", "tokens", "source", "target"]), inner)
    ),
    max_leaves=8,
)
_FILES = st.binary(max_size=40) | st.lists(_JSON.map(json.dumps), max_size=3).map("\n".join)
_FILES |= st.binary(max_size=20).map(lambda rest: b"\0\0\x08" + rest) | st.binary(max_size=20).map(gzip.compress)


@settings(max_examples=400)
@given(_FILES, st.sampled_from([None, "jsonl", *FORMATS]))
def test_any_file_gives_a_corpus_a_recipe_or_our_own_error(tmp_path_factory, content, format):
    path = write(tmp_path_factory.getbasetemp() / "anything", content)
    for load in (lambda: load_corpus(path, format=format).size, lambda: read_recipe(path).keys() <= KEYS.keys()):
        try:
            assert load()
        except RepanaError as error:
            assert "anything" in str(error)


@pytest.mark.parametrize(
    ("start", "filler", "size", "message"),
    [
        (b"", b"a", LONGEST_LINE + 1, "line 1: longer than"),
        (b"", b"\n", 60_000_000, "expands more than 200 times"),
        (struct.pack(">4I", 0x803, 60_000, 100, 10), b"\0", 60_000_000, "expands more than 200 times"),
    ],
    ids=["line", "text", "images"],
)
def test_past_a_limit_a_file_is_refused_in_little_memory(tmp_path, start, filler, size, message):
    path = write(tmp_path / "a.gz", gzip.compress(start + filler * size, 6))
    tracemalloc.start()
    try:
        with pytest.raises(RepanaError, match=message):
            load_corpus(path)
        assert tracemalloc.get_traced_memory()[1] < 30_000_000
    finally:
        tracemalloc.stop()


def test_windows_1252_may_hold_what_looks_like_utf_8(tmp_path):
    text = "«\xa0L'été\xa0» " + "à côté de l'élève " * 6
    assert read(write(tmp_path / "a.txt", text.encode("cp1252")))[0].text == text.strip()


@pytest.mark.parametrize(
    ("data", "line"),
    [
        ("Le café est fermé.\n".encode() * 65 + "Été à Genève, déjà.\n".encode("cp1252"), 66),
        ("Le café.\n".encode() * 3 + "Été à Genève, déjà.".encode() + b"\x81\n", 4),
        (b"Title\n" + "小猫在窗边睡觉，我们今天去学校看书。\n".encode("gbk") * 20, 2),
        ("고양이가 창가에서 잠을 잔다. 처음 찾은 책이 참 좋다.\n".encode("euc-kr") * 20, 1),
    ],
    ids=["mixed", "damaged", "gbk", "euc-kr"],
)
def test_a_file_that_windows_1252_would_garble_is_refused_at_its_line(tmp_path, data, line):
    with pytest.raises(RepanaError, match=f"line {line}: not valid utf-8"):
        load_corpus(write(tmp_path / "a.txt", data))


def test_brackets_in_text_are_not_nesting(tmp_path):
    text = '[{\\"' * 200
    assert read(write(tmp_path / "a.jsonl", json.dumps({"text": text})))[0].text == text


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_recipe_however_it_was_saved(tmp_path, saving):
    path = write(tmp_path / "é A.TOML", SAVINGS[saving]('norm = "BN+LN"\n\nlabel = "café"\n'))
    assert read_recipe(path) == {"norm": "BN+LN", "label": "café"}


@given(st.text('aB. !?"。', max_size=40))
def test_splitting_sentences_loses_nothing(paragraph):
    assert "".join(split_sentences(paragraph)).replace(" ", "") == paragraph.replace(" ", "")
