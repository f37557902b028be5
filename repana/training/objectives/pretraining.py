"""The lm and mlm objectives with their design options: example grouping, masking, supersenses and `init`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import load_file, save_file
from torch import Tensor, nn

from repana._utils.errors import RepanaError, option
from repana._utils.files import reading, write_text
from repana.corpus.collocations import Counts
from repana.corpus.phrases import runs_of_words
from repana.corpus.wordnet import SUPERSENSES, Lexicon, load_lexicon
from repana.extraction.batching import Examples, windows
from repana.models import ReferenceTransformer
from repana.models.pretrained import PretrainedMaskedModel
from repana.models.senses import SenseTable, sense_losses
from repana.training.data import token_ids
from repana.training.data.example_design import ExampleDesign, passages, with_one_summary_token
from repana.training.data.retrieval import NEARBY, Neighbours, find_related
from repana.training.data.vocabulary import Spelling, Vocabulary
from repana.training.init_checkpoint import load_init_checkpoint
from repana.training.keys import COLLOCATION_SCORES
from repana.training.objectives.masking import Masker
from repana.training.objectives.task import Batch, BatchLoss
from repana.training.objectives.token_targets import OBJECTIVES, Noise, Objective
from repana.training.objectives.tokens import TokenTask
from repana.training.recipe import Recipe

MAX_ANCHORS = 50_000
PRETRAINED_RATE = 5e-5
"""The default learning rate for a model that repana did not train."""
_COLLOCATIONS_FILE, _NEIGHBOURS_FILE = "collocations.txt", "neighbours.safetensors"


def prepare(recipe: Recipe, tokenizer: Any, ids: Path) -> list[str]:
    """Write the collocations and neighbours that the recipe needs into the folder `ids`. Return notes for the user."""
    sentences, notes = token_ids.read_ids(ids / "train")[0], []
    if recipe.masking in COLLOCATION_SCORES:
        counts = Counts(run for sentence in _decode_sentences(sentences, tokenizer) for run in runs_of_words(sentence))
        if (entries := counts.ranked(COLLOCATION_SCORES[recipe.masking])).empty:
            raise RepanaError(
                f"{option('masking', recipe.masking)}: no phrase occurs at least 11 times in the corpus.",
                hint="Add text.",
            )
        write_text(ids / _COLLOCATIONS_FILE, "\n".join(entries["ngram"]))
        notes.append(f"{len(entries):,} collocations cover {entries['coverage'].iloc[-1]:.0%} of the words.")
    if recipe.has_anchors:
        anchors, pool = (list(_decode_sentences(part, tokenizer)) for part in (_read_anchors(recipe, ids), sentences))
        related = find_related(anchors, pool, recipe.neighbours, recipe.retriever, NEARBY, recipe.device)
        if not len(kept := related.cosines[related.cosines >= recipe.least_cosine]):
            raise RepanaError(
                f"{option('examples', recipe.examples)}: no anchor has a neighbour.",
                hint=f"Lower {option('least_cosine')}, or choose other {option('anchors')}.",
            )
        save_file(vars(related), ids / _NEIGHBOURS_FILE)
        notes.append(f"{len(anchors):,} anchors have {len(kept):,} neighbours, at a mean cosine of {kept.mean():.2f}.")
    return notes


def _decode_sentences(sentences: Examples, tokenizer: Any) -> Iterator[str]:
    """Yield the text of each tokenized sentence."""
    for rows in windows(range(len(sentences.lengths))):
        yield from tokenizer.backend_tokenizer.decode_batch([ids.tolist() for ids in sentences.take(np.array(rows))])


def _read_anchors(recipe: Recipe, ids: Path) -> Examples:
    """Read the anchor sentences, keeping an evenly spaced subset if there are more than `MAX_ANCHORS`."""
    anchors = token_ids.read_ids(ids / ("train" if recipe.anchors is None else "anchors"))[0]
    step = -(-len(anchors.lengths) // MAX_ANCHORS)
    return Examples(anchors.ids, anchors.lengths[::step], anchors.starts[::step])


class PretrainingTask(TokenTask):
    """Trains lm or mlm on the files that `prepare` and `write_ids` wrote."""

    def __init__(self, recipe: Recipe, tokenizer: Any, ids: Path) -> None:
        train, valid = (token_ids.read_ids(ids / name)[0] for name in ("train", "valid"))
        self.tokenizer, self._ids, self._design = tokenizer, ids, None
        if recipe.has_anchors:
            with reading(ids / _NEIGHBOURS_FILE, Exception):
                self._design = ExampleDesign.of(
                    recipe, train, _read_anchors(recipe, ids), Neighbours(**load_file(ids / _NEIGHBOURS_FILE))
                )
        if recipe.examples != "sentences":
            train, valid = (passages(part, recipe.max_length) for part in (train, valid))
        super().__init__(recipe, len(tokenizer), [train], [valid])
        self.vocabulary, self._init_model = Vocabulary.of(tokenizer), None
        if recipe.init is not None:
            self._init_model, self.tokenizer = load_init_checkpoint(recipe)
        if self._is_pretrained and recipe.learning_rate is None:
            self.recipe = replace(recipe, learning_rate=PRETRAINED_RATE)

    @property
    def _is_pretrained(self) -> bool:
        """Whether the `init` model is one of transformers, and not one that repana trained."""
        return isinstance(self._init_model, PretrainedMaskedModel)

    @cached_property
    def _lexicon(self) -> Lexicon | None:
        """The WordNet lexicon, or None if the recipe does not use senses."""
        return load_lexicon(self.recipe.wordnet) if self.recipe.needs_wordnet else None

    @cached_property
    def objective(self) -> Objective:
        """The function that turns token ids into inputs and labels: a `Masker`, or the standard one."""
        if self.recipe.masking in (None, "token"):
            return OBJECTIVES[self.recipe.objective]
        path = self._ids / _COLLOCATIONS_FILE
        with reading(path):
            entries = path.read_text("utf-8").split("\n") if self.recipe.masking in COLLOCATION_SCORES else ()
        return Masker(self.recipe.masking, Spelling(self.tokenizer), frozenset(entries), self._lexicon)

    def build_model(self) -> Any:
        """Load the `init` model, or build a new one with any low-rank or supersense embeddings."""
        recipe = self.recipe
        if self._init_model is not None:
            if (table := self._init_model.senses) is not None and not table.allowed.any():
                self._list_allowed_senses(table)
            return self._init_model
        model = super().build_model()
        if not (recipe.embedding_rank or recipe.senses):
            return model
        changes = {"embedding_rank": recipe.embedding_rank or 0, "senses": recipe.senses or ""}
        extended = ReferenceTransformer(type(model.config)(**model.config.to_dict() | changes))
        # Copy the plain model's initial weights, so that runs with the same seed form a paired comparison.
        shared = model.state_dict()
        if recipe.embedding_rank:
            del shared["encoder.embed_tokens.weight"]
        extended.load_state_dict(shared, strict=False)
        if (table := extended.senses) is not None:
            nn.init.normal_(table.weight, std=0.5 * recipe.width**-0.5)
            self._list_allowed_senses(table)
        return extended

    def _list_allowed_senses(self, table: SenseTable) -> None:
        """Mark in a new table the supersenses of each token that starts a word."""
        assert self._lexicon is not None
        for token, piece in enumerate(Spelling(self.tokenizer).pieces):
            if piece.startswith(b" "):
                table.allowed[token, list(self._lexicon.allowed(piece[1:].decode(errors="replace")))] = 1

    def begin_step(self, model: Any, step: int) -> None:
        """Remember the model's supersense table, which the sense loss needs."""
        self._senses = model.senses

    def schedule(self, done: int) -> Iterator[np.ndarray]:
        """Yield each remaining step's rows, in the order of the example design if there is one."""
        return self._design.schedule(done) if self._design else super().schedule(done)

    def batch(self, rows: np.ndarray, rng: np.random.Generator) -> Batch:
        """Build a training batch, with the example design's examples if there is one."""
        if self._design is None:
            return super().batch(rows, rng)
        return self.training_batch([self._design.take(rows)], rng)

    def _make_batch(self, sides: list[list[np.ndarray]], noise: Noise, token_dropout: float = 0) -> Batch:
        """Apply the objective. A pretrained model keeps only an example's first [CLS], as in its own training."""
        if self._is_pretrained:
            sides = [with_one_summary_token(side, self.tokenizer) for side in sides]
        return super()._make_batch(sides, noise, token_dropout)

    def loss(self, model: nn.Module, batch: Batch) -> BatchLoss:
        """Compute the token loss. In training, add the supersense loss if the recipe uses it."""
        result = super().loss(model, {name: value for name, value in batch.items() if name not in ("words", "senses")})
        if not model.training or self.recipe.senses not in ("loss", "both"):
            return result
        return result._replace(extra=self._sense_loss(result.states, batch["words"], batch["senses"]))

    def _sense_loss(self, states: Tensor, words: Tensor, senses: Tensor) -> Tensor:
        """Return the mean supersense loss over the selected words that are in WordNet.

        A word's state is the mean of the states of its tokens.
        """
        known = senses != 0
        sizes = words[known].unique_consecutive(return_counts=True)[1]
        word_of_token = torch.arange(len(sizes), device=states.device).repeat_interleave(sizes)
        sums = states.new_zeros(len(sizes), states.shape[-1]).index_add(0, word_of_token, states[known])
        bits = senses[known][sizes.cumsum(0) - 1, None] >> torch.arange(len(SUPERSENSES), device=states.device)
        allowed_loss, regularizer = sense_losses(self._senses.logits(sums / sizes[:, None]), (bits & 1).bool())
        return (allowed_loss + regularizer).sum() / max(1, len(sizes))
