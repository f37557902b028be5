"""Learning a byte-level BPE tokenizer, which loses no character and needs no unknown token."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

SPECIALS = {"pad_token": "<pad>", "eos_token": "</s>", "mask_token": "<mask>"}
PAD, END, MASK = range(len(SPECIALS))
FIRST_ORDINARY = len(SPECIALS)


def learn_tokenizer(texts: Iterable[str], size: int, max_length: int, masks: bool, cls: bool = False) -> Any:
    """Every objective gets the same tokens. Only one that `masks` declares the mask token as such.

    With `cls`, the closing token opens a sentence too, and there serves as [CLS].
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
    closing = processors.TemplateProcessing("</s> " * cls + "$A </s>", special_tokens=[("</s>", END)])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(trim_offsets=True), closing])
    declared = {role: token for role, token in SPECIALS.items() if masks or role != "mask_token"}
    declared |= {"cls_token": "</s>"} if cls else {}
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, model_max_length=max_length, **declared)


class Spelling:
    """The bytes that each token of such a tokenizer stands for. A special token is spelt as a bar."""

    def __init__(self, tokenizer: Any) -> None:
        # A printable byte is its own character, and the others take the characters from 256 up.
        alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
        printable = [ord(character) for character in alphabet if ord(character) < 256]
        byte_of = dict(zip(alphabet, [*printable, *sorted(set(range(256)) - set(printable))], strict=True))
        ordinary = tokenizer.convert_ids_to_tokens(list(range(FIRST_ORDINARY, len(tokenizer))))
        self.pieces = [b"|"] * FIRST_ORDINARY + [bytes(byte_of[character] for character in one) for one in ordinary]
        self._characters = np.array([sum(byte & 0xC0 != 0x80 for byte in piece) for piece in self.pieces])

    def spell(self, ids: np.ndarray) -> tuple[str, np.ndarray]:
        """The text, and where each token ends in it. One that ends inside a character counts all of that."""
        return b"".join([self.pieces[token] for token in ids.tolist()]).decode(), self._characters[ids].cumsum()
