"""Tables in each file format: their columns, numbers, labels and row numbers."""

import csv
import hashlib
import json
from itertools import count

import datasets
import pandas as pd
import pyarrow as pa
import pytest

from repana import RepanaError
from repana.corpus import batch
from repana.corpus.labels import as_labels, label_indicators
from repana.corpus.load import load_corpus
from repana.corpus.readers import frames, textfile
from repana.corpus.readers.tables import binary_files, delimited
from tests.support import sentences, write

TEXTS = [f'{text}, said "number {number}"' for number, text in enumerate(sentences(30))]
FRAME = pd.DataFrame({"label": ["pos", "neg", "neg"] * 10, "text": TEXTS, "score": [n / 4 + 0.125 for n in range(30)]})
WRITERS = {
    "a.csv": lambda frame, path: frame.to_csv(path, index=False),
    "semicolons.csv": lambda frame, path: frame.to_csv(path, index=False, sep=";"),
    "a.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "commas.tsv": lambda frame, path: frame.to_csv(path, index=False),
    "semicolons.tsv": lambda frame, path: frame.to_csv(path, index=False, sep=";"),
    "quoted.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t", quoting=csv.QUOTE_ALL),
    "a.parquet": lambda frame, path: frame.to_parquet(path),
    "a.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "lower.xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=3),
    "a.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "lines.json": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "array.json": lambda frame, path: frame.to_json(path, orient="records"),
    "indented.json.gz": lambda frame, path: frame.to_json(path, orient="records", indent=2),
    "columns.json": lambda frame, path: frame.to_json(path),
    "wrapped.json": lambda frame, path: path.write_text(f'{{"data": {frame.to_json(orient="records")}}}'),
}


def read(source, **options):
    return list(load_corpus(source, **options).read())


def column(source, name, **options):
    return [sentence.fields[name] for sentence in read(source, **options)]


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_rows_row_numbers_and_hash(tmp_path, name):
    frame = FRAME.assign(text=FRAME["text"].mask(FRAME.index == 4, ""))
    WRITERS[name](frame, tmp_path / name)
    corpus, kept = load_corpus(tmp_path / name), frame.drop(index=4)
    assert [{"text": s.text, **s.fields} for s in corpus.read()] == kept.to_dict("records")
    assert [sentence.row for sentence in corpus.read()] == kept.index.tolist()
    assert [sentence.row for sentence in corpus.select([3, 4, 28])] == [3, 5, 29]
    # The formula by which released stores are keyed.
    entries = ([row.pop("text"), None, None, row, []] for row in kept.to_dict("records"))
    assert corpus.sha256 == hashlib.sha256("".join(map(json.dumps, entries)).encode()).hexdigest()
    assert "text column is 'text'. Columns are label: 2 classes (neg, pos); score: numbers from" in corpus.notes[-1]


@pytest.mark.parametrize("name", ["a.csv", "semicolons.csv", "a.tsv", "quoted.tsv", "a.xlsx"])
def test_a_table_without_a_header_has_numbered_columns(tmp_path, name):
    path, second = tmp_path / name, TEXTS[::-1]
    WRITERS[name](pd.DataFrame(FRAME.assign(b=second).to_numpy()[1:], columns=[*FRAME.iloc[0], second[0]]), path)
    assert [sentence.text for sentence in read(path)] == TEXTS
    assert column(path, "column_3") == FRAME["score"].tolist()
    assert [(s.text, s.target) for s in read(path, text_column=4, target="2")] == list(zip(second, TEXTS, strict=True))
    assert "without a header" in load_corpus(path).notes[-1]


@pytest.mark.parametrize("name", ["a.csv", "semicolons.csv", "a.tsv", "a.parquet", "a.xlsx", "array.json"])
def test_the_only_column_of_sentences_is_the_text_and_two_need_a_choice(tmp_path, name):
    path, frame = tmp_path / name, FRAME.rename(columns={"text": "Review"})
    WRITERS[name](frame, path)
    assert [sentence.text for sentence in read(path)] == TEXTS
    WRITERS[name](frame.assign(Reply=TEXTS[::-1]), path)
    with pytest.raises(RepanaError, match=r"'Review', 'score', 'Reply'.*text_column"):
        read(path)
    assert [sentence.text for sentence in read(path, text_column="reply")] == TEXTS[::-1]


