"""The simcse and simcse-supervised objectives: identify each sentence's positive in its batch (Gao et al. 2021)."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import nn

from repana._utils.errors import RepanaError, option
from repana.checkpoints.checkpoint import load_checkpoint
from repana.checkpoints.loading import require_all_weights
from repana.corpus.readers.columns import SCORE_NAMES, SECOND_NAMES, find
from repana.corpus.sentence import Corpus
from repana.extraction.tokenization.encoder import Encoder
from repana.modalities import modality_named
from repana.models import ReferenceTransformer
from repana.models.norms.conversion import convert, is_convertible, norm_of
from repana.training.objectives.task import HELD_OUT_SEED, Batch, BatchLoss, ExampleTask
from repana.training.recipe import Recipe

TEMPERATURE = 0.05
_CALIBRATION_BATCHES = 50
_LABEL_NAMES = ("entailment_judgment", "gold_label", "label", "is_duplicate")

Triple = tuple[str, str, str | None]
"""A sentence, its positive, and a hard negative (a contradiction) if there is one."""


class SimCSETask(ExampleTask[Triple]):
    """Fine-tunes an encoder contrastively. Without supervision, the positive is the same sentence with new dropout."""

    unit = "nats per sentence"

    def __init__(self, recipe: Recipe, train: Corpus, valid: Corpus) -> None:
        supervised = recipe.objective == "simcse-supervised"
        parts = [
            _entailment_triples(part, recipe.label, train) if supervised else _self_pairs(part)
            for part in (train, valid)
        ]
        super().__init__(recipe, *parts)
        init = option("init", str(recipe.init))
        checkpoint = load_checkpoint(recipe.init)
        tokenizer = self.tokenizer = checkpoint.tokenizer
        require_all_weights(init, [name for name in checkpoint.fresh_weights if "pooler" not in name])
        if not modality_named(checkpoint.domain).has_words or tokenizer("a")["input_ids"][0] != tokenizer.cls_token_id:
            raise RepanaError(
                f"{init}: is not a text encoder that starts each sentence with [CLS].",
                hint=f"Use one such as BERT, or train an mlm model with {option('cls', True)}.",
            )
        self.limit, self.chance = Encoder.of(checkpoint, recipe.max_length).limit, self._chance_loss()
        self._init_norm = norm_of(checkpoint.model), is_convertible(checkpoint.model)

    def check(self) -> None:
        """Raise an error if the `init` model cannot be converted to the recipe's norm."""
        (norm, convertible), recipe = self._init_norm, self.recipe
        if recipe.norm != norm and (norm != "ln" or not convertible):
            raise RepanaError(
                f"{option('init', str(recipe.init))}: has the norm {norm}, which cannot be converted to {recipe.norm}.",
                hint="Keep that norm, or start from a plain BERT, RoBERTa or DistilBERT.",
            )

    def _chance_loss(self) -> float:
        """Return the held-out loss of a uniform guess among the candidates in each batch and jackknife group."""
        groups, total = self.held_out_groups(np.random.default_rng(HELD_OUT_SEED)), 0.0
        for rows in self.held_out_rows():
            candidates = np.bincount(groups[rows], [1 + bool(self.valid[row][2]) for row in rows])
            total += np.log(candidates[groups[rows]]).sum()
        return float(total) / max(1, len(self.valid))

    def build_model(self) -> Any:
        """Load the `init` model, and apply the recipe's norm and dropout."""
        recipe, rng = self.recipe, np.random.default_rng(0)
        torch.manual_seed(recipe.seed)  # a pooler that is missing from the checkpoint is initialized at random
        model: Any = load_checkpoint(recipe.init).model
        if recipe.norm != norm_of(model):
            sample = islice(self.schedule(0), _CALIBRATION_BATCHES)
            batches = (_flatten_triples(self.batch(rows, rng), 1) for rows in sample) if recipe.gentle else None
            convert(model, recipe.norm, batches, recipe.warmup * recipe.accumulate)
        for name, module in model.named_modules():
            if isinstance(module, nn.Dropout):
                module.p = recipe.dropout
            if name in ("pooler", "lm_head"):  # the loss does not pass through them
                module.requires_grad_(False)
        return model

    def collate(self, examples: Sequence[Triple], rng: np.random.Generator) -> Batch:
        """Tokenize triples into (examples, 3, length) tensors. A missing hard negative is all padding."""
        texts = [text or "" for triple in examples for text in triple]
        encoded = self.tokenizer(
            texts, truncation=True, max_length=self.limit, padding=True, padding_side="right", return_tensors="pt"
        )
        mask = encoded["attention_mask"] * torch.tensor([bool(text) for text in texts])[:, None]
        return {"input_ids": encoded["input_ids"].unflatten(0, (-1, 3)), "attention_mask": mask.unflatten(0, (-1, 3))}

    def loss(self, model: nn.Module, batch: Batch) -> BatchLoss:
        """Return the summed InfoNCE loss of the [CLS] states, with in-batch and hard negatives."""
        inputs, size = _flatten_triples(batch, 3), len(batch["input_ids"])
        if isinstance(getattr(model, "module", model), ReferenceTransformer):
            states = model(**inputs, logits_at=inputs["input_ids"] < 0).encoder_last_hidden_state
        else:
            states = model(**inputs).last_hidden_state
        units = nn.functional.normalize(states[:, 0].float(), dim=1)
        scores = units[:size] @ units[size:].T / TEMPERATURE
        loss = nn.functional.cross_entropy(scores, torch.arange(size, device=scores.device), reduction="sum")
        return BatchLoss(loss, states[:size], inputs["attention_mask"][:size])


