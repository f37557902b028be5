"""The one error that users are meant to see."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral

INTERRUPTED = "Interrupted. The same command goes on from the last save."


class RepanaError(ValueError):
    """Bad input. The message is one line that names the place, the cause and the fix."""


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def require_at_least(least: int, **options: int | None) -> None:
    for name, value in options.items():
        if value is not None and (not isinstance(value, Integral) or value < least):
            raise RepanaError(f"{flag(name)} {value}: out of range. Give a whole number from {least} up.")


def require_known_format(what: str, version: int, newest: int) -> None:
    if version > newest:
        raise RepanaError(f"{what} format {version} is newer than this repana reads ({newest}). Upgrade repana.")


def not_finite(model: str, part: str) -> RepanaError:
    return RepanaError(
        f"{model}: {part} gives NaN or infinity. Check the weights, and run a half-precision model in float32."
    )


def printable(text: str) -> str:
    """Users' text may hold line breaks and escape codes, and the terminal may not know all of Unicode."""
    shown = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return shown.encode(encoding, "backslashreplace").decode(encoding)


def explain(error: RepanaError | OSError) -> str:
    if isinstance(error, OSError):
        return f"{error.filename or 'output'}: {error.strerror or error}. Mend that, and repeat the command."
    return str(error)


@contextmanager
def ending_in_one_line(program: str) -> Iterator[None]:
    """For a script: bad input, a full disk and Ctrl-C end it without a traceback."""
    try:
        yield
    except (RepanaError, OSError) as error:
        raise SystemExit(f"{program}: {printable(explain(error))}") from None
    except KeyboardInterrupt:
        raise SystemExit(f"{program}: {INTERRUPTED}") from None


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:200].rstrip(". ") if lines else type(error).__name__
