"""Language codes and prefixes, against what transformers' tokenizer, `labels=` and `generate` do."""

import json
from dataclasses import replace

import pytest
import sacrebleu
import torch
import transformers as hf

import repana
from repana import RepanaError
from repana.corpus.load import load_corpus
from repana.extraction.tokenization.languages import matching_codes
from repana.training.generation import scoring
from tests import support
from tests.extraction import translation_models

pytestmark = pytest.mark.filterwarnings("ignore:Recommended. pip install sacremoses")

SOURCES, TARGETS = ["Un chien court.", "Il pleut sur la ville."], ["Ein Hund rennt.", "Es regnet."]
# For French to German (English for T5): the tokenizer's options, and the prefix.
FAMILIES = {
    "nllb": ({"src_lang": "fra_Latn", "tgt_lang": "deu_Latn"}, ""),
    "mbart-25": ({"src_lang": "fr_XX", "tgt_lang": "de_DE"}, ""),
    "mbart-50": ({"src_lang": "fr_XX", "tgt_lang": "de_DE"}, ""),
    "m2m100": ({"src_lang": "fr", "tgt_lang": "de"}, ""),
    "marian": ({}, ""),
    "marian-multi": ({}, ">>deu<< "),
    "t5": ({}, "translate English to German: "),
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("translators")
    return {family: translation_models.save(family, root / family) for family in FAMILIES}


def languages(family):
    return {"source_lang": "en" if family == "t5" else "fr", "target_lang": "de"}


def reference(folders, family):
    """The model and tokenizer as a user of transformers sets them up, and the prefix."""
    options, prefix = FAMILIES[family]
    tokenizer = hf.AutoTokenizer.from_pretrained(folders[family], **options)
    return hf.AutoModelForSeq2SeqLM.from_pretrained(folders[family]), tokenizer, prefix


@pytest.mark.parametrize("family", FAMILIES)
def test_both_stacks_hold_the_states_of_a_forward_pass_with_labels(family, folders, tmp_path):
    store = repana.capture(folders[family], SOURCES, tmp_path, target=TARGETS, **languages(family))
    model, tokenizer, prefix = reference(folders, family)
    batches = [
        tokenizer(prefix + source, text_target=target, return_tensors="pt")
        for source, target in zip(SOURCES, TARGETS, strict=True)
    ]
    outputs = [model(**batch, output_hidden_states=True) for batch in batches]
    assert store.tokens["token_id"].tolist() == [id for batch in batches for id in batch["input_ids"][0].tolist()]
    for stack in ("encoder", "decoder"):
        expected = torch.cat([output[f"{stack}_hidden_states"][-1][0] for output in outputs])
        torch.testing.assert_close(store.layer("final", stack=stack), expected, atol=1e-3, rtol=1e-3)

    for stack, texts in (("encoder", SOURCES), ("decoder", TARGETS)):
        tokens = store.stack(stack).tokens
        assert tokens.query("special")["word"].isna().all()
        letters = tokens.query("not special and token != '▁'")
        assert "".join(letters["token"]) == "".join(texts).replace(" ", "")
        assert [texts[row.sentence][row.start : row.end].strip() for row in letters.itertuples()] == list(
            letters["token"]
        )
    assert all(used in " ".join(store.notes) for used in (*FAMILIES[family][0].values(), prefix))


@pytest.mark.parametrize("family", FAMILIES)
def test_translations_are_those_of_generate(family, folders):
    model, tokenizer, prefix = reference(folders, family)
    settings = {}
    if code := FAMILIES[family][0].get("tgt_lang"):
        id = tokenizer.get_lang_id(code) if family == "m2m100" else tokenizer.convert_tokens_to_ids(code)
        settings = {"decoder_start_token_id" if family == "mbart-25" else "forced_bos_token_id": id}
    inputs = tokenizer(prefix + SOURCES[0], return_tensors="pt")
    output = model.generate(**inputs, num_beams=2, max_new_tokens=2 * inputs["input_ids"].shape[1] + 10, **settings)
    generated = []
    original = model.generate
    model.generate = lambda **arguments: generated.append(original(**arguments)) or generated[-1]
    fresh = hf.AutoTokenizer.from_pretrained(folders[family])
    before = fresh("a")["input_ids"], getattr(fresh, "tgt_lang", None)
    (text,) = repana.translate(model, SOURCES[:1], tokenizer=fresh, beam=2, **languages(family)).texts
    assert generated[0].tolist() == output.tolist()
    assert not code or (code not in text and f"__{code}__" not in text)
    assert (fresh("a")["input_ids"], getattr(fresh, "tgt_lang", None)) == before


@pytest.mark.parametrize("family", ["nllb", "mbart-25", "m2m100", "t5"])
def test_predictions_give_the_loss_of_a_forward_pass_with_labels(family, folders, tmp_path, undrawn):
    sources, targets = support.sentences(12), support.sentences(12, seed=1)
    options = {"target": targets, "only": "predictions", "keep_sinks": True, **languages(family)}
    table = repana.analyze(folders[family], sources, tmp_path, **options).results["predictions"]
    model, tokenizer, prefix = reference(folders, family)
    losses = []
    for source, target in zip(sources, targets, strict=True):
        batch = tokenizer(prefix + source, text_target=target, return_tensors="pt")
        labels = batch["labels"][0]
        is_text = (
            torch.tensor(tokenizer(text_target=target, return_special_tokens_mask=True)["special_tokens_mask"]) == 0
        )
        losses += torch.nn.functional.cross_entropy(model(**batch).logits[0], labels, reduction="none")[
            is_text
        ].tolist()
    loss = support.cell(table, "loss", 2, site="final")
    assert (loss.n, loss.value) == (len(losses), pytest.approx(sum(losses) / len(losses), rel=1e-3))


@pytest.mark.parametrize(
    ("family", "first", "second"), [("nllb", "fra_Latn", "deu_Latn"), ("marian-multi", ">>deu<<", ">>fra<<")]
)
def test_retrieval_encodes_each_side_with_its_own_code(family, first, second, folders, tmp_path, undrawn):
    texts = list(dict.fromkeys(support.sentences(130)))
    options = {"target": texts[60:120], "only": "retrieval", "layers": [1], **languages(family)}
    assert len(repana.analyze(folders[family], texts[:60], tmp_path, **options).results["retrieval"])
    stores = [repana.open_store(path) for path in sorted((tmp_path / "states").iterdir())]
    assert [set(store.tokens.query("position == 0")["token"]) for store in stores] == [{first}, {second}]


@pytest.mark.parametrize(
    ("language", "codes", "expected"),
    [
        ("de", ["deu_Latn", "nld_Latn"], ["deu_Latn"]),
        ("deu", ["de_DE", "en_XX"], ["de_DE"]),
        ("DEU-latn", ["deu_Latn"], ["deu_Latn"]),
        ("deu_Latn", ["de", "da"], ["de"]),
        ("ar", ["arb_Arab", "arz_Arab"], ["arb_Arab"]),
        ("fa", ["pes_Arab", "prs_Arab"], ["pes_Arab"]),
        ("zh-Hans", ["zh_CN"], ["zh_CN"]),
        ("zh-Hant", ["zh_CN"], []),
        ("fr", [">>fr<<", ">>fr_CA<<"], [">>fr<<"]),
        ("German", ["deu_Latn"], []),
    ],
)
def test_iso_codes_match_the_codes_of_each_family(language, codes, expected):
    assert matching_codes(language, codes) == expected


def test_a_language_that_is_wrong_ambiguous_or_missing_is_explained(folders):
    for family, options, message in [
        ("nllb", {"target_lang": "zh"}, "several codes.*zho_Hans, zho_Hant"),
        ("nllb", {"target_lang": "de", "source_lang": "Klingon"}, "source_lang='Klingon'.*no code"),
        ("m2m100", {}, "target language is unknown. Give `target_lang`"),
        ("marian-multi", {}, "target language is unknown. Give `target_lang`"),
        ("t5", {"target_lang": "es"}, "no prefix for translating to es, only for en to de, en to fr"),
    ]:
        with pytest.raises(RepanaError, match=message):
            repana.translate(folders[family], SOURCES, **options)


@pytest.mark.parametrize(("family", "assumed"), [("nllb", "eng_Latn"), ("m2m100", "en"), ("t5", "en to de")])
def test_capture_says_which_language_it_assumes(family, assumed, folders, tmp_path):
    notes = " ".join(repana.capture(folders[family], SOURCES, tmp_path, target=TARGETS).notes)
    assert f"{assumed} is assumed" in notes and "target_lang" in notes


def test_languages_that_were_saved_or_written_into_the_text_are_used(folders, tmp_path):
    folder = translation_models.save("nllb", tmp_path / "tuned", src_lang="fra_Latn")
    generation = hf.GenerationConfig.from_pretrained(folder)
    generation.forced_bos_token_id = hf.AutoTokenizer.from_pretrained(folder).convert_tokens_to_ids("ces_Latn")
    generation.save_pretrained(folder)
    assert "fra_Latn for the source, ces_Latn for the target" in repana.translate(folder, ["Oui."], beam=1).notes[0]
    tagged = repana.translate(folders["marian-multi"], [">>deu<< Oui."], beam=1)
    assert tagged.texts == repana.translate(folders["marian-multi"], ["Oui."], beam=1, target_lang="de").texts


def test_a_marian_model_for_another_pair_is_pointed_out(tmp_path):
    folder = translation_models.save("marian", tmp_path / "en-fr", source_lang="en", target_lang="fr")
    (note,) = repana.translate(folder, ["Yes."], beam=1, source_lang="eng", target_lang="de").notes
    assert "translates en to fr" in note and "target language here is de" in note and "source language" not in note


def test_marian_with_two_vocabularies_names_the_source_tokens(folders, tmp_path):
    pieces = json.loads((folders["marian"] / "vocab.json").read_text())
    targets = dict(zip([*list(pieces)[:4], *list(pieces)[:3:-1]], pieces.values(), strict=True))
    file = support.write(tmp_path / "target.json", json.dumps(targets))
    tokenizer = translation_models.tokenizer("marian", tmp_path, separate_vocabs=True, target_vocab_file=str(file))
    store = repana.capture(folders["marian"], ["Oui"], tmp_path / "out", tokenizer=tokenizer, target=["Ja"])
    assert ["".join(store.stack(name).tokens.query("not special")["token"]) for name in store.stacks] == ["▁Oui", "▁Ja"]


@support.needs_data
def test_catalogue_corpora_give_their_languages(folders, tmp_path):
    store = repana.capture(folders["nllb"], "ud-pud-de", tmp_path, max_tokens=600, layers=[1])
    assert (store.tokens["token"][0], store.stack("decoder").tokens["token"][1]) == ("deu_Latn", "eng_Latn")
    assert "assumed" not in " ".join(store.notes)


def test_only_settings_that_apply_enter_the_identity(folders, checkpoint, tmp_path):
    def identity(name, model, corpus=SOURCES, **options):
        return repana.capture(model, corpus, tmp_path / name, **options).manifest["identity"]

    english = replace(load_corpus(SOURCES), languages=("en",))
    plain = identity("a", folders["t5"])
    assert "conditioning" not in plain and identity("b", folders["t5"], english) == plain
    assert identity("c", folders["t5"], target_lang="fr") != identity("d", folders["t5"], target_lang="de") != plain
    assert identity("e", checkpoint, source_lang="fr", prefix="") == identity("f", checkpoint)
    assert identity("g", folders["m2m100"], source_lang="fr") != identity("h", folders["m2m100"], source_lang="de")


@pytest.mark.parametrize("kind", ["wordpiece", "bytes", "unigram"])
def test_a_prefix_reaches_the_model_but_is_no_part_of_the_text(kind, tmp_path):
    model, tokenizer, text = support.model("bert"), support.tokenizer(kind), "Voy al mar, old fox"
    store = repana.capture(model, [text], tmp_path / "a", tokenizer=tokenizer, prefix="a red cat ")
    ids = tokenizer(f"a red cat {text}", return_tensors="pt")["input_ids"]
    torch.testing.assert_close(store.layer("final"), model(ids).last_hidden_state[0], atol=1e-5, rtol=1e-4)
    ordinary = store.tokens.query("not special")
    assert ordinary["word"].unique().tolist() == ["Voy", "al", "mar", ",", "old", "fox"]
    assert all(text[row.start : row.end].strip() in row.word for row in ordinary.itertuples())
    assert store.tokens.query("special")["word"].isna().all() and store.sentences["text"].tolist() == [text]
    with pytest.raises(RepanaError, match="no room for text"):
        repana.capture(model, [text], tmp_path / "b", tokenizer=tokenizer, prefix="a red cat " * 3, max_length=6)


@pytest.mark.parametrize(
    ("translation", "truth", "language", "tokenizers"),
    [
        ("小猫在窗边睡觉，外面下雨。", "小猫在窗边睡觉，外面正在下雨。", None, ["zh"]),
        ("Apple Watch Ultra 很好卖", "Apple Watch Ultra 很好用", "zho_Hans", ["zh"]),
        ("猫が窓のそばで寝ています。", "猫が窓のそばで眠っています。", None, ["ja-mecab", "char"]),
        ("고양이가 창가에서 자고 있다.", "고양이가 창가에서 자고 있어요.", None, ["ko-mecab", "char"]),
        ("แมวนอนบนเสื่อ", "แมวนอนบนเตียง", None, ["char"]),
        ("Die Katze schläft in 北京 am Tor.", "Die Katze schläft in 北京 am Fenster.", None, ["13a"]),
    ],
)
def test_bleu_uses_the_tokenizer_for_the_language(translation, truth, language, tokenizers):
    tokenizer = scoring.bleu_tokenizer([truth], language)
    bleu = scoring.score([translation], [truth], tokenizer).iloc[0]
    assert tokenizer in tokenizers and bleu.value > 40
    assert bleu.value == pytest.approx(sacrebleu.corpus_bleu([translation], [[truth]], tokenize=tokenizer).score)


def test_translate_scores_chinese_references_by_the_chinese_tokenizer(folders):
    result = repana.translate(folders["marian"], SOURCES, target=["小猫在睡觉。", "下雨了。"], beam=1, by_length=True)
    assert "tok:zh" in result.scores["signature"][0] and "tok:zh" in result.by_length["signature"][0]


def test_a_batch_that_runs_out_of_memory_is_halved(folders):
    model, tokenizer, _ = reference(folders, "marian")
    texts = ["Oui.", "Non.", "Ici."]
    expected, original = repana.translate(model, texts, tokenizer=tokenizer, beam=1).texts, model.generate

    def generate(input_ids, **settings):
        if len(input_ids) > 1:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return original(input_ids=input_ids, **settings)

    model.generate = generate
    assert repana.translate(model, texts, tokenizer=tokenizer, beam=1).texts == expected
