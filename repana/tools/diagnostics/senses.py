"""Predict each word's supersense with a model that was trained with the sense loss."""

import os
from collections.abc import Iterator
from typing import Any, Unpack

import numpy as np
import pandas as pd
import torch

from repana._utils.errors import RepanaError, option
from repana.checkpoints.address import Address
from repana.corpus.alignment import align
from repana.corpus.load import CorpusSource
from repana.corpus.sentence import Sentence
from repana.corpus.wordnet import SUPERSENSE, SUPERSENSES, Lexicon, load_lexicon
from repana.corpus.words import split_words
from repana.extraction.reruns.text_model import TextModel, open_text_model
from repana.modalities.tokens import Token
from repana.models import ReferenceTransformer
from repana.models.senses import SENSES_FILE, SavedSenses, SenseTable
from repana.options import Folder, resolve
from repana.options.commands import SensesOptions
from repana.store.sites import FINAL
from repana.tools.diagnostics.diagnosis import Destination, Diagnosis, read_text
from repana.tools.diagnostics.estimates import mean_row

_COLUMNS = ("sentence", "start", "word", SUPERSENSE, "probability", "allowed", "gold", "guessable")


def senses(
    checkpoint: Folder, corpus: CorpusSource, out: Folder | None = None, **options: Unpack[SensesOptions]
) -> Diagnosis:
    """Predict the supersense of each `<mask>` and of each word in WordNet, and score them against any gold labels."""
    settings = resolve(options, SensesOptions)
    wordnet = settings["wordnet"]
    text, lexicon = read_text(corpus, settings), load_lexicon(wordnet)
    identity = {"model": os.fspath(checkpoint), "wordnet": wordnet and lexicon.sha256}
    destination = Destination.of(out, settings["overwrite"], command="senses", corpus=text.sha256, **identity)
    with open_text_model(checkpoint, settings["device"]) as text_model:
        table = _sense_table(checkpoint, text_model)
        sentences = list(text.read())
        encoded = text_model.encoder.sources([sentence.text for sentence in sentences])
        tokens = [_drop_spaces_around_masks(result.tokens, text_model.mask_id) for result in encoded]
        words = pd.DataFrame(_predict_senses(text_model, table, sentences, tokens, lexicon), columns=_COLUMNS)
    notes = [*text.notes, f"The {len(words):,} supersenses are model-labelled."]
    if cut := sum(result.cut for result in encoded):
        notes.append(
            f"{cut:,} sentences were truncated to {text_model.encoder.limit} tokens, so their ends are missing."
        )
    words = words.sort_values(["sentence", "start"], ignore_index=True)
    labelled, rows = words.dropna(subset="gold"), []
    for group, subset in {"all": labelled, "ambiguous": labelled[labelled["allowed"] > 1]}.items():
        if len(subset):
            is_correct, chance = (
                (subset[SUPERSENSE] == subset["gold"]).to_numpy(),
                (subset["guessable"] / subset["allowed"]).mean(),
            )
            rows.append(
                mean_row(text_model, "sense_accuracy", is_correct, subset["sentence"].to_numpy(), chance, group, (0, 1))
            )
    listing = words.drop(columns=["guessable", "gold"] if labelled.empty else ["guessable"])
    return destination.save(Diagnosis.of(listing, rows, notes))


def _sense_table(checkpoint: Folder, text_model: TextModel) -> SenseTable:
    """Return the table with which a model predicts supersenses. It is in the model, or in a file beside it."""
    model, table, use = text_model.checkpoint.model, None, ""
    if isinstance(model, ReferenceTransformer):
        table, use = model.senses, model.config.senses
    elif path := Address.parse(checkpoint).file(SENSES_FILE):
        table, use = SavedSenses.read(path)
    if table is None or use == "input":
        raise RepanaError(
            f"{text_model.checkpoint.name}: predicts no senses.",
            hint=f"Train an mlm model with {option('senses', 'both')}.",
        )
    return table


def _drop_spaces_around_masks(tokens: list[Token], mask_id: int | None) -> list[Token]:
    """Remove bare space tokens next to a mask. In training, a mask replaces a word and its space."""
    masks = {index for index, token in enumerate(tokens) if token.id == mask_id}
    return [
        token for index, token in enumerate(tokens) if token.piece != "Ġ" or masks.isdisjoint((index - 1, index + 1))
    ]


def _predict_senses(
    text_model: TextModel, table: SenseTable, sentences: list[Sentence], encoded: list[list[Token]], lexicon: Lexicon
) -> Iterator[tuple[Any, ...]]:
    """Yield a row with the fields of `_COLUMNS` for each word that has a candidate supersense."""
    ids = [np.array([token.id for token in sentence_tokens]) for sentence_tokens in encoded]
    for number, states in text_model.states(ids, FINAL, "Predicting senses"):
        sentence, tokens = sentences[number], encoded[number]
        words = sentence.words or split_words(sentence.text)
        word_of_token = np.array(align(sentence.text, words, [(token.start, token.end) for token in tokens]))
        # The logits of a mean of states are the mean of their logits.
        logits = table.logits(states.to(table.weight.device)).cpu()
        for index, word in ((index, word) for index, word in enumerate(words) if index in word_of_token):
            form, in_word = sentence.text[word.start : word.end], word_of_token == index
            masked = in_word & (ids[number] == text_model.mask_id)
            if allowed := list(range(len(SUPERSENSES))) if masked.any() else sorted(lexicon.allowed(form)):
                probabilities = (
                    logits[torch.from_numpy(masked if masked.any() else in_word)].mean(0)[allowed].softmax(0)
                )
                names, gold = [SUPERSENSES[sense] for sense in allowed], word.tags.get(SUPERSENSE)
                best, probability = names[probabilities.argmax()], float(probabilities.max())
                yield number, word.start, form, best, probability, len(names), gold, gold in names
