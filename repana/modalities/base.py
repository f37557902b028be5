"""The `Modality` protocol: everything that the rest of repana needs to know about one kind of input."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from repana._utils.errors import option


@dataclass(frozen=True)
class Noun:
    """A noun for captions and messages. It is formatted as its singular.

    >>> patch = Noun("patch", "patches")
    >>> f"each {patch}", patch.with_article, patch.count(1200)
    ('each patch', 'a patch', '1,200 patches')
    """

    singular: str
    plural: str
    article: str = "a"

    def __str__(self) -> str:
        return self.singular

    @property
    def with_article(self) -> str:
        """The singular with its indefinite article."""
        return f"{self.article} {self.singular}"

    def count(self, number: int) -> str:
        """Return the number followed by the singular or the plural."""
        return f"{number:,} {self.singular if number == 1 else self.plural}"


class TokenLabel(NamedTuple):
    """A categorical property that every ordinary token of a modality has, such as the element of an atom."""

    measure: str
    """Its name in the `measure` column of a result table."""
    title: str
    """A lower-case noun phrase, which fits into "Same ..."."""
    codes: np.ndarray
    """One integer for each row of the token table."""


class TokenGrouping(NamedTuple):
    """A division of the tokens into a few named groups, which studies compare with one another."""

    name: str
    """Its name in the `grouping` column of a result table, in file names and in titles."""
    groups: pd.Series
    """The group of each row of the token table."""


class Modality:
    """One kind of input, such as text or images.

    Stores and studies treat all modalities alike. An *example* (a sentence, an image) is one row of the sentence table,
    and its *tokens* (subwords, patches) are rows of the token table. Code outside this package asks for a capability
    or calls a method; it never compares `name`. The defaults describe an input with no vocabulary and no words.
    """

    name: ClassVar[str]
    """Stored as `model.domain` in a manifest, and as `Corpus.domain`. It fits into "a model of ..."."""
    example: ClassVar[Noun]
    """One input: sentence, image, molecule."""
    unit: ClassVar[Noun]
    """The part of an example that different models share: word, patch, atom."""
    token: ClassVar[Noun]
    """What has one hidden state: token, patch, atom."""

    has_words: ClassVar[bool] = False
    """Whether tokens are pieces of words. Frequency bands, tags, sentence pairs and thin stores all need words."""
    has_token_types: ClassVar[bool] = False
    """Whether `token_id` says what a token is (a subword, an element), and not only where it is."""
    has_language_head: ClassVar[bool] = False
    """Whether its models can predict a masked or next token."""
    has_property_head: ClassVar[bool] = False
    """Whether its models predict a property of the whole example with a head of their own."""
    poolings: ClassVar[tuple[str, ...]] = ("mean", "cls")
    """The poolings that are meaningful. `cls` also requires that the model has such a token."""

    def __reduce__(self) -> str:
        """Pickle by reference, so that each process has a single instance."""
        return "MODALITY"

    def missing_label_hint(self) -> str:
        """Return a sentence that tells the user how to give the examples a label."""
        return f"Name a column with {option('label')}."

    def token_labels(self, tokens: pd.DataFrame) -> list[TokenLabel]:
        """Return the labels that need no annotation, given a store's token table."""
        return []

    def token_grouping(self, tokens: pd.DataFrame) -> TokenGrouping | None:
        """Return the usual way to group the rows of a token table, or None if groups come from words."""
        return None

    def fallback_label(self, texts: pd.Series) -> tuple[str, pd.Series]:
        """Return a title and a value for each example, to colour a plot by when the corpus has no label."""
        return "class", pd.Series("unlabelled", texts.index)

    def align_units(
        self, units: pd.DataFrame, model: Mapping[str, Any], models: Sequence[Mapping[str, Any]]
    ) -> pd.DataFrame:
        """Renumber units so that an equal `word_index` means the same part of an example in every model.

        Args:
            units: Rows of one model's token table, one for each unit.
            model: The `model` entry of that store's manifest.
            models: The `model` entries of all stores that are being compared, including this one.

        Returns:
            The rows that have a counterpart in the other models, with the shared `word_index`.
        """
        return units
