"""What the intermediate layers predict, through the logit lens and through a tuned lens."""

import numpy as np

from repana.measures.tuned_lens import Translator
from repana.results.charts import Chart, Panel
from repana.studies.base import Findings
from repana.studies.common.groups import MIN_ROWS_FOR_MEAN
from repana.studies.phrases import bands, more_data
from repana.studies.predictions.lens_grid import LensGrid
from repana.studies.predictions.predictor import CHANCE, TITLES_AND_AXES, Predictor, chunk_rows, mean_rows, score
from repana.studies.subject import Subject

_PREFIXES = {"logit": "lens_", "tuned": "tuned_lens_"}
_COMPARED = {"kl_divergence": "KL from the output", "top1_agreement": "Agreement with the output"}
_CAPTIONS = {
    "logit": "The logit lens passes a layer's states straight to the final norm and the head (nostalgebraist 2020).",
    "tuned": "The tuned lens first applies an affine map, which is fitted on other text to match the model's output "
    "(Belrose et al. 2023).",
}
_NO_GRADIENT = "the tuned lens is only a regression on the last layer, because the head has no gradient."


def lens_layers(subject: Subject) -> list[int]:
    """Return the layers that the lenses read, which include the top one. There are none if the lenses are off."""
    if not _PREFIXES.keys() & subject.options.lenses:
        return []
    return sorted({*subject.spaced_layers(subject.budget.lens_layers), subject.stack.num_layers - 1})


def add_lenses(subject: Subject, predictor: Predictor, findings: Findings) -> None:
    """Add the rows and the chart of the chosen lenses."""
    ordinary = np.flatnonzero(np.isin(predictor.targets, subject.columns.ordinary))
    scored = {lens: ordinary[: subject.budget.lens_tokens] for lens in _PREFIXES if lens in subject.options.lenses}
    is_for_fitting = subject.rng("tuned lens").permutation(len(subject.store.sentences)) % 2 == 0
    is_for_fitting = is_for_fitting[subject.columns.example_of_row[predictor.targets]]
    if "tuned" in scored:
        scored["tuned"] = scored["tuned"][~is_for_fitting[scored["tuned"]]]
        if min(len(scored["tuned"]), is_for_fitting.sum()) < MIN_ROWS_FOR_MEAN:
            del scored["tuned"]
            findings.omissions.append(
                f"the tuned lens, which needs {MIN_ROWS_FOR_MEAN} tokens to fit and as many in other "
                f"{subject.modality.example.plural}. {more_data()}"
            )
    if not scored:
        return
    layers, head = lens_layers(subject), predictor.head
    grid = LensGrid(subject, head, layers)
    for layer in subject.work.track(layers, "lenses"):
        states = predictor.read(layer)
        for lens, chosen in scored.items():
            read, rows, shown = states[chosen], predictor.targets[chosen], grid.states[layer]
            if lens == "tuned" and layer != layers[-1]:
                pairs = states[is_for_fitting], predictor.top[is_for_fitting]
                translator = Translator.by_regression(*pairs)
                if not translator.train(head, *pairs, subject.budget.tuned_lens_steps, chunk_rows(head, read)):
                    findings.omissions[:] = dict.fromkeys([*findings.omissions, _NO_GRADIENT])
                read, shown = translator(read), translator(shown)
            grid.add(lens, layer, shown)
            scores = score(subject, head, read, rows, (head, predictor.top[chosen]))
            findings.rows += mean_rows(subject, layer, _PREFIXES[lens], rows, scores)
    findings.examples = (findings.examples or {}) | {"lens_grids": grid.as_json()}
    sample = " and ".join(f"{len(chosen):,} tokens for the {lens} lens" for lens, chosen in scored.items())
    fitted = f", which is fitted on {is_for_fitting.sum():,} others" if "tuned" in scored else ""
    findings.charts.append(_chart(subject, list(scored), f"{sample}{fitted}."))


def _chart(subject: Subject, lenses: list[str], sample: str) -> Chart:
    """Return the chart of one lens's scores, or of two lenses side by side."""
    panels = tuple(
        Panel(_PREFIXES[lens] + measure, f"{_COMPARED.get(measure, title)}, {lens}", axis, chance_aside=True)
        for measure, (title, axis) in TITLES_AND_AXES.items()
        if len(lenses) == 1 or measure in _COMPARED
        for lens in lenses
    )
    return Chart(
        name="predictions_lens",
        kind="curves",
        title=f"The {' and the '.join(lenses)} lens",
        panels=panels,
        caption=f"{' '.join(_CAPTIONS[lens] for lens in lenses)} {CHANCE} {bands(subject.modality)}",
        reading="Where agreement rises, the prediction is taking shape. A layer that scores poorly under the logit "
        "lens may hold the prediction in another form, which a tuned lens can find. The tuned lens can also add what "
        "the layer does not hold, such as the most likely word after the current one.",
        sample=sample,
    )
