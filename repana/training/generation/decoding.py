"""Translating with any encoder-decoder of transformers."""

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
from repana.extraction.devices import batch_tokens, device_of, fast_products
from repana.extraction.network import pad
from repana.extraction.tokenization.encoder import Encoded, Encoder
from repana.training.generation.mbr import most_agreeable

_SPARE_TOKENS = 10  # a translation may be twice as long as its source, and this much more
_SAMPLING = {"do_sample": True, "num_beams": 1, "temperature": 1.0, "top_k": 0, "top_p": 1.0}  # the model's own odds


def decode(
    checkpoint: Checkpoint, encoder: Encoder, sources: Sequence[Encoded], beam: int, samples: int | None = None
) -> list[str]:
    """A beam of 1 is greedy search, and no beam depends on the others in its batch. `samples` asks for MBR."""
    model: Any = checkpoint.model

    def refuse_nan(_: Tensor, scores: Tensor) -> Tensor:
        if scores.sum().isnan():
            raise not_finite(checkpoint.name, "its head")
        return scores

    search: dict[str, Any] = (
        {"num_beams": beam, "do_sample": False} if samples is None else {**_SAMPLING, "num_return_sequences": samples}
    )
    search["logits_processor"] = LogitsProcessorList([refuse_nan])
    ids = [np.array([token.id for token in source.tokens]) for source in sources]
    lengths = np.array([len(one) for one in ids])[:, None]
    order, device, texts = longest_first(lengths), device_of(model), [""] * len(ids)
    # Batches of one length have no padding, and one limit on the translation's length.
    batches = plan_batches(lengths[order], max(1, 4 * batch_tokens(model) // (samples or beam)), pads=False)
    with progress("Translating", len(ids)) as advance, quiet_transformers(), fast_products(device):
        for batch in (order[cut] for cut in batches):
            padded, real = pad([ids[index] for index in batch], device)
            longest = min(2 * padded.shape[1] + _SPARE_TOKENS, (encoder.limit or np.inf) - 1)
            found = model.generate(input_ids=padded, attention_mask=real.long(), max_new_tokens=longest, **search)
            lines = [" ".join(text.split()) for text in encoder.tokenizer.batch_decode(found, skip_special_tokens=True)]
            for place, index in enumerate(batch):
                texts[index] = most_agreeable(lines[place * samples :][:samples]) if samples else lines[place]
            advance(len(batch))
    return texts
