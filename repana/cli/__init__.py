"""The `repana` command: parse the arguments, call the API and print the result."""

import os
from collections.abc import Sequence

import typer

from repana._utils.errors import INTERRUPTED, RepanaError, command_line, explain
from repana.cli.commands import app
from repana.cli.terminal import show_error

_CTRL_C = 130
_TORCH_SETTINGS = {
    "THP_MEM_ALLOC_ENABLE": "1",  # large tensors on huge pages: far fewer page faults
    # oneDNN and torch's wrapper of it each keep 1,024 kernels, one per batch shape, which takes up to 0.3 GB.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64",
    "LRU_CACHE_CAPACITY": "64",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Invalid input is reported in one line, without a traceback."""
    for name, value in _TORCH_SETTINGS.items():
        os.environ.setdefault(name, value)
    try:
        with command_line():
            status = app(arguments, prog_name="repana", standalone_mode=False) or 0
    except (RepanaError, OSError) as error:
        show_error(explain(error))
        return 1
    except typer.Abort:
        status = _CTRL_C
    except typer.TyperException as error:
        show_error(f"{getattr(error, 'format_message', error.__str__)()} See repana --help.")
        return 2
    if status == _CTRL_C:
        show_error(INTERRUPTED)
    return status
