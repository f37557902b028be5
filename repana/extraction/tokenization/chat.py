"""Render a conversation with a chat template, and find each message's content in the result."""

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
_PLACEHOLDER = "\ue000{}\ue001"  # private-use characters, which no template contains


class Content(NamedTuple):
    """The span of one message's content in the rendered text."""

    start: int
    end: int
    shift: int
    """Add this to an offset in the rendered text to get the offset in the sentence's text."""
    role: str


@dataclass(frozen=True)
class Rendered:
    """A conversation as the chat template writes it."""

    text: str
    contents: list[Content]
    lost: int
    """The number of messages whose content the template dropped or rewrote."""

    def locate(self, start: int, end: int) -> tuple[int, int, str]:
        """Map a span of the rendered text to its span in the sentence's text, and return that with its role."""
        for content in self.contents:
            if start < content.end and content.start < end:
                return max(start, content.start) + content.shift, min(end, content.end) + content.shift, content.role
        return 0, 0, TEMPLATE


def render(tokenizer: Any, sentence: Sentence) -> Rendered:
    """Apply the tokenizer's chat template to a conversation, and locate the content of each message.

    A plain search would find a content such as "user" in the template's own words. So the conversation is rendered a
    second time with placeholders, which shows how much template text comes before each content.
    """
    messages = [turn.message for turn in sentence.turns]
    text = _apply_template(tokenizer, messages, sentence.text)
    placeholders = [
        {**message, "content": message["content"] and _PLACEHOLDER.format(number)}
        for number, message in enumerate(messages)
    ]
    parts = re.split(_PLACEHOLDER.format(r"(\d+)"), _apply_template(tokenizer, placeholders, sentence.text))
    contents, cursor = [], 0
    for template_text, number in zip(parts[::2], parts[1::2], strict=False):
        turn = sentence.turns[int(number)]
        if text.startswith(template_text, cursor):
            cursor += len(template_text)
        content = turn.message["content"]
        # Templates trim contents, and those of reasoning models drop the thoughts of earlier turns.
        for shown in filter(None, (content.strip(), content.rpartition("</think>")[2].strip())):
            if (start := text.find(shown, cursor)) >= 0:
                shift = turn.start + content.rindex(shown) - start
                contents.append(Content(start, start + len(shown), shift, turn.message["role"]))
                cursor = start + len(shown)
                trailing_space = content[len(content.rstrip()) :]
                if text.startswith(trailing_space + parts[2 * len(contents)], cursor):
                    cursor += len(trailing_space)
                break
    with_content = sum(bool(message["content"].strip()) for message in messages)
    return Rendered(text, contents, max(0, with_content - len(contents)))


def text_around_message(tokenizer: Any, system_prompt: str, format: str = "flat", **options: Any) -> tuple[str, str]:
    """Return the text that the chat template puts before and after a single user message.

    With `format="structured"`, each content is a list of typed parts, as multimodal templates expect.
    """
    placeholder = _PLACEHOLDER.format(0)
    messages = [
        {"role": role, "content": text if format == "flat" else [{"type": "text", "text": text}]}
        for role, text in (("system", system_prompt), ("user", placeholder))
        if text
    ]
    before, _, after = _apply_template(tokenizer, messages, system_prompt, **options).partition(placeholder)
    return before, after


def hash_template(tokenizer: Any) -> str:
    """Return the SHA-256 of the tokenizer's chat template."""
    return hashlib.sha256(json.dumps(tokenizer.chat_template, sort_keys=True).encode()).hexdigest()


def _apply_template(tokenizer: Any, messages: Sequence[Mapping[str, Any]], text: str, **options: Any) -> str:
    """Render the messages. `text` identifies the conversation in an error message."""
    try:
        return str(tokenizer.apply_chat_template(list(messages), tokenize=False, **options))
    except Exception as error:  # a template can raise any exception
        raise RepanaError(
            f"The chat template refuses the conversation that starts {text[:50]!r} ({first_line(error)}).",
            hint="Fix its roles, or remove it.",
        ) from None
