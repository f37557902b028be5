"""Score translations by BLEU and chrF, with intervals and chance levels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import regex
from sacrebleu.metrics import BLEU, CHRF

from repana.extraction.tokenization.languages import parse_language
from repana.measures import jackknife

_LENGTH_BANDS = 4
_TOKENIZER_OF_LANGUAGE = {"zh": "zh", "ja": "ja-mecab", "ko": "ko-mecab"}
_KANA = r"\p{Hiragana}\p{Katakana}"
_OTHER_UNSPACED = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}\p{Yi}\p{Javanese}\p{Balinese}"
_UNSPACED = rf"\p{{Han}}{_KANA}{_OTHER_UNSPACED}"
_MAIN_SCRIPT_SHARE = 0.3  # below one half, because one Latin name has as many letters as several Chinese words
_KANA_SHARE = 0.05  # Japanese can be mostly Han characters, but Chinese has no kana


def bleu_tokenizer(references: Sequence[str], language: str | None = None) -> str:
    """Return the name of sacrebleu's tokenizer for the references' language, or for their script if that is unknown.

    Japanese and Korean use MeCab if `sacrebleu[ja]` or `sacrebleu[ko]` is installed. Otherwise they are split into
    characters, as are other scripts without spaces.

    >>> bleu_tokenizer(["Ein Hund läuft."]), bleu_tokenizer(["小猫在睡觉。"]), bleu_tokenizer(["แมวนอน"])
    ('13a', 'zh', 'char')
    """
    parsed = parse_language(language) if language else None
    name = _TOKENIZER_OF_LANGUAGE.get(parsed.language or "" if parsed else "") or _tokenizer_of_script(references)
    try:
        BLEU(tokenize=name)
    except RuntimeError:  # MeCab is not installed
        return "char"
    return name


def _tokenizer_of_script(texts: Sequence[str]) -> str:
    """Return the name of sacrebleu's tokenizer for the script that the texts are mainly written in."""
    if _letter_share(texts, r"\p{Hangul}") > _MAIN_SCRIPT_SHARE:
        return "ko-mecab"
    if _letter_share(texts, _OTHER_UNSPACED) > _MAIN_SCRIPT_SHARE:
        return "char"
    if _letter_share(texts, _UNSPACED) > _MAIN_SCRIPT_SHARE:
        return "ja-mecab" if _letter_share(texts, _KANA) > _KANA_SHARE else "zh"
    return "13a"


def _letter_share(texts: Sequence[str], scripts: str) -> float:
    """Return the share of the texts' letters that belong to a regular expression's character class."""
    letters = regex.sub(r"\P{L}", "", "".join(texts))
    return len(regex.findall(f"[{scripts}]", letters)) / max(1, len(letters))


def score(translations: Sequence[str], references: Sequence[str], tokenizer: str = "13a") -> pd.DataFrame:
    """Return one row each for BLEU and chrF, with a jackknife interval and sacrebleu's signature.

    The chance level scores each translation against another sentence's reference. `attrs["replicates"]` holds the
    jackknife replicates, for paired differences between two systems.
    """
    order = np.random.default_rng(0).permutation(len(references))
    hypotheses, truths = np.array(translations, object), np.array(references, object)
    groups, rows, replicates_of = order % jackknife.GROUPS, [], {}
    for name, metric in (("bleu", BLEU(force=True, tokenize=tokenizer)), ("chrf", CHRF())):

        def statistic(hypotheses: np.ndarray, truths: np.ndarray, metric: Any = metric) -> float:
            return float(metric.corpus_score(list(hypotheses), [list(truths)]).score)

        if len(references) >= 2 * jackknife.GROUPS:
            replicates = list(map(float, jackknife.over_rows(statistic, groups, hypotheses, truths)))
        else:
            replicates = [statistic(hypotheses, truths)]
        replicates_of[name] = replicates
        chance = statistic(hypotheses[order], np.roll(truths[order], 1))
        details = {"chance": chance, "n": len(references), "signature": str(metric.get_signature())}
        rows.append({"measure": name, **jackknife.estimate(replicates, (0, 100)), **details})
    table = pd.DataFrame(rows)
    table.attrs["replicates"] = replicates_of
    return table


def score_by_length(
    sources: Sequence[str], translations: Sequence[str], references: Sequence[str], tokenizer: str = "13a"
) -> pd.DataFrame:
    """Return the rows of `score` for up to four bands of source length.

    `length_ratio` is the translations' length divided by the references'. Lengths are in words, and in a script
    without spaces each character counts as a word.
    """
    sides = {"source": sources, "translation": translations, "reference": references}
    words = pd.DataFrame({side: list(map(_count_words, texts)) for side, texts in sides.items()})
    edges = np.unique(np.quantile(words["source"], np.arange(1, _LENGTH_BANDS) / _LENGTH_BANDS, method="lower"))
    tables = []
    for _, band in words.groupby(np.searchsorted(edges, words["source"])):
        table = score([translations[row] for row in band.index], [references[row] for row in band.index], tokenizer)
        ratio, lengths = band["translation"].sum() / max(1, band["reference"].sum()), band["source"]
        tables.append(table.assign(fewest_words=lengths.min(), most_words=lengths.max(), length_ratio=ratio))
    return pd.concat(tables, ignore_index=True)


def _count_words(text: str) -> int:
    """Count the words of a text. In scripts without spaces, each character counts as a word."""
    return len(regex.sub(f"[{_UNSPACED}]", r" \g<0> ", text).split())
