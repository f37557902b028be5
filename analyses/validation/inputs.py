"""Write the corpora and the tokenizer that repeat other authors' settings."""

import json
from pathlib import Path

import pandas as pd

from repana._utils.files import write_text
from repana.corpus.load import load_corpus

_SPACE = "Ġ"  # how GPT-2's vocabulary writes a leading space
_WORDS = r"\w+(?=n't)|n't|'\w+|\w+|\S"


def write_sts_sentences(path: Path) -> None:
    """Write both sentences of every scored pair of STS 2012 to 2016, one on each line."""
    pairs = _pairs("sts12-16")
    write_text(path, "\n".join(pairs[["sentence1", "sentence2"]].to_numpy().ravel()) + "\n")


def write_stsb_with_test_scores(path: Path) -> None:
    """Write all pairs of STS-B, with scores for the test split only. The others then serve only to fit a whitening."""
    unscored = [_pairs(f"stsb:{split}").drop(columns="score") for split in ("train", "dev")]
    write_text(path, pd.concat([_pairs("stsb:test"), *unscored]).to_csv(index=False))


def write_spaceless_tokenizer(checkpoint: str, folder: Path) -> None:
    """Save a tokenizer that gives GPT-2 each word as Ethayarajh (2019) does.

    A word gets the token without a leading space if there is one, or else the token with one, or else subwords.
    """
    from tokenizers import Regex, Tokenizer, models, pre_tokenizers
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    original = json.loads(AutoTokenizer.from_pretrained(checkpoint).backend_tokenizer.to_str())["model"]
    vocabulary = {
        token if token.lstrip(_SPACE) in {"", token} or token[1:] in original["vocab"] else token[1:]: number
        for token, number in original["vocab"].items()
    }
    merges = [(first, second) for first, second in original["merges"] if _SPACE not in first + second]
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(_WORDS), "removed", invert=True),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)


def _pairs(corpus: str) -> pd.DataFrame:
    """Return a catalogue corpus of scored pairs, with the columns `sentence1`, `sentence2` and `score`."""
    return pd.DataFrame({"sentence1": example.text, **example.fields} for example in load_corpus(corpus).read())
