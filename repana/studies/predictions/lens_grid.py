"""The token that each layer ranks first at each position of a few sentences, for the report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from repana.extraction.reruns.head import Head
from repana.studies.predictions.predictor import token_name
from repana.studies.subject import Subject

_SENTENCES, _MIN_TOKENS, _MAX_TOKENS = 3, 8, 14


class LensGrid:
    """The states that predict the first tokens of a few sentences, and what the lenses make of them."""

    def __init__(self, subject: Subject, head: Head, layers: Sequence[int]) -> None:
        self._subject, self._head = subject, head
        self._sentences = _choose_rows(subject)
        self._rows = np.concatenate(self._sentences)
        self.states = self._read(layers)
        """A (tokens, width) tensor for each layer."""
        self._predictions: dict[str, dict[int, list[list[Any]]]] = {}

    def add(self, lens: str, layer: int, states: Tensor) -> None:
        """Record the predictions from one layer's states, which a tuned lens has already translated."""
        probabilities, ids = self._head(states).softmax(1).max(1)
        self._predictions.setdefault(lens, {})[layer] = [
            [token_name(self._subject, token), round(probability, 2)]
            for token, probability in zip(ids.tolist(), probabilities.tolist(), strict=True)
        ]

    def as_json(self) -> list[dict[str, Any]]:
        """Return a grid for each sentence and lens."""
        return [self._grid(rows, lens, own) for rows in self._sentences for lens, own in self._predictions.items()]

    def _grid(self, rows: np.ndarray, lens: str, predictions: Mapping[int, list[list[Any]]]) -> dict[str, Any]:
        """Return one sentence's grid. In a causal model, a line starts with the token before the predicted one."""
        columns, is_causal = self._subject.columns, self._subject.stack.causal
        lines = [
            {
                "token": token_name(self._subject, columns.token_ids[row - is_causal]),
                "target": token_name(self._subject, columns.token_ids[row]),
                "predictions": [by_row[index] for by_row in predictions.values()],
            }
            for row, index in zip(rows, np.flatnonzero(np.isin(self._rows, rows)), strict=True)
        ]
        text = columns.texts[columns.example_of_row[rows[0]]][:100]
        return {"text": text, "lens": lens, "causal": is_causal, "layers": list(predictions), "rows": lines}

    def _read(self, layers: Sequence[int]) -> dict[int, Tensor]:
        """Run the model on the sentences. A masked model gets one pass for each position, which is masked alone."""
        assert self._subject.replay is not None
        replay, rows = self._subject.replay.with_all_streams(), self._rows
        if replay.mask_id is None:
            states = replay.with_tokens(rows - 1, self._subject.columns.token_ids[rows - 1], layers)
            return {layer: states[layer] for layer in layers}
        places = np.concatenate([np.arange(len(own)) for own in self._sentences])
        passes = [replay.with_tokens(rows[places == place], replay.mask_id, layers) for place in np.unique(places)]
        order = torch.from_numpy(np.argsort(places, kind="stable").argsort())
        return {layer: torch.cat([states[layer] for states in passes])[order] for layer in layers}


def _choose_rows(subject: Subject) -> list[np.ndarray]:
    """Return the rows of the first tokens to predict in a few sentences. Short, whole sentences are preferred."""
    rows = subject.columns.ordinary
    rows = rows[subject.tokens["position"].to_numpy()[rows] > 0] if subject.stack.causal else rows
    examples, counts = np.unique(subject.columns.example_of_row[rows], return_counts=True)
    order = subject.rng("lens grid").permutation(len(examples))
    misfit = np.abs(counts - counts.clip(_MIN_TOKENS, _MAX_TOKENS))
    chosen = examples[order[np.argsort(misfit[order], kind="stable")[:_SENTENCES]]]
    return [rows[subject.columns.example_of_row[rows] == example][:_MAX_TOKENS] for example in chosen]
