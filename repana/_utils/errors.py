"""The exception for invalid input, and helpers for writing its messages."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral

INTERRUPTED = "Interrupted. Run the same command again to resume from the last save."

_COMMAND_LINE: ContextVar[bool] = ContextVar("command_line", default=False)


class RepanaError(ValueError):
    """Raised for invalid input. `str(error)` is one line: the message, then the hint.

    Args:
        message: What is wrong, and where.
        hint: How to fix it.

    Examples:
        >>> str(RepanaError("notes.txt: the file is empty.", hint="Choose another corpus."))
        'notes.txt: the file is empty. Choose another corpus.'
    """

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(f"{message} {hint}".rstrip())
        self.message, self.hint = message, hint


@contextmanager
def command_line(active: bool = True) -> Iterator[None]:
    """Make `option` name command-line flags instead of Python keywords inside the block."""
    token = _COMMAND_LINE.set(active)
    try:
        yield
    finally:
        _COMMAND_LINE.reset(token)


def on_command_line() -> bool:
    """Return whether the user called repana from the command line."""
    return _COMMAND_LINE.get()


def flag(name: str) -> str:
    """Return the command-line flag for a keyword."""
    return f"--{name.replace('_', '-')}"


def option(name: str, value: object = None) -> str:
    """Name an option as the current user writes it. Call this when the message is built, not at import time.

    >>> option("max_tokens"), option("only", "probes"), option("overwrite", True)
    ('`max_tokens`', "only='probes'", 'overwrite=True')
    >>> with command_line():
    ...     option("max_tokens"), option("only", "probes"), option("overwrite", True)
    ('--max-tokens', '--only probes', '--overwrite')
    """
    if on_command_line():
        return flag(name) if value is None or value is True else f"{flag(name)} {value}"
    return f"`{name}`" if value is None else f"{name}={value!r}"


def require_at_least(least: int, **options: int | None) -> None:
    """Raise an error unless each option is None or an integer of at least `least`."""
    for name, value in options.items():
        if value is not None and (not isinstance(value, Integral) or value < least):
            raise RepanaError(f"{option(name, value)}: out of range.", hint=f"Give an integer of at least {least}.")


def require_known_format(what: str, version: int, newest: int) -> None:
    """Raise an error if a file was written in a newer format than this release can read."""
    if version > newest:
        raise RepanaError(f"{what} format {version} is newer than this repana reads ({newest}).", "Upgrade repana.")


def not_finite(model: str, part: str) -> RepanaError:
    """Build the error for a model whose output holds NaN or infinity."""
    return RepanaError(
        f"{model}: {part} gives NaN or infinity.", hint="Check the weights, and run a half-precision model in float32."
    )


def printable(text: str) -> str:
    """Escape line breaks, control codes and characters that the terminal cannot encode."""
    shown = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return shown.encode(encoding, "backslashreplace").decode(encoding)


def explain(error: RepanaError | OSError) -> str:
    """Return the one-line text of an error."""
    if isinstance(error, OSError):
        return f"{error.filename or 'output'}: {error.strerror or error}. Fix that, and repeat the command."
    return str(error)


@contextmanager
def ending_in_one_line(program: str) -> Iterator[None]:
    """Run a script so that invalid input, a full disk and Ctrl-C end it with one line and no traceback."""
    try:
        with command_line():
            yield
    except (RepanaError, OSError) as error:
        raise SystemExit(f"{program}: {printable(explain(error))}") from None
    except KeyboardInterrupt:
        raise SystemExit(f"{program}: {INTERRUPTED}") from None


def first_line(error: BaseException) -> str:
    """Shorten another library's error so that it can be quoted in a one-line message."""
    lines = str(error).strip().splitlines()
    return lines[0][:200].rstrip(". ") if lines else type(error).__name__
