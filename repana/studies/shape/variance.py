"""The `variance` study: the variance of each linear layer's output, by depth (Zhang et al. 2023)."""

import numpy as np

from repana._utils.errors import option
from repana.extraction.reruns.linear_outputs import output_sums
from repana.measures import jackknife
from repana.results.about import About, Question
from repana.results.charts import Chart, Panel
from repana.studies.base import MIN_DISTINCT_EXAMPLES, Findings, Skip, Study, reads_no_states
from repana.studies.options import SEED
from repana.studies.phrases import bands
from repana.studies.requirements import TOKEN_LAYERS, Need, Preview
from repana.studies.subject import Subject

_MAX_PANELS = 12


def check(preview: Preview) -> None:
    """Skip the study unless a block was chosen."""
    if preview.has_too_few_layers(1, lowest=1):
        raise Skip(f"Layer 0 comes before the first linear layer. Add a higher one to {option('layers')}.")


def compute(subject: Subject) -> Findings:
    """Run the model on a sample of examples, and measure the output of every linear layer in the chosen blocks."""
    assert subject.replay is not None
    layers, lengths = [layer for layer in subject.layers if layer], np.bincount(subject.columns.example_of_row)
    order = subject.draw(np.arange(len(lengths)), len(lengths), "variance")
    within_budget = int(np.searchsorted(lengths[order].cumsum(), subject.budget.variance_tokens))
    examples = order[: max(MIN_DISTINCT_EXAMPLES, within_budget)]
    sums = output_sums(subject.replay, subject.work.track(list(examples), "variance"), layers, subject.rng("signs"))
    if not sums:
        raise Skip(f"The chosen blocks have no linear layer. Choose others with {option('layers')}.")
    rows = []
    for (layer, name), by_example in sums.items():
        groups, moments = subject.sampler.example_groups[list(by_example)], np.array(list(by_example.values()))
        if len(np.unique(groups)) > 2:  # an expert in a mixture may be called for few examples
            replicates = jackknife.over_rows(_variance, groups, moments[:, 0])
            chance, num_tokens = _variance(moments[:, 1]), lengths[list(by_example)].sum()
            rows.append(subject.row(layer, "variance", replicates, chance, num_tokens, name))
    names = list(dict.fromkeys(row["group"] for row in rows))[:_MAX_PANELS]
    chart = Chart(
        name="variance",
        kind="curves",
        title="The variance of each projection's output",
        panels=tuple(Panel("variance", name.replace(".sublayer", ""), "Variance", name, log=True) for name in names),
        caption="The variance of the output of each linear layer in a block, over all tokens and dimensions. Chance is "
        "the same layer on the same inputs with random signs, which makes the inputs unrelated to its weights. "
        f"{bands(subject.modality)}",
        reading="Where the variance is far from 1, a norm or a scale factor has to correct it. A value above chance "
        "means that the weights are aligned with their inputs. Special tokens are included, and one with very large "
        "states can dominate.",
        sample=f"{subject.modality.token.count(lengths[examples].sum())} of "
        f"{subject.modality.example.count(len(examples))}.",
    )
    return Findings(rows, [chart])


def _variance(sums: np.ndarray) -> float:
    """Return the pooled variance from rows of (count, sum, sum of squares)."""
    count, total, squares = sums.sum(0)
    return float(squares / count - (total / count) ** 2)


ABOUT = About(
    Question.BLOCKS,
    {
        ".*": "We measured the variance of each linear layer's output [@zhang2023].",
    },
    (),
)
STUDY = Study(
    name="variance",
    compute=compute,
    version=1,
    reads=reads_no_states,
    order=210,
    needs={*TOKEN_LAYERS, Need.LIVE_MODEL},
    options=SEED,
    check=check,
    default=False,
    about=ABOUT,
)
