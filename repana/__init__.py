"""What each layer of a Transformer holds about its tokens, and how sure one can be."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from repana._utils.errors import RepanaError
from repana.version import __version__

if TYPE_CHECKING:
    from repana import measures
    from repana.models.norms.conversion import separate_norms
    from repana.pipeline.analyze import analyze, compare
    from repana.pipeline.capture import capture
    from repana.pipeline.from_arrays import store_from_arrays
    from repana.pipeline.norms import norms
    from repana.results.charts import Chart, Panel
    from repana.results.run import open_run
    from repana.store.reader import open_store
    from repana.studies import register_study
    from repana.studies.base import Findings, Skip
    from repana.tools.advise import advise
    from repana.tools.annotate import annotate
    from repana.tools.diagnostics.collocations import collocations
    from repana.tools.diagnostics.related import related
    from repana.tools.diagnostics.senses import senses
    from repana.tools.export import export
    from repana.tools.load_model import load_model
    from repana.tools.norm_training import train_norms
    from repana.tools.train import train
    from repana.tools.translate import translate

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
_HOMES = {
    "Chart": "repana.results.charts",
    "Findings": "repana.studies.base",
    "Panel": "repana.results.charts",
    "Skip": "repana.studies.base",
    "analyze": "repana.pipeline.analyze",
    "annotate": "repana.tools.annotate",
    "capture": "repana.pipeline.capture",
    "compare": "repana.pipeline.analyze",
    "advise": "repana.tools.advise",
    "collocations": "repana.tools.diagnostics.collocations",
    "related": "repana.tools.diagnostics.related",
    "senses": "repana.tools.diagnostics.senses",
    "export": "repana.tools.export",
    "load_model": "repana.tools.load_model",
    "norms": "repana.pipeline.norms",
    "open_run": "repana.results.run",
    "open_store": "repana.store.reader",
    "register_study": "repana.studies",
    "separate_norms": "repana.models.norms.conversion",
    "store_from_arrays": "repana.pipeline.from_arrays",
    "train": "repana.tools.train",
    "train_norms": "repana.tools.norm_training",
    "translate": "repana.tools.translate",
}


def __getattr__(name: str) -> Any:
    if name == "measures":
        return import_module("repana.measures")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'repana' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
