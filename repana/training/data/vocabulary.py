"""Learn a byte-level BPE tokenizer, which can encode any text without an unknown token."""

from collections.abc import Iterable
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


class Spelling:
    """Maps the ids of a `learn_tokenizer` tokenizer to the bytes that they stand for. Special tokens map to "|"."""

    def __init__(self, tokenizer: Any) -> None:
        # Byte-level BPE writes printable bytes as themselves, and the others as the characters from U+0100 up.
        alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
        printable = [ord(character) for character in alphabet if ord(character) < 256]
        byte_of = dict(zip(alphabet, [*printable, *sorted(set(range(256)) - set(printable))], strict=True))
        ordinary = tokenizer.convert_ids_to_tokens(list(range(FIRST_ORDINARY_ID, len(tokenizer))))
        self.pieces = [b"|"] * FIRST_ORDINARY_ID + [
            bytes(byte_of[character] for character in token) for token in ordinary
        ]
        self._characters = np.array([sum(byte & 0xC0 != 0x80 for byte in piece) for piece in self.pieces])

    def spell(self, ids: np.ndarray) -> tuple[str, np.ndarray]:
        """Return the text of a token sequence, and the character offset at which each token ends.

        A token that ends inside a multi-byte character is counted as including that character.
        """
        return b"".join([self.pieces[token] for token in ids.tolist()]).decode(), self._characters[ids].cumsum()
