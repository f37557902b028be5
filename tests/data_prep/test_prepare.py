import gzip
import hashlib
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_prep.__main__ import main
from data_prep.cleaning import key
from data_prep.splitting import assign
from repana.corpus.load import load_corpus
from tests import support

SIZES = ["--test", "10", "--valid", "10", "--analysis", "20"]


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)), min_size=1), st.sets(st.integers(0, 40), max_size=3))
def test_no_sentence_is_in_two_splits_or_in_a_reserved_corpus(pairs, reserved):
    keys = np.array(pairs, np.uint64)
    fate, _ = assign(keys, np.array(list(reserved), np.uint64), {"test": 2, "valid": 2}, 0)
    sets = [reserved, *(set(keys[fate == split].ravel().tolist()) for split in range(3))]
    assert sum(map(len, sets)) == len(set().union(*sets))
    assert len(np.unique(keys[fate < 3], axis=0)) == (fate < 3).sum()


def test_a_users_files_are_cleaned_split_and_described(tmp_path, capsys):
    texts = list(dict.fromkeys(support.sentences(200)))
    pairs = [(text, text[::-1]) for text in texts]
    pairs += [(f"{texts[0].upper()} !", pairs[0][1]), ("123", "456"), ("a b", "c " * 50), ("same", "same")]
    pairs += [("Caf\u0065\u0301\u200b  noir\u2028ici", "Un café noir")]
    source = support.write(tmp_path / "wmt.en.gz", gzip.compress("\r\n".join(a for a, _ in pairs).encode()))
    target = support.write(tmp_path / "wmt.fr", "\ufeff" + "\n".join(b for _, b in pairs))
    tagged, out = support.write(tmp_path / "tagged.txt", f"{texts[1].title()}."), tmp_path / "out"
    command = ["prepare", "--files", source, target, "--languages", "en,fr", "--out", out, *SIZES, "--exclude", tagged]
    main(list(map(str, command)))
    manifest = json.loads((out / "manifest.json").read_text())
    reasons = ("no letters", "unequal lengths", "untranslated", "duplicate", "in a tagged corpus")
    assert {reason: count for reason, count in manifest["dropped"].items() if count} == dict.fromkeys(reasons, 1)
    written = []
    for split, counts in manifest["splits"].items():
        own = list(zip(*((out / f"{split}.{code}").read_text().splitlines() for code in ("en", "fr")), strict=True))
        assert len(own) == counts["pairs"]
        written += own
    assert set(written) == {pairs[0], *pairs[2 : len(texts)], ("Café noir ici", "Un café noir")}
    assert manifest["files"]["test.fr"] == hashlib.sha256((out / "test.fr").read_bytes()).hexdigest()

    support.write(out / "test.fr", "damaged")
    main(list(map(str, command)))
    assert json.loads((out / "manifest.json").read_text()) == manifest and (out / "test.fr").read_text() != "damaged"
    with pytest.raises(SystemExit, match="differs in: seed"):
        main([*map(str, command), "--seed", "1"])


@support.needs_data
def test_named_corpora_keep_their_credit_and_lose_the_tagged_sentences(tmp_path, capsys):
    main(["list"])
    main(["fetch", "multi30k:val"])
    assert "tatoeba-manythings" in (shown := capsys.readouterr().out) and "val.de" in shown
    main(["prepare", "multi30k:val", "ud-pud", "--out", str(tmp_path), *SIZES, "--exclude", "ud-pud-de"])
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert "Elliott" in manifest["sources"][0]["credit_and_licence"] and manifest["dropped"]["in a tagged corpus"] > 990
    tagged = {key(one.text) for one in load_corpus("ud-pud").read()}
    assert not tagged & set(map(key, (tmp_path / "train.en").read_text().splitlines()))
