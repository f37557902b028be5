"""Every family of the support table goes through a whole default run, and agrees with transformers' own outputs."""

import numpy as np
import pytest
import torch

import repana
from repana.measures import embedding
from tests import support
from tests.checkpoints import support_table
from tests.checkpoints.families import FAMILIES, build

# Only two tags, since some studies repeat their work for each.
TAGGED = [[(word, tag if tag == "NOUN" else "X") for word, tag in one] for one in support.tagged_sentences(220)]
TEXTS = [" ".join(word for word, _ in sentence) for sentence in TAGGED]
TARGETS = support.sentences(len(TEXTS), seed=1)


@pytest.fixture(autouse=True)
def quick(monkeypatch, undrawn):
    """t-SNE and UMAP see only stored arrays and would take most of the time, so they keep their starting layout."""
    monkeypatch.setattr(embedding, "_tsne", lambda states, start, seed: start)
    monkeypatch.setattr(embedding, "_umap", lambda states, start, seed: start)
    support.use_budget(monkeypatch, influence_tokens=320, projection_points=40, projection_layers=2, neighbour_types=5)


@torch.no_grad()
def own_outputs(model, sentences):
    """Run the model without repana and without padding. Return each sentence's ids and its row of the outputs."""
    results = {}
    for length in set(map(len, sentences)):
        rows = [row for row, ids in enumerate(sentences) if len(ids) == length]
        output = model(input_ids=torch.tensor([sentences[row] for row in rows]), output_hidden_states=True)
        results |= {row: (output, index) for index, row in enumerate(rows)}
    return [results[row] for row in range(len(sentences))]


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.slow
def test_a_default_run(name, tmp_path):
    family, model, tokenizer = FAMILIES[name], build(name), support.tokenizer()
    model.save_pretrained(tmp_path / "model")
    corpus = support.write(tmp_path / "toy.conllu", support.conllu(TAGGED))
    is_seq2seq = model.config.is_encoder_decoder
    targets = TARGETS if is_seq2seq else None
    run = repana.analyze(tmp_path / "model", corpus, tmp_path / "run", tokenizer=tokenizer, target=targets)

    results, skipped = run.results, run.skipped
    assert set(skipped) == set(family.skipped), skipped
    assert {"information", "change", "probes", "influence", "predictions"} <= {*results, *skipped}
    assert [study for study, table in results.items() if not np.isfinite(table["value"]).any()] == []
    store = repana.open_store(tmp_path / "run" / "states" / "model")
    blocks = set(range(1, store.num_layers))
    for study in {"attention", "influence"} - set(family.skipped):
        assert set(results[study]["layer"]) == blocks - set(family.without_attention)
    effects = results["ablation"].query("measure in ('kl', 'output_drift')")
    assert set(effects.query("site == 'block'")["layer"]) == blocks and (effects["value"] > 0).all()

    sentences = tokenizer(TEXTS)["input_ids"]
    assert store.tokens["token_id"].tolist() == np.concatenate(sentences).tolist()
    outputs = own_outputs(model.get_encoder() if is_seq2seq else getattr(model, "text_model", model), sentences)
    assert_same_states(store, outputs, family.first_hidden_state)
    if store.stack().causal and "predictions" not in family.skipped:
        assert_same_loss(results["predictions"], sentences, outputs)


def assert_same_states(store, outputs, first):
    """Compare with `hidden_states`, whose first entry is layer `first` and whose last is not a block's own output."""
    for layer in range(first, store.num_layers - 1):
        states = [(output.hidden_states[layer - first], index) for output, index in outputs]
        expected = torch.cat([(batch[0] if batch.ndim == 4 else batch)[index] for batch, index in states])
        torch.testing.assert_close(store.layer(layer), expected, atol=1e-4, rtol=1e-3)


def assert_same_loss(table, sentences, outputs):
    """Compare with the cross-entropy of the model's own logits on every token but [CLS] and [SEP]."""
    logits = torch.cat([output.logits[index, :-2] for output, index in outputs])
    labels = torch.tensor([token for ids in sentences for token in ids[1:-1]])
    loss = table.query("measure == 'loss' and group == 'all'")
    assert loss["n"].item() == len(labels)
    assert loss["value"].item() == pytest.approx(float(torch.nn.functional.cross_entropy(logits, labels)), rel=1e-5)


def test_the_manuals_table_is_current():
    assert support_table.PAGE.read_text() == support_table.updated_page(), f"Run: {support_table.COMMAND}"
