"""What the models must satisfy before a claim about their sizes is judged."""

import math

from analyses.adequacy import Check, below
from analyses.bmt.presets import FLOAT
from analyses.bmt.tables import IN_DOMAIN, SIDES, Tables

LOSS_FALLS = "The float loss falls with each step in size (the largest change, in nats)"


def loss_falls(tables: Tables) -> Check:
    """Check that a deeper encoder, and a deeper decoder, always give the float model a lower loss."""
    steps = [step for side in SIDES for step in tables.growing(FLOAT, IN_DOMAIN, side)["value"].diff().dropna()]
    return below(LOSS_FALLS, max(steps, default=math.nan), 0)