def _flatten_triples(batch: Batch, count: int) -> Batch:
    """Flatten the first `count` members of each triple: all sentences, then positives, then hard negatives."""
    flat = {name: value[:, :count].transpose(0, 1).flatten(0, 1) for name, value in batch.items()}
    return {name: value[flat["attention_mask"].any(1).bool()] for name, value in flat.items()}


def _self_pairs(corpus: Corpus) -> list[Triple]:
    """Pair each distinct sentence with itself. Duplicates are dropped, or they would be their own negatives."""
    return [(text, text, None) for text in dict.fromkeys(sentence.text for sentence in corpus.read())]


def _entailment_triples(corpus: Corpus, label: str | None, reference: Corpus) -> list[Triple]:
    """Build a triple from each entailment pair. Without a label column, every pair counts as one.

    The meaning of numeric labels is inferred from `reference`, so that all splits agree.
    """
    second_column = find(list(corpus.fields), SECOND_NAMES)
    label_column = find(list(corpus.fields), [label] if label else _LABEL_NAMES)
    if second_column is None or (not label_column and (label or find(list(corpus.fields), SCORE_NAMES))):
        missing = "sentence2 or hypothesis" if second_column is None else label or "label"
        raise RepanaError(
            f"{corpus.name}: has no column {missing}.",
            hint="Give pairs labelled entailment or contradiction, as sick:train has.",
        )
    pairs: dict[tuple[str, str], None] = {}
    contradictions = {}
    # SNLI and MNLI number entailment 0 and contradiction 2, while tables of paraphrases mark them with 1.
    three_way = any(row.fields.get(label_column or "") == 2 for row in reference.read())
    entails = ("entailment", "0", "0.0") if three_way else ("entailment", "1", "1.0", "true")
    contradicts = ("contradiction", "2", "2.0")
    for sentence in (row for row in corpus.read() if row.fields.get(second_column)):
        judgement = str(sentence.fields.get(label_column)).casefold() if label_column else "entailment"
        if judgement in entails:
            pairs[sentence.text, str(sentence.fields[second_column])] = None
        elif judgement in contradicts:
            contradictions[sentence.text] = str(sentence.fields[second_column])
    return [(first, positive, contradictions.get(first)) for first, positive in pairs]
