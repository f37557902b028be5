import os
import tarfile
from collections import Counter
from pathlib import Path

import pytest

from repana import RepanaError
from repana.corpus.load import load_corpus
from repana.corpus.wordnet import SUPERSENSES, load_lexicon
from tests.support import needs_data, wordnet, write

DOCUMENT = """<contextfile concordance=brown>
<context filename=br-x01 paras=yes>
<s snum=1>
<punc>``</punc>
<wf cmd=done rdf=group pos=NNP lemma=group wnsn=1 lexsn=1:03:00:: pn=group>Smith_&_Sons</wf>
<wf cmd=done pos=VB lemma=row wnsn=2;1 lexsn=2:38:02::;2:38:01::>rowed</wf>
<wf cmd=done pos=NN lemma=home wnsn=2;1 lexsn=1:15:02::;1:06:01::>home</wf>
<punc>.</punc>
<punc>''</punc>
</s>
</context>
</contextfile>
"""


def labels(corpus):
    return Counter(word.tags["supersense"] for one in corpus.read() for word in one.words if "supersense" in word.tags)


def test_a_semcor_document_alone_and_in_an_archive(tmp_path):
    path = write(tmp_path / "br-x01", DOCUMENT)
    with tarfile.open(tmp_path / "all.tar.gz", "w:gz") as archive:
        archive.add(path, "tagfiles/br-x01")
    corpus = load_corpus(path, format="semcor")
    (sentence,) = corpus.read()
    assert (sentence.text, sentence.fields) == ('"Smith & Sons rowed home."', {"document": "br-x01"})
    assert labels(corpus) == {"noun.Tops": 1, "verb.motion": 1}
    assert load_corpus(tmp_path / "all.tar.gz", format="semcor").sha256 == corpus.sha256
    with pytest.raises(RepanaError, match="line 6: not a whole"):
        load_corpus(write(path, DOCUMENT.replace("rowed</wf>", "rowed")), format="semcor")


def test_forms_reach_their_lemmas_in_the_right_part_of_speech(tmp_path):
    lexicon = load_lexicon(wordnet(tmp_path))
    assert lexicon.allowed("Watches") == {6, 39} and lexicon.allowed("found") == lexicon.allowed("finding") == {40}
    assert not lexicon.allowed("rivered") and not lexicon.allowed("fox")
    with pytest.raises(RepanaError, match="dict folder with `wordnet`"):
        load_lexicon(tmp_path / "missing")


@needs_data
def test_wordnet():
    lexicon, listed = load_lexicon(), Path(os.environ["REPANA_DATA"], "wordnet", "lexnames").read_text()
    assert list(SUPERSENSES) == listed.split()[1::3]
    assert {SUPERSENSES[sense] for sense in lexicon.allowed("sword")} == {"noun.artifact"}
    assert {SUPERSENSES[sense] for sense in lexicon.allowed("chocolate")} == {"noun.attribute", "noun.food"}
    assert len(lexicon.allowed("bass")) == 7 and not lexicon.allowed("dog") and not lexicon.allowed("being")
    assert lexicon.allowed("geese") == lexicon.allowed("goose")


@needs_data
def test_the_real_corpora_have_their_labels():
    semcor, streusle = load_corpus("semcor"), load_corpus("streusle")
    # Of the 192,639 words with a sense, 666 have several, which may disagree.
    assert semcor.size == 20_138 and 192_639 - 666 < labels(semcor).total() < 192_639
    assert labels(streusle).total() == 1700 + 1683 and labels(streusle).keys() <= set(SUPERSENSES)
    assert {one.text: one.words[0].tags for one in load_corpus("wordnet").read()}["sword"] == {
        "supersense": "noun.artifact"
    }
