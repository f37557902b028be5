import datasets
import numpy as np
import pandas as pd
import pytest
import torch

import repana
from repana import RepanaError
from tests import support

TEXTS = support.sentences(300)


def test_padded_hidden_states_give_the_tables_of_the_checkpoint(tmp_path, undrawn):
    model, tokenizer = support.model("bert"), support.tokenizer()
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    layers = [one.detach().numpy() for one in model(**batch, output_hidden_states=True).hidden_states]
    tokens = [tokenizer.convert_ids_to_tokens(ids) for ids in batch["input_ids"]]
    with pytest.raises(RepanaError, match="padded to one length"):
        repana.store_from_arrays(layers, tokens, out=tmp_path / "s")
    store = repana.store_from_arrays(layers, tokens, sentences=TEXTS, mask=batch["attention_mask"], out=tmp_path / "s")
    run = repana.analyze(store.path, out=tmp_path / "a", only="information,change,neighbours,geometry,influence")
    assert list(run.skipped) == ["influence"] and len(run.results) == 4
    own = repana.analyze(model, TEXTS, tmp_path / "b", tokenizer=tokenizer, only="change")
    for column in ("value", "low", "n"):
        ours, theirs = (support.cell(one.results["change"], "pwcca_distance", 2)[column] for one in (run, own))
        assert ours == pytest.approx(theirs, rel=1e-3)


def test_two_stores_of_arrays_are_compared(tmp_path, undrawn):
    words, rng = [text.split() for text in TEXTS], np.random.default_rng(0)
    x, y = rng.normal(size=(2, sum(map(len, words)), 8))
    a = repana.store_from_arrays([x, x], words, out=tmp_path / "a")
    b = repana.store_from_arrays([x @ rng.normal(size=(8, 8)), y], words, out=tmp_path / "b")
    run = repana.compare(a, b, out=tmp_path / "run", only="similarity,distance")
    assert support.cell(run.results["similarity"], "pwcca", 0, other_layer=0).value == pytest.approx(1)
    same, unrelated = (support.cell(run.results["distance"], "pwcca_distance", layer, "b") for layer in (0, 1))
    assert same.high < 1e-4 and unrelated.low < unrelated.chance < unrelated.high
    assert unrelated.value == pytest.approx(
        1 - (repana.measures.pwcca(x, y) + repana.measures.pwcca(y, x)) / 2, abs=1e-5
    )


def test_every_shape_of_array_gives_the_same_store(tmp_path):
    tokens, flat = [["a", "b", "c"], ["d"]], np.arange(8.0).reshape(4, 2)
    table = pd.DataFrame({"sentence": [0, 0, 0, 1], "token": list("abcd"), "upos": ["X", "Y", "X", "Y"]})
    given = [([flat], tokens), ({0: [flat[:3], flat[3:]]}, tokens), (torch.tensor(flat)[None].half(), table)]
    for number, (layers, listed) in enumerate(given):
        store = repana.store_from_arrays(layers, listed, out=tmp_path / str(number))
        assert store.layer(0).tolist() == flat.tolist() and store.tokens["position"].tolist() == [0, 1, 2, 0]
    assert store.tokens["upos"].tolist() == table["upos"].tolist()


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([np.ones((3, 2))], "layer 0: has shape .* 4 tokens"),
        ([np.ones((2, 3, 2))], "attention mask"),
        ([np.ones((4, 2)), np.ones((4, 3))], "widths differ"),
        ([np.full((4, 2), np.nan)], "layer 0.*NaN"),
        ({"top": np.ones((4, 2))}, "not a layer"),
        ([[["a"]]], "not an array of numbers"),
    ],
)
def test_wrong_arrays_are_refused_before_anything_is_written(layers, message, tmp_path):
    with pytest.raises(RepanaError, match=message):
        repana.store_from_arrays(layers, [["a", "b", "c"], ["d"]], out=tmp_path / "store")
    assert not list(tmp_path.iterdir())


def test_a_dataframe_or_a_dataset_is_a_corpus(checkpoint, tmp_path):
    columns = {"Sentence": ["the fox", None, "a cat"], "label": [1, 0, 0]}
    frame = pd.DataFrame(columns, index=[7, 8, 7]).assign(label=["pos", "neg", "neg"])
    dataset = datasets.Dataset.from_dict(columns).cast_column("label", datasets.ClassLabel(names=["neg", "pos"]))
    for number, corpus in enumerate((frame, dataset, dataset.to_iterable_dataset())):
        store = repana.capture(checkpoint, corpus, tmp_path / str(number))
        assert store.sentences.to_dict("list") == {
            "text": ["the fox", "a cat"],
            "label": ["pos", "neg"],
            "source_row": [0, 2],
        }
    with pytest.raises(RepanaError, match="splits train"):
        repana.capture(checkpoint, datasets.DatasetDict(train=dataset), tmp_path / "no")
