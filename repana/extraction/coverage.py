"""Count how much of a corpus reaches the token table, and tell the user what did not."""

from collections.abc import Sequence
from dataclasses import dataclass

from repana._utils.errors import option
from repana.corpus.alignment import NO_WORD
from repana.corpus.sentence import Sentence, Word
from repana.corpus.words import is_unspaced
from repana.modalities.base import Modality
from repana.modalities.tokens import Encoded

_MANY = 0.05  # the share of unknown tokens, lost words or unsegmented texts that is worth attention
_MUCH_CUT = 0.25


@dataclass
class Coverage:
    """Counts of what one stack read and what it missed.

    Args:
        side: What messages call the stack's input: "text" or "target text".
        unknown_id: The id of the tokenizer's unknown token, if it has one.
        unknown_token: Its spelling. A text may contain it literally, as GPT-2's end-of-text marker.
    """

    side: str
    unknown_id: int | None = None
    unknown_token: str | None = None
    examples: int = 0
    cut_examples: int = 0
    empty_examples: int = 0
    unsegmented_examples: int = 0
    lost_messages: int = 0
    characters: int = 0
    cut_characters: int = 0
    tokens: int = 0
    unknown_tokens: int = 0
    unknown_characters: int = 0
    first_unknown: str = ""
    words: int = 0
    lost_words: int = 0
    first_lost_word: str = ""

    def add_example(self, example: Encoded) -> None:
        """Count an example of any modality."""
        self.examples += 1
        self.cut_examples += example.cut
        self.lost_messages += example.lost_messages

    def add_text(self, sentence: Sentence, example: Encoded, words: Sequence[Word], owners: Sequence[int]) -> None:
        """Count a tokenized text, given its words and the index of each token's word."""
        self.add_example(example)
        text = sentence.text
        self.characters += len(text)
        self.unsegmented_examples += not sentence.words and is_unspaced(text[:1000])

        ordinary = [token for token in example.tokens if not token.special]
        if example.cut:  # either end may have been dropped
            start = min((token.start for token in ordinary), default=0)
            self.cut_characters += len(text) - max((token.end for token in ordinary), default=0) + start
        unknown = [text[token.start : token.end].strip() for token in ordinary if token.id == self.unknown_id]
        unknown = [span for span in unknown if span != self.unknown_token]
        self.tokens += len(ordinary)
        self.unknown_tokens += len(unknown)
        self.unknown_characters += sum(map(len, unknown))
        self.first_unknown = self.first_unknown or next(filter(None, unknown), "")

        found = set(owners) - {NO_WORD}
        expected = range(min(found, default=0), max(found, default=-1) + 1) if example.cut else range(len(words))
        lost = set(expected) - found
        self.words += len(expected)
        self.lost_words += len(lost)
        if lost and not self.first_lost_word:
            self.first_lost_word = text[words[min(lost)].start : words[min(lost)].end]

    def notes(self, modality: Modality, limit: int | None) -> list[str]:
        """Return a note for each kind of loss that occurred."""
        notes, example, tokens = [], modality.example, modality.token.plural
        within = "" if self.side == "text" else f" of the {self.side}"
        if self.cut_examples:
            notes.append(f"Cut {example.count(self.cut_examples)}{within} at the limit of {limit} {tokens}.")
        if self.lost_words:
            notes.append(
                f"Left out {self.lost_words:,} of {self.words:,} words{within}, such as {self.first_lost_word[:30]!r}, "
                "which the tokenizer drops or merges into a neighbour."
            )
        if self.empty_examples:
            count = example.count(self.empty_examples)
            notes.append(f"Left out {count} for which the {modality.processor_name} gives no {tokens}.")
        if self.lost_messages:
            notes.append(
                f"The chat template drops or rewrites {self.lost_messages:,} of the messages. "
                "Their tokens have the role 'template'."
            )
        if self.unsegmented_examples > _MANY * self.examples:
            notes.append(
                f"In {example.count(self.unsegmented_examples)}, the {self.side} has no spaces between words, as in "
                "Chinese, Japanese or Thai, so a whole phrase counts as one word. Results for tokens and sentences are "
                "not affected. For results on words, give the corpus as CoNLL-U or as lists of words."
            )
        return notes

    def warnings(self) -> list[str]:
        """Return a warning for each kind of loss that is large enough to distort results."""
        warnings, kept_characters = [], self.characters - self.cut_characters
        # One unknown token can stand for a whole phrase, so the characters count too.
        if self.unknown_tokens > _MANY * self.tokens or self.unknown_characters > _MANY * kept_characters:
            such_as = f", such as {self.first_unknown[:30]!r}" if self.first_unknown else ""
            warnings.append(
                f"{self.unknown_tokens / self.tokens:.0%} of the tokens are unknown to the tokenizer{such_as}. They "
                f"stand for {self.unknown_characters / max(1, kept_characters):.0%} of the {self.side}, which the "
                "model cannot see. Use a model that was trained on this language."
            )
        if self.lost_words > _MANY * self.words:
            warnings.append(
                f"{self.lost_words / self.words:.0%} of the words of the {self.side} have no token of their own, so "
                "results on words leave them out and may be biased. Check that the tokenizer suits the corpus."
            )
        if self.cut_characters > _MUCH_CUT * self.characters:
            warnings.append(
                f"{self.cut_characters / self.characters:.0%} of the {self.side} lies beyond the length limit, so the "
                f"results describe only a part of each long text. To use all of it, split the texts into shorter "
                f"ones; {option('format', 'paragraphs')} does that for a plain text file."
            )
        return warnings
