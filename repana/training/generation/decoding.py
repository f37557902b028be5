"""Generate translations with any encoder-decoder of transformers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor
from transformers import LogitsProcessorList

from repana._utils.errors import not_finite
from repana._utils.progress import progress
from repana.checkpoints.checkpoint import Checkpoint
from repana.checkpoints.loading import quiet_transformers
from repana.extraction.batching import longest_first, plan_batches
from repana.extraction.devices import batch_tokens, device_of, fast_products, in_halves
from repana.extraction.network import pad
from repana.extraction.tokenization.encoder import Encoder
from repana.extraction.tokenization.languages import language_code_ids
from repana.modalities.tokens import Encoded
from repana.training.generation.mbr import select_by_consensus

_EXTRA_TOKENS = 10  # a translation may have twice the tokens of its source, plus this many
_UNBIASED_SAMPLING = {"do_sample": True, "num_beams": 1, "temperature": 1.0, "top_k": 0, "top_p": 1.0}


def decode(
    checkpoint: Checkpoint, encoder: Encoder, sources: Sequence[Encoded], beam: int, samples: int | None = None
) -> list[str]:
    """Translate tokenized sources by beam search, or by minimum Bayes risk over `samples` samples.

    A beam of 1 is greedy search. Each batch holds sources of one length, so it has no padding and one length limit,
    and a beam's result does not depend on the other sentences. A batch that runs out of memory is split in two.
    """
    model: Any = checkpoint.model
    device, code_ids = device_of(model), language_code_ids(encoder.tokenizer)
    ids = [np.array([token.id for token in source.tokens]) for source in sources]

    def refuse_nan(_: Tensor, scores: Tensor) -> Tensor:
        if scores.sum().isnan():
            raise not_finite(checkpoint.name, "its head")
        return scores

    settings: dict[str, Any] = {"num_beams": beam, "do_sample": False}
    if samples:
        settings = {**_UNBIASED_SAMPLING, "num_return_sequences": samples}
    settings |= _target_language_settings(encoder, code_ids)
    settings["logits_processor"] = LogitsProcessorList([refuse_nan])
    codes = set(code_ids.values())

    def translate_batch(batch: np.ndarray) -> list[str]:
        input_ids, mask = pad([ids[index] for index in batch], device)
        longest = min(2 * input_ids.shape[1] + _EXTRA_TOKENS, (encoder.limit or np.inf) - 1)
        outputs = model.generate(input_ids=input_ids, attention_mask=mask.long(), max_new_tokens=longest, **settings)
        # M2M100's tokenizer does not always count its language codes as special tokens.
        outputs = [[token for token in output if token not in codes] for output in outputs.tolist()]
        lines = [" ".join(text.split()) for text in encoder.tokenizer.batch_decode(outputs, skip_special_tokens=True)]
        if not samples:
            return lines
        return [select_by_consensus(lines[start : start + samples]) for start in range(0, len(lines), samples)]

    lengths = np.array([len(source) for source in ids])[:, None]
    order, translations = longest_first(lengths), [""] * len(ids)
    batches = plan_batches(lengths[order], max(1, 4 * batch_tokens(model) // (samples or beam)), pads=False)
    with progress("Translating", len(ids)) as advance, quiet_transformers(), fast_products(device):
        for span in batches:
            for batch, lines in in_halves(translate_batch, order[span]):
                for index, line in zip(batch, lines, strict=True):
                    translations[index] = line
                advance(len(batch))
    return translations


def _target_language_settings(encoder: Encoder, code_ids: dict[str, int]) -> dict[str, int | None]:
    """Return the arguments of `generate` that make a multilingual model write the target language."""
    if (code := encoder.conditioning.target_code) is None:
        return {}
    start = encoder.targets([""])[0].tokens[0].id
    # mBART-25's decoder starts with the code. NLLB, M2M100 and mBART-50 generate it as their first token.
    return {"decoder_start_token_id": start, "forced_bos_token_id": None if start == code_ids[code] else code_ids[code]}
