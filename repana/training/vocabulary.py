"""Learning a byte-level BPE tokenizer, which loses no character and needs no unknown token."""

from collections.abc import Iterable
from typing import Any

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
