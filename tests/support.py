"""Text, tokenizers and models that are built during the tests, so that most tests need no download."""

import copy
import dataclasses
import os
from functools import cache

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from torch import nn

import repana
from repana.store.reader import STORE
from repana.store.shards import describe_shard

needs_data = pytest.mark.skipif(not os.environ.get("REPANA_DATA"), reason="REPANA_DATA names no copy of the corpora")

LEXICON = {
    "DET": ["the", "a", "this", "every"],
    "ADJ": ["red", "old", "quick", "light", "small"],
    "NOUN": ["fox", "cat", "dog", "saw", "light", "watch", "river", "walk", "stone"],
    "VERB": ["saw", "watch", "walk", "likes", "finds", "light"],
    "ADP": ["near", "with", "under"],
}
SUPERTAGS = {"DET": "NP/N", "ADJ": "N/N", "NOUN": "N", "VERB": r"(S\NP)/NP", "ADP": r"(NP\NP)/NP"}
SPECIALS = {
    "pad_token": "[PAD]",
    "unk_token": "[UNK]",
    "cls_token": "[CLS]",
    "sep_token": "[SEP]",
    "mask_token": "[MASK]",
}
VOCABULARY = 400


def tagged_sentences(count, seed=0):
    """Return lists of (word, part of speech) from a small grammar in which some words are ambiguous."""
    rng = np.random.default_rng(seed)

    def phrase():
        return ["DET", *["ADJ"] * rng.integers(3), "NOUN"]

    patterns = ([*phrase(), "VERB", *phrase(), *["ADP", *phrase()] * rng.integers(2)] for _ in range(count))
    return [[(str(rng.choice(LEXICON[tag])), tag) for tag in pattern] for pattern in patterns]


def sentences(count, seed=0):
    return [" ".join(word for word, _ in sentence) for sentence in tagged_sentences(count, seed)]


def conllu(tagged):
    """Format sentences as CoNLL-U. Each word is (form, tag) or (id, form, tag)."""
    blocks = []
    for sentence in tagged:
        words = [word if len(word) == 3 else (number, *word) for number, word in enumerate(sentence, 1)]
        blocks.append("".join(f"{number}\t{form}\t_\t{tag}\t_\t_\t_\t_\t_\t_\n" for number, form, tag in words))
    return "\n".join(blocks)


def stagged(tagged):
    return "".join(" ".join(f"{word}|{tag}|{SUPERTAGS[tag]}" for word, tag in sentence) + "\n" for sentence in tagged)


def write(path, text):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@cache
def _trained(kind):
    text = [*sentences(200), "a well-known 21st try. Voy al mar, Hi _ ( )"]
    specials = list(SPECIALS.values())
    if kind == "wordpiece":
        # Built by hand, since WordPiece training is not repeatable.
        letters = sorted(set("".join(text)) - {" "})
        words = sorted({word for group in LEXICON.values() for word in group})
        pieces = dict.fromkeys([*specials, *words, *letters, *(f"##{letter}" for letter in letters)])
        tokenizer = Tokenizer(models.WordPiece({piece: id for id, piece in enumerate(pieces)}, unk_token="[UNK]"))
        tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    elif kind == "bytes":
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        tokenizer.train_from_iterator(text, trainers.BpeTrainer(vocab_size=340, initial_alphabet=alphabet))
    else:
        tokenizer = Tokenizer(models.Unigram())
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        tokenizer.train_from_iterator(
            text, trainers.UnigramTrainer(vocab_size=90, special_tokens=specials, unk_token="[UNK]")
        )
        tokenizer.post_processor = processors.TemplateProcessing("$A [SEP]", special_tokens=[("[SEP]", 3)])
    return tokenizer.to_str()


def tokenizer(kind="wordpiece", **options):
    """Build a tokenizer: `wordpiece` as in BERT, `bytes` as in GPT-2 (no special tokens), or `unigram` as in T5."""
    specials = {} if kind == "bytes" else SPECIALS
    return hf.PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(_trained(kind)), **specials, **options)