def test_unnamed_trailing_columns_are_kept_only_if_they_hold_something(tmp_path):
    path = write(tmp_path / "a.csv", "kind,text,,\nham,See you,,\nspam,Win a prize, reply now,\n")
    assert [sentence.text for sentence in read(path)] == pd.read_csv(path)["text"].tolist()
    assert read(path)[1].fields == {"kind": "spam", "column_3": "reply now"}


def test_a_table_of_paths_needs_no_usual_name():
    assert read([{"kind": "dog", "clip": "a/1.xyz"}, {"kind": "cat", "clip": "a/2.xyz"}])[1].text == "a/2.xyz"


def test_parquet_from_hugging_face_has_class_names(tmp_path):
    dataset = datasets.Dataset.from_dict({"text": TEXTS[:3], "label": [1, 0, -1]})
    dataset.cast_column("label", datasets.ClassLabel(names=["neg", "pos"])).to_parquet(tmp_path / "a.parquet")
    assert column(tmp_path / "a.parquet", "label") == ["pos", "neg", None]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.parquet", b"PAR1\x15\0\0", "not a readable Parquet file"),
        ("a.xlsx", b"PK\x03\x04\0\0", "not a readable Excel workbook"),
        ("a.json", '[\n{"text": "a"},\n{"text": }]', "line 3: not JSON"),
        ("a.json", '{\n"a": 1}', "no single array"),
        ("a.json", '[{"text": "a"}, 3]', "row 1: is a int"),
        ("a.jsonl", '{"text":\n"a"}\n', "line 1: not JSON"),
        ("a.csv", "I came, I saw, I left.\nSo did you.\nWell, fine.\n", "no header row.*format='lines'"),
    ],
)
def test_a_broken_table_is_named(tmp_path, name, content, message):
    with pytest.raises(RepanaError, match=f"{name}.*{message}"):
        load_corpus(write(tmp_path / name, content))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.5", "NA", "2"], [1.5, None, 2.0]),
        (["1", "n/a", "20"], [1, None, 20]),
        (["1e-05", ".5", "+3."], [1e-05, 0.5, 3.0]),
        (["3,5", "1.234,25", "-"], [3.5, 1234.25, None]),
        (["1,234.5", "−2", "(3)"], [1234.5, -2.0, -3.0]),
        (["50%", "12.5 %", "$1"], [0.5, 0.125, 1.0]),
        (["1 234", "12'345", "5"], [1234, 12345, 5]),
        (["007", "8", "9"], ["007", "8", "9"]),
        (["NA", "EU", "SA"], ["NA", "EU", "SA"]),
        (["1.5", "2,5", "3"], ["1.5", "2,5", "3"]),
    ],
)
def test_numbers_saved_as_text_are_numbers(tmp_path, cells, values):
    frame = pd.DataFrame({"text": TEXTS[:3], "rating": cells})
    frame.to_csv(tmp_path / "a.csv", index=False)
    for source in (frame, tmp_path / "a.csv"):
        assert [repr(value) for value in column(source, "rating")] == [repr(value) for value in values]
        assert load_corpus(source).fields == {"rating": type(values[0])} and not load_corpus(source).warnings


def test_missing_numbers_are_counted_and_ids_stay_text():
    ratings = ["NA", None, *(str(n / 2) for n in range(28))]
    corpus = load_corpus(FRAME.assign(score=ratings, pair_id=list(map(str, range(30)))))
    assert "score: numbers from 0 to 13.5, 2 missing (1 marked 'NA')" in corpus.notes[-1]
    assert corpus.fields["pair_id"] is str


@pytest.mark.parametrize(
    ("cells", "warning"),
    [(["1,234", "5,678"] * 15, "'1,234' was read as 1234"), ([*map(str, range(29)), "high"], "it holds 'high'")],
)
def test_doubtful_numbers_get_a_warning(cells, warning):
    assert warning in load_corpus(FRAME.assign(score=cells)).warnings[0]


