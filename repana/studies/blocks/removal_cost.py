"""What it costs to remove parts of a model, on a sample of tokens."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from repana._utils.errors import RepanaError
from repana.extraction.reruns.head import Head
from repana.extraction.reruns.removal import Removal
from repana.extraction.reruns.replay import Replay
from repana.measures.arrays import all_finite
from repana.measures.displacement import relative_distances
from repana.store.sites import FINAL
from repana.studies.base import MIN_DISTINCT_EXAMPLES, Skip
from repana.studies.common.blocks import draw_examples
from repana.studies.common.masking import MASK_RATE
from repana.studies.phrases import more_data
from repana.studies.predictions.predictor import chunk_rows
from repana.studies.subject import Subject

_CAUSAL_PREFIX = 128
"""In a causal stack, only this many tokens of an example are run, so that a long context costs no more."""

Costs = dict[str, np.ndarray]
"""For each measure, its (removals, tokens) values."""


@dataclass(frozen=True)
class Trial:
    """Some tokens on which a model is scored. With a head, they are predicted. Without, their output states count."""

    subject: Subject
    replay: Replay
    head: Head | None
    rows: np.ndarray
    description: str
    """The size of the sample, for captions."""

    @classmethod
    def pair(cls, subject: Subject, replay: Replay, head: Head | None) -> tuple["Trial", "Trial"]:
        """Draw two trials that share no example: one to measure and choose on, and one to test the choice."""
        rows, wanted, modality = subject.columns.ordinary, subject.options.ablation_tokens, subject.modality
        most, cut = wanted or subject.budget.ablation_tokens, ""
        if subject.stack.causal:
            rows = rows[subject.tokens["position"].to_numpy()[rows] > 0] if head else rows
            example = pd.Series(subject.columns.example_of_row[rows])
            is_early = example.groupby(example).cumcount() < _CAUSAL_PREFIX
            if not wanted and not is_early.all():
                rows, cut = rows[is_early], f"the first {_CAUSAL_PREFIX} of "
        elif head:  # each masked token costs several that are run, so by default fewer are scored
            rows = np.sort(subject.draw(rows, round(MASK_RATE * len(rows)), "ablation masks"))
            most = wanted or most // 4
        example = subject.columns.example_of_row[rows]
        sizes = pd.Series(example).value_counts(sort=False)
        if len(sizes) < MIN_DISTINCT_EXAMPLES:
            raise Skip(
                f"It needs {MIN_DISTINCT_EXAMPLES} {modality.example.plural} with {modality.token.with_article} to "
                f"score, and there are {len(sizes)}. {more_data()}"
            )

        def trial(examples: np.ndarray) -> "Trial":
            own = subject.draw(rows[np.isin(example, examples)], 2 * most, "ablation tokens")
            description = f"{modality.token.count(len(own))} from {cut}{modality.example.count(len(examples))}."
            return cls(subject, replay, head, own, description)

        first = draw_examples(subject, sizes, most, "ablation")[: len(sizes) // 2]
        return trial(first), trial(draw_examples(subject, sizes.drop(first), most, "pruning"))

    @property
    def measure(self) -> str:
        """The measure by which removals are ranked."""
        return "loss_increase" if self.head else "output_drift"

    def states(self, removals: Sequence[Removal]) -> Tensor:
        """Return the (removals, tokens, width) states that the head reads, or else the output states."""
        rows = self.rows - 1 if self.head and self.subject.stack.causal else self.rows
        mask_id = self.replay.mask_id if self.head else None
        ids = self.subject.columns.token_ids[rows] if mask_id is None else mask_id
        try:
            return self.replay.without(removals, rows, ids, self.subject.stack.num_layers - 1 if self.head else FINAL)
        except RepanaError as error:
            raise Skip(str(error)) from None

    def costs(self, intact: Tensor, altered: Tensor) -> Costs:
        """Compare (removals, tokens, width) altered states with the intact model's. A head also gives the `loss`.

        A removal after which the states overflow has an infinite cost.
        """
        overflows = torch.tensor([not all_finite(states) for states in altered])
        altered[overflows] = intact
        costs = self._finite_costs(intact, altered)
        return {measure: np.where(overflows[:, None], np.inf, values) for measure, values in costs.items()}

    def _finite_costs(self, intact: Tensor, altered: Tensor) -> Costs:
        """Return the costs for states that are all finite."""
        if self.head is None:
            return {"output_drift": torch.stack([relative_distances(intact, own) for own in altered]).double().numpy()}
        labels, parts = torch.from_numpy(self.subject.columns.token_ids[self.rows]), defaultdict(list)
        for chunk in torch.arange(len(labels)).split(chunk_rows(self.head, intact)):
            log_p = self.head(intact[chunk]).log_softmax(1)
            truth, p = labels[chunk, None].to(log_p.device), log_p.exp()
            scores = []
            for states in altered:
                log_q = self.head(states[chunk]).log_softmax(1)
                loss = -log_q.gather(1, truth)[:, 0]
                # A token that the head rules out has a logit of minus infinity, which gives NaN here.
                divergence = log_q.sub_(log_p).mul_(p).nansum(1).neg_()
                scores.append(torch.stack([loss, loss + log_p.gather(1, truth)[:, 0], divergence]))
            for measure, values in zip(("loss", "loss_increase", "kl"), torch.stack(scores, dim=1), strict=True):
                parts[measure].append(values.cpu())
        return {measure: torch.cat(values, dim=1).double().numpy() for measure, values in parts.items()}
