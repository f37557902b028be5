"""Stand-ins for the live model and the saved run, so that studies which need them can join the null trial."""

from collections.abc import Callable, Sequence
from itertools import islice, product
from pathlib import Path
from string import ascii_lowercase
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from analyses.trials.nulls.worlds import LAYERS, SCALES, TYPES, WIDTH
from analyses.trials.world import noise
from repana._utils.files import write_text
from repana.extraction.reruns.attention_summary import summarise
from repana.extraction.reruns.removal import Removal
from repana.results.charts import ModelStack, Outcome
from repana.store.reader import Store
from repana.store.sites import Site
from repana.studies import Findings
from repana.studies.rows import Row

_WORDS = ["a", *islice(("word" + "".join(letters) for letters in product(ascii_lowercase, repeat=2)), 400)]
_HEADS = 2
_NOUN_FILES, _VERB_FILES = (4, 5, 6, 13), (30, 31, 35, 38)  # WordNet's numbers for some supersenses


class Model:
    """Has the members of `Replay` that studies use. Nothing that it computes is related to the corpus's labels.

    Args:
        store: Its states.
        other: Returns a store of unrelated states, which stand for those of second sentences and altered inputs.
        rng: The source of its weights.
        equal_influence: Whether every hidden token moves the others equally far. Otherwise, hiding a token gives
            states that are unrelated to the original ones.
    """

    mask_id, index = None, 0

    def __init__(self, store: Store, other: Callable[[], Store], rng: np.random.Generator, equal_influence: bool):
        self._store, self._other, self._rng, self._equal_influence = store, other, rng, equal_influence
        self._sentence = store.tokens["sentence"].to_numpy()
        self._head = nn.functional.normalize(self._normal(TYPES, WIDTH), dim=1)
        self._pushes = nn.functional.normalize(self._normal(TYPES, WIDTH), dim=1) * torch.from_numpy(SCALES).float()
        self._pushes *= self._pushes.norm(dim=1).mean() / self._pushes.norm(dim=1, keepdim=True)
        self.attention_layers = [layer for layer in LAYERS if isinstance(layer, int) and layer]
        self.sites = [Site(layer, kind) for kind in ("block", "mlp") for layer in self.attention_layers]
        self._states_without: dict[Removal, Tensor] = {}
        linear = nn.Linear(WIDTH, WIDTH, bias=False).requires_grad_(False)
        linear.weight.copy_(self._normal(WIDTH, WIDTH))
        self.stack = SimpleNamespace(
            name="decoder", streams=1, blocks=[nn.Sequential(linear)] * len(self.attention_layers)
        )
        self.examples = [SimpleNamespace(take=lambda chosen: int((self._sentence == chosen[0]).sum()))]
        self.encoder = SimpleNamespace(tokenizer=_Tokenizer(), limit=None)
        # Words of one part of speech lie together, which the chance level of the lexicon study must allow for.
        embeddings = self._normal(len(_WORDS), WIDTH) + (torch.arange(len(_WORDS)) % 2)[:, None]
        property_model = SimpleNamespace(
            config=SimpleNamespace(target="unbalanced", classes=["a", "b", "c"]),
            head=linear,
            predict=lambda states: linear(states)[:, :3] / 100,
        )
        self.network = SimpleNamespace(run=self._run_blocks, embeddings=[embeddings], model=property_model)

    def with_all_streams(self) -> "Model":
        """Return itself, since it has one residual stream."""
        return self

    def load_head(self) -> Callable[[Tensor], Tensor]:
        """Return a random linear head."""
        return lambda states: states @ self._head.T / 5

    def capture_column(self, column: str) -> Store:
        """Return the states of the second sentences."""
        return self._other()

    def with_tokens(self, rows: np.ndarray, _: Any, layers: Sequence[int]) -> dict[int, Tensor]:
        """Return the stored states, whatever tokens are put in."""
        return {layer: self._store.stack().rows(layer, rows) for layer in layers}

    def with_hidden(self, hidden: np.ndarray, rows: np.ndarray, layers: Sequence[int]) -> dict[int, Any]:
        """Return the original and the altered states of some rows of the hidden tokens' sentences, in each layer."""
        originals = {layer: self._store.stack().rows(layer, rows) for layer in layers}
        if not self._equal_influence:
            return {layer: (originals[layer], self._other().stack().rows(layer, rows)) for layer in layers}
        # As under uniform attention, the hidden token's own vector is divided by the length of the sentence.
        hidden_type = np.zeros(self._sentence.max() + 1, dtype=int)
        hidden_type[self._sentence[hidden]] = self._store.tokens["token_id"].to_numpy()[hidden]
        sentences = self._sentence[rows]
        push = self._pushes[hidden_type[sentences]] / torch.from_numpy(np.bincount(self._sentence)[sentences, None])
        return {layer: (states, states - 4 * push) for layer, states in originals.items()}

    def with_sublayers(self) -> "Model":
        """Return itself, since it lists its sublayers already."""
        return self

    def without(self, removals: Sequence[Removal], rows: np.ndarray, *_: Any) -> Tensor:
        """Return other states for each removal, all of which predict the tokens equally badly."""
        for removal in map(frozenset, removals):
            if removal not in self._states_without:
                self._states_without[removal] = torch.from_numpy(noise(self._sentence, self._rng, WIDTH)).float()
        return torch.stack([self._states_without[frozenset(removal)][rows] for removal in removals])

    def attention_sums(self, chosen: np.ndarray, layers: Sequence[int], repeated: np.ndarray | None) -> dict[int, Any]:
        """Summarise causal attention that prefers no position. The queries of a sentence like the same keys."""
        period = 0 if repeated is None else repeated.shape[1]
        lengths = torch.from_numpy(np.full(len(chosen), 2 * period) if period else np.bincount(self._sentence)[chosen])
        length = int(lengths.max())
        allowed = torch.ones(length, length, dtype=torch.bool).tril()

        def weights() -> Tensor:
            scores = self._normal(len(chosen), _HEADS, length, length) + self._normal(len(chosen), _HEADS, 1, length)
            return (scores / 2**0.5).masked_fill(~allowed, -torch.inf).softmax(-1)

        return {layer: summarise(weights(), allowed, 0, lengths, period).numpy() for layer in layers}

    def _run_blocks(self, lengths: list[int], *_: Any) -> None:
        """Give each block inputs that are unrelated to its weights."""
        for block in self.stack.blocks:
            block(torch.from_numpy(noise(np.zeros(lengths[0], dtype=int), self._rng, WIDTH)).float())

    def _normal(self, *shape: int) -> Tensor:
        """Draw standard normal weights."""
        return torch.from_numpy(self._rng.normal(size=shape)).float()


