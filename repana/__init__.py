"""What each layer of a Transformer holds about its tokens, and how sure one can be."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from repana.errors import RepanaError
from repana.version import __version__

if TYPE_CHECKING:
    from repana import measures
    from repana.report.run import open_run
    from repana.states.store import open_store
    from repana.workflows.analyze import analyze
    from repana.workflows.capture import capture

__all__ = ["RepanaError", "__version__", "analyze", "capture", "measures", "open_run", "open_store"]

# Imported on first use, so that `repana --help` and `repana figures` do not wait for torch.
_HOMES = {
    "analyze": "repana.workflows.analyze",
    "capture": "repana.workflows.capture",
    "open_run": "repana.report.run",
    "open_store": "repana.states.store",
}


def __getattr__(name: str) -> Any:
    if name == "measures":
        return import_module("repana.measures")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'repana' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
