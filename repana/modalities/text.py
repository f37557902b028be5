"""Text: sentences that a tokenizer splits into subwords."""

import pandas as pd

from repana.modalities.base import Modality, Noun


class Text(Modality):
    """Sentences, documents and conversations."""

    name = "text"
    example = Noun("sentence", "sentences")
    unit = Noun("word", "words")
    token = Noun("token", "tokens")
    has_words = has_token_types = has_language_head = True
    poolings = ("mean", "cls", "last")

    def fallback_label(self, texts: pd.Series) -> tuple[str, pd.Series]:
        """Return the length of each sentence."""
        return "length in characters", texts.str.len()


MODALITY = Text()
