"""How well does the model predict, does it predict what the reference does, and from which layer on?

Logits exist for a few rows at a time. Of the reference, only the head and the last block's states are kept.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from repana.extraction.reruns.head import LOGITS, Head, NoHead
from repana.results.charts import Chart, Panel
from repana.store.sites import FINAL
from repana.store.thinning import Reading
from repana.studies.base import BANDS, MORE_TEXT, Findings, Skip
from repana.studies.common.groups import FEWEST_FOR_A_MEAN, Grouping, groupings
from repana.studies.subject import Subject
from repana.studies.tokens.replaced_tokens import REPLACED_SHARE

MOST_ROWS = 10_000
LENS_ROWS = 1000
MOST_LENS_LAYERS = 13
_NATS, _SHARE = "Nats a token", "Share of tokens"
_PANELS = {
    "loss": ("Loss", _NATS),
    "top1_accuracy": ("Top-1 accuracy", _SHARE),
    "kl_divergence": ("KL from the reference", _NATS),
    "top1_agreement": ("Top-1 agreement", _SHARE),
}

Scores = dict[str, np.ndarray]
"""For each measure, (2, rows): its value, and its value with the pairing destroyed."""


@dataclass(frozen=True)
class Output:
    head: Head
    targets: np.ndarray
    """The rows whose token is predicted, in random order."""
    states: dict[int, Tensor]
    """Those that the predictions are made from, by layer: all rows of the top layer, and the first of the others."""

    @property
    def top(self) -> Tensor:
        return self.states[max(self.states)]


def output(subject: Subject, lens_layers: Sequence[int] = ()) -> Output:
    replay, top = subject.replay, subject.stack.num_layers - 1
    assert replay is not None
    try:
        head = replay.load_head()
    except NoHead as reason:
        raise Skip(str(reason)) from None
    layers = [*(layer for layer in lens_layers if layer != top), top]
    targets = _targets(subject)
    if len(targets) < FEWEST_FOR_A_MEAN:
        raise Skip(f"It needs {FEWEST_FOR_A_MEAN} tokens to predict, and there are {len(targets)}. {MORE_TEXT}")
    if replay.mask_id is not None:
        states = replay.with_tokens(targets, replay.mask_id, layers)
    elif top in subject.stack.layers and subject.store.manifest["dtype"] == "float32":
        states = {
            layer: subject.stack.rows(layer, targets[: None if layer == top else LENS_ROWS] - 1) for layer in layers
        }
    else:
        states = replay.with_tokens(targets - 1, subject.token_ids[targets - 1], layers)
    return Output(head, targets, {layer: states[layer] for layer in layers})


def reads(subject: Subject) -> Iterator[Reading]:
    if subject.stack.causal:
        yield Reading(subject.layers, _targets(subject) - 1)


def _targets(subject: Subject) -> np.ndarray:
    if not subject.stack.causal:
        return subject.draw(subject.ordinary, min(MOST_ROWS, round(REPLACED_SHARE * len(subject.ordinary))), "masks")
    following = subject.ordinary[subject.tokens["position"].to_numpy()[subject.ordinary] > 0]
    return subject.draw(following, MOST_ROWS, "predictions")


def run(subject: Subject) -> Findings:
    mine, found = output(subject, subject.spaced_layers(MOST_LENS_LAYERS)), Findings()
    labels = torch.from_numpy(subject.token_ids[mine.targets])
    theirs = _reference_output(subject, mine, found)
    scores = _score(subject, mine.head, mine.top, labels, theirs, "predictions")
    eligible = np.sort(mine.targets)
    splits = list(groupings(subject, FEWEST_FOR_A_MEAN, found, eligible))
    for split in (Grouping("", "", {"all": eligible}, ""), *splits):
        for group, rows in split.rows.items():
            places = np.isin(mine.targets, rows)
            for measure, (values, chance) in scores.items():
                found.rows.append(
                    subject.mean_row(
                        FINAL,
                        measure,
                        mine.targets[places],
                        values[places],
                        chance[places].mean(),
                        group,
                        **split.columns,
                    )
                )
    what = "next tokens" if subject.stack.causal else "tokens that were masked together"
    against = f", against {subject.reference.label}" if theirs and subject.reference else ""
    found.charts += [_chart(split, list(scores), f"{len(labels):,} {what}{against}.") for split in (None, *splits)]
    _lens(subject, mine, labels[:LENS_ROWS], found)
    return found


def _reference_output(subject: Subject, mine: Output, found: Findings) -> Output | None:
    if (reference := subject.reference) is None:
        return None
    theirs = reference.kept.get("predictions")
    if theirs is None:
        reason = f"{reference.label} has no predictions"
    elif not subject.has_tokens_of(reference) or not np.array_equal(mine.targets, theirs.targets):
        reason = f"{reference.label} predicts other tokens"
    elif mine.head(mine.top[:1]).shape != theirs.head(theirs.top[:1]).shape:
        reason = f"{reference.label} has a vocabulary of another size"
    else:
        return theirs
    found.omissions.append(f"KL divergence and agreement, since {reason}.")
    return None


def _score(subject: Subject, head: Head, states: Tensor, labels: Tensor, other: Output | None, work: str) -> Scores:
    """The rows are in random order, so the row before is another token's."""
    step = max(2, LOGITS // head(states[:1]).shape[1])
    pieces = list(torch.arange(len(labels)).tensor_split(max(1, len(labels) // step)))
    parts = defaultdict(list)
    for piece in subject.track(pieces, work) if work else pieces:
        own = head(states[piece]).log_softmax(1)
        guess, truth = own.argmax(1), torch.stack([labels[piece], labels[piece].roll(1)]).to(own.device)
        parts["loss"].append(-own.gather(1, truth.T).T)
        parts["top1_accuracy"].append(guess == truth)
        if other is not None:
            theirs = other.head(other.top[piece]).to(own.device).log_softmax(1)
            weights, best = theirs.exp(), theirs.argmax(1)
            # A token that a head rules out has a logit of minus infinity.
            divergences = [(weights * (theirs - side)).nan_to_num_(nan=0).sum(1) for side in (own, own.roll(1, 0))]
            parts["kl_divergence"].append(torch.stack(divergences))
            parts["top1_agreement"].append(guess == torch.stack([best, best.roll(1)]))
    return {measure: torch.cat(found, dim=1).cpu().double().numpy() for measure, found in parts.items()}


def _lens(subject: Subject, mine: Output, labels: Tensor, found: Findings) -> None:
    rows = mine.targets[: len(labels)]
    for layer in subject.track(list(mine.states), "logit lens"):
        scores = _score(subject, mine.head, mine.states[layer], labels, mine, "")
        for measure, (values, chance) in scores.items():
            found.rows.append(subject.mean_row(layer, f"lens_{measure}", rows, values, chance.mean()))
    titles = {"kl_divergence": "KL from the output", "top1_agreement": "Top-1 agreement with the output"}
    chart = Chart(
        name="predictions_lens",
        kind="curves",
        title="The logit lens",
        panels=tuple(Panel(f"lens_{name}", titles.get(name, title), axis) for name, (title, axis) in _PANELS.items()),
        caption="Each layer's states go straight into the model's final norm and head (nostalgebraist 2020). Chance "
        f"pairs each prediction with another token. {BANDS}",
        reading="Where agreement rises, the answer is taking the form that the head reads. A layer that scores badly "
        "may hold the answer in another form, so compare models with care.",
        sample=f"{len(rows):,} tokens.",
    )
    found.charts.append(chart)


def _chart(split: Grouping | None, measures: list[str], sample: str) -> Chart:
    panels = tuple(Panel(measure, *_PANELS[measure]) for measure in measures)
    return Chart(
        name=f"predictions_by_{split.name}" if split else "predictions",
        kind="dots",
        title=f"Predictions, by {split.title} of the predicted token" if split else "What the model predicts",
        panels=tuple(replace(panel, where=split.where) for panel in panels) if split else panels,
        caption="Loss is the cross-entropy of the true token. KL is KL(reference ‖ model), and agreement is the share "
        f"of tokens where both rank the same one first. Chance pairs each prediction with another token. {BANDS}",
        reading="Loss can stay level while the predictions change, which KL and agreement show. Losses of models with "
        "other tokenizers or objectives are not comparable.",
        sample=f"{split.note}; {sample}" if split else sample,
    )
