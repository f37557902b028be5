import json

import numpy as np
import pandas as pd
import pytest

import repana
from analyses.trials.world import along_trees, random_heads
from repana.report import kinds
from repana.report.figures import drawing
from repana.results.charts import Panel, Plot
from repana.results.tables import read_table, write_table
from repana.studies.common.trees import read_trees
from repana.studies.subject import Subject
from tests import support
from tests.support import cell, study


def token_table(count, seed=0):
    """Sentences with random trees, each of which ends in a full stop that depends on its first word."""
    rng = np.random.default_rng(seed)
    sentence = np.repeat(np.arange(count), rng.integers(6, 13, count))
    is_last = np.diff(sentence, append=count) > 0
    heads = np.where(is_last, 0, random_heads(sentence, rng))
    forms = np.where(is_last, ".", [f"w{n}" for n in range(len(sentence))])
    return pd.DataFrame({"sentence": sentence, "token": forms, "head_index": heads})


def treebank_text(count, seed=0):
    """The toy grammar's sentences, with random trees."""
    rng, blocks = np.random.default_rng(seed), []
    for words in support.tagged_sentences(count):
        heads = random_heads(np.zeros(len(words), dtype=int), rng) + 1
        cells = enumerate(zip(words, heads, strict=True), 1)
        blocks.append("".join(f"{n}\t{form}\t_\t{tag}\t_\t_\t{head}\t_\t_\t_\n" for n, ((form, tag), head) in cells))
    return "\n".join(blocks)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """The outcome and table for layers that hold nothing, word order and the tree."""
    tokens, rng = token_table(150), np.random.default_rng(0)
    position = tokens.groupby("sentence").cumcount().to_numpy()
    tree = along_trees(tokens["sentence"].to_numpy(), tokens["head_index"].to_numpy(), np.eye(12)[position])
    layers = [0 * tree, np.outer(position, np.ones(12)), tree + 0.02 * rng.normal(size=tree.shape)]
    return study("syntax", repana.store_from_arrays(layers, tokens, tmp_path_factory.mktemp("planted")))


def test_it_names_the_planted_layer_and_word_order_alone_scores_chance(planted):
    outcome, table = planted
    _, order, tree = (cell(table, "uuas", layer) for layer in range(3))
    assert order.value == order.chance and 0.55 < order.chance < 0.8 and tree.low > 0.97
    assert table.query("measure == 'uuas' and site == 'block'")["ties_best"].tolist() == [False, False, True]
    constant, order, tree = (cell(table, "distance_spearman", layer) for layer in range(3))
    assert constant.value == 0 and order.value == pytest.approx(order.chance, abs=0.02) and tree.low > 0.9
    assert tree.n == 30 and not outcome.warnings


def test_the_trees_are_drawn_from_the_saved_table(planted, tmp_path):
    rows = planted[1].query("measure == 'sentence_uuas'").copy()
    assert set(rows["layer"]) == {2} and rows["sentence"].nunique() == 3
    heads = token_table(150).groupby("sentence")["head_index"].agg(list)
    for sentence, words in rows.groupby("sentence"):
        saved = [[start, end] for start, ends in enumerate(words["gold_arcs"]) for end in json.loads(ends)]
        assert saved == sorted([head, word] for word, head in enumerate(heads[sentence][:-1]) if word)
    rows.iloc[:3, rows.columns.get_loc("word")] = ["$x$", "=A1", "NA"]
    rows.iloc[0, rows.columns.get_loc("predicted_arcs")] = "[]"
    write_table(tmp_path / "syntax.csv", rows)
    names = {("model 0", "encoder"): "tiny"}
    plot = Plot.of_table(read_table(tmp_path / "syntax.csv"), "trees", [Panel("sentence_uuas", "Trees", "")], names)
    first = drawing.draw(plot).axes[0]
    assert [text.get_text() for text in first.texts[:3]] == [r"\$x\$", "=A1", "NA"]
    count, lost = int(rows["n"].iloc[0]), len(json.loads(rows["gold_arcs"].iloc[0]))
    assert len(first.lines) == 2 * count - lost and f"{count - lost} of {count} gold" in first.get_title()
    assert f"layer 2 recovers {len(rows) - 6 - lost} of the {len(rows) - 6} gold arcs" in kinds.describe(plot)


