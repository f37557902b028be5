"""The tokens that a model is asked to predict, and how its predictions are scored.

Logits are computed for a few rows at a time. Of the reference, only the head and the last block's states are kept.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from repana.extraction.reruns.head import LOGITS, Head, NoHead
from repana.extraction.tokenization.chat import TEMPLATE
from repana.store.sites import Layer
from repana.studies.base import Skip
from repana.studies.common.groups import MIN_ROWS_FOR_MEAN
from repana.studies.common.masking import MASK_RATE
from repana.studies.phrases import more_data
from repana.studies.rows import NON_NEGATIVE, Row
from repana.studies.subject import Subject

NATS, SHARE = "Nats per token", "Share of tokens"
TITLES_AND_AXES = {
    "loss": ("Loss", NATS),
    "top1_accuracy": ("Top-1 accuracy", SHARE),
    "kl_divergence": ("KL from the reference", NATS),
    "top1_agreement": ("Top-1 agreement", SHARE),
}
CHANCE = "Chance scores each token against the predictions for other tokens."
_MARKER = r"<.+>|\[.+\]"

Scores = dict[str, np.ndarray]
"""For each measure, a (2, tokens) array: its value for each token, and its mean with other tokens' predictions."""


@dataclass(frozen=True)
class Predictor:
    """A model's language head, with the states from which it predicts a sample of tokens."""

    head: Head
    targets: np.ndarray
    """The row numbers of the tokens to predict, in random order."""
    top: Tensor
    """The last block's output, before any final norm: one state for each target, from which it is predicted."""
    read: Callable[[int], Tensor]
    """Returns the same states in one of the lenses' layers."""


def load_predictor(subject: Subject, lens_layers: Sequence[int] = ()) -> Predictor:
    """Load the head, and get the states that predict the sampled tokens in the top layer and in `lens_layers`."""
    assert subject.replay is not None
    replay, top, stack = subject.replay.with_all_streams(), subject.stack.num_layers - 1, subject.stack
    try:
        head = replay.load_head()
    except NoHead as reason:
        raise Skip(str(reason)) from None
    targets = draw_targets(subject)
    if len(targets) < MIN_ROWS_FOR_MEAN:
        raise Skip(f"It needs {MIN_ROWS_FOR_MEAN} tokens to predict, and there are {len(targets)}. {more_data()}")
    # A store holds one residual stream, whereas the head of a model such as Gemma 3n reads several.
    is_stored = top in stack.layers and replay.stack.streams == 1 and subject.store.manifest["dtype"] == "float32"
    if replay.mask_id is None and is_stored:
        return Predictor(head, targets, stack.rows(top, targets - 1), lambda layer: stack.rows(layer, targets - 1))
    rows = targets - 1 if replay.mask_id is None else targets
    ids = subject.columns.token_ids[rows] if replay.mask_id is None else replay.mask_id
    states = replay.with_tokens(rows, ids, sorted({*lens_layers, top}))
    return Predictor(head, targets, states[top], states.__getitem__)


