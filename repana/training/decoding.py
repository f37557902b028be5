"""Translating with any encoder-decoder of transformers, and scoring the result."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sacrebleu.metrics import BLEU, CHRF
from torch import Tensor
from transformers import LogitsProcessorList

from repana.errors import not_finite
from repana.measures import jackknife
from repana.progress import progress
from repana.states.batching import longest_first, plan_batches
from repana.states.checkpoint import Checkpoint
from repana.states.devices import batch_tokens, device_of, fast_products
from repana.states.encoding import Encoded, Encoder
from repana.states.loading import quiet_transformers
from repana.states.network import pad
from repana.training.selection import most_agreeable

_SPARE_TOKENS = 10  # a translation may be twice as long as its source, and this much more
_SAMPLING = {"do_sample": True, "num_beams": 1, "temperature": 1.0, "top_k": 0, "top_p": 1.0}  # the model's own odds
_LENGTH_BANDS = 4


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


def score(translations: Sequence[str], references: Sequence[str]) -> pd.DataFrame:
    """BLEU and chrF, each with its interval, and by chance: against the reference of another sentence."""
    rng = np.random.default_rng(0)
    order, mine, theirs = rng.permutation(len(references)), np.array(translations, object), np.array(references, object)
    groups, rows, kept = order % jackknife.GROUPS, [], {}
    for name, metric in (("bleu", BLEU(force=True)), ("chrf", CHRF())):

        def statistic(found: np.ndarray, wanted: np.ndarray, metric: Any = metric) -> float:
            return float(metric.corpus_score(list(found), [list(wanted)]).score)

        enough = len(references) >= 2 * jackknife.GROUPS
        replicates = jackknife.over_rows(statistic, groups, mine, theirs) if enough else [statistic(mine, theirs)]
        kept[name] = list(map(float, replicates))
        chance = statistic(mine[order], np.roll(theirs[order], 1))
        about = {"chance": chance, "n": len(references), "signature": str(metric.get_signature())}
        rows.append({"measure": name, **jackknife.estimate(replicates, (0, 100)), **about})
    table = pd.DataFrame(rows)
    table.attrs["replicates"] = kept  # for paired differences
    return table


def score_by_length(sources: Sequence[str], translations: Sequence[str], references: Sequence[str]) -> pd.DataFrame:
    """The same in bands of the source's words, with the translations' length as a share of the references'."""
    words = pd.DataFrame([[len(text.split()) for text in side] for side in (sources, translations, references)]).T
    edges = np.unique(np.quantile(words[0], np.arange(1, _LENGTH_BANDS) / _LENGTH_BANDS, method="lower"))
    tables = []
    for _, band in words.groupby(np.searchsorted(edges, words[0])):
        table = score(*([side[row] for row in band.index] for side in (translations, references)))
        ratio = band[1].sum() / max(1, band[2].sum())
        tables.append(table.assign(fewest_words=band[0].min(), most_words=band[0].max(), length_ratio=ratio))
    return pd.concat(tables, ignore_index=True)
