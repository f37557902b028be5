"""What a store says about the parts of a corpus that the model did not see, and where each sentence came from."""

from itertools import count

import pandas as pd
import pytest
import transformers as hf

import repana
from repana.cli.terminal import show_store
from tests import support

TEXTS = support.sentences(40)


def capture(tmp_path, corpus, tokenizer=None, **options):
    tokenizer = tokenizer or support.tokenizer()
    return repana.capture(support.model("bert"), corpus, tmp_path / "store", tokenizer=tokenizer, **options)


def test_a_sample_keeps_the_row_numbers_of_its_source(tmp_path):
    table = pd.DataFrame({"text": ["", *TEXTS[:9], "\u200b", *TEXTS[9:]], "position": range(42)})
    table.to_csv(tmp_path / "a.csv", index=False)
    rows = capture(tmp_path, tmp_path / "a.csv", max_tokens=200).sentences
    assert 5 < len(rows) < 40 and rows["source_row"].tolist() == rows["position"].tolist()
    assert table["text"].iloc[rows["source_row"]].tolist() == rows["text"].tolist()


def test_a_column_of_the_user_keeps_the_name_source_row(tmp_path):
    rows = capture(tmp_path, pd.DataFrame({"text": TEXTS[:2], "source_row": ["a", "b"]})).sentences
    assert (rows["source_row"].tolist(), rows["source_row_"].tolist()) == (["a", "b"], [0, 1])


@pytest.mark.parametrize(("thai", "is_warned"), [(0, False), (1, False), (8, True)])
def test_much_unknown_text_gets_a_warning_even_if_it_is_few_tokens(tmp_path, capsys, thai, is_warned):
    store = capture(tmp_path, [*TEXTS, *["แมวนอนบนเสื่อฝนตกทั้งวัน"] * thai])
    share = (store.tokens.query("not special")["token"] == "[UNK]").mean()
    assert share < 0.05 and len(store.warnings) == is_warned
    assert any("no spaces between words" in note for note in store.notes) == is_warned
    show_store(store)
    assert (f"{share:.0%} of the tokens are unknown" in capsys.readouterr().out) == is_warned


def test_bytes_belong_to_their_words(tmp_path):
    words = ["кошка", "спит", "на", "окне"]
    store = capture(tmp_path, [" ".join(words)], hf.ByT5Tokenizer(extra_ids=0))
    pieces = store.tokens.dropna(subset="word").groupby("word", sort=False)["token"].sum()
    assert [piece.encode("latin-1").decode().strip() for piece in pieces] == pieces.index.tolist() == words
    assert not store.warnings


def test_a_run_on_an_endless_stream_tells_how_it_was_read(tmp_path):
    stream = ({"text": f"{TEXTS[n % 40]} ЖЖЖЖЖЖЖЖ", "stars": str(n % 3) if n else "NA"} for n in count())
    options = {"tokenizer": support.tokenizer(), "max_tokens": 2000, "only": "probes"}
    run = repana.analyze(support.model("bert"), stream, tmp_path / "run", **options)
    report = run.report.read_text(encoding="utf-8")
    for phrase in ("not a uniform sample", "stars: integers in 3 classes (0, 1, 2), 1 missing", "tokens are unknown"):
        assert phrase in " ".join([*run.notes, *run.warnings]) and phrase in report