def draw_targets(subject: Subject) -> np.ndarray:
    """Sample the tokens to predict, and return their row numbers. In a chat, they include ends of turns."""
    most, ordinary = subject.budget.prediction_tokens, subject.columns.ordinary
    if not subject.stack.causal:
        return subject.draw(ordinary, min(most, round(MASK_RATE * len(ordinary))), "masks")
    targets = subject.draw(ordinary[subject.tokens["position"].to_numpy()[ordinary] > 0], most, "predictions")
    if len(ends := subject.draw(ends_of_turns(subject), most // 10, "ends of turns")):
        return subject.rng("predictions order").permutation(np.concatenate([targets, ends]))
    return targets


def ends_of_turns(subject: Subject) -> np.ndarray:
    """Return the rows of the tokens with which the assistant ends its turns. There are none outside a chat.

    Each is the token that follows the assistant's message, or a marker such as `</s>` that follows a space.
    """
    if not subject.columns.is_chat or "role" not in subject.tokens:
        return np.zeros(0, dtype=int)
    tokens, example = subject.tokens, subject.columns.example_of_row
    is_template = (tokens["role"] == TEMPLATE) & ~subject.columns.is_repeat[example]
    role_before = tokens.groupby("sentence")["role"].shift()
    ends = np.flatnonzero(is_template & (role_before == "assistant"))
    following = np.minimum(ends + 1, len(tokens) - 1)
    is_marker = (is_template & tokens["token"].str.fullmatch(_MARKER)).to_numpy(dtype=bool)
    return np.where(~is_marker[ends] & is_marker[following] & (example[following] == example[ends]), following, ends)


def score(
    subject: Subject, head: Head, states: Tensor, rows: np.ndarray, against: tuple[Head, Tensor] | None, title: str = ""
) -> Scores:
    """Score the prediction of the token at each row, and compare it with that of another head and its states.

    The rows are in random order, so the other predictions in a row's chunk give its chance level. With `against`, the
    result also has the other head's loss, as `other_loss`. A `title` asks for a progress bar.
    """
    labels, chunk_size = torch.from_numpy(subject.columns.token_ids[rows]), chunk_rows(head, states)
    chunks = list(torch.arange(len(labels)).tensor_split(max(1, len(labels) // chunk_size)))
    parts = defaultdict(list)
    for chunk in subject.work.track(chunks, title) if title else chunks:
        log_p = head(states[chunk]).log_softmax(1)
        predicted, truth = log_p.argmax(1), labels[chunk].to(log_p.device)
        of_others = (log_p.sum(0) - log_p).div_(len(chunk) - 1)
        parts["loss"].append(-torch.cat([side.gather(1, truth[:, None]).T for side in (log_p, of_others)]))
        parts["top1_accuracy"].append(_matches(predicted, truth, log_p.shape[1]))
        if against is not None:
            log_q = against[0](against[1][chunk]).to(log_p.device).log_softmax(1)
            q = log_q.exp()
            # A token that a head rules out has a logit of minus infinity, which gives NaN here.
            divergences = [(q * (log_q - side)).nan_to_num_(nan=0).sum(1) for side in (log_p, of_others)]
            parts["kl_divergence"].append(torch.stack(divergences))
            parts["top1_agreement"].append(_matches(predicted, log_q.argmax(1), log_p.shape[1]))
            parts["other_loss"].append(-log_q.gather(1, truth[:, None]).T)
    return {measure: torch.cat(values, dim=1).cpu().double().numpy() for measure, values in parts.items()}


def chunk_rows(head: Head, states: Tensor) -> int:
    """Return for how many rows the logits may be held at once."""
    return max(2, LOGITS // head(states[:1]).shape[1])


def _matches(predicted: Tensor, expected: Tensor, vocabulary: int) -> Tensor:
    """Return (2, rows) shares: whether a row's prediction is its expected token, and how often other rows' are."""
    correct = (predicted == expected).float()
    return torch.stack([correct, (predicted.bincount(minlength=vocabulary)[expected] - correct) / (len(correct) - 1)])


def mean_rows(
    subject: Subject, layer: Layer, prefix: str, rows: np.ndarray, scores: Scores, **columns: Any
) -> Iterator[Row]:
    """Yield the mean of each score as a result row whose measure starts with `prefix`."""
    for measure in (measure for measure in TITLES_AND_AXES if measure in scores):
        values, chance = scores[measure]
        bounds = (0, 1) if measure.startswith("top1") else NON_NEGATIVE
        yield subject.mean_row(layer, prefix + measure, rows, values, chance.mean(), bounds=bounds, **columns)


def token_name(subject: Subject, token_id: int) -> str:
    """Return the text of a token of the vocabulary."""
    assert subject.replay is not None
    return str(subject.replay.encoder.tokenizer.decode([int(token_id)]))