@pytest.mark.parametrize(
    "cells",
    [
        ['["bill", "card"]', '["card", "bill"]', '["bill"]', "[]"],
        ["['bill', 'card']", "['card' 'bill']", "['bill']", "[]"],
        ["bill|card", "card|bill", "bill", ""],
        ["bill, card", "card,bill", "bill", ""],
    ],
)
def test_lists_of_labels_give_one_indicator_for_each_label(cells):
    expected = {"bill": [True, True, True, False], "card": [True, True, False, False]}
    assert label_indicators(pd.Series(cells)).to_dict("list") == expected


@pytest.mark.parametrize("cells", [["Arts, Culture", "Sport"], ["[a] b", "c"], [1, 2], ["[0.5, 0.25]", "[0.1, 0.2]"]])
def test_other_values_are_not_lists_of_labels(cells):
    assert label_indicators(pd.Series(cells)) is None


@pytest.mark.parametrize(
    ("values", "missing"),
    [
        ([0, 1, 2, -1], 1),
        ([0, 1, -100], 1),
        (["a", "b", "-"], 1),
        ([-1, 0, 1], 0),
        ([-2, -1, 0, 2], 0),
        (["NA", "EU"], 0),
    ],
)
def test_a_marker_for_no_label_is_missing_and_noted(values, missing):
    assert as_labels(pd.Series(values)).isna().sum() == missing
    note = load_corpus(pd.DataFrame({"text": TEXTS[: len(values)], "label": values})).notes[-1]
    assert (f"1 missing (1 marked {values[-1]!r})" in note) == bool(missing)


def test_sharegpt_is_the_same_conversation_as_messages(tmp_path):
    turns = [
        {"from": "system", "value": "Be brief."},
        {"from": "human", "value": "Hi"},
        {"from": "gpt", "value": "Yes"},
    ]
    messages = [{"role": r, "content": t["value"]} for r, t in zip(("system", "user", "assistant"), turns, strict=True)]
    path = write(tmp_path / "a.json", json.dumps([{"source": "web", "conversations": turns}], indent=1))
    assert read(path) == read([{"source": "web", "messages": messages}])
    assert load_corpus(path).chat


def test_a_list_of_passages_is_one_text_and_a_blank_word_is_dropped():
    (passages,) = read([{"turns": TEXTS[:2]}])
    assert (passages.text, passages.words) == ("\n".join(TEXTS[:2]), None)
    (words,) = read([{"tokens": ["Shares", "\xa0", "rose"], "entity": ["O", "X", "EVENT"]}])
    assert (words.forms, [word.tags["entity"] for word in words.words]) == (["Shares", "rose"], ["O", "EVENT"])


@pytest.mark.parametrize("make_row", [str, lambda text: {"text": text}, lambda text: {"body": text, "id": "x"}])
def test_an_endless_stream_is_read_only_as_far_as_needed(make_row):
    numbers = count()
    stream = (make_row(f"this is sentence number {number}") for number in numbers)
    corpus = load_corpus(stream, target=(f"Satz {number}" for number in count()), max_tokens=500)
    assert corpus.size == next(numbers) == 101
    assert list(corpus.read())[-1].target == "Satz 100" and "not a uniform sample" in corpus.notes[0]


def test_a_streaming_dataset_is_cut_and_a_short_one_is_whole():
    stream = datasets.Dataset.from_dict({"text": TEXTS}).to_iterable_dataset()
    assert load_corpus(stream, max_tokens=50).size < 10
    assert load_corpus(stream, max_tokens=5000).sha256 == load_corpus(TEXTS).sha256


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.jsonl", "a.parquet", "array.json"])
def test_the_result_does_not_depend_on_where_chunks_end(tmp_path, monkeypatch, capsys, name):
    frame = FRAME.assign(text=[text.replace(" ", "\n", 1) for text in TEXTS], score=[*map(str, range(29)), "NA"])
    WRITERS[name](frame, path := tmp_path / name)
    whole = load_corpus(path)
    assert "Reading" not in capsys.readouterr().err
    monkeypatch.setattr(textfile, "_CHUNK_SIZE", 100)
    monkeypatch.setattr(delimited, "_MIN_ROWS", 2)
    monkeypatch.setattr(batch, "BATCH_BYTES", 10)
    monkeypatch.setattr(frames, "_PROGRESS_ROWS", 10)
    monkeypatch.setattr(binary_files, "BATCH_BYTES", 500)
    monkeypatch.setattr(textfile, "_PROGRESS_BYTES", 100)
    chunked = load_corpus(path)
    assert f"Reading {name}" in capsys.readouterr().err
    assert (chunked.sha256, chunked.notes) == (whole.sha256, whole.notes)
    assert [(s.text, s.fields["score"]) for s in chunked.select([0, 17, 29])] == [
        (frame["text"][row], score) for row, score in ((0, 0), (17, 17), (29, None))
    ]


