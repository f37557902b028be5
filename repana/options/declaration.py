"""The `Option` record, and the functions that read and validate groups of options."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, make_dataclass, replace
from functools import cache
from typing import Any, TypeVar, get_args, get_type_hints

from repana._utils.errors import RepanaError, option, require_at_least

T = TypeVar("T")

Folder = str | os.PathLike[str]
Names = str | Iterable[str]
"""A list of names, or one string that separates them with commas."""


@dataclass(frozen=True)
class Option:
    """Everything about one option except its name and type, which the annotated field supplies.

    Attributes:
        help: What the option does, for `--help`, the docstrings and the reference page. Write another option's name
            in backticks, and the command line shows it as a flag.
        default: The value when the option is missing or None.
        panel: The heading under which `--help` lists it.
        metavar: The placeholder for its value in `--help`.
        choices: The allowed values, or for a list the allowed items.
        minimum: The smallest allowed value of an integer option.
        is_list: Whether it takes a list or a comma-separated string. Both become a tuple without repeats.
        names_file: Whether the value names a file or folder, whose content a result may depend on.
        parse: A function that normalises the value before it is checked. It must be idempotent.
        python_only: Whether the command line has no flag for it, because the value is a Python object.
        name: The keyword. `declarations` fills it in.
        annotation: The type that Python callers may pass. `declarations` fills it in.
    """

    help: str
    default: Any = None
    panel: str | None = None
    metavar: str | None = None
    choices: tuple[Any, ...] = ()
    minimum: int | None = None
    is_list: bool = False
    names_file: bool = False
    parse: Callable[[Any], Any] | None = None
    python_only: bool = False
    name: str = ""
    annotation: Any = None

    @property
    def description(self) -> str:
        """The help text, followed by the choices if there are several."""
        if len(self.choices) < 2:
            return self.help
        return f"{self.help} Choices: {', '.join(map(str, self.choices))}."

    def validate(self, value: Any) -> Any:
        """Return the value in its normal form, or raise `RepanaError` if it is not allowed."""
        if value is not None and self.parse:
            value = self.parse(value)
        if value is None:
            return self.default
        if self.minimum is not None:
            require_at_least(self.minimum, **{self.name: value})
            return int(value)
        if self.names_file and isinstance(value, os.PathLike):
            return os.fspath(value)
        if self.is_list:
            value = split_list(value)
        for item in value if self.is_list else [value]:
            if self.choices and item not in self.choices:
                allowed = ", ".join(map(str, self.choices))
                raise RepanaError(f"{option(self.name, item)}: not a choice.", hint=f"Use one of: {allowed}.")
        return value


def split_list(value: Any) -> tuple[str, ...]:
    """Return the distinct, non-empty items of a list or a comma-separated string.

    >>> split_list("is, are,,is")
    ('is', 'are')
    """
    items = value.split(",") if isinstance(value, str) else value if isinstance(value, Iterable) else [value]
    return tuple(dict.fromkeys(filter(None, (str(item).strip() for item in items))))


@cache
def declarations(group: Any) -> Mapping[str, Option]:
    """Return the options of a group, inherited ones included, by name."""
    options = {}
    for name, hint in get_type_hints(group, include_extras=True).items():
        annotation, declared = get_args(hint)
        options[name] = replace(declared, name=name, annotation=annotation)
    return options


def check_names(given: Mapping[str, Any], group: Any) -> None:
    """Raise `TypeError` for a name that the group lacks, so that a misspelt option is never ignored."""
    known = group.__annotations__
    for name in given:
        if name not in known:
            raise TypeError(f"There is no option {name!r}. Choose from: {', '.join(known)}.")


def resolve(given: Mapping[str, Any], group: Any) -> dict[str, Any]:
    """Return every option of a group: the given values validated and normalised, and defaults for the rest."""
    check_names(given, group)
    return {name: declared.validate(given.get(name)) for name, declared in declarations(group).items()}


def dataclass_of(group: Any) -> Any:
    """Return a frozen dataclass with one field per option of the group, which validates its values.

    Subclass it to add methods, or checks that involve several options.
    """
    options = declarations(group)

    def validate_fields(self: Any) -> None:
        for name, declared in options.items():
            object.__setattr__(self, name, declared.validate(getattr(self, name)))

    columns = [(name, declared.annotation, field(default=declared.default)) for name, declared in options.items()]
    return make_dataclass(
        group.__name__, columns, namespace={"__post_init__": validate_fields}, frozen=True, kw_only=True
    )


def take(kind: type[T], given: Mapping[str, Any]) -> T:
    """Build a dataclass from those of the given options that it has fields for."""
    names = {column.name for column in fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in given.items() if name in names})
