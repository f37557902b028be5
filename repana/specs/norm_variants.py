"""The names of the normalization variants, and their parser."""

from typing import NamedTuple

from repana._utils.errors import RepanaError

SHARED = ("ln", "bn", "pn")
SEPARATE = ("ln+ln", "ln+bn", "bn+ln", "bn+bn")
NORMS = (*SHARED, *SEPARATE, *(f"{pair}@last" for pair in SEPARATE))


class Variant(NamedTuple):
    """A normalization variant, built from layer norm (ln), batch norm (bn) and PowerNorm (pn).

    A single name applies one norm to all tokens. `X+Y` gives the first token ([CLS]) its own norm of kind X, and all
    other tokens a norm of kind Y.
    """

    tokens: str
    """The kind of norm that ordinary tokens share."""
    private: str | None = None
    """The kind of the separately normalized token's norm, or None if all tokens share one."""
    last: bool = False
    """Whether the last token gets the separate norm instead of the first. This is a control condition."""

    @classmethod
    def parse(cls, name: str) -> "Variant":
        """Parse a name in `NORMS`, such as "bn+ln" or "bn+ln@last"."""
        if name not in NORMS:
            raise RepanaError(f"There is no norm {name!r}.", hint=f"Choose from: {', '.join(NORMS)}.")
        private, _, tokens = name.removesuffix("@last").rpartition("+")
        return cls(tokens, private or None, name.endswith("@last"))

    @property
    def label(self) -> str:
        """The name as papers write it, such as "BN+LN"."""
        name = "+".join(filter(None, (self.private, self.tokens))).upper()
        return f"{name}@last" if self.last else name

    def before_attention(self) -> "Variant":
        """Return the variant to use for a norm that precedes the first attention layer.

        At that point the [CLS] state is identical in every example, so a batch norm would erase it. It gets a layer
        norm instead.
        """
        return self._replace(private="ln") if self.private and not self.last else self