@pytest.mark.parametrize(
    "values",
    [
        [None, 1.5, float("nan"), 'a\n"b"\u2028é', True],
        [[1, {"a": None}], None],
        pa.array(["".join(map(chr, range(200))), None, "", '\\"']),
        pa.array([1.0, None, 1e-05, 1e22, -0.0, 0.0, float("inf")]),
        pa.array([0.1, 2], pa.float32()),
        pa.array([-3, None, 2**62]),
        pa.array([True, None, False]),
    ],
)
def test_a_batch_is_serialized_like_single_sentences(values):
    size, texts = len(values), ['t\t"\\é😀'] * len(values)
    serialized = batch.Batch(range(size), texts, pa.array(texts), {"x%s": values}).serialize()
    expected = ([texts[0], None, texts[0], {"x%s": value}, []] for value in batch.python_values(values))
    assert serialized.decode() == "".join(json.dumps(entry, ensure_ascii=False) for entry in expected)


def test_a_dataframe_and_a_dataset_are_read_like_their_records():
    frame = FRAME.assign(score=FRAME["score"].mask(FRAME.index == 2), flag=FRAME.index > 3, count=range(30))
    frame.loc[5, "text"] = None
    records = load_corpus(frame.to_dict("records"))
    for source in (frame, frame.astype(object), datasets.Dataset.from_pandas(frame[::-1], preserve_index=False)):
        corpus = load_corpus(source.select(range(29, -1, -1)) if isinstance(source, datasets.Dataset) else source)
        assert (corpus.sha256, corpus.notes, corpus.fields) == (records.sha256, records.notes, records.fields)
        assert [(s.row, s) for s in corpus.select([2, 5])] == [(s.row, s) for s in records.select([2, 5])]


@pytest.mark.parametrize(("fault", "message"), [("a,b,c", "3 cells"), ('"a"b,c', "broken quoting")])
def test_a_broken_row_is_named_by_its_line_below_cells_of_several_lines(tmp_path, fault, message):
    with pytest.raises(RepanaError, match=f"line 752: {message}"):
        load_corpus(write(tmp_path / "a.csv", "text,label\n" + '"one\ntwo",x\n\n' * 250 + fault))


def test_a_table_without_a_header_may_widen_far_down(tmp_path):
    """STS-B's own files add two columns of credits in their later rows."""
    lines = [f"news\t{n % 6}.5\t{text}\tAnother one." for n, text in enumerate(sentences(30) * 300)]
    path = write(tmp_path / "sts-train.csv", "\n".join([*lines, f"{lines[0]}\tsource one\tsource two"]))
    assert column(path, "column_6", text_column=3)[-2:] == [None, "source two"]


def test_scores_beside_parallel_text_are_numbers(tmp_path):
    scores = ["2.5", "", "NA", "4"]
    lines = [f"{text}\tNot {text}\t{score}" for text, score in zip(sentences(4), scores, strict=True)]
    corpus = load_corpus(write(tmp_path / "pairs.tsv", "\n".join(lines)))
    assert corpus.parallel and [sentence.fields["column_3"] for sentence in corpus.read()] == [2.5, None, None, 4]


@pytest.mark.parametrize("pattern", ["{},{}", "[{:>2} {}]"])
def test_lists_of_class_numbers_are_not_decimals(tmp_path, pattern):
    pairs = [(2, 14), (3, 20), (2, 3), (14, 27), (3, 2)]
    labels = [*map(str, [2, 3, 14, 20, 27] * 2), *(pattern.format(*pair) for pair in pairs)]
    pd.DataFrame({"text": sentences(15), "label": labels}).to_csv(tmp_path / "a.csv")
    counts = label_indicators(as_labels(pd.Series(column(tmp_path / "a.csv", "label")))).sum()
    assert counts.to_dict() == {"2": 5, "3": 5, "14": 4, "20": 3, "27": 3}
