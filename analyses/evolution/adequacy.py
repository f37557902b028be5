"""What the models and the text must satisfy before a claim about them is judged."""

import pandas as pd

from analyses.adequacy import Check, at_least, below
from analyses.evolution.tables import MLM, MT, Tables

MLM_LOSS = "The MLM's held-out loss is below the LM's, for every seed (nats)"
MT_BLEU = "MT reaches 20 BLEU with a beam of 4, for every seed"
RARE_BAND = "The median token of the rare band occurs under 50 times per million tokens"


def checks(tables: Tables) -> dict[str, Check]:
    """Return the checks by what they are about: a model or the rare band. Pretrained models have only the latter."""
    about_text = {RARE_BAND: rare_band(tables.listing("frequencies"))}
    if "training" not in tables.record:
        return about_text
    return {MLM: mlm_loss(tables.listing("losses")), MT: mt_bleu(tables.listing("translation")), **about_text}


def mlm_loss(losses: pd.DataFrame) -> Check:
    """Check that the masked model, which sees both sides, predicts better than the language model."""
    final = losses.groupby(["model", "seed"])["held_out"].last()
    return below(MLM_LOSS, final["MLM"].max(), final["LM"].min())


def mt_bleu(translation: pd.DataFrame) -> Check:
    """Check that the translation model translates."""
    return at_least(MT_BLEU, translation.query("model == 'MT' and measure == 'bleu' and beam == 4")["value"].min(), 20)


def rare_band(frequencies: pd.DataFrame) -> Check:
    """Check that the last frequency band is rare, for every model's tokenizer."""
    return below(RARE_BAND, frequencies.groupby("model")["per_million"].last().max(), 50)
