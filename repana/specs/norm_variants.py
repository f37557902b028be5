"""The names of the norm variants. They need no torch."""

from typing import NamedTuple

from repana._utils.errors import RepanaError

SHARED = ("ln", "bn", "pn")
SEPARATE = ("ln+ln", "ln+bn", "bn+ln", "bn+bn")
NORMS = (*SHARED, *SEPARATE, *(f"{pair}@last" for pair in SEPARATE))


class Variant(NamedTuple):
    """`X+Y` gives the first token a norm of kind X, and all others one of kind Y."""

    tokens: str
    private: str | None = None
    last: bool = False
    """The control: the last token gets the private norm, in place of the first."""

    @classmethod
    def parse(cls, name: str) -> "Variant":
        if name not in NORMS:
            raise RepanaError(f"There is no norm {name!r}. Choose from: {', '.join(NORMS)}.")
        private, _, tokens = name.removesuffix("@last").rpartition("+")
        return cls(tokens, private or None, name.endswith("@last"))

    @property
    def label(self) -> str:
        return "+".join(filter(None, (self.private, self.tokens))).upper() + "@last" * self.last

    def before_attention(self) -> "Variant":
        """There the first token is the same in every example, and batch statistics would leave nothing of it."""
        return self._replace(private="ln") if self.private and not self.last else self
