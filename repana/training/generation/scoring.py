"""BLEU and chrF, with their intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sacrebleu.metrics import BLEU, CHRF

from repana.measures import jackknife

_LENGTH_BANDS = 4


def score(translations: Sequence[str], references: Sequence[str]) -> pd.DataFrame:
    """BLEU and chrF, each with its interval, and by chance: against the reference of another sentence."""
    rng = np.random.default_rng(0)
    order, mine, theirs = rng.permutation(len(references)), np.array(translations, object), np.array(references, object)
    groups, rows, kept = order % jackknife.GROUPS, [], {}
    for name, metric in (("bleu", BLEU(force=True)), ("chrf", CHRF())):

        def statistic(found: np.ndarray, wanted: np.ndarray, metric: Any = metric) -> float:
            return float(metric.corpus_score(list(found), [list(wanted)]).score)

        enough = len(references) >= 2 * jackknife.GROUPS
        replicates = jackknife.over_rows(statistic, groups, mine, theirs) if enough else [statistic(mine, theirs)]
        kept[name] = list(map(float, replicates))
        chance = statistic(mine[order], np.roll(theirs[order], 1))
        about = {"chance": chance, "n": len(references), "signature": str(metric.get_signature())}
        rows.append({"measure": name, **jackknife.estimate(replicates, (0, 100)), **about})
    table = pd.DataFrame(rows)
    table.attrs["replicates"] = kept  # for paired differences
    return table


def score_by_length(sources: Sequence[str], translations: Sequence[str], references: Sequence[str]) -> pd.DataFrame:
    """The same in bands of the source's words, with the translations' length as a share of the references'."""
    words = pd.DataFrame([[len(text.split()) for text in side] for side in (sources, translations, references)]).T
    edges = np.unique(np.quantile(words[0], np.arange(1, _LENGTH_BANDS) / _LENGTH_BANDS, method="lower"))
    tables = []
    for _, band in words.groupby(np.searchsorted(edges, words[0])):
        table = score(*([side[row] for row in band.index] for side in (translations, references)))
        ratio = band[1].sum() / max(1, band[2].sum())
        tables.append(table.assign(fewest_words=band[0].min(), most_words=band[0].max(), length_ratio=ratio))
    return pd.concat(tables, ignore_index=True)
