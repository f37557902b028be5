import pytest

import repana
from repana.corpus.load import load_corpus
from repana.corpus.readers.treebank import as_conllu
from tests import support


def treebank(path, *sentences):
    """Write sentences whose words are given as "ID FORM HEAD"."""
    blocks = ([word.split() for word in sentence.split(", ")] for sentence in sentences)
    lines = ("".join(f"{n}\t{form}\t_\tX\t_\t_\t{head}\t_\t_\t_\n" for n, form, head in block) for block in blocks)
    return support.write(path, "\n".join(lines))


CASES = {
    "1 cats 2, 2 sleep 0": (1, -1),
    "1-2 don't _, 1 do 3, 2 n't 3, 3 go 0": (2, 2, -1),
    "1 Voy 0, 2-3 al _, 2 a 4, 3 el 4, 4 mar 1": (-1, 2, 0),
    "1-2 zum _, 1 zu 3, 2 dem 0, 3 x 2, 4 y 1": (-1, 0, 0),  # the first part's head would make a cycle
    "1-2 al _, 1 a 2, 2 el 1, 3 mar 0": (0, -1),
    "1 I 2, 2 go 0, 2.1 go _, 3 too 2": (1, -1, 1),
    "1 a _, 2 b 9, 3 c x, 4 d 0": (None, None, None, -1),
    "1 a _, 2 b _": (),
}


def test_heads_are_read_and_survive_a_round_trip(tmp_path):
    sentences = list(load_corpus(treebank(tmp_path / "a.conllu", *CASES)).read())
    assert [sentence.heads for sentence in sentences] == list(CASES.values())
    copy = support.write(tmp_path / "b.conllu", "".join(as_conllu(one, n) for n, one in enumerate(sentences)))
    assert list(load_corpus(copy).read()) == sentences


def test_annotate_keeps_the_heads(tmp_path):
    source = treebank(tmp_path / "a.conllu", *CASES)
    assert load_corpus(repana.annotate(source, tmp_path / "b.conllu", tags="upos")).trees == load_corpus(source).trees


def test_heads_are_no_label_and_leave_the_hash_that_keys_older_stores(tmp_path):
    released = "8e5676e1d2b8aae94f3cb18daf34694172cb423ec0e487d0c3ced3183c3a9bad"
    texts = ["1 a 2, 2 b 0", "1 a 0, 2 b 1", "1 a _, 2 b _"]
    corpora = [load_corpus(treebank(tmp_path / f"{n}.conllu", text)) for n, text in enumerate(texts)]
    assert {(corpus.sha256, corpus.tags) for corpus in corpora} == {(released, ("upos",))}
    assert len({corpus.trees for corpus in corpora}) == 3 and corpora[2].trees is None


def test_every_subword_gets_its_words_head(tmp_path):
    corpus = treebank(tmp_path / "a.conllu", "1 a _, 2 cat _", "1 the 2, 2 cats 3, 3 walk 0")
    tokens = repana.capture(support.model("bert"), corpus, tmp_path / "store", tokenizer=support.tokenizer()).tokens
    nothing = float("nan")
    assert tokens["head_index"].tolist() == pytest.approx([*[nothing] * 5, 1, 2, 2, -1, nothing], nan_ok=True)
