"""The one error that users are meant to see."""

from numbers import Integral


class RepanaError(ValueError):
    """Bad input. The message is one line that names the place, the cause and the fix."""


def require_at_least(least: int, **options: int | None) -> None:
    for name, value in options.items():
        if value is not None and (not isinstance(value, Integral) or value < least):
            raise RepanaError(f"--{name.replace('_', '-')} {value}: out of range. Give a whole number from {least} up.")


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:200].rstrip(". ") if lines else type(error).__name__