_SIZE = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 24}
_IDS = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
_SEQ2SEQ = {
    "d_model": 16,
    "encoder_layers": 3,
    "decoder_layers": 2,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 24,
    "decoder_ffn_dim": 24,
    "decoder_start_token_id": 0,
}
FAMILIES = {
    "bert": _SIZE,
    "roberta": _SIZE,
    "distilbert": {"dim": 16, "n_layers": 3, "n_heads": 2, "hidden_dim": 24},
    "albert": {**_SIZE, "num_hidden_layers": 4, "embedding_size": 8},
    "deberta-v2": {**_SIZE, "relative_attention": True, "pos_att_type": ["p2c", "c2p"]},
    "deberta-v2+conv": {**_SIZE, "conv_kernel_size": 3},
    "modernbert": {**_SIZE, "cls_token_id": 2, "sep_token_id": 3, "local_attention": 4},
    "electra": {**_SIZE, "embedding_size": 8},
    "mpnet": _SIZE,
    "xlnet": {"d_model": 16, "n_layer": 3, "n_head": 2, "d_inner": 24},
    "gpt2": {"n_embd": 16, "n_layer": 3, "n_head": 2},
    "gpt_neox": _SIZE,
    "llama": _SIZE,
    "qwen2": {**_SIZE, "num_key_value_heads": 1},
    "bloom": {"hidden_size": 16, "n_layer": 3, "n_head": 2},
    "opt": {
        "hidden_size": 16,
        "num_hidden_layers": 3,
        "num_attention_heads": 2,
        "ffn_dim": 24,
        "word_embed_proj_dim": 8,
    },
    "t5": {
        "d_model": 16,
        "d_kv": 8,
        "d_ff": 24,
        "num_layers": 3,
        "num_decoder_layers": 2,
        "num_heads": 2,
        "decoder_start_token_id": 0,
    },
    "bart": _SEQ2SEQ,
    "marian": _SEQ2SEQ,
}
CAUSAL = {"gpt2", "gpt_neox", "llama", "qwen2", "bloom", "opt"}


def model(family, auto=hf.AutoModel, seed=0, **changes):
    config = hf.AutoConfig.for_model(
        family.partition("+")[0], **{"vocab_size": VOCABULARY, **_IDS, **FAMILIES[family], **changes}
    )
    torch.manual_seed(seed)
    built = auto.from_config(config).eval()
    with torch.no_grad():  # untrained norms are all alike, which would hide a mix-up of `final` and the last layer
        for weight in built.parameters():
            weight.add_(0.1 * torch.randn_like(weight))
    assert sum(weight.numel() for weight in built.parameters()) < 100_000
    return built


def save_checkpoint(folder, family="bert", kind="wordpiece", **changes):
    model(family, **changes).save_pretrained(folder)
    tokenizer(kind).save_pretrained(folder)
    return folder


class Plain(nn.Module):
    """A plain torch model with an embedding and blocks, which does not use Hugging Face."""

    def __init__(self, blocks, width=8):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.blocks = nn.Embedding(VOCABULARY, width), nn.ModuleList(blocks)

    def forward(self, ids):
        states = self.embed(ids)
        for block in self.blocks:
            states = block(states)
            states = states[0] if isinstance(states, tuple) else states
        return states


def planted_store(folder, corpus, plant, layers=2, width=16):
    """Write a store whose states are `plant(tokens, rng)`, which gives one (tokens, width) array per layer."""
    carrier = Plain([nn.Identity() for _ in range(layers - 1)], width)
    store = repana.capture(carrier, corpus, folder, tokenizer=tokenizer(), blocks=carrier.blocks)
    planted = plant(store.tokens, np.random.default_rng(0))
    for path in folder.glob("shard-*"):
        tensors = {key: tensor.clone() for key, tensor in load_file(path).items()}
        for layer, states in enumerate(planted):
            tensors[f"decoder/{layer}"] = torch.tensor(states, dtype=torch.float32)[tensors["decoder/rows"]]
        save_file(tensors, path)
    STORE.write(folder, store.manifest | {"shards": [describe_shard(path) for path in store.shards]})
    return repana.open_store(folder)


def ordinary(store):
    """Return a mask of the tokens that are not special, and not in a repeat of an earlier sentence."""
    is_repeat = store.sentences["text"].duplicated().to_numpy()[store.tokens["sentence"]]
    return ~store.tokens["special"].to_numpy() & ~is_repeat


def encode(labels, rng, width=16, noise=0.01):
    """Return states that encode only the labels: one random direction per label, plus a little noise."""
    codes = np.unique(np.asarray(labels, dtype=str), return_inverse=True)[1]
    return rng.normal(size=(codes.max() + 1, width))[codes] + noise * rng.normal(size=(len(codes), width))


def noise(tokens, rng, width=16):
    return rng.normal(size=(len(tokens), width))


def study(name, store, replay=None, others=(), **settings):
    """Run one study without drawing, and return its outcome and table."""
    import pandas as pd

    from repana.studies import STUDIES
    from repana.studies.options import OPTION_NAMES
    from repana.studies.subject import Subject

    assert set(settings) <= set(OPTION_NAMES)
    models = [Subject(f"model {n}", one, one.stack(), one.layers, settings) for n, one in enumerate([store, *others])]
    models[0].replay, models[0].context.models = replay, models
    outcome, found = STUDIES[name].run(models[0])
    return outcome, pd.DataFrame(found.rows).drop(columns="replicates", errors="ignore")


