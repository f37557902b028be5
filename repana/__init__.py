"""Measure what each layer of a Transformer holds and does, with confidence intervals and chance levels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from repana._utils.errors import RepanaError
from repana.api import (
    advise,
    analyze,
    annotate,
    capture,
    collocations,
    compare,
    export,
    norms,
    related,
    senses,
    train,
    train_norms,
    translate,
)
from repana.version import __version__

if TYPE_CHECKING:
    from repana import measures
    from repana.models.norms.conversion import separate_norms
    from repana.pipeline.from_arrays import store_from_arrays
    from repana.pipeline.opened_run import open_run
    from repana.results.charts import Chart, Panel
    from repana.store.reader import open_store
    from repana.studies import register_study
    from repana.studies.base import Findings, Skip
    from repana.tools.load_model import load_model

__all__ = [
    "Chart",
    "Findings",
    "Panel",
    "RepanaError",
    "Skip",
    "__version__",
    "advise",
    "analyze",
    "annotate",
    "capture",
    "collocations",
    "compare",
    "export",
    "load_model",
    "measures",
    "norms",
    "open_run",
    "open_store",
    "register_study",
    "related",
    "senses",
    "separate_norms",
    "store_from_arrays",
    "train",
    "train_norms",
    "translate",
]

# Imported on first use, so that `repana --help` and `repana figures` do not wait for torch.
_LAZY_MODULES = {
    "Chart": "repana.results.charts",
    "Findings": "repana.studies.base",
    "Panel": "repana.results.charts",
    "Skip": "repana.studies.base",
    "load_model": "repana.tools.load_model",
    "open_run": "repana.pipeline.opened_run",
    "open_store": "repana.store.reader",
    "register_study": "repana.studies",
    "separate_norms": "repana.models.norms.conversion",
    "store_from_arrays": "repana.pipeline.from_arrays",
}


def __getattr__(name: str) -> Any:
    if name == "measures":
        return import_module("repana.measures")
    if name in _LAZY_MODULES:
        return getattr(import_module(_LAZY_MODULES[name]), name)
    raise AttributeError(f"module 'repana' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
