"""Turn the declarations of options into command-line flags."""

import inspect
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import wraps
from typing import Annotated, Any

import typer

from repana._utils.errors import flag
from repana.api.signatures import options_of
from repana.options import Option

_PANEL_ORDER = ("Corpus", "Studies", "Training", "Model")
"""These panels come first in `--help`. The others follow in the order of their first option."""
_PLACEHOLDERS = {int: "N", float: "X", bool: ""}  # A switch takes no value, though typer would show "<bool>".


def flags_of(function: Callable[..., Any], panel: str | None = None) -> list[Option]:
    """Return the options of an API function that have a flag. Those without a panel are put in `panel`."""
    declared = options_of(function).values()
    return [replace(entry, panel=entry.panel or panel) for entry in declared if not entry.python_only]


def with_flags(options: Iterable[Option]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command one flag per option. Its `**options` receives only those that the user typed.

    The defaults are thus applied in one place, by the API, and a flag overrides a recipe even at its default value.
    """
    flags = [_parameter(entry) for entry in sorted(options, key=_panel_rank)]
    flag_names = {entry.name for entry in flags}

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def run(invocation: typer.Context, **values: Any) -> None:
            untyped = {name for name in flag_names if not _was_typed(invocation, name)}
            command(**{name: value for name, value in values.items() if name not in untyped})

        invocation = inspect.Parameter("invocation", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=typer.Context)
        *named, _ = inspect.signature(command).parameters.values()
        parameters = [invocation, *named, *flags]
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {entry.name: entry.annotation for entry in parameters}
        return run

    return decorate


def _panel_rank(declared: Option) -> int:
    """Return the position of an option's panel in `--help`. Unlisted panels come last."""
    return _PANEL_ORDER.index(declared.panel) if declared.panel in _PANEL_ORDER else len(_PANEL_ORDER)


def _was_typed(context: typer.Context, name: str) -> bool:
    """Return whether the user gave the flag on the command line, even if at its default value."""
    source = context.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"


def _parameter(declared: Option) -> inspect.Parameter:
    """Build the annotated parameter from which typer makes an option's flag."""
    kind = next((kind for kind in (bool, int, float) if declared.annotation in (kind, kind | None)), str)
    name = flag(declared.name)
    if kind is bool and declared.default is not False:
        name = f"{name}/--no-{name[2:]}"
    information = typer.Option(
        name,
        help=re.sub(r"`(\w+)`", lambda match: flag(match[1]), declared.description),
        metavar=declared.metavar or _PLACEHOLDERS.get(kind),
        rich_help_panel=declared.panel,
    )
    return inspect.Parameter(
        declared.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None if declared.is_list else declared.default,
        annotation=Annotated[kind | None, information],
    )
