"""Tokenize sentences as a model expects them, keeping each token's offsets in the user's text."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

from repana._utils.errors import RepanaError, option
from repana.checkpoints import structure
from repana.checkpoints.checkpoint import Checkpoint
from repana.corpus.alignment import find_offsets
from repana.corpus.sentence import Sentence
from repana.extraction.tokenization import chat
from repana.extraction.tokenization.conditioning import Conditioning
from repana.extraction.tokenization.languages import using_codes
from repana.modalities.tokens import Encoded, Token

_NO_LIMIT = 1_000_000  # tokenizers without a limit declare a huge one
_MIN_KEPT_CHARACTERS = 100_000
_MAX_CHARACTERS_PER_TOKEN = 100
_START_WITH_LAST_LABEL = ("mbart", "plbart")


@dataclass(frozen=True)
class Encoder:
    """A tokenizer with a model's length limit, language codes and prefix."""

    tokenizer: Any
    limit: int | None
    """The most tokens in one input, special tokens and prefix included."""
    decoder_start: int | None
    """The decoder's first token. None means the last token of the labels, which for mBART-25 is the language code."""
    conditioning: Conditioning = field(default_factory=Conditioning)
    truncates_left: bool = False
    """Whether a long text loses its start, and not its end."""

    @classmethod
    def of(
        cls, checkpoint: Checkpoint, max_length: int | None = None, conditioning: Conditioning | None = None
    ) -> "Encoder":
        """Build the encoder for a checkpoint.

        Without `conditioning` it is the plain tokenizer. With it, a sentence-transformers model also truncates as
        its `encode()` does, and `max_length` replaces that limit.
        """
        tokenizer, config = checkpoint.tokenizer, structure.config_of(checkpoint.model)
        tokenizer_limit, truncates_left = tokenizer.model_max_length, False
        if conditioning is not None and checkpoint.embedder:
            tokenizer_limit = max_length or checkpoint.embedder.settings.max_length or tokenizer_limit
            truncates_left = tokenizer.truncation_side == "left"
        limits = (structure.position_limit(checkpoint.model), tokenizer_limit, max_length)
        limit = min((int(limit) for limit in limits if limit and limit < _NO_LIMIT), default=None)
        rotates_labels = getattr(config, "model_type", None) in _START_WITH_LAST_LABEL
        start = None if rotates_labels else structure.decoder_start(checkpoint.model)
        encoder = cls(tokenizer, limit, start, conditioning or Conditioning(), truncates_left)
        if encoder.conditioning.prefix and limit and not any(t.end for t in encoder.sources(["a"])[0].tokens):
            raise RepanaError(
                f"{checkpoint.name}: the prefix leaves no room for text within the limit of {limit} tokens.",
                f"Shorten {option('prefix')}, or raise {option('max_length')}.",
            )
        return encoder

    def reversed(self) -> "Encoder":
        """Return the encoder that reads targets as sources, each with the code of its own language."""
        return replace(self, conditioning=self.conditioning.reversed())

    def read(self, sentences: Sequence[Sentence]) -> list[Encoded]:
        """Tokenize sentences or conversations for the model's first stack."""
        if sentences and sentences[0].turns:
            return [self._encode_conversation(sentence) for sentence in sentences]
        if sentences and sentences[0].margins:
            return [self._encode_window(sentence) for sentence in sentences]
        return self.sources([sentence.text for sentence in sentences])

    def bare_tokens(self, text: str) -> list[Token]:
        """Tokenize a text without a length limit, and without adding anything."""
        return self._tokenize([text], "text", add_special_tokens=False)[0][0]

    @cached_property
    def frame(self) -> tuple[list[Token], list[Token]]:
        """The tokens that come before and after every text, such as BOS, a prefix and [SEP]."""
        tokens = self.sources(["a"])[0].tokens
        opening = list(takewhile(lambda token: not token.end, tokens))
        return opening, [token for token in tokens[len(opening) :] if not token.end]

    def sources(self, texts: Sequence[str]) -> list[Encoded]:
        """Tokenize texts with their prefix and language code. Those tokens are special, and have no offsets."""
        prefix, suffix = self.conditioning.prefix, self.conditioning.template_suffix
        heads = [self._shortened(text) for text in texts]
        tokenized = self._tokenize([f"{prefix}{head}{suffix or ''}" for head in heads], "text", suffix is None)
        encoded = []
        for text, head, (tokens, added) in zip(texts, heads, tokenized, strict=True):
            if prefix or suffix:
                tokens = [_relative_to_text(token, prefix, head) for token in tokens]
            if suffix:
                added = [token.special and not token.end for token in tokens]
            kept, cut, _ = self._truncate(tokens, added)
            encoded.append(Encoded(kept, cut or len(head) < len(text)))
        return encoded

    def targets(self, texts: Sequence[str]) -> list[Encoded]:
        """Return what the decoder reads in training: a start token, then the labels without their closing token."""
        shifted = []
        for labels, added in self._tokenize(texts, "text_target"):
            tokens, cut, _ = self._truncate(labels, added)
            closing = tokens.pop() if tokens and tokens[-1].special else None
            start = self.decoder_start
            if start is None:
                start = closing.id if closing else self.tokenizer.eos_token_id
            start_token = Token(start, self.tokenizer.convert_ids_to_tokens(start), 0, 0, True)
            shifted.append(Encoded([start_token, *tokens][: self.limit], cut))
        return shifted

    def opening_ids(self, for_decoder: bool = False) -> list[int]:
        """Return the ids of the tokens that come before every text, such as BOS and a prefix."""
        opening = (
            takewhile(lambda token: not token.end, self.targets(["a"])[0].tokens) if for_decoder else self.frame[0]
        )
        return [token.id for token in opening]

    def count_prompt_tokens(self) -> int:
        """Return how many leading tokens sentence-transformers takes to be the prompt, [CLS] included."""
        if not self.conditioning.prefix or self.conditioning.template_suffix is not None:
            return 0
        ids = self.tokenizer(self.conditioning.prefix)["input_ids"]
        return len(ids) - 1 if ids and ids[-1] in self.tokenizer.all_special_ids else len(ids)

    def _shortened(self, text: str) -> str:
        """Drop what lies far beyond the length limit, so that tokenizing a huge text takes bounded memory."""
        if self.limit is None or self.truncates_left:
            return text
        return text[: max(_MIN_KEPT_CHARACTERS, _MAX_CHARACTERS_PER_TOKEN * self.limit)]

    def _encode_window(self, window: Sentence) -> Encoded:
        """Tokenize a window together with its margins, and keep the tokens that start in it and the added ones."""
        before, after = window.margins or ("", "")
        size, (opening, closing) = len(window.text), self.frame
        tokens = [
            token._replace(start=token.start - len(before), end=min(size, token.end - len(before)))
            for token in self.bare_tokens(before + window.text + after)
            if 0 <= token.start - len(before) < size
        ]
        is_added = [True] * len(opening) + [False] * len(tokens) + [True] * len(closing)
        return self._truncate([*opening, *tokens, *closing], is_added)

    def _encode_conversation(self, sentence: Sentence) -> Encoded:
        """Tokenize a conversation. Offsets refer to the sentence's text, which is the same under every template."""
        rendered = chat.render(self.tokenizer, sentence)
        ((rendered_tokens, _),) = self._tokenize([rendered.text], "text", add_special_tokens=False)
        tokens = []
        for token in rendered_tokens:
            start, end, role = rendered.locate(token.start, token.end)
            tokens.append(Token(token.id, token.piece, start, end, token.special or role == chat.TEMPLATE, role))
        # The template, the tokenizer or both may add a BOS token. The model expects exactly one.
        bos = self.tokenizer.bos_token_id
        leading_bos = next((count for count, token in enumerate(tokens) if token.id != bos), 0)
        if leading_bos or self._adds_bos:
            tokens[:leading_bos] = [Token(bos, self.tokenizer.bos_token, 0, 0, True, chat.TEMPLATE)]
        kept = tokens[: self.limit]
        has_content = any(token.role != chat.TEMPLATE for token in kept)
        return Encoded(kept if has_content else [], len(kept) < len(tokens), rendered.lost)

    @cached_property
    def _adds_bos(self) -> bool:
        """Whether the tokenizer starts every text with its BOS token."""
        return bool(self.tokenizer("a")["input_ids"][:1] == [self.tokenizer.bos_token_id])

    def _tokenize(
        self, texts: Sequence[str], side: str, add_special_tokens: bool = True
    ) -> list[tuple[list[Token], Sequence[int]]]:
        """Return each text's tokens, uncut, and which of them the tokenizer added. `side` is text or text_target."""
        tokenizer = self.tokenizer
        with using_codes(tokenizer, self.conditioning.source_code, self.conditioning.target_code):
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
        results = []
        for index, (text, ids, added) in enumerate(
            zip(texts, batch["input_ids"], batch["special_tokens_mask"], strict=True)
        ):
            if tokenizer.is_fast:
                pieces, offsets = batch.tokens(index), batch["offset_mapping"][index]
            else:
                pieces = self._pieces(ids, side)
                spans = iter(find_offsets(text, [p for p, is_added in zip(pieces, added, strict=True) if not is_added]))
                offsets = [(0, 0) if is_added else next(spans) for is_added in added]
            tokens = [
                Token(token_id, piece, start, end, bool(is_added) or token_id in specials)
                for token_id, piece, (start, end), is_added in zip(ids, pieces, offsets, added, strict=True)
            ]
            results.append((tokens, added))
        return results

    def _pieces(self, ids: Sequence[int], side: str) -> list[str]:
        """Return the pieces of token ids. A Marian tokenizer with two vocabularies would read all ids as targets."""
        if side == "text" and getattr(self.tokenizer, "separate_vocabs", False):
            return [self._source_pieces[token_id] for token_id in ids]
        return list(self.tokenizer.convert_ids_to_tokens(ids))

    @cached_property
    def _source_pieces(self) -> dict[int, str]:
        """The source vocabulary, as a mapping from token id to token."""
        return {token_id: piece for piece, token_id in self.tokenizer.get_vocab().items()}

    def _truncate(self, tokens: list[Token], added: Sequence[int]) -> Encoded:
        """Drop one end of the text to fit the limit, but keep the tokens that were added around the text."""
        if self.limit is None or len(tokens) <= self.limit:
            return Encoded(tokens, False)
        if self.truncates_left:
            opening = next((count for count, is_added in enumerate(added) if not is_added), 0)
            return Encoded(tokens[:opening] + tokens[len(tokens) - self.limit + opening :], True)
        closing = next((count for count, is_added in enumerate(reversed(added)) if not is_added), 0)
        return Encoded(tokens[: max(0, self.limit - closing)] + tokens[len(tokens) - closing :], True)


def _relative_to_text(token: Token, prefix: str, text: str) -> Token:
    """Make a token's offsets refer to `text`, which follows `prefix`. A token outside the text becomes special."""
    start, end = token.start - len(prefix), token.end - len(prefix)
    if token.piece == "▁" and end == 0 and prefix.endswith(" "):  # it opens the first word, as it does without a prefix
        end = 1
    if end <= 0 or start >= len(text):
        return token._replace(start=0, end=0, special=True)
    return token._replace(start=max(0, start), end=min(end, len(text)))
