"""How far apart are models of one shape, layer for layer? (Voita et al. 2019)"""

from collections.abc import Iterator

from repana.results.charts import Chart, Panel
from repana.studies.base import BANDS, Findings, Skip
from repana.studies.common import cca as views
from repana.studies.subject import Row, Subject
from repana.studies.tokens.change import MOST_ROWS


def run(subject: Subject) -> Findings:
    """Compares this model with each that comes after it."""
    others, found = subject.models[subject.models.index(subject) + 1 :], Findings()
    for reason in filter(None, map(subject.mismatch, others)):
        raise Skip(f"It needs models of one shape and tokenizer, and {reason}. See the similarity study.")
    if not others:
        raise Skip("No model comes after it.")
    rows = subject.draw(subject.ordinary, MOST_ROWS, "distance")
    components = views.components_for(len(rows), subject.stack.width)
    groups = views.split_by_group(subject.groups[rows], rows)

    def side(one: Subject, layer: int) -> views.Side:
        with views.varying(layer):
            return views.Side.of(views.reader(one, layer, components), groups, one.precision)

    def of_layer(layer: int) -> Iterator[Row]:
        mine = side(subject, layer)
        for other in (other for other in others if layer in other.layers):
            both_ways, chance = mine.distances(side(other, layer), subject.rng("pairing"))
            row = subject.row(layer, "pwcca_distance", both_ways.mean(0), chance.mean(), len(rows), other.label, (0, 1))
            yield row | {"grouping": "model"}

    found.rows = subject.rows_of_each(subject.layers, "distance", of_layer)
    chart = Chart(
        name="distance",
        kind="groups",
        title="How far apart the models are",
        panels=(Panel("pwcca_distance", "Distance", "PWCCA distance", where=("grouping", "model")),),
        caption="PWCCA distance from a panel's model to the same layer of each later one: the mean of both directions. "
        f"Chance is the same with one side's tokens shuffled. {BANDS}",
        reading="0 means that one model's states are a linear map of the other's. Two seeds of one training show how "
        "far apart models lie for no other reason.",
        sample=f"{len(rows):,} tokens{views.projection_note(components)}.{subject.scaling_note}",
    )
    found.charts.append(chart)
    return found
