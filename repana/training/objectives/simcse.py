"""The objectives simcse and simcse-supervised: finding a sentence's partner in its batch (Gao et al. 2021)."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import nn

from repana._utils.errors import RepanaError
from repana.checkpoints.checkpoint import load_checkpoint
from repana.checkpoints.loading import require_whole
from repana.corpus.readers.columns import SCORE_NAMES, SECOND_NAMES, find
from repana.corpus.sentence import Corpus
from repana.extraction.tokenization.encoder import Encoder
from repana.models import ReferenceTransformer
from repana.models.norms.conversion import convert, is_convertible, norm_of
from repana.training.objectives.task import HELD_OUT_SEED, Batch, ExampleTask, Scored
from repana.training.recipe import Recipe

TEMPERATURE = 0.05
_IMITATED_BATCHES = 50
_LABEL_NAMES = ("entailment_judgment", "gold_label", "label", "is_duplicate")

Triple = tuple[str, str, str | None]
"""A sentence, its partner, and a sentence that contradicts it if one is known."""


class Contrast(ExampleTask[Triple]):
    """Without supervision the partner is the sentence itself, under other dropout."""

    unit = "nats a sentence"

    def __init__(self, recipe: Recipe, train: Corpus, valid: Corpus) -> None:
        supervised = recipe.objective == "simcse-supervised"
        super().__init__(
            recipe, *(_entailments(c, recipe.label, train) if supervised else _twins(c) for c in (train, valid))
        )
        checkpoint = load_checkpoint(recipe.init)
        tokenizer = self.tokenizer = checkpoint.tokenizer
        require_whole(f"--init {recipe.init}", [name for name in checkpoint.fresh_weights if "pooler" not in name])
        if checkpoint.domain != "text" or tokenizer("a")["input_ids"][0] != tokenizer.cls_token_id:
            raise RepanaError(
                f"--init {recipe.init}: is no text encoder that opens a sentence with [CLS]. "
                "Name one such as BERT, or train one with --objective mlm --cls."
            )
        self.limit, self.chance = Encoder.of(checkpoint, recipe.max_length).limit, self._chance()
        self._given = norm_of(checkpoint.model), is_convertible(checkpoint.model)

    def check(self) -> None:
        (norm, convertible), recipe = self._given, self.recipe
        if recipe.norm != norm and (norm != "ln" or not convertible):
            raise RepanaError(
                f"--init {recipe.init}: has the norm {norm}, which cannot become {recipe.norm}. "
                "Keep that norm, or start from a plain BERT, RoBERTa or DistilBERT."
            )

    def _chance(self) -> float:
        """A held-out sentence has only the candidates of its own batch and group."""
        groups, total = self.held_out_groups(np.random.default_rng(HELD_OUT_SEED)), 0.0
        for rows in self.held_out_rows():
            candidates = np.bincount(groups[rows], [1 + bool(self.valid[row][2]) for row in rows])
            total += np.log(candidates[groups[rows]]).sum()
        return float(total) / max(1, len(self.valid))

    def build_model(self) -> Any:
        """The checkpoint with the recipe's norm."""
        recipe, rng = self.recipe, np.random.default_rng(0)
        torch.manual_seed(recipe.seed)  # a pooler that the files lack is drawn
        model: Any = load_checkpoint(recipe.init).model
        if recipe.norm != norm_of(model):
            sample = islice(self.schedule(0), _IMITATED_BATCHES)
            batches = (_views(self.batch(rows, rng), 1) for rows in sample) if recipe.gentle else None
            convert(model, recipe.norm, batches, recipe.warmup * recipe.accumulate)
        for name, module in model.named_modules():
            if isinstance(module, nn.Dropout):
                module.p = recipe.dropout
            if name in ("pooler", "lm_head"):  # the loss does not pass through them
                module.requires_grad_(False)
        return model

    def collate(self, examples: Sequence[Triple], rng: np.random.Generator) -> Batch:
        """(examples, 3, length). Where there is no contradiction, the third row is all padding."""
        texts = [text or "" for triple in examples for text in triple]
        encoded = self.tokenizer(
            texts, truncation=True, max_length=self.limit, padding=True, padding_side="right", return_tensors="pt"
        )
        mask = encoded["attention_mask"] * torch.tensor([bool(text) for text in texts])[:, None]
        return {"input_ids": encoded["input_ids"].unflatten(0, (-1, 3)), "attention_mask": mask.unflatten(0, (-1, 3))}

    def loss(self, model: nn.Module, batch: Batch) -> Scored:
        inputs, size = _views(batch, 3), len(batch["input_ids"])
        if isinstance(getattr(model, "module", model), ReferenceTransformer):
            states = model(**inputs, logits_at=inputs["input_ids"] < 0).encoder_last_hidden_state
        else:
            states = model(**inputs).last_hidden_state
        units = nn.functional.normalize(states[:, 0].float(), dim=1)
        scores = units[:size] @ units[size:].T / TEMPERATURE
        loss = nn.functional.cross_entropy(scores, torch.arange(size, device=scores.device), reduction="sum")
        return Scored(loss, states[:size], inputs["attention_mask"][:size])


def _views(batch: Batch, count: int) -> Batch:
    """All first sentences, then all partners, then the contradictions that there are."""
    flat = {name: value[:, :count].transpose(0, 1).flatten(0, 1) for name, value in batch.items()}
    return {name: value[flat["attention_mask"].any(1).bool()] for name, value in flat.items()}


def _twins(corpus: Corpus) -> list[Triple]:
    """A repeat in the same batch would be a negative of itself."""
    return [(text, text, None) for text in dict.fromkeys(sentence.text for sentence in corpus.read())]


def _entailments(corpus: Corpus, label: str | None, whole: Corpus) -> list[Triple]:
    """Without a column of labels, every pair is an entailment."""
    second, judged = (
        find(list(corpus.fields), SECOND_NAMES),
        find(list(corpus.fields), [label] if label else _LABEL_NAMES),
    )
    if second is None or (not judged and (label or find(list(corpus.fields), SCORE_NAMES))):
        raise RepanaError(
            f"{corpus.name}: has no column {'sentence2 or hypothesis' if second is None else label or 'label'}. "
            "Give pairs labelled entailment or contradiction, as sick:train has."
        )
    pairs: dict[tuple[str, str], None] = {}
    contradictions = {}
    # SNLI and MNLI number entailment 0 and contradiction 2, while tables of paraphrases mark them with 1.
    three_way = any(one.fields.get(judged or "") == 2 for one in whole.read())
    entails = ("entailment", "0", "0.0") if three_way else ("entailment", "1", "1.0", "true")
    contradicts = ("contradiction", "2", "2.0")
    for sentence in (one for one in corpus.read() if one.fields.get(second)):
        judgement = str(sentence.fields.get(judged)).casefold() if judged else "entailment"
        if judgement in entails:
            pairs[sentence.text, str(sentence.fields[second])] = None
        elif judgement in contradicts:
            contradictions[sentence.text] = str(sentence.fields[second])
    return [(first, partner, contradictions.get(first)) for first, partner in pairs]
