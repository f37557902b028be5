"""From sentences to tokens that know their words."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from repana.checkpoints import structure
from repana.checkpoints.checkpoint import Checkpoint
from repana.corpus.alignment import find_offsets
from repana.corpus.sentence import Sentence
from repana.extraction.tokenization import chat
from repana.modalities.tokens import Encoded, Token

_NO_LIMIT = 1_000_000  # tokenizers without a limit declare a huge one


@dataclass(frozen=True)
class Encoder:
    tokenizer: Any
    limit: int | None
    decoder_start: int

    @classmethod
    def of(cls, checkpoint: Checkpoint, max_length: int | None = None) -> "Encoder":
        limits = (structure.position_limit(checkpoint.model), checkpoint.tokenizer.model_max_length, max_length)
        limit = min((int(limit) for limit in limits if limit and limit < _NO_LIMIT), default=None)
        return cls(checkpoint.tokenizer, limit, structure.decoder_start(checkpoint.model))

    def read(self, sentences: Sequence[Sentence]) -> list[Encoded]:
        if sentences and sentences[0].turns:
            return [self._conversation(sentence) for sentence in sentences]
        return self.sources([sentence.text for sentence in sentences])

    def sources(self, texts: Sequence[str]) -> list[Encoded]:
        return self._encode(texts, "text")

    def targets(self, texts: Sequence[str]) -> list[Encoded]:
        """What a decoder reads in training: its start token, then the target without the closing token."""
        start = Token(self.decoder_start, self.tokenizer.convert_ids_to_tokens(self.decoder_start), 0, 0, True)
        shifted = []
        for tokens, cut, _ in self._encode(texts, "text_target"):
            closed = bool(tokens) and tokens[-1].special
            shifted.append(Encoded([start, *tokens[: len(tokens) - closed]][: self.limit], cut))
        return shifted

    def _conversation(self, sentence: Sentence) -> Encoded:
        """Offsets are into the sentence's own text, which is the same under every template."""
        rendered = chat.render(self.tokenizer, sentence)
        (whole,) = replace(self, limit=None)._encode([rendered.text], "text", add_special_tokens=False)
        tokens = []
        for token in whole.tokens:
            start, end, role = rendered.place(token.start, token.end)
            tokens.append(Token(token.id, token.piece, start, end, token.special or role == chat.TEMPLATE, role))
        # The template, the tokenizer or both may put it first.
        bos = self.tokenizer.bos_token_id
        opening = next((count for count, token in enumerate(tokens) if token.id != bos), 0)
        if opening or self._adds_bos:
            tokens[:opening] = [Token(bos, self.tokenizer.bos_token, 0, 0, True, chat.TEMPLATE)]
        kept = tokens[: self.limit]
        has_content = any(token.role != chat.TEMPLATE for token in kept)
        return Encoded(kept * has_content, len(kept) < len(tokens), rendered.lost)

    @cached_property
    def _adds_bos(self) -> bool:
        return bool(self.tokenizer("a")["input_ids"][:1] == [self.tokenizer.bos_token_id])

    def _encode(self, texts: Sequence[str], side: str, add_special_tokens: bool = True) -> list[Encoded]:
        tokenizer = self.tokenizer
        batch = tokenizer(
            **{side: list(texts)},
            add_special_tokens=add_special_tokens,
            padding=False,
            truncation=False,
            verbose=False,
            return_attention_mask=False,
            return_special_tokens_mask=True,
            return_offsets_mapping=tokenizer.is_fast,
        )
        # The unknown token stands for a piece of the text, so it is not special here.
        specials = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
        encoded = []
        for index, (text, ids, added) in enumerate(
            zip(texts, batch["input_ids"], batch["special_tokens_mask"], strict=True)
        ):
            if tokenizer.is_fast:
                pieces, offsets = batch.tokens(index), batch["offset_mapping"][index]
            else:
                pieces = tokenizer.convert_ids_to_tokens(ids)
                found = iter(
                    find_offsets(text, [piece for piece, extra in zip(pieces, added, strict=True) if not extra])
                )
                offsets = [(0, 0) if extra else next(found) for extra in added]
            tokens = [
                Token(token_id, piece, start, end, bool(extra) or token_id in specials)
                for token_id, piece, (start, end), extra in zip(ids, pieces, offsets, added, strict=True)
            ]
            encoded.append(self._cut(tokens, added))
        return encoded

    def _cut(self, tokens: list[Token], added: Sequence[int]) -> Encoded:
        """Drops the end of the text, and keeps the tokens that the tokenizer put after it."""
        if self.limit is None or len(tokens) <= self.limit:
            return Encoded(tokens, False)
        closing = next((count for count, extra in enumerate(reversed(added)) if not extra), 0)
        return Encoded(tokens[: self.limit - closing] + tokens[len(tokens) - closing :], True)
