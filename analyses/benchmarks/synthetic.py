"""Corpora and models with random content, for benchmarks that must not need the network."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image

_SPECIALS = {
    "pad_token": "[PAD]",
    "unk_token": "[UNK]",
    "cls_token": "[CLS]",
    "sep_token": "[SEP]",
    "mask_token": "[MASK]",
}
_TAGS = ("NOUN", "VERB", "ADJ", "DET", "ADP")


def sentences(tokens: int, types: int) -> list[list[int]]:
    """Draw sentences of 10 to 30 Zipf-distributed word numbers, with about `tokens` words in all."""
    rng, odds = np.random.default_rng(0), 1 / np.arange(1, types + 1)
    ends = rng.integers(10, 31, tokens // 20).cumsum()
    return [part.tolist() for part in np.split(rng.choice(types, ends[-1], p=odds / odds.sum()), ends[:-1])]


def _spelling(word: int) -> str:
    """Spell a word's number in letters, since `projection` plots only words that have no digits."""
    return "w" + str(word).translate(str.maketrans("0123456789", "abcdefghij"))


def write_tagged(path: Path, drawn: list[list[int]]) -> Path:
    """Write sentences as `word/TAG`, where the tag follows from the word."""
    lines = (" ".join(f"{_spelling(word)}/{_TAGS[word % len(_TAGS)]}" for word in words) + "\n" for words in drawn)
    path.write_text("".join(lines), encoding="utf-8")
    return path


def tokenizer(vocabulary: int, masked: bool) -> Any:
    """Return a tokenizer with one token for each word, and for a masked model, BERT's special tokens."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    tokens = [*_SPECIALS.values(), *map(_spelling, range(vocabulary - len(_SPECIALS)))]
    backend = Tokenizer(models.WordLevel({token: number for number, token in enumerate(tokens)}, "[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    if masked:
        backend.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return PreTrainedTokenizerFast(tokenizer_object=backend, **(_SPECIALS if masked else {"unk_token": "[UNK]"}))


def model(family: str, shape: dict[str, int], device: torch.device, dtype: torch.dtype = torch.float32) -> Any:
    """Build a "bert" or a "llama" with its head and with random weights, directly on the device."""
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM

    torch.manual_seed(0)
    with device:
        auto = AutoModelForMaskedLM if family == "bert" else AutoModelForCausalLM
        return auto.from_config(AutoConfig.for_model(family, **shape), dtype=dtype)


def training_corpora(folder: Path, drawn: list[list[int]]) -> dict[str, dict[str, Any]]:
    """Write a small corpus for each objective, and return the keys of `repana.train` that name it."""
    rng, texts = np.random.default_rng(0), [" ".join(f"w{word}" for word in words) for words in drawn[:400]]
    (folder / "images").mkdir()
    for number in range(100):
        Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8)).save(folder / "images" / f"{number}.png")
    chains = [f"C1{''.join(rng.choice(list('CCNO'), 7))}C1" for _ in range(150)]  # rings, as scaffolds are held out
    tables = {
        "translations": {"source": texts, "target": texts[::-1]},
        "pairs": {"premise": texts, "hypothesis": texts[::-1], "label": "entailment"},
        "molecules": {"smiles": chains, "oxygens": [chain.count("O") + 0.5 for chain in chains]},
    }
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(folder / f"{name}.csv", index=False)
    translations = {"corpus": folder / "translations.csv", "text_column": "source", "target": "target"}
    encoder = {"init": folder / "mlm", "batch_size": 16}
    return {
        "mt": translations | {"vocabulary": 400},
        "lm": {"corpus": texts, "vocabulary": 400},
        "mlm": {"corpus": texts, "vocabulary": 400, "cls": True},
        "simcse": {"corpus": texts} | encoder,
        "simcse-supervised": {"corpus": folder / "pairs.csv"} | encoder,
        "mae": {"corpus": folder / "images", "batch_size": 16},
        "property": {"corpus": folder / "molecules.csv", "label": "oxygens", "batch_size": 16},
    }
