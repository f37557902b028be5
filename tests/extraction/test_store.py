import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import repana
from repana import RepanaError
from repana._utils.files import locked
from repana.extraction import shard_writer
from repana.extraction.batching import plan_batches, plan_shards
from tests import support

TEXTS = support.sentences(60)


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr("repana.store.manifest.SHARD_BYTES", 50_000)
    monkeypatch.setattr("repana.extraction.capture.batch_tokens", lambda model: 1)


def capture(folder, model=None, texts=TEXTS, **options):
    return repana.capture(
        model or support.model("gpt2"), texts, folder, **{"tokenizer": support.tokenizer(), **options}
    )


def test_rows_are_in_corpus_order_across_shards(tmp_path):
    model = support.Plain([nn.Identity()], width=64)
    store = capture(tmp_path, model, blocks="blocks")
    assert len(store.manifest["shards"]) > 5
    assert torch.equal(store.layer(1), model.embed.weight[store.tokens["token_id"].tolist()])
    assert store.sentences["text"].tolist() == TEXTS
    assert (store.tokens["position"] == store.tokens.groupby("sentence").cumcount()).all()


def test_pooling_on_reading_and_on_capture(tmp_path):
    whole, pooled = capture(tmp_path / "whole"), capture(tmp_path / "pooled", pool="mean,cls,last")
    parts = whole.layer(2).split(whole.tokens.groupby("sentence").size().tolist())
    for how, pick in {
        "mean": lambda part: part.mean(0),
        "cls": lambda part: part[0],
        "last": lambda part: part[-1],
    }.items():
        for store in (whole, pooled):
            torch.testing.assert_close(store.layer(2, pool=how), torch.stack([pick(part) for part in parts]))
    with pytest.raises(RepanaError, match="pooled states only"):
        pooled.layer(2)


def test_a_choice_of_layers_stops_the_model_early(tmp_path):
    model, sizes = support.model("gpt2"), []
    whole = capture(tmp_path / "whole")
    model.h[2].register_forward_hook(lambda _, __, output: sizes.append(len(output)))
    some = capture(tmp_path / "some", model, layers="0,2")
    assert (some.layers, some.num_layers) == ([0, 2], 4)
    assert max(sizes) <= 2  # only the trial passes went that far
    torch.testing.assert_close(some.layer(2), whole.layer(2))
    assert torch.equal(whole.layer(-1), whole.layer(3))
    with pytest.raises(RepanaError, match="no layer 1"):
        some.layer(1)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 0), ("float16", 2**-11)])
def test_large_states_survive(tmp_path, dtype, tolerance):
    model = support.Plain([nn.Identity()])
    with torch.no_grad():
        model.embed.weight[:, :3] += torch.tensor([32090.5, 1858.1, 70_000])
    store = capture(tmp_path, model, blocks="blocks", store_dtype=dtype)
    torch.testing.assert_close(
        store.layer(1), model.embed.weight[store.tokens["token_id"].tolist()], rtol=tolerance, atol=0
    )


@pytest.mark.parametrize("changed", ["weights", "corpus", "tokenizer"])
def test_stale_states_are_never_served(tmp_path, changed):
    model, texts, tokenizer = support.model("gpt2"), list(TEXTS), support.tokenizer()
    before = capture(tmp_path, model).layer(3)
    if changed == "weights":
        model.h[1].mlp.c_fc.weight.data[0, 0] += 1
    elif changed == "corpus":
        texts[7] = texts[7].replace(" ", " old ", 1)
    else:
        tokenizer.add_tokens(["old fox"])
    with pytest.raises(RepanaError, match=f"differs in: {changed}\\."):
        capture(tmp_path, model, texts, tokenizer=tokenizer)
    assert torch.equal(repana.open_store(tmp_path).layer(3), before)
    assert not torch.equal(capture(tmp_path, model, texts, tokenizer=tokenizer, overwrite=True).layer(3), before)


def test_an_interrupted_capture_resumes_from_its_shards(tmp_path, monkeypatch):
    expected, write = capture(tmp_path / "unbroken").layer(3), shard_writer.write_shard

    def interrupted(path, *rest):
        if path.name == "shard-00002.safetensors":
            raise KeyboardInterrupt
        write(path, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shard_writer, "write_shard", interrupted)
        capture(tmp_path / "broken")
    with pytest.raises(RepanaError, match="did not finish"):
        repana.open_store(tmp_path / "broken")
    first = tmp_path / "broken" / "shard-00000.safetensors"
    written = first.stat().st_mtime_ns
    assert torch.equal(capture(tmp_path / "broken").layer(3), expected)
    assert first.stat().st_mtime_ns == written


@pytest.mark.parametrize("ending", [b"", bytes(100)], ids=["truncated", "altered"])
def test_a_damaged_shard_is_named_and_then_captured_again(tmp_path, ending):
    expected, shard = capture(tmp_path).layer(3), tmp_path / "shard-00001.safetensors"
    shard.write_bytes(shard.read_bytes()[:-100] + ending)
    with pytest.raises(RepanaError, match="shard-00001"):
        repana.open_store(tmp_path).layer(3)
    assert torch.equal(capture(tmp_path).layer(3), expected)


@pytest.mark.parametrize("name", ["embeddings.safetensors", "sentences.parquet", "tokens-decoder.parquet"])
def test_an_altered_table_is_named_and_then_written_again(tmp_path, name):
    def read_all():
        store = repana.open_store(tmp_path)
        return store.tokens, store.sentences, store.stack().embeddings()

    capture(tmp_path)
    whole = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(whole[:300] + bytes([whole[300] ^ 1]) + whole[301:])
    with pytest.raises(RepanaError, match=f"{name}: missing, cut short or altered"):
        read_all()
    capture(tmp_path)
    assert read_all() and (tmp_path / name).read_bytes() == whole


def test_other_peoples_files_are_never_touched(tmp_path):
    mine = support.write(tmp_path / "notes.txt", "mine")
    with pytest.raises(RepanaError, match="overwrite=True"):
        capture(tmp_path)
    assert list(tmp_path.iterdir()) == [mine]
    capture(tmp_path, overwrite=True)
    assert mine.read_text() == "mine"


def test_a_second_writer_is_kept_out(tmp_path):
    with locked(tmp_path), pytest.raises(RepanaError, match="another process"):
        capture(tmp_path)


def test_a_newer_format_is_refused_by_name(tmp_path):
    manifest = capture(tmp_path).manifest
    support.write(tmp_path / "manifest.json", json.dumps({**manifest, "format_version": 4}))
    with pytest.raises(RepanaError, match="store format 4 is newer"):
        repana.open_store(tmp_path)


def test_a_disk_that_is_too_small_is_refused_before_the_work(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
    with pytest.raises(RepanaError, match="GB free"):
        capture(tmp_path)
    assert not list(tmp_path.glob("shard-*"))


@given(st.lists(st.tuples(st.integers(1, 40), st.integers(1, 40)), min_size=1, max_size=80), st.booleans())
def test_every_example_is_batched_once_within_the_budget(pairs, pads):
    lengths = np.array(pairs)
    batches = [shard[cut] for shard in plan_shards(lengths, 500) for cut in plan_batches(lengths[shard], 200, pads)]
    assert sorted(np.concatenate(batches)) == list(range(len(pairs)))
    for batch in batches:
        assert len(batch) * lengths[batch].max(0).sum() <= 200
        assert pads or (lengths[batch] == lengths[batch][0]).all()
