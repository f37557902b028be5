"""The one error that users are meant to see."""


class RepanaError(ValueError):
    """Bad input. The message is one line that names the place, the cause and the fix."""


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:200].rstrip(". ") if lines else type(error).__name__
