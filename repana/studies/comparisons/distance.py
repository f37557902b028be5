"""The `distance` study: the PWCCA distance between the same layer of models of one shape (Voita et al. 2019)."""

from collections.abc import Iterator

from repana.results.about import About, Question
from repana.results.charts import Chart, Panel
from repana.store.thinning import StateRequest
from repana.studies.base import Findings, Skip, Study
from repana.studies.common import cca
from repana.studies.common.models import later_models, mismatch, shared_rows
from repana.studies.phrases import bands, swapped_chance
from repana.studies.requirements import TOKEN_LAYERS, Need
from repana.studies.rows import Row
from repana.studies.subject import Subject


def compute(subject: Subject) -> Findings:
    """Compare this model with each model that comes after it, layer by layer."""
    others = later_models(subject)
    for other in others:
        if reason := mismatch(subject, other):
            raise Skip(f"It needs models of one shape and tokenizer, and {reason}. See the similarity study.")
    if not others:
        raise Skip("It is the last model, so its distances appear under the earlier ones.")
    rows = subject.draw(shared_rows(subject, *others), subject.budget.cca_tokens, "distance")
    components = cca.components_for(len(rows), subject.stack.width)
    pairing = subject.sampler.pairing(rows)

    def measure_layer(layer: int) -> Iterator[Row]:
        side = cca.Side.of_layer(subject, layer, rows, components)
        for other in (other for other in others if layer in other.layers):
            other_side = cca.Side.of_layer(other, layer, rows, components)
            distances, chance = side.distances(other_side), side.chance_distances(other_side, pairing)
            row = subject.row(layer, "pwcca_distance", distances.mean(0), chance.mean(), len(rows), other.label, (0, 1))
            yield row | {"grouping": "model"}

    chart = Chart(
        name="distance",
        kind="groups",
        title="How far apart the models are",
        panels=(Panel("pwcca_distance", "Distance", "PWCCA distance", where=("grouping", "model")),),
        caption="PWCCA distance between a panel's model and the same layer of each later model, averaged over both "
        f"directions. {swapped_chance(subject.modality)} {bands(subject.modality)}",
        reading="0 means that one model's states are a linear map of the other's. Two models that differ only in their "
        "training seed show how large the distance is without any other cause.",
        sample=f"{subject.modality.token.count(len(rows))}{cca.components_note(components)}.{subject.states.scaling_note}",
    )
    return Findings(subject.work.collect_rows(subject.layers, "distance", measure_layer), [chart])


def reads(subject: Subject) -> Iterator[StateRequest]:
    """Yield the states that `compute` may read. Its sample depends on models that may not have been loaded yet."""
    yield StateRequest(subject.layers, subject.ordinary)


ABOUT = About(
    Question.MODELS,
    {
        ".*": "We measured the PWCCA distance [@morcos2018; @voita2019] between the same layers of two models.",
    },
    (),
)
STUDY = Study(
    name="distance",
    compute=compute,
    reads=reads,
    version=2,
    order=230,
    every_site=True,
    needs={*TOKEN_LAYERS, Need.MODELS},
    default=False,
    about=ABOUT,
)
