"""Build a function's signature and docstring from the declarations of its options."""

import inspect
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import MISSING, Field
from typing import Any, TypeVar, get_args

from repana.options import Option, declarations
from repana.training.keys import KEYS

Function = TypeVar("Function", bound=Callable[..., Any])

_DOCSTRING_WIDTH = 100


def _recipe_option(key: Field[Any]) -> Option:
    """Describe a key of a training recipe as an option. Its default is None, which keeps the recipe's value."""
    kind, text = key.metadata["kind"], key.metadata["text"]
    if key.default not in (None, MISSING) and kind is not bool:
        text += f" Default: {key.default}."
    is_path = key.metadata.get("path", False)
    return Option(
        text,
        panel=key.metadata["section"],
        metavar="SOURCE" if is_path else {int: "N", float: "X", str: "TEXT", bool: None}[kind],
        name=key.name,
        annotation=Any if is_path else kind | None,
    )


RECIPE_OPTIONS = {name: _recipe_option(key) for name, key in KEYS.items()}


def with_options(options: Mapping[str, Option] | None = None) -> Callable[[Function], Function]:
    """Show a function's `**options` one by one, in its signature and at the end of its docstring's `Args`.

    The function is not wrapped, so it still receives only the options that its caller gives.

    Args:
        options: The declarations. By default, those of the group in `**options: Unpack[Group]`.
    """

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        *named, keywords = signature.parameters.values()
        declared = options or declarations(get_args(keywords.annotation)[0])
        added = {name: entry for name, entry in declared.items() if name not in signature.parameters}
        parameters = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=entry.default, annotation=entry.annotation)
            for name, entry in added.items()
        ]
        arguments = "\n".join(map(_argument_entry, added.values()))
        function.__doc__ = (inspect.getdoc(function) or "").replace("\n\nReturns:", f"\n{arguments}\n\nReturns:", 1)
        vars(function).update(__signature__=signature.replace(parameters=[*named, *parameters]), _options=added)
        return function

    return decorate


def options_of(function: Callable[..., Any]) -> dict[str, Option]:
    """Return the options that `with_options` added to a function."""
    return vars(function).get("_options", {})


def _argument_entry(declared: Option) -> str:
    """Format an option as an entry of a Google-style `Args` section."""
    entry = f"{declared.name}: {declared.description}"
    return textwrap.fill(
        entry, _DOCSTRING_WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8, break_on_hyphens=False
    )
