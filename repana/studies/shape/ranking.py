"""The `ranking`, `layer_ranking` and `contrasts` studies: which model is most uniform, and which differences are clear.

They read the replicates of the `uniformity` and `dimensionality` tables. All models left out the same examples, or the
same seed, in turn, so the differences of their replicates are replicates of the difference.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from repana._utils.errors import option
from repana.modalities.base import Modality
from repana.results.about import About, Question
from repana.results.charts import Chart, Panel
from repana.results.estimates import Estimate, pairs_among
from repana.results.tables import BESIDE_SUFFIXES
from repana.store.sites import BLOCK, FINAL
from repana.studies.base import Findings, Skip, Study, reads_no_states
from repana.studies.common.shape import UNIFORMITY_TITLES
from repana.studies.common.state_samples import SAMPLE_TITLES
from repana.studies.phrases import bands
from repana.studies.requirements import Cost, Need
from repana.studies.rows import Row, RowBuilder, layer_of
from repana.studies.subject import Subject

_RANKED_MEASURES = ("uniformity", "centred_uniformity")
_BESIDE = {"isoscore": ("IsoScore", "IsoScore"), "intrinsic_dimension": ("Intrinsic dimension", "Dimensions")}
"""The title and axis of the measures that a ranked row also has as columns. Unlike uniformity, they ignore a shift."""


@dataclass(frozen=True)
class Leaderboard:
    """The result rows of several models, with their replicates. The first model is the baseline."""

    rows: Mapping[str, Sequence[Row]]
    blocks: Mapping[str, int]
    """The depth of each model."""
    modality: Modality

    @classmethod
    def of(cls, subject: Subject) -> "Leaderboard":
        """Load every model's rows from the subject's run, without those of sites inside the blocks."""
        run, models = subject.context.run, subject.context.models
        assert run is not None

        def saved(study: str, model: Subject) -> list[Row]:
            return [row for row in run.replicates(study, model.series) if row["site"] in (BLOCK, FINAL)]

        rows = {
            model.label: ranked + saved("dimensionality", model)
            for model in models
            if (ranked := saved("uniformity", model))
        }
        if subject.label not in rows:
            raise Skip("It needs the uniformity study, which has no table for this model.")
        blocks = {model.label: model.stack.num_layers - 1 for model in models}
        return cls(rows, blocks, subject.modality)

    def ranking(self, model: str) -> Findings:
        """Rank a model by the uniformity of its summary states at the output."""
        wanted = FINAL, "uniformity", "sentences"
        rows = [row for row in self._ranked_rows(model) if (row["site"], row["measure"], row["group"]) == wanted]
        if not rows:
            raise Skip(f"It ranks the output, which was not measured. Add final to {option('layers')}.")
        chart = Chart(
            name="ranking",
            kind="models",
            title="The most uniform summary states",
            panels=(
                Panel("uniformity", "Summary states at the output", "Uniformity", "sentences"),
                *(Panel(name, title, axis, "sentences") for name, (title, axis) in _BESIDE.items() if name in rows[0]),
            ),
            caption="Lower uniformity is more uniform, and a higher IsoScore is more isotropic. The intrinsic "
            "dimension is the TwoNN estimate. Chance is Gaussian noise, which reaches the lower bound of uniformity "
            f"for its width. {bands(self.modality)}",
            reading="A difference is clear if a paired test shows it, which can happen even when the two bands "
            "overlap. The test allows for the number of pairs of models. The ranking is by uniformity alone, which a "
            "shared offset can move. IsoScore and the intrinsic dimension ignore such an offset.",
        )
        findings, bound = Findings(rows, [chart]), rows[0]["bound"]
        bounds = {row["bound"] for of_model in self.rows.values() for row in of_model if "bound" in row}
        if max(bounds) - min(bounds) > 0.05 and bound == max(bounds):
            findings.warnings.append(
                f"its lower bound is {bound:.3f}. The models differ in width, and narrower ones are at a disadvantage."
            )
        return findings

    def layer_ranking(self, model: str) -> Findings:
        """Rank every layer of a model against the layers at the same relative depth in the other models."""
        rows = list(self._ranked_rows(model))
        chart = Chart(
            name="layer_ranking",
            kind="models",
            title="Summary and token states at the output",
            panels=tuple(_output_panels(rows, "Uniformity")),
            caption="The table ranks every layer against the layers at the same relative depth in the other models. "
            f"Chance is Gaussian noise. {bands(self.modality)}",
            reading="If the order changes or the gaps close after centring, a shared offset explains them.",
        )
        return Findings(rows, [chart] if chart.panels else [])

    def contrasts(self, model: str) -> Findings:
        """Subtract each other model's rows from the corresponding rows of this model."""
        rows = [self._difference(row, other) for row in self.rows[model] for other in self._counterparts(row)]
        baseline = next(iter(self.rows))
        shown = [row for row in rows if row["other_model"] == baseline]
        chart = Chart(
            name="contrasts",
            kind="models",
            title=f"Differences from {baseline} at the output",
            panels=tuple(_output_panels(shown, f"Uniformity minus that of {baseline}", "other_model", baseline)),
            caption="The table has every pair of models, in every layer. The differences are paired. "
            f"{bands(self.modality)}",
            reading="A band that excludes 0 is a clear difference. Left of 0 is more uniform than the baseline.",
        )
        return Findings(rows, [chart] if chart.panels else [])

    def _ranked_rows(self, model: str) -> Iterator[Row]:
        """Yield a model's rows with their rank, and with how many other models they clearly beat."""
        position = list(self.rows).index
        for row in (row for row in self.rows[model] if row["measure"] in _RANKED_MEASURES):
            ranked = sorted([row, *self._counterparts(row)], key=lambda row: (row["value"], position(row["model"])))
            rank = [other["model"] for other in ranked].index(model) + 1
            mine, comparisons = Estimate.from_row(row), pairs_among(len(ranked))
            clear = [Estimate.from_row(other).exceeds(mine, comparisons) for other in ranked[rank:]]
            columns = {key: value for key, value in row.items() if key != "replicates"}
            columns |= {"rank": rank, "clearly_ahead_of": sum(clear), "ties_next": bool(clear) and not clear[0]}
            yield columns | self._measures_beside(row)

    def _measures_beside(self, row: Row) -> Row:
        """Return the columns for the IsoScore and intrinsic dimension of a row's states, where they were measured."""
        return {
            other["measure"] + suffix: other[key]
            for other in self.rows[row["model"]]
            if other["measure"] in _BESIDE and all(other[key] == row[key] for key in ("site", "layer", "group"))
            for key, suffix in BESIDE_SUFFIXES.items()
        }

    def _counterparts(self, row: Row) -> Iterator[Row]:
        """Yield the row for the same measure in each other model, at the output or at the nearest relative depth."""
        depth = row["layer"] / self.blocks[row["model"]]
        for model, rows in self.rows.items():
            matching = [other for other in rows if all(other[key] == row[key] for key in ("site", "measure", "group"))]
            layer = depth * self.blocks[model]
            nearest = min(matching, key=lambda other: abs(other["layer"] - layer), default=None)
            if model != row["model"] and nearest and abs(nearest["layer"] - layer) < 0.501:
                yield nearest

    def _difference(self, row: Row, other: Row) -> Row:
        """Return the row for one value minus another, with a paired interval if both have the same replicates."""
        mine, theirs = Estimate.from_row(row), Estimate.from_row(other)
        difference = mine - theirs
        return RowBuilder(row["model"], row["stack"], self.blocks[row["model"]]).from_interval(
            layer_of(row),
            row["measure"],
            {"value": row["value"] - other["value"], "low": difference.low, "high": difference.high},
            chance=0,
            n=row["n"],
            group=row["group"],
            other_model=other["model"],
            other_layer=other["layer"],
            clear=mine.differs_from(theirs),
        )