class _Tokenizer:
    """Has one token for each word of the synthetic WordNet."""

    def __len__(self) -> int:
        return len(_WORDS)

    def decode(self, ids: list[int]) -> str:
        """Return the word of one token."""
        return _WORDS[ids[0]]

    def __call__(self, texts: str | list[str], **_: Any) -> dict[str, Any]:
        if isinstance(texts, str):
            return {"input_ids": [_WORDS.index(word) for word in texts.split()]}
        return {"input_ids": [self(text)["input_ids"] for text in texts]}


def write_wordnet(folder: Path) -> Path:
    """Write a WordNet in which even words are nouns and odd words are verbs, each with a random supersense."""
    rng = np.random.default_rng(0)
    files = [rng.choice(_VERB_FILES if number % 2 else _NOUN_FILES) for number in range(len(_WORDS))]
    lines = (f"{word}%{1 + number % 2}:{files[number]:02}:00:: 0 1 0\n" for number, word in enumerate(_WORDS) if number)
    folder.mkdir(exist_ok=True)
    write_text(folder / "index.sense", "".join(lines))
    for part in ("noun", "verb", "adj", "adv"):
        write_text(folder / f"{part}.exc", "oxen ox\n")
    return folder


class SavedResults:
    """Has the members of `Run` that studies use to read other studies' tables."""

    def __init__(self, findings: dict[str, dict[ModelStack, Findings]]) -> None:
        self._findings, self.studies = findings, list(findings)

    def done(self, study: str) -> list[ModelStack]:
        """Return the stacks that have results."""
        return list(self._findings.get(study, ()))

    def compared_models(self, study: str, series: ModelStack) -> list[str]:
        """Return no model, since no comparison is saved."""
        return []

    def replicates(self, study: str, series: ModelStack) -> list[Row]:
        """Return the rows that have replicates."""
        return [row for row in self._findings[study][series].rows if "replicates" in row]

    def outcomes(self, study: str) -> list[Outcome]:
        """Return the charts of each stack."""
        return [Outcome(*series, tuple(found.charts)) for series, found in self._findings[study].items()]
