"""Load a model by name, including those that transformers cannot build by itself."""

import os
from typing import Any

from repana.checkpoints import loading
from repana.checkpoints.address import Address
from repana.checkpoints.checkpoint import check_reachable


def load_model(checkpoint: str | os.PathLike[str]) -> Any:
    """Load a model as it was saved, with its head, in evaluation mode.

    Unlike the Auto classes of transformers, this also loads models that `separate_norms` has converted.

    Args:
        checkpoint: A hub name or a folder, such as one written by `train` or `export`.

    Returns:
        The transformers model.

    Example:
        ```python
        model = repana.load_model("runs/mlm")
        ```
    """
    check_reachable(checkpoint, None, allow_pickle=False)
    address = Address.parse(checkpoint)
    loaded = loading.load_model(address, loading.AS_SAVED, "auto", trust_remote_code=False)
    loading.require_all_weights(address.name, loaded.fresh)
    return loaded.model
