"""Former names, until their last importers have moved."""

from repana.modalities.featurizer import Featurizer as Feed
from repana.modalities.images import CENTRE, REGION

__all__ = ["CENTRE", "REGION", "Feed"]
