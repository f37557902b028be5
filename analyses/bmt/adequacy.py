"""What the models must satisfy before a claim about their sizes is judged."""

from analyses.adequacy import Check, below
from analyses.bmt.presets import FLOAT
from analyses.bmt.tables import IN_DOMAIN, Tables


def loss_falls(tables: Tables) -> dict[str, Check]:
    """Check, for each direction in which the models grow, that every step gives the float model a lower mean loss."""
    return {
        direction: below(
            f"The float loss falls with each step in {direction} (the largest change, in nats)",
            tables.losses_by_size(FLOAT, IN_DOMAIN, direction).mean().diff().max(),
            0,
        )
        for direction in tables.directions()
    }
