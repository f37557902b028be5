"""From a checkpoint's name to its model, for those that transformers cannot build by itself."""

import os
from typing import Any

from repana.checkpoints import loading
from repana.checkpoints.address import Address
from repana.checkpoints.checkpoint import check_reachable


def load_model(checkpoint: str | os.PathLike[str]) -> Any:
    """Loads a model as it was saved, with its head, in evaluation mode: one from `separate_norms` or `train` too."""
    check_reachable(checkpoint, None, allow_pickle=False)
    address = Address.parse(checkpoint)
    loaded = loading.load_model(address, loading.AS_SAVED, "auto", trust_remote_code=False)
    loading.require_whole(address.name, loaded.fresh)
    return loaded.model
