"""How large are the outputs of each projection, along the depth? (Zhang et al. 2023)"""

import numpy as np

from repana.extraction.reruns.linear_outputs import output_sums
from repana.measures import jackknife
from repana.results.charts import Chart, Panel
from repana.studies.base import BANDS, Findings, Skip
from repana.studies.subject import Subject

MOST_TOKENS = 3000
_FEWEST_SENTENCES = 2 * jackknife.GROUPS
_MOST_PANELS = 12


def run(subject: Subject) -> Findings:
    assert subject.replay is not None
    layers, lengths = [layer for layer in subject.layers if layer], np.bincount(subject.tokens["sentence"])
    order = subject.draw(np.arange(len(lengths)), len(lengths), "variance")
    chosen = order[: max(_FEWEST_SENTENCES, int(np.searchsorted(lengths[order].cumsum(), MOST_TOKENS)))]
    sums = (
        output_sums(subject.replay, subject.track(list(chosen), "variance"), layers, subject.rng("signs"))
        if layers
        else {}
    )
    if not sums:
        raise Skip("Found no linear layer in the chosen blocks. Layer 0 comes before the first: add one to --layers.")
    found = Findings()
    for (layer, name), own in sums.items():
        groups, moments = subject.sentence_groups[list(own)], np.array(list(own.values()))
        if len(np.unique(groups)) > 2:  # an expert of a mixture may be called for few sentences
            replicates = jackknife.over_folds(_variance, groups, moments[:, 0])
            found.rows.append(
                subject.row(layer, "variance", replicates, _variance(moments[:, 1]), lengths[list(own)].sum(), name)
            )
    names = list(dict.fromkeys(row["group"] for row in found.rows))[:_MOST_PANELS]
    chart = Chart(
        name="variance",
        kind="curves",
        title="The variance of each projection's output",
        panels=tuple(Panel("variance", name.replace(".sublayer", ""), "Variance", name, log=True) for name in names),
        caption="The variance of each linear layer of a block, over all tokens and dimensions. Chance is "
        f"the same layer on the same inputs with random signs, which are then unrelated to its weights. {BANDS}",
        reading="Where the variance is far from 1, a norm or a scale must bring it back. Above chance, the weights are "
        "aligned with what they read. Special tokens count, and one with huge states can outweigh the rest.",
        sample=f"{lengths[chosen].sum():,} tokens of {len(chosen):,} sentences.",
    )
    found.charts.append(chart)
    return found


def _variance(sums: np.ndarray) -> float:
    count, total, squares = sums.sum(0)
    return float(squares / count - (total / count) ** 2)
