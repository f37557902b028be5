"""sentence-transformers models, against that library's own `encode()`."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.base import modules as base
from sentence_transformers.sentence_transformer import modules

import repana
from repana import RepanaError, measures
from tests import support

WIDTH = 16
TEXTS = ["The Old fox saw a red CAT near the river with every quick dog", "Hi", "a dog finds the stone"]
PROMPT = {"prompts": {"ask": "a red ", "tell": "the old "}, "default_prompt_name": "ask"}
TEMPLATE = "{% for m in messages %}({{ m.role }}) {{ m.content }} [SEP]{% endfor %}"


def pooling(mode="mean", **options):
    return modules.Pooling(WIDTH, mode, **options)


def save(folder, *steps, family="bert", tokenizer=None, first=None, config=None, **options):
    """Save a tiny model. `first` is added to the file with the settings of its Transformer."""
    source = folder.with_name(f"{folder.name}-source")
    support.model(family, **config or {}).save_pretrained(source)
    (tokenizer or support.tokenizer()).save_pretrained(source)
    model = SentenceTransformer(modules=[base.Transformer(str(source)), *steps], device="cpu", **options)
    model.save(str(folder), create_model_card=False)
    edit(folder / "sentence_bert_config.json", lambda settings: settings | (first or {}))
    return folder


def edit(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


def assert_encodes(store, folder, pool="model", texts=TEXTS, prompt=None, **loading):
    expected = SentenceTransformer(str(folder), device="cpu", **loading).encode(texts, prompt=prompt)
    np.testing.assert_allclose(store.layer("final", pool=pool), expected, atol=1e-5, rtol=1e-4)


# For each case: the modules, the other arguments of `save`, and the pooling that studies use by default.
CASES = {
    "length limit": (lambda: [pooling()], {"first": {"max_seq_length": 6}}, "mean"),
    "limit for each call": (lambda: [pooling()], {"first": {"processing_kwargs": {"text": {"max_length": 7}}}}, "mean"),
    "left truncation": (
        lambda: [pooling()],
        {"first": {"max_seq_length": 7, "tokenizer_args": {"truncation_side": "left"}}, **PROMPT},
        "mean",
    ),
    "lower case": (lambda: [pooling("cls")], {"first": {"do_lower_case": True}}, "cls"),
    "changed configuration": (lambda: [pooling()], {"first": {"config_args": {"layer_norm_eps": 0.5}}}, "mean"),
    "prompt": (lambda: [pooling()], {"first": {"max_seq_length": 8}, **PROMPT}, "mean"),
    "prompt not pooled": (lambda: [pooling(include_prompt=False)], PROMPT, "mean"),
    "last token": (lambda: [pooling("lasttoken")], {"family": "llama"}, "last"),
    "encoder of T5": (lambda: [pooling()], {"family": "t5", "tokenizer": "unigram", **PROMPT}, "mean"),
    "chat template": (
        lambda: [pooling("lasttoken")],
        {"family": "llama", "chat_template": TEMPLATE, "first": {"max_seq_length": 24}, **PROMPT},
        "last",
    ),
    "all poolings": (lambda: [pooling(modules.Pooling.POOLING_MODES, include_prompt=False)], PROMPT, "model"),
    "dense and norms": (
        lambda: [pooling("cls"), base.Dense(WIDTH, 8), modules.Dropout(), modules.LayerNorm(8), base.Normalize()],
        {},
        "model",
    ),
    "fewer dimensions": (lambda: [pooling(), base.Normalize()], {"truncate_dim": 5}, "model"),
    "weighted layers": (
        lambda: [modules.WeightedLayerPooling(WIDTH, 3, 1, torch.nn.Parameter(torch.rand(3))), pooling()],
        {"config": {"output_hidden_states": True}},
        "model",
    ),
    "router": (
        lambda: [pooling(), base.Router.for_query_document([base.Dense(WIDTH, 4)], [base.Dense(WIDTH, 4)])],
        {},
        "model",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_embedding_is_that_of_encode(case, tmp_path):
    steps, options, default = CASES[case]
    options = dict(options)
    tokenizer = support.tokenizer(options.pop("tokenizer", "wordpiece"))
    tokenizer.add_tokens(["0", "4"])  # the library renders these digits to find the end of a chat template
    tokenizer.chat_template = options.pop("chat_template", None)
    folder = save(tmp_path / "model", *steps(), tokenizer=tokenizer, **options)
    store = repana.capture(folder, TEXTS, tmp_path / "out", layers="final")
    assert store.stack().default_pooling == default
    for pool in {"model", default}:
        assert_encodes(store, folder, pool)
    assert store.tokens.query("special")["word"].isna().all()
    assert store.tokens.query("sentence == 2")["word"].dropna().iloc[0] == "a"


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    return save(tmp_path_factory.mktemp("embedders") / "dense", pooling(), base.Dense(WIDTH, 8), **PROMPT)


def test_a_lower_layer_gives_the_embedding_of_a_model_that_ends_there(dense, tmp_path):
    store = repana.capture(dense, TEXTS, tmp_path, pool="model")
    shallow = SentenceTransformer(str(dense), device="cpu", config_kwargs={"num_hidden_layers": 1})
    np.testing.assert_allclose(store.layer(1, pool="model"), shallow.encode(TEXTS), atol=1e-5)
    assert "mean pooling, Dense" in " ".join(store.notes)


def test_options_replace_the_prompt_and_the_limit(dense, tmp_path):
    for name, prefix in (("other", "this light "), ("none", "")):
        assert_encodes(repana.capture(dense, TEXTS, tmp_path / name, prefix=prefix), dense, prompt=prefix)
    short = save(tmp_path / "short", pooling(), first={"max_seq_length": 6})
    assert repana.capture(short, TEXTS, tmp_path / "long", max_length=9).tokens["position"].max() == 8


def test_a_live_model_brings_its_tokenizer_and_settings(dense, tmp_path):
    model = SentenceTransformer(str(dense), device="cpu")
    model.max_seq_length = 7
    np.testing.assert_allclose(
        repana.capture(model, TEXTS, tmp_path).layer("final", pool="model"), model.encode(TEXTS), atol=1e-5
    )


def test_the_first_layout_with_the_transformer_in_a_subfolder(tmp_path):
    folder = save(tmp_path / "model", pooling("max"))
    (folder / "0_Transformer").mkdir()
    for pattern in ("config.json", "model.safetensors", "tokenizer*", "sentence_bert_config.json"):
        for path in folder.glob(pattern):
            path.rename(folder / "0_Transformer" / path.name)
    steps = {"0_Transformer": "Transformer", "1_Pooling": "Pooling"}
    listed = [
        {"name": path, "path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in steps.items()
    ]
    edit(folder / "modules.json", lambda _: listed)
    edit(
        folder / "1_Pooling/config.json", lambda _: {"word_embedding_dimension": WIDTH, "pooling_mode_max_tokens": True}
    )
    assert_encodes(repana.capture(folder, TEXTS, tmp_path / "out"), folder)


def test_pickled_weights_are_read_only_when_allowed(tmp_path):
    layer = base.Dense(WIDTH, 8)
    folder = save(tmp_path / "model", pooling(), layer)
    (folder / "2_Dense/model.safetensors").unlink()
    torch.save(layer.state_dict(), folder / "2_Dense/pytorch_model.bin")
    store = repana.capture(folder, TEXTS, tmp_path / "a")
    assert "Dense module are a pickle" in " ".join(store.notes) and store.stack().default_pooling == "mean"
    with pytest.raises(RepanaError, match="no embedding of"):
        store.layer("final", pool="model")
    with pytest.raises(RepanaError, match="allow_pickle"):
        repana.capture(folder, TEXTS, tmp_path / "b", pool="model")
    assert_encodes(repana.capture(folder, TEXTS, tmp_path / "c", allow_pickle=True), folder)


def test_a_custom_module_runs_only_when_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder, marker = save(tmp_path / "model", pooling(), base.Normalize()), tmp_path / "ran"
    (folder / "doubling.py").write_text(
        f"from sentence_transformers.base.modules import Normalize\nopen({str(marker)!r}, 'w').close()\n"
        "class Double(Normalize):\n"
        "    def forward(self, features):\n"
        "        return {'sentence_embedding': 2 * features['sentence_embedding']}\n"
    )
    edit(folder / "modules.json", lambda listed: [*listed[:2], listed[2] | {"type": "doubling.Double"}])
    assert "trust_remote_code" in " ".join(repana.capture(folder, TEXTS, tmp_path / "a").notes).replace("-", "_")
    assert not marker.exists()
    store = repana.capture(folder, TEXTS, tmp_path / "b", trust_remote_code=True)
    torch.testing.assert_close(store.layer("final", pool="model"), 2 * store.layer("final", pool="mean"))


def test_loading_arguments_are_named_and_not_passed_on(tmp_path):
    folder = save(tmp_path / "model", pooling(), first={"model_args": {"attn_implementation": "unknown"}})
    assert "not applied: attn_implementation" in " ".join(repana.capture(folder, TEXTS, tmp_path / "out").notes)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("modules.json", "[{", r"modules\.json: not valid JSON"),
        ("modules.json", '[{"type": "a.B", "path": "../other"}]', "outside the checkpoint"),
        ("1_Pooling/config.json", '{"embedding_dimension": 16, "pooling_mode": "median"}', "median"),
    ],
)
def test_damaged_files_are_explained(file, content, message, tmp_path):
    folder = save(tmp_path / "model", pooling())
    (folder / file).write_text(content)
    with pytest.raises(RepanaError, match=message):
        repana.capture(folder, TEXTS, tmp_path / "out")


def test_a_changed_module_or_prompt_makes_another_store(tmp_path):
    folder = save(tmp_path / "model", pooling(), base.Dense(WIDTH, 8))
    repana.capture(folder, TEXTS, tmp_path / "out")
    repana.capture(folder, TEXTS, tmp_path / "out")
    with pytest.raises(RepanaError, match="conditioning"):
        repana.capture(folder, TEXTS, tmp_path / "out", prefix="a ")
    base.Dense(WIDTH, 8).save(str(folder / "2_Dense"))
    with pytest.raises(RepanaError, match="embedding"):
        repana.capture(folder, TEXTS, tmp_path / "out")


def test_studies_measure_the_embedding_and_name_it(dense, tmp_path, undrawn):
    texts = list(dict.fromkeys(support.sentences(160)))
    table = pd.DataFrame({"sentence1": texts[:70], "sentence2": texts[70:140], "score": np.arange(70) / 14})
    only = "geometry,uniformity,spectrum,dimensions,relatedness,retrieval"
    options = {"only": only, "target": texts[70:140], "layers": [3]}
    results = repana.analyze(dense, table, tmp_path / "a", **options).results
    for study in ("geometry", "uniformity", "spectrum", "dimensions", "retrieval"):
        assert set(results[study]["pooling"].dropna()) == {"model"}, study
    model = SentenceTransformer(str(dense), device="cpu")
    first, second = (model.encode(list(table[side]), convert_to_tensor=True) for side in ("sentence1", "sentence2"))
    uniformity = support.cell(results["geometry"], "uniformity", 3, "sentences")
    assert uniformity.value == pytest.approx(measures.uniformity(first), abs=1e-4)
    assert uniformity.chance == support.cell(results["uniformity"], "uniformity", 3, "sentences").chance
    cosines = pd.Series(torch.cosine_similarity(first, second))
    spearman = support.cell(results["relatedness"], "spearman", 3, "score", pooling="model").value
    assert spearman == pytest.approx(cosines.corr(table["score"], method="spearman"), abs=2e-3)
    assert support.cell(results["retrieval"], "translation_cosine", 3).value == pytest.approx(cosines.mean(), abs=1e-4)

    scaled = repana.analyze(dense, table, tmp_path / "b", only="relatedness", layers=[3], standardize=True)
    assert "model" in set(scaled.results["relatedness"]["pooling"])


def test_a_run_keeps_the_embedding_when_thin_and_notices_another_prefix(dense, tmp_path, undrawn):
    texts, options = list(dict.fromkeys(support.sentences(80))), {"only": "geometry", "thin": True, "layers": [3]}
    repana.analyze(dense, texts, tmp_path, **options)
    expected = SentenceTransformer(str(dense), device="cpu").encode(texts)
    np.testing.assert_allclose(repana.open_store(tmp_path / "states/dense").layer(3, pool="model"), expected, atol=1e-5)
    with pytest.raises(RepanaError, match="differs in"):
        repana.analyze(dense, texts, tmp_path, prefix="the ", **options)


def test_models_with_different_poolings_are_compared_with_a_warning(tmp_path, undrawn):
    folder = save(tmp_path / "tuned", pooling(), base.Normalize())
    models, options = (
        [tmp_path / "tuned-source", folder],
        {"only": "geometry", "layers": [3], "reference": "tuned-source"},
    )
    run = repana.compare(*models, corpus=support.sentences(80), out=tmp_path / "a", **options)
    summaries = run.results["geometry"].query("group == 'sentences'")
    assert dict(zip(summaries["model"], summaries["pooling"], strict=True)) == {"tuned-source": "cls", "tuned": "mean"}
    assert support.cell(run.results["difference"], "uniformity", 3, "sentences").value != 0
    assert "mean pooling with the reference's cls pooling" in " ".join(run.warnings)
    same = repana.compare(*models, corpus=support.sentences(80), out=tmp_path / "b", pool="mean", **options)
    assert support.cell(same.results["difference"], "uniformity", 3, "sentences").value == 0


def test_real_models_give_the_embedding_of_encode(tmp_path):
    name, texts = support.from_hub("sentence-transformers/all-MiniLM-L6-v2"), [*TEXTS, " ".join(support.sentences(50))]
    store = repana.capture(name, texts, tmp_path, layers="final", prefix="query: ")
    assert_encodes(store, name, texts=texts, prompt="query: ")
    assert store.tokens["position"].max() == 255 and store.stack().default_pooling == "mean"
