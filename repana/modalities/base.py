"""The `Modality` protocol: everything that the rest of repana needs to know about one kind of input."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from torch import nn

from repana._utils.errors import option
from repana.corpus.sentence import Corpus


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


class Modality(ABC):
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
    is_written: ClassVar[bool] = False
    """Whether the `text` of an example is its content, and not a file name. A text model can read such a corpus."""
    is_sequential: ClassVar[bool] = False
    """Whether the order of an example's tokens is part of the input, as in text and speech, and not a convention."""
    poolings: ClassVar[tuple[str, ...]] = ("mean", "cls")
    """The poolings that are meaningful. `cls` also requires that the model has such a token."""

    processor_name: ClassVar[str] = "processor"
    """What turns an example into a model's input, as messages call it."""
    model_hint: ClassVar[str] = ""
    """A sentence that says which models are supported, for when one fails to run."""
    unused_weights: ClassVar[tuple[str, ...]] = ()
    """Parts of the names of weights that affect no state. Checkpoints often lack them, so they load as random."""

    def __reduce__(self) -> str:
        """Pickle by reference, so that each process has a single instance."""
        return "MODALITY"

    # Loading and running a model

    @abstractmethod
    def find_tower(self, model: nn.Module) -> nn.Module | None:
        """Return the model, or the part of it that reads this modality, or None if no part does."""

    def returns_final_states(self, module: nn.Module) -> bool:
        """Return whether the output of a Hugging Face model around the blocks has passed the final norm."""
        return True

    def needs_processor(self, model: nn.Module) -> bool:
        """Return whether the model needs a tokenizer or processor that is loaded separately."""
        return True

    def load_processor(self, name: str, **options: Any) -> Any:
        """Load the tokenizer or processor of a folder or hub model. The options are those of `from_pretrained`."""
        raise NotImplementedError

    @abstractmethod
    def wrap_processor(self, processor: Any, model: nn.Module) -> Any:
        """Check a loaded or user-supplied processor, and return a `Featurizer` or a Hugging Face tokenizer."""

    # Matching a corpus with a model

    def recognizes_config(self, config: Mapping[str, Any]) -> bool:
        """Return whether the content of a `config.json` describes a model for which text needs `adapt_corpus`."""
        return False

    def adapt_corpus(self, corpus: Corpus) -> Corpus | None:
        """Return the corpus as this modality's models read it, or None if they cannot read it."""
        return corpus if corpus.domain == self.name else None

    def corpus_hint(self, corpus: Corpus) -> str:
        """Return a sentence that tells the user what to do about a corpus that `adapt_corpus` refused."""
        return f"Choose a model of {corpus.domain}."

    # Studying the states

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
        if self.is_written:
            return "length in characters", texts.str.len()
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