def test_merged_words_sinks_and_faulty_heads(tmp_path):
    sentences = [
        {0: 1, 1: -1, 3: 1},  # a leaf has no token
        {0: 2, 1: -1, 3: 1},  # a head has no token
        {0: 1, 1: 0, 2: -1},
        {0: None, 1: -1, 2: 1},
        {0: -1, 1: 0, 2: 0},  # the root is a sink
    ]
    rows = [(n, f"w{n}{i}", f"w{n}{i}", i, head) for n, heads in enumerate(sentences) for i, head in heads.items()]
    tokens = pd.DataFrame(rows, columns=["sentence", "token", "word", "word_index", "head_index"])
    store = repana.store_from_arrays([np.ones((15, 2))], tokens, tmp_path)
    subject = Subject("", store, store.stack(), [0], {})
    subject.sinks.found = np.array([12])
    trees, faulty = read_trees(subject, 100, "")
    assert trees.sentences.tolist() == [0, 4] and faulty == 3 and trees.words["row"].tolist() == [0, 1, 2, 13, 14]
    assert [tree.tolist() for tree in trees.distances] == [[[0, 1, 2], [1, 0, 1], [2, 1, 0]], [[0, 2], [2, 0]]]
    assert len(read_trees(subject, 4, "")[0]) == 1


def test_each_skip_gives_its_remedy(tmp_path, checkpoint, undrawn):
    tokens = token_table(110)
    states = [np.ones((len(tokens), 2))]
    tokens.loc[tokens["sentence"] < 20, "head_index"] = 1
    store = repana.store_from_arrays(states, tokens, tmp_path / "store")
    assert "there are 90. 20 sentences are left out" in study("syntax", store)[0].skipped
    corpus = support.write(tmp_path / "a.conllu", treebank_text(130))
    run = repana.analyze(checkpoint, corpus, tmp_path / "run", only="syntax", context=32, layers=[1])
    assert "without `context`" in str(run.skipped)


def test_a_thin_store_gives_the_same_table_and_edited_heads_are_noticed(tmp_path, checkpoint, undrawn):
    corpus, options = support.write(tmp_path / "a.conllu", treebank_text(130)), {"only": "syntax", "layers": [1]}
    full, thin = (repana.analyze(checkpoint, corpus, tmp_path / str(one), thin=one, **options) for one in (False, True))
    pd.testing.assert_frame_equal(full.results["syntax"], thin.results["syntax"])
    support.write(corpus, treebank_text(130, seed=1))
    with pytest.raises(repana.RepanaError, match="differs in: trees"):
        repana.analyze(checkpoint, corpus, full.path, **options)


def test_a_store_from_before_heads_were_read_is_reused_and_says_so(tmp_path, checkpoint, undrawn):
    """Heads are no part of the corpus's hash, so a file without them gives the store that such a release wrote."""
    lines = [line.split("\t") for line in treebank_text(130).split("\n")]
    headless = "\n".join("\t".join([*cells[:6], "_", *cells[7:]]) if cells[0] else "" for cells in lines)
    corpus, options = support.write(tmp_path / "a.conllu", headless), {"out": tmp_path / "run", "layers": [1]}
    with pytest.raises(repana.RepanaError, match="syntax needs a treebank with heads"):
        repana.analyze(checkpoint, corpus, only="syntax", **options)
    before = repana.analyze(checkpoint, corpus, only="probes", **options).results["probes"]
    (shard,) = (tmp_path / "run").glob("states/*/shard-*")
    written = shard.stat().st_mtime_ns
    support.write(corpus, treebank_text(130))
    run = repana.analyze(checkpoint, corpus, only="probes,syntax", **options)
    assert shard.stat().st_mtime_ns == written and run.results["probes"].equals(before)
    assert "without the treebank's heads" in str(run.skipped) and "overwrite" in str(run.skipped)
    run = repana.analyze(checkpoint, corpus, only="probes,syntax", overwrite=True, **options)
    assert "syntax" in run.results and run.results["probes"].equals(before)
