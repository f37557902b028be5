"""The `predictions` study: how well the model predicts tokens, and how that differs from the reference."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from repana.results.about import About, Headline, Question
from repana.results.charts import Chart, Panel
from repana.store.sites import FINAL
from repana.store.thinning import StateRequest
from repana.studies.base import Findings, Study
from repana.studies.common.groups import MIN_ROWS_FOR_MEAN, Grouping, groupings
from repana.studies.options import GROUP_OPTIONS, SEED
from repana.studies.phrases import bands
from repana.studies.predictions.changes import add_changes
from repana.studies.predictions.lenses import add_lenses, lens_layers
from repana.studies.predictions.predictor import (
    CHANCE,
    TITLES_AND_AXES,
    Predictor,
    draw_targets,
    load_predictor,
    mean_rows,
    score,
)
from repana.studies.requirements import Need
from repana.studies.subject import Subject

END_OF_TURN = "end of turn"


def compute(subject: Subject) -> Findings:
    """Score the model's predictions overall and by group, and then the predictions of its intermediate layers."""
    predictor, findings = load_predictor(subject, lens_layers(subject)), Findings()
    reference = _reference_predictor(subject, predictor, findings)
    against = (reference.head, reference.top) if reference else None
    scores = score(subject, predictor.head, predictor.top, predictor.targets, against, "predictions")
    targets = np.intersect1d(predictor.targets, subject.columns.ordinary)
    splits = list(groupings(subject, MIN_ROWS_FOR_MEAN, findings, targets))
    splits = _with_ends_of_turns(splits, np.setdiff1d(predictor.targets, targets))
    for grouping in (Grouping("", "", {"all": targets}, ""), *splits):
        for group, rows in grouping.rows.items():
            in_group = np.isin(predictor.targets, rows)
            of_group = {measure: values[:, in_group] for measure, values in scores.items()}
            findings.rows += mean_rows(
                subject, FINAL, "", predictor.targets[in_group], of_group, group=group, **grouping.columns
            )
    sample = f"{len(targets):,} {'next tokens' if subject.stack.causal else 'tokens that were masked together'}"
    if reference and subject.context.reference:
        sample += f", against {subject.context.reference.label}"
        add_changes(subject, predictor, reference, scores, findings)
    measures = [measure for measure in TITLES_AND_AXES if measure in scores]
    findings.charts += [_chart(subject, grouping, measures, f"{sample}.") for grouping in (None, *splits)]
    add_lenses(subject, predictor, findings)
    return findings


def reads(subject: Subject) -> Iterator[StateRequest]:
    """Yield the states that `compute` reads. A masked model is run again instead."""
    if subject.stack.causal:
        yield StateRequest(subject.layers or subject.sites, draw_targets(subject) - 1)


def _with_ends_of_turns(splits: list[Grouping], ends: np.ndarray) -> list[Grouping]:
    """Add the assistant's end-of-turn tokens to the grouping by role. They are special, so no other group has them."""
    if not len(ends):
        return splits
    by_role = next((split for split in splits if split.name == "role"), None)
    roles = by_role or Grouping("role", "role", {}, "no other group", {"grouping": "role"})
    note = f"{roles.note}, and {len(ends):,} tokens that end the assistant's turn"
    extended = replace(roles, rows=roles.rows | {END_OF_TURN: ends}, note=note)
    return [*(split for split in splits if split is not by_role), extended]


def _reference_predictor(subject: Subject, predictor: Predictor, findings: Findings) -> Predictor | None:
    """Return the reference's predictor if it is comparable with this one, and otherwise record why it is not."""
    if (reference := subject.context.reference) is None:
        return None
    kept = reference.context.kept.get("predictions")
    if kept is None:
        reason = f"{reference.label} has no predictions"
    elif not subject.columns.has_same_tokens(reference.columns) or not np.array_equal(predictor.targets, kept.targets):
        reason = f"{reference.label} predicts other tokens"
    elif predictor.head(predictor.top[:1]).shape != kept.head(kept.top[:1]).shape:
        reason = f"{reference.label} has a different vocabulary size"
    else:
        return kept
    findings.omissions.append(f"KL divergence and agreement, because {reason}.")
    return None


def _chart(subject: Subject, grouping: Grouping | None, measures: list[str], sample: str) -> Chart:
    """Return the chart of the scores at the output, by group or for all tokens."""
    panels = tuple(Panel(measure, *TITLES_AND_AXES[measure]) for measure in measures)
    return Chart(
        name=f"predictions_by_{grouping.name}" if grouping else "predictions",
        kind="dots",
        title=f"Predictions, by {grouping.title} of the predicted token" if grouping else "What the model predicts",
        panels=tuple(replace(panel, where=grouping.where) for panel in panels) if grouping else panels,
        caption="Loss is the cross-entropy of the true token. KL is KL(reference ‖ model), and agreement is the share "
        f"of positions where both rank the same token first. {CHANCE} {bands(subject.modality)}",
        reading="The loss can stay the same while the predictions change; KL and agreement show this. Losses of models "
        "with different tokenizers or objectives are not comparable.",
        sample=f"{grouping.note}; {sample}" if grouping else sample,
    )


ABOUT = About(
    Question.PREDICTIONS,
    {
        "loss": "We scored the model's predictions by cross-entropy and accuracy.",
        "lens_.*": "We read intermediate layers with the logit lens [@nostalgebraist2020].",
        "tuned_lens_.*": "We fitted a tuned lens [@belrose2023] on separate text.",
    },
    (
        *(
            Headline(
                f"{prefix}_top1_agreement",
                "reaches",
                f"By {{highest}}, the {lens} lens gives most of the final predictions",
                f"{lens} lens: agreement with the output",
                priority,
                threshold=0.5,
                place="{place}",
            )
            for prefix, lens, priority in (("tuned_lens", "tuned", 40), ("lens", "logit", 65))
        ),
    ),
)
STUDY = Study(
    name="predictions",
    compute=compute,
    version=4,
    order=190,
    needs={Need.TOKEN_STATES, Need.LIVE_MODEL, Need.HEAD},
    options=(*SEED, *GROUP_OPTIONS, "reference", "lenses"),
    reads=reads,
    keep=load_predictor,
    min_examples=1,
    about=ABOUT,
)
