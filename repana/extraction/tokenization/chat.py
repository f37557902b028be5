"""A conversation as a chat template renders it, with the place of each message's content."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from repana._utils.errors import RepanaError, first_line
from repana.corpus.sentence import Sentence

TEMPLATE = "template"
"""The role of the text that the template adds."""
_STAND_IN = "\ue000{}\ue001"  # characters for private use, which no template holds


class Content(NamedTuple):
    start: int
    end: int
    shift: int
    """What takes an offset in the rendered text to one in the sentence's own."""
    role: str


@dataclass(frozen=True)
class Rendered:
    text: str
    contents: list[Content]
    lost: int
    """How many messages have a content that is not in the text."""

    def place(self, start: int, end: int) -> tuple[int, int, str]:
        """A token's span in the sentence's own text, and its role."""
        for content in self.contents:
            if start < content.end and content.start < end:
                return max(start, content.start) + content.shift, min(end, content.end) + content.shift, content.role
        return 0, 0, TEMPLATE


def render(tokenizer: Any, sentence: Sentence) -> Rendered:
    """A second rendering, with stand-ins for the contents, shows how much template text comes before each.

    A plain search would find a content such as "user" in the template's own words.
    """
    messages = [turn.message for turn in sentence.turns]
    text = _apply(tokenizer, messages, sentence)
    stand_ins = [{**one, "content": one["content"] and _STAND_IN.format(n)} for n, one in enumerate(messages)]
    parts = re.split(_STAND_IN.format(r"(\d+)"), _apply(tokenizer, stand_ins, sentence))
    contents, cursor = [], 0
    for gap, number in zip(parts[::2], parts[1::2], strict=False):
        turn = sentence.turns[int(number)]
        cursor += len(gap) * text.startswith(gap, cursor)
        whole = turn.message["content"]
        # Templates trim contents, and those of reasoning models drop the thoughts of earlier turns.
        for shown in filter(None, (whole.strip(), whole.rpartition("</think>")[2].strip())):
            if (start := text.find(shown, cursor)) >= 0:
                shift = turn.start + whole.rindex(shown) - start
                contents.append(Content(start, start + len(shown), shift, turn.message["role"]))
                cursor = start + len(shown)
                trailing = whole[len(whole.rstrip()) :]
                cursor += len(trailing) * text.startswith(trailing + parts[2 * len(contents)], cursor)
                break
    return Rendered(text, contents, max(0, sum(bool(one["content"].strip()) for one in messages) - len(contents)))


def hash_template(tokenizer: Any) -> str:
    return hashlib.sha256(json.dumps(tokenizer.chat_template, sort_keys=True).encode()).hexdigest()


def _apply(tokenizer: Any, messages: Sequence[Mapping[str, Any]], sentence: Sentence) -> str:
    try:
        return str(tokenizer.apply_chat_template(list(messages), tokenize=False))
    except Exception as error:  # a template raises what it likes
        raise RepanaError(
            f"The chat template refuses the conversation that starts {sentence.text[:50]!r} ({first_line(error)}). "
            "Mend its roles, or leave it out."
        ) from None
