"""The `predictions` study: how well the model predicts tokens, how it differs from the reference, and the logit lens.

Logits are computed for a few rows at a time. Of the reference, only the head and the last block's states are kept.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from repana.extraction.reruns.head import LOGITS, Head, NoHead
from repana.results.charts import Chart, Panel
from repana.store.sites import FINAL, Layer
from repana.store.thinning import StateRequest
from repana.studies.base import Findings, Skip, Study
from repana.studies.common.groups import MIN_ROWS_FOR_MEAN, Grouping, groupings
from repana.studies.common.masking import MASK_RATE
from repana.studies.options import SEED
from repana.studies.phrases import bands, more_data
from repana.studies.requirements import Need
from repana.studies.rows import NON_NEGATIVE, Row
from repana.studies.subject import Subject

_NATS, _SHARE = "Nats per token", "Share of tokens"
_TITLES_AND_AXES = {
    "loss": ("Loss", _NATS),
    "top1_accuracy": ("Top-1 accuracy", _SHARE),
    "kl_divergence": ("KL from the reference", _NATS),
    "top1_agreement": ("Top-1 agreement", _SHARE),
}
_CHANCE = "Chance scores each token against the predictions for other tokens."

Scores = dict[str, np.ndarray]
"""For each measure, a (2, tokens) array: its value for each token, and its mean with other tokens' predictions."""


@dataclass(frozen=True)
class Predictor:
    """A model's language head, with the states from which it predicts a sample of tokens."""

    head: Head
    targets: np.ndarray
    """The row numbers of the tokens to predict, in random order."""
    states: dict[int, Tensor]
    """By layer. The top layer has a state for every target, and the others may have only the first targets'."""

    @property
    def top(self) -> Tensor:
        """The last block's output, before any final norm: one state for each target, from which it is predicted."""
        return self.states[max(self.states)]


def compute(subject: Subject) -> Findings:
    """Score the model's predictions overall and by group, and then the predictions of its intermediate layers."""
    predictor, findings = load_predictor(subject, subject.spaced_layers(subject.budget.lens_layers)), Findings()
    labels = torch.from_numpy(subject.columns.token_ids[predictor.targets])
    reference = _reference_predictor(subject, predictor, findings)
    scores = _score(subject, predictor.head, predictor.top, labels, reference, "predictions")
    targets = np.sort(predictor.targets)
    splits = list(groupings(subject, MIN_ROWS_FOR_MEAN, findings, targets))
    for grouping in (Grouping("", "", {"all": targets}, ""), *splits):
        for group, rows in grouping.rows.items():
            in_group = np.isin(predictor.targets, rows)
            of_group = {measure: values[:, in_group] for measure, values in scores.items()}
            findings.rows += _mean_rows(
                subject, FINAL, "", predictor.targets[in_group], of_group, group=group, **grouping.columns
            )
    sample = f"{len(labels):,} {'next tokens' if subject.stack.causal else 'tokens that were masked together'}"
    if reference and subject.context.reference:
        sample += f", against {subject.context.reference.label}"
    findings.charts += [_chart(subject, grouping, list(scores), f"{sample}.") for grouping in (None, *splits)]
    _add_logit_lens(subject, predictor, labels[: subject.budget.lens_tokens], findings)
    return findings


def reads(subject: Subject) -> Iterator[StateRequest]:
    """Yield the states that `compute` reads. A masked model is run again instead."""
    if subject.stack.causal:
        yield StateRequest(subject.layers or subject.sites, _targets(subject) - 1)


def load_predictor(subject: Subject, lens_layers: Sequence[int] = ()) -> Predictor:
    """Load the head, and get the states that predict the sampled tokens in the top layer and in `lens_layers`."""
    assert subject.replay is not None
    replay, top = subject.replay.with_all_streams(), subject.stack.num_layers - 1
    try:
        head = replay.load_head()
    except NoHead as reason:
        raise Skip(str(reason)) from None
    layers = [*(layer for layer in lens_layers if layer != top), top]
    targets = _targets(subject)
    if len(targets) < MIN_ROWS_FOR_MEAN:
        raise Skip(f"It needs {MIN_ROWS_FOR_MEAN} tokens to predict, and there are {len(targets)}. {more_data()}")
    # A store holds one residual stream, whereas the head of a model such as Gemma 3n reads several.
    is_stored = top in subject.stack.layers and replay.stack.streams == 1
    if replay.mask_id is not None:
        states = replay.with_tokens(targets, replay.mask_id, layers)
    elif is_stored and subject.store.manifest["dtype"] == "float32":
        lens_targets = targets[: subject.budget.lens_tokens]
        states = {layer: subject.stack.rows(layer, (targets if layer == top else lens_targets) - 1) for layer in layers}
    else:
        states = replay.with_tokens(targets - 1, subject.columns.token_ids[targets - 1], layers)
    return Predictor(head, targets, {layer: states[layer] for layer in layers})


def _targets(subject: Subject) -> np.ndarray:
    """Sample the tokens to predict, and return their row numbers."""
    most = subject.budget.prediction_tokens
    if not subject.stack.causal:
        return subject.draw(
            subject.columns.ordinary, min(most, round(MASK_RATE * len(subject.columns.ordinary))), "masks"
        )
    with_context = subject.columns.ordinary[subject.tokens["position"].to_numpy()[subject.columns.ordinary] > 0]
    return subject.draw(with_context, most, "predictions")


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


