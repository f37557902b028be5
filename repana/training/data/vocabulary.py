"""Learn a byte-level BPE tokenizer, and describe the tokens of any tokenizer for the training objectives."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

SPECIALS = {"pad_token": "<pad>", "eos_token": "</s>", "mask_token": "<mask>"}
PAD, END, MASK = range(len(SPECIALS))
FIRST_ORDINARY_ID = len(SPECIALS)


def learn_tokenizer(texts: Iterable[str], size: int, max_length: int, masks: bool, cls: bool = False) -> Any:
    """Learn a tokenizer with a vocabulary of `size` tokens.

    The vocabulary is the same for every objective, but `<mask>` is declared as the mask token only if `masks` is set.
    With `cls`, each sentence also starts with `</s>`, which serves as [CLS].
    """
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    # With the added space, a word is the same token at the start of a sentence as inside it.
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=list(SPECIALS.values()),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    template = processors.TemplateProcessing("</s> $A </s>" if cls else "$A </s>", special_tokens=[("</s>", END)])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(trim_offsets=True), template])
    declared = {role: token for role, token in SPECIALS.items() if masks or role != "mask_token"}
    declared |= {"cls_token": "</s>"} if cls else {}
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, model_max_length=max_length, **declared)


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Which token ids are ordinary text, and which pad and mask it."""

    is_ordinary: np.ndarray
    """One boolean for each token id."""
    pad: int = PAD
    mask: int = MASK

    @cached_property
    def ordinary_ids(self) -> np.ndarray:
        """The ids of all tokens that are not special."""
        return np.flatnonzero(self.is_ordinary)

    @classmethod
    def learned(cls, size: int) -> "Vocabulary":
        """Describe a tokenizer that `learn_tokenizer` made."""
        return cls(np.arange(size) >= FIRST_ORDINARY_ID)

    @classmethod
    def of(cls, tokenizer: Any) -> "Vocabulary":
        """Describe any fast tokenizer that has a padding token."""
        special = [number for number, token in tokenizer.added_tokens_decoder.items() if token.special]
        is_ordinary = ~np.isin(np.arange(len(tokenizer)), [*special, *tokenizer.all_special_ids])
        return cls(
            is_ordinary, tokenizer.pad_token_id, MASK if tokenizer.mask_token is None else tokenizer.mask_token_id
        )


class Spelling:
    """Maps token ids to the bytes that they stand for. Special tokens map to "|"."""

    def __init__(self, tokenizer: Any) -> None:
        is_byte_level = isinstance(tokenizer.backend_tokenizer.decoder, decoders.ByteLevel)
        pieces = _byte_level_pieces(tokenizer) if is_byte_level else _decoded_pieces(tokenizer)
        is_ordinary = Vocabulary.of(tokenizer).is_ordinary
        self.pieces = [piece if ordinary else b"|" for piece, ordinary in zip(pieces, is_ordinary, strict=True)]
        self._characters = np.array([sum(byte & 0xC0 != 0x80 for byte in piece) for piece in self.pieces])

    def spell(self, ids: np.ndarray) -> tuple[str, np.ndarray]:
        """Return the text of a token sequence, and the character offset at which each token ends.

        A token that ends inside a multi-byte character is counted as including that character.
        """
        return b"".join([self.pieces[token] for token in ids.tolist()]).decode(), self._characters[ids].cumsum()


def _byte_level_pieces(tokenizer: Any) -> list[bytes]:
    """Return the bytes of each token of a byte-level tokenizer. A token may hold only part of a character."""
    # Printable bytes are written as themselves, and the others as the characters from U+0100 up.
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    printable = [ord(character) for character in alphabet if ord(character) < 256]
    byte_of = dict(zip(alphabet, [*printable, *sorted(set(range(256)) - set(printable))], strict=True))
    added, tokens = tokenizer.get_added_vocab(), tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
    return [token.encode() if token in added else bytes(map(byte_of.__getitem__, token)) for token in tokens]


def _decoded_pieces(tokenizer: Any) -> list[bytes]:
    """Return the text that each token adds after a word, which starts with a space if the token starts a new word."""
    backend, word = tokenizer.backend_tokenizer, tokenizer.encode("a", add_special_tokens=False)
    texts = backend.decode_batch([word, *([*word, token] for token in range(len(tokenizer)))], False)
    return [text[len(texts[0]) :].encode() for text in texts[1:]]