def use_budget(monkeypatch, **sizes):
    """Change some default sample sizes."""
    from repana.studies import budget

    monkeypatch.setattr(budget, "_DEFAULT", dataclasses.replace(budget.default_budget(), **sizes))


def live_study(name, model, corpus, folder, kind="wordpiece", inputs=None, **settings):
    """Capture a model, run a study that needs the model, and return its outcome and table."""
    from repana.pipeline.capture import planned_capture
    from repana.pipeline.options import Inputs

    options = Inputs(tokenizer=tokenizer(kind), **inputs or {})
    with planned_capture(model, options.read(corpus), options) as job:
        store = job.write(folder, overwrite=False)
        return study(name, store, replay=job.replay(store, store.stacks[0]), **settings)


def altered(model, change):
    """Return a copy of a model, with `change(name, weight)` applied in place to each weight."""
    model = copy.deepcopy(model)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            change(name, weight)
    return model


def cell(table, measure, layer, group="all", site="block", **others):
    """Return the one row of a result table that has the given values."""
    for column, value in {"measure": measure, "layer": layer, "group": group, "site": site, **others}.items():
        table = table[table[column] == value]
    assert len(table) == 1
    return table.iloc[0]


def from_hub(name):
    """Return `name`, or skip the test if the hub does not serve that model."""
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(name, "config.json")
    except Exception as error:
        pytest.skip(f"the hub does not give {name}: {type(error).__name__}")
    return name


def stripes(count, seed=0, size=8):
    """Return noisy grey images and their labels. The label says where a bright band lies."""
    rng = np.random.default_rng(seed)
    pixels = rng.integers(60, size=(count, size, size), dtype=np.uint8)
    bands = {"left": np.s_[:, :2], "right": np.s_[:, -2:], "top": np.s_[:2]}
    labels = [list(bands)[number % 3] for number in range(count)]
    for image, label in zip(pixels, labels, strict=True):
        image[bands[label]] += 180
    return pixels, labels


def image_folder(folder, count, seed=0):
    for number, (pixels, label) in enumerate(zip(*stripes(count, seed), strict=True)):
        (folder / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / label / f"{number:04}.png")
    return folder


def molecule_table(path, count=300):
    """Write a CSV file of molecules made of rings and chains. The property is their number of oxygens."""
    rng, rings = np.random.default_rng(0), ["c1ccccc1", "C1CC1", "C1CCC1", "C1CCNC1", "c1ccncc1"]

    def chain():
        return "".join(rng.choice(["C", "CO", "CN"], rng.integers(1, 4))) + "C"

    found = dict.fromkeys(f"{chain()}{rng.choice(rings)}{chain()}{rng.choice(rings)}" for _ in range(count))
    rows = (f"{smiles},{smiles.count('O') + 0.5},{int('O' in smiles[:4])}\n" for smiles in found)
    return write(path, "SMILES,oxygens,early\n" + "".join(rows))


def vision_model(family, auto=hf.AutoModel, **changes):
    sizes = {**_SIZE, "num_hidden_layers": 2, "image_size": 16, "patch_size": 4}
    decoder = {f"decoder_{key}": value for key, value in _SIZE.items()} if family == "vit_mae" else {}
    torch.manual_seed(0)
    built = auto.from_config(hf.AutoConfig.for_model(family, **sizes | decoder | changes)).eval()
    return altered(built, lambda _, weight: weight.add_(0.1 * torch.randn_like(weight)))


def image_processor():
    return hf.ViTImageProcessorPil(size={"height": 16, "width": 16})


def wordnet(folder):
    """Write a tiny WordNet, which gives the toy grammar's nouns and verbs made-up senses."""
    senses = {
        "river": [17],
        "stone": [17, 27],
        "light": [19, 30],
        "watch": [6, 39],
        "walk": [4, 38],
        "like": [37],
        "find": [40],
    }
    folder.mkdir(exist_ok=True)
    write(folder / "index.sense", "".join(f"{word}%1:{n:02}:00:: 0 1 0\n" for word, own in senses.items() for n in own))
    for part in ("noun", "verb", "adj", "adv"):
        write(folder / f"{part}.exc", "found find\n" if part == "verb" else "oxen ox\n")
    return folder


def conllu_with_senses(tagged):
    """Format sentences as CoNLL-U, with supersenses that follow from a word's part of speech and length."""
    names = {"NOUN": ("noun.act", "noun.object"), "VERB": ("verb.motion", "verb.change")}

    def line(number, form, tag):
        misc = f"Supersense={names[tag][len(form) % 2]}" if tag in names else "_"
        return f"{number}\t{form}\t{form}\t{tag}\t_\t_\t_\t_\t_\t{misc}\n"

    return "\n".join("".join(line(number, *word) for number, word in enumerate(one, 1)) for one in tagged)