def _output_panels(rows: Sequence[Row], axis: str, *where: str) -> Iterator[Panel]:
    """Yield a panel for each sample and ranked measure that has a row at the output."""
    measured = {(row["group"], row["measure"]) for row in rows if row["site"] == FINAL}
    for group, title in SAMPLE_TITLES.items():
        for measure in (measure for measure in _RANKED_MEASURES if (group, measure) in measured):
            selection = ("group", group, "site", FINAL, *where)
            yield Panel(measure, title + UNIFORMITY_TITLES[measure], axis, group, where=selection)


ABOUT = About(
    Question.MODELS,
    {
        ".*": "Following @chen2023, we compared the models by the uniformity of their output states.",
    },
    (),
)


def _declare(method: Callable[[Leaderboard, str], Findings], order: int) -> Study:
    """Declare the study that calls a method of `Leaderboard`, under that method's name."""
    return Study(
        name=method.__name__,
        compute=lambda subject: method(Leaderboard.of(subject), subject.label),
        version=3,
        reads=reads_no_states,
        order=order,
        needs={Need.MODELS},
        options=(),
        cost=Cost.LOW,
        default=False,
        suites=("norms", "rankings"),
        depends_on=("uniformity", "dimensionality"),
        every_model=True,
        about=ABOUT,
    )


RANKING = _declare(Leaderboard.ranking, order=10)
LAYER_RANKING = _declare(Leaderboard.layer_ranking, order=20)
CONTRASTS = _declare(Leaderboard.contrasts, order=30)
