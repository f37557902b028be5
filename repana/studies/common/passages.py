"""Short passages of the corpus, which the report shows as examples."""

_CONTEXT_CHARACTERS = 70


def passage(text: str, start: int, end: int) -> list[str]:
    """Return the text before a span, the span, and the text after it. Long context is shortened.

    >>> passage("the red fox", 4, 7)
    ['the ', 'red', ' fox']
    """
    before, after = text[:start], text[end:]
    if len(before) > _CONTEXT_CHARACTERS:
        before = "…" + before[-_CONTEXT_CHARACTERS:]
    if len(after) > _CONTEXT_CHARACTERS:
        after = after[:_CONTEXT_CHARACTERS] + "…"
    return [before, text[start:end], after]