def _score(
    subject: Subject, head: Head, states: Tensor, labels: Tensor, reference: Predictor | None, progress_title: str = ""
) -> Scores:
    """Score each prediction against its true token, and against the reference's prediction if there is one.

    The rows are in random order, so the other predictions in a row's chunk give its chance level.
    """
    chunk_size = max(2, LOGITS // head(states[:1]).shape[1])
    chunks = list(torch.arange(len(labels)).tensor_split(max(1, len(labels) // chunk_size)))
    parts = defaultdict(list)
    for chunk in subject.work.track(chunks, progress_title) if progress_title else chunks:
        log_p = head(states[chunk]).log_softmax(1)
        predicted, truth = log_p.argmax(1), labels[chunk].to(log_p.device)
        of_others = (log_p.sum(0) - log_p).div_(len(chunk) - 1)
        parts["loss"].append(-torch.cat([side.gather(1, truth[:, None]).T for side in (log_p, of_others)]))
        parts["top1_accuracy"].append(_matches(predicted, truth, log_p.shape[1]))
        if reference is not None:
            log_q = reference.head(reference.top[chunk]).to(log_p.device).log_softmax(1)
            q = log_q.exp()
            # A token that a head rules out has a logit of minus infinity, which gives NaN here.
            divergences = [(q * (log_q - side)).nan_to_num_(nan=0).sum(1) for side in (log_p, of_others)]
            parts["kl_divergence"].append(torch.stack(divergences))
            parts["top1_agreement"].append(_matches(predicted, log_q.argmax(1), log_p.shape[1]))
    return {measure: torch.cat(values, dim=1).cpu().double().numpy() for measure, values in parts.items()}


def _matches(predicted: Tensor, expected: Tensor, vocabulary: int) -> Tensor:
    """Return (2, rows) shares: whether a row's prediction is its expected token, and how often other rows' are."""
    correct = (predicted == expected).float()
    return torch.stack([correct, (predicted.bincount(minlength=vocabulary)[expected] - correct) / (len(correct) - 1)])


def _mean_rows(
    subject: Subject, layer: Layer, prefix: str, rows: np.ndarray, scores: Scores, **columns: Any
) -> Iterator[Row]:
    """Yield the mean of each score as a result row whose measure starts with `prefix`."""
    for measure, (values, chance) in scores.items():
        bounds = (0, 1) if measure.startswith("top1") else NON_NEGATIVE
        yield subject.mean_row(layer, prefix + measure, rows, values, chance.mean(), bounds=bounds, **columns)


def _add_logit_lens(subject: Subject, predictor: Predictor, labels: Tensor, findings: Findings) -> None:
    """Add the rows and the chart for applying the head to each layer's states."""
    rows = predictor.targets[: len(labels)]
    for layer in subject.work.track(list(predictor.states), "logit lens"):
        scores = _score(subject, predictor.head, predictor.states[layer], labels, predictor)
        findings.rows += _mean_rows(subject, layer, "lens_", rows, scores)
    titles = {"kl_divergence": "KL from the output", "top1_agreement": "Top-1 agreement with the output"}
    chart = Chart(
        name="predictions_lens",
        kind="curves",
        title="The logit lens",
        panels=tuple(
            Panel(f"lens_{measure}", titles.get(measure, title), axis)
            for measure, (title, axis) in _TITLES_AND_AXES.items()
        ),
        caption="Each layer's states are passed directly to the model's final norm and head (nostalgebraist 2020). "
        f"{_CHANCE} {bands(subject.modality)}",
        reading="Where agreement rises, the prediction is taking the form that the head reads. A layer that scores "
        "poorly may hold the prediction in another form, so compare models with care.",
        sample=f"{len(rows):,} tokens.",
    )
    findings.charts.append(chart)


def _chart(subject: Subject, grouping: Grouping | None, measures: list[str], sample: str) -> Chart:
    """Return the chart of the scores at the output, by group or for all tokens."""
    panels = tuple(Panel(measure, *_TITLES_AND_AXES[measure]) for measure in measures)
    return Chart(
        name=f"predictions_by_{grouping.name}" if grouping else "predictions",
        kind="dots",
        title=f"Predictions, by {grouping.title} of the predicted token" if grouping else "What the model predicts",
        panels=tuple(replace(panel, where=grouping.where) for panel in panels) if grouping else panels,
        caption="Loss is the cross-entropy of the true token. KL is KL(reference ‖ model), and agreement is the share "
        f"of positions where both rank the same token first. {_CHANCE} {bands(subject.modality)}",
        reading="The loss can stay the same while the predictions change; KL and agreement show this. Losses of models "
        "with different tokenizers or objectives are not comparable.",
        sample=f"{grouping.note}; {sample}" if grouping else sample,
    )


STUDY = Study(
    name="predictions",
    compute=compute,
    version=2,
    order=190,
    needs={Need.TOKEN_STATES, Need.LIVE_MODEL, Need.HEAD},
    options=(*SEED, "reference", "group_by"),
    reads=reads,
    keep=load_predictor,
    min_examples=1,
    references=("nostalgebraist 2020",),
)
