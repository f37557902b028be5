"""The counterpart of a tokenizer for models whose input is not token ids."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

from torch import nn

from repana.corpus.sentence import Sentence
from repana.modalities.tokens import Encoded


class Featurizer(ABC):
    """Lists the tokens of examples, builds one model's inputs from them, and runs that model.

    A featurizer is sent to workers, so it holds the model's configuration and processor but never the model.
    """

    # These attributes of a tokenizer are read for every model.
    cls_token_id: int | None = None
    mask_token_id = chat_template = None

    tags: ClassVar[tuple[str, ...]] = ()
    """The columns that it adds to the token table. Each token has their values in `Token.tags`."""
    limit: int | None = None
    """The most tokens that an example can have."""
    max_batch_size: int | None = None
    """The most examples that can run together. It must be 1 if padding would change the states."""
    settings: Any = None
    """Whatever determines the inputs besides the model's configuration, as JSON data. It is part of a store's key."""

    @abstractmethod
    def read(self, examples: Sequence[Sentence]) -> list[Encoded]:
        """Return the tokens of each example. An example without tokens is left out of the store."""

    @abstractmethod
    def run(self, model: nn.Module, examples: Sequence[Sentence]) -> Any:
        """Run the model on a batch. Any padding must come after an example's tokens, where capture discards it."""

    @abstractmethod
    def trial_examples(self) -> list[Sentence]:
        """Return a small batch of synthetic examples, each with the same number of tokens."""

    @abstractmethod
    def calibrate(self, lengths: set[int]) -> None:
        """Check and learn from the numbers of states that the layers gave on `trial_examples`.

        Raises:
            RepanaError: If the states cannot be matched with tokens.
        """

    def with_limit(self, max_length: int | None) -> Self:
        """Return a featurizer that cuts examples at `max_length` tokens. By default, examples cannot be cut."""
        return self

    def layout(self) -> dict[str, Any]:
        """Return what `Modality.align_units` needs to know. It is saved in the `model` entry of the manifest."""
        return {}
