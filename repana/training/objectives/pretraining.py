"""lm and mlm with the options of pretraining design: examples, masking, senses, and a model to go on from."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import load_file, save_file
from torch import Tensor, nn

from repana._utils.errors import RepanaError
from repana._utils.files import reading, write_text
from repana.corpus.collocations import Counts
from repana.corpus.phrases import runs_of_words
from repana.corpus.wordnet import SUPERSENSES, Lexicon, load_lexicon
from repana.extraction.batching import Examples, windows
from repana.models import ReferenceTransformer
from repana.models.senses import sense_losses
from repana.training.data import token_ids as text
from repana.training.data.example_design import Design, passages
from repana.training.data.retrieval import NEARBY, Related, find_related
from repana.training.data.vocabulary import Spelling
from repana.training.init_checkpoint import load_origin
from repana.training.keys import COLLOCATION_SCORES
from repana.training.objectives.masking import Masker
from repana.training.objectives.task import Batch, Scored
from repana.training.objectives.token_targets import OBJECTIVES, Objective
from repana.training.objectives.tokens import TokenTask
from repana.training.recipe import Recipe

MOST_ANCHORS = 50_000
_COLLOCATIONS, _NEIGHBOURS = "collocations.txt", "neighbours.safetensors"


def prepare(recipe: Recipe, tokenizer: Any, ids: Path) -> list[str]:
    """Writes what the task needs beside the token ids. Returns notes on it."""
    sentences, notes = text.read_ids(ids / "train")[0], []
    if recipe.masking in COLLOCATION_SCORES:
        counts = Counts(run for sentence in _texts(sentences, tokenizer) for run in runs_of_words(sentence))
        if (entries := counts.ranked(COLLOCATION_SCORES[recipe.masking])).empty:
            raise RepanaError(f"--masking {recipe.masking}: no phrase of the corpus occurs 11 times. Add text.")
        write_text(ids / _COLLOCATIONS, "\n".join(entries["ngram"]))
        notes.append(f"{len(entries):,} collocations cover {entries['coverage'].iloc[-1]:.0%} of the words.")
    if recipe.has_anchors:
        anchors, pool = (list(_texts(one, tokenizer)) for one in (_anchors(recipe, ids), sentences))
        related = find_related(anchors, pool, recipe.neighbours, recipe.retriever, NEARBY, recipe.device)
        if not len(kept := related.cosines[related.cosines >= recipe.least_cosine]):
            raise RepanaError("--examples: no anchor has a neighbour. Lower --least-cosine, or choose other --anchors.")
        save_file(vars(related), ids / _NEIGHBOURS)
        notes.append(f"{len(anchors):,} anchors have {len(kept):,} neighbours, at a mean cosine of {kept.mean():.2f}.")
    return notes


def _texts(sentences: Examples, tokenizer: Any) -> Iterator[str]:
    for rows in windows(range(len(sentences.lengths))):
        yield from tokenizer.backend_tokenizer.decode_batch([one.tolist() for one in sentences.take(np.array(rows))])


def _anchors(recipe: Recipe, ids: Path) -> Examples:
    """Evenly spaced ones, if there are too many."""
    every = text.read_ids(ids / ("train" if recipe.anchors is None else "anchors"))[0]
    step = -(-len(every.lengths) // MOST_ANCHORS)
    return Examples(every.ids, every.lengths[::step], every.starts[::step])


class PretrainingTask(TokenTask):
    def __init__(self, recipe: Recipe, tokenizer: Any, ids: Path) -> None:
        train, valid = (text.read_ids(ids / name)[0] for name in ("train", "valid"))
        self.tokenizer, self._ids, self._design = tokenizer, ids, None
        if recipe.has_anchors:
            with reading(ids / _NEIGHBOURS, Exception):
                self._design = Design.of(recipe, train, _anchors(recipe, ids), Related(**load_file(ids / _NEIGHBOURS)))
        if recipe.examples != "sentences":
            train, valid = (passages(one, recipe.max_length) for one in (train, valid))
        super().__init__(recipe, len(tokenizer), [train], [valid])

    @cached_property
    def _lexicon(self) -> Lexicon | None:
        return load_lexicon(self.recipe.wordnet) if self.recipe.needs_wordnet else None

    @cached_property
    def objective(self) -> Objective:
        if self.recipe.masking in (None, "token"):
            return OBJECTIVES[self.recipe.objective]
        listed = self._ids / _COLLOCATIONS
        with reading(listed):
            entries = listed.read_text("utf-8").split("\n") if self.recipe.masking in COLLOCATION_SCORES else ()
        return Masker(self.recipe.masking, Spelling(self.tokenizer), frozenset(entries), self._lexicon)

    def build_model(self) -> ReferenceTransformer:
        recipe = self.recipe
        if recipe.init is not None:
            return load_origin(recipe)[0]
        model = super().build_model()
        if not (recipe.embedding_rank or recipe.senses):
            return model
        changes = {"embedding_rank": recipe.embedding_rank or 0, "senses": recipe.senses or ""}
        varied = ReferenceTransformer(type(model.config)(**model.config.to_dict() | changes))
        # Whatever the two share starts alike, so that arms of one seed are paired.
        shared = model.state_dict()
        if recipe.embedding_rank:
            del shared["encoder.embed_tokens.weight"]
        varied.load_state_dict(shared, strict=False)
        if (table := varied.encoder.senses) is not None and self._lexicon is not None:
            nn.init.normal_(table.weight, std=0.5 * recipe.width**-0.5)
            for token, piece in enumerate(Spelling(self.tokenizer).pieces):
                if piece.startswith(b" "):
                    table.allowed[token, list(self._lexicon.allowed(piece[1:].decode(errors="replace")))] = 1
        return varied

    def begin_step(self, model: Any, step: int) -> None:
        self._senses = model.encoder.senses

    def schedule(self, done: int) -> Iterator[np.ndarray]:
        return self._design.schedule(done) if self._design else super().schedule(done)

    def batch(self, rows: np.ndarray, rng: np.random.Generator) -> Batch:
        if self._design is None:
            return super().batch(rows, rng)
        return self.collate([self._design.take(rows)], rng, self.recipe.token_dropout)

    def loss(self, model: nn.Module, batch: Batch) -> Scored:
        scored = super().loss(model, {name: value for name, value in batch.items() if name not in ("words", "senses")})
        if not model.training or self.recipe.senses not in ("loss", "both"):
            return scored
        return scored._replace(extra=self._sense_loss(scored.states, batch["words"], batch["senses"]))

    def _sense_loss(self, states: Tensor, words: Tensor, senses: Tensor) -> Tensor:
        """The mean over the selected words that WordNet knows, each from the mean of its pieces' states."""
        known = senses != 0
        sizes = words[known].unique_consecutive(return_counts=True)[1]
        owners = torch.arange(len(sizes), device=states.device).repeat_interleave(sizes)
        sums = states.new_zeros(len(sizes), states.shape[-1]).index_add(0, owners, states[known])
        bits = senses[known][sizes.cumsum(0) - 1, None] >> torch.arange(len(SUPERSENSES), device=states.device)
        outside, uneven = sense_losses(self._senses.logits(sums / sizes[:, None]), (bits & 1).bool())
        return (outside + uneven).sum() / max(1, len(sizes))
