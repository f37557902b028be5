"""What each layer of a Transformer holds about its tokens, and how sure one can be."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from repana.errors import RepanaError
from repana.version import __version__

if TYPE_CHECKING:
    from repana import measures
    from repana.models.conversion import separate_norms
    from repana.report.charts import Chart, Panel
    from repana.report.run import open_run
    from repana.states.store import open_store
    from repana.studies import register_study
    from repana.studies.study import Findings, Skip
    from repana.workflows.advise import advise
    from repana.workflows.analyze import analyze, compare
    from repana.workflows.annotate import annotate
    from repana.workflows.arrays import store_from_arrays
    from repana.workflows.capture import capture
    from repana.workflows.collocations import collocations
    from repana.workflows.export import export
    from repana.workflows.load import load_model
    from repana.workflows.norms import norms
    from repana.workflows.related import related
    from repana.workflows.senses import senses
    from repana.workflows.train import train
    from repana.workflows.translate import translate
    from repana.workflows.variants import train_norms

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
    "Chart": "repana.report.charts",
    "Findings": "repana.studies.study",
    "Panel": "repana.report.charts",
    "Skip": "repana.studies.study",
    "analyze": "repana.workflows.analyze",
    "annotate": "repana.workflows.annotate",
    "capture": "repana.workflows.capture",
    "compare": "repana.workflows.analyze",
    "advise": "repana.workflows.advise",
    "collocations": "repana.workflows.collocations",
    "related": "repana.workflows.related",
    "senses": "repana.workflows.senses",
    "export": "repana.workflows.export",
    "load_model": "repana.workflows.load",
    "norms": "repana.workflows.norms",
    "open_run": "repana.report.run",
    "open_store": "repana.states.store",
    "register_study": "repana.studies",
    "separate_norms": "repana.models.conversion",
    "store_from_arrays": "repana.workflows.arrays",
    "train": "repana.workflows.train",
    "train_norms": "repana.workflows.variants",
    "translate": "repana.workflows.translate",
}


def __getattr__(name: str) -> Any:
    if name == "measures":
        return import_module("repana.measures")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'repana' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
