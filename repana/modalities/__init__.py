"""The kinds of input that a model can read.

Each modality is one module of this package that defines `MODALITY`, an instance of `base.Modality`. The modules are
discovered automatically, so there is no list to edit.
"""

import pkgutil
from functools import cache
from importlib import import_module

from torch import nn

from repana._utils.errors import RepanaError
from repana.modalities.base import Modality
from repana.store.reader import Store

DEFAULT_MODALITY = "text"


@cache
def all_modalities() -> dict[str, Modality]:
    """Return every modality by name."""
    modules = (import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return {module.MODALITY.name: module.MODALITY for module in modules if hasattr(module, "MODALITY")}


def modality_named(name: str | None) -> Modality:
    """Return the modality with the name that a corpus or a store's manifest gives. No name means text.

    >>> modality_named("images").example.with_article, modality_named(None).example.plural
    ('an image', 'sentences')
    """
    try:
        return all_modalities()[name or DEFAULT_MODALITY]
    except KeyError:
        raise RepanaError(f"This version of repana cannot analyse {name}.", hint="Upgrade repana.") from None


def modality_in(store: Store) -> Modality:
    """Return the modality of a store's examples, which for running text calls them windows."""
    if store.manifest["corpus"].get("context"):
        return import_module(f"{__name__}.text").RUNNING_TEXT
    return modality_named(store.domain)


def modality_of(model: nn.Module, preferred: str | None = None) -> Modality:
    """Return the modality that a model reads.

    Args:
        model: A live model. One that no modality recognises is assumed to read text.
        preferred: The modality to choose if the model has towers for several, usually that of the corpus.
    """
    suited = [name for name, modality in all_modalities().items() if modality.find_tower(model) is not None]
    choices = (name for name in (preferred, DEFAULT_MODALITY, *suited) if name in suited)
    return modality_named(next(choices, DEFAULT_MODALITY))


def is_unused_weight(name: str) -> bool:
    """Return whether no hidden state depends on the weight with this name, whichever modality the model reads."""
    return any(part in name for modality in all_modalities().values() for part in modality.unused_weights)
