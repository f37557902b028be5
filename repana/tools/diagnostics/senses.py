"""From text to each word's supersense, by a model that was trained with the sense loss."""

import os
from collections.abc import Iterator
from typing import Any, Unpack

import numpy as np
import pandas as pd
import torch

from repana._utils.errors import RepanaError
from repana.corpus.alignment import align
from repana.corpus.load import CorpusSource
from repana.corpus.sentence import Sentence
from repana.corpus.wordnet import SUPERSENSE, SUPERSENSES, Lexicon, load_lexicon
from repana.corpus.words import split_words
from repana.extraction.reruns.text_model import Reader, reader_of
from repana.modalities.tokens import Token
from repana.models import ReferenceTransformer
from repana.options import Folder, ReadingOptions
from repana.store.sites import FINAL
from repana.tools.diagnostics.diagnosis import Destination, Diagnosis, read_text
from repana.tools.diagnostics.estimates import mean_row

_COLUMNS = ("sentence", "start", "word", SUPERSENSE, "probability", "allowed", "gold", "guessable")


def senses(
    checkpoint: str | os.PathLike[str],
    corpus: CorpusSource,
    out: Folder | None = None,
    *,
    wordnet: Folder | None = None,
    device: str = "auto",
    overwrite: bool = False,
    **reading: Unpack[ReadingOptions],
) -> Diagnosis:
    """The likeliest allowed supersense of each word that WordNet knows, and the likeliest of all for `<mask>`."""
    text, lexicon = read_text(corpus, reading), load_lexicon(wordnet)
    asked = {"model": os.fspath(checkpoint), "wordnet": wordnet and lexicon.sha256}
    destination = Destination.of(out, overwrite, command="senses", corpus=text.sha256, **asked)
    with reader_of(checkpoint, device) as reader:
        model = reader.checkpoint.model
        if not isinstance(model, ReferenceTransformer) or model.config.senses not in ("loss", "both"):
            raise RepanaError(
                f"{reader.checkpoint.name}: predicts no senses. Train one with --objective mlm --senses both."
            )
        sentences = list(text.read())
        encoded = reader.encoder.sources([one.text for one in sentences])
        tokens = [_without_spaces_round_masks(one.tokens, reader.mask_id) for one in encoded]
        words = pd.DataFrame(_predictions(reader, sentences, tokens, lexicon), columns=_COLUMNS)
    notes = [*text.notes, f"The {len(words):,} supersenses are model-labelled."]
    if cut := sum(one.cut for one in encoded):
        notes.append(f"Sentences cut at the limit of {reader.encoder.limit} tokens: {cut:,}. Their ends have no rows.")
    words = words.sort_values(["sentence", "start"], ignore_index=True)
    judged, rows = words.dropna(subset="gold"), []
    for group, own in {"all": judged, "ambiguous": judged[judged["allowed"] > 1]}.items():
        if len(own):
            right, chance = (own[SUPERSENSE] == own["gold"]).to_numpy(), (own["guessable"] / own["allowed"]).mean()
            rows.append(mean_row(reader, "sense_accuracy", right, own["sentence"].to_numpy(), chance, group, (0, 1)))
    listing = words.drop(columns=["guessable", *["gold"] * judged.empty])
    return destination.keep(Diagnosis.of(listing, rows, notes))


def _without_spaces_round_masks(tokens: list[Token], mask_id: int | None) -> list[Token]:
    """In training, the mask stands for a word with its space, and what follows gets none added."""
    masks = {place for place, token in enumerate(tokens) if token.id == mask_id}
    return [
        token for place, token in enumerate(tokens) if token.piece != "Ġ" or masks.isdisjoint((place - 1, place + 1))
    ]


def _predictions(
    reader: Reader, sentences: list[Sentence], encoded: list[list[Token]], lexicon: Lexicon
) -> Iterator[tuple[Any, ...]]:
    model: Any = reader.checkpoint.model
    table = model.encoder.senses
    ids = [np.array([token.id for token in one]) for one in encoded]
    for number, states in reader.states(ids, FINAL, "Predicting senses"):
        sentence, tokens = sentences[number], encoded[number]
        words = sentence.words or split_words(sentence.text)
        owners = np.array(align(sentence.text, words, [(token.start, token.end) for token in tokens]))
        # The logits of a mean of states are the mean of their logits.
        logits = table.logits(states.to(table.weight.device)).cpu()
        for index, word in ((index, word) for index, word in enumerate(words) if index in owners):
            form, own = sentence.text[word.start : word.end], owners == index
            masked = own & (ids[number] == reader.mask_id)
            if allowed := list(range(len(SUPERSENSES))) if masked.any() else sorted(lexicon.allowed(form)):
                shares = logits[torch.from_numpy(masked if masked.any() else own)].mean(0)[allowed].softmax(0)
                names, gold = [SUPERSENSES[sense] for sense in allowed], word.tags.get(SUPERSENSE)
                yield (
                    number,
                    word.start,
                    form,
                    names[shares.argmax()],
                    float(shares.max()),
                    len(names),
                    gold,
                    gold in names,
                )
