"""Decide which language codes, task prefix or prompt a model gets with each text."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from repana._utils.errors import RepanaError, option
from repana.checkpoints.checkpoint import Checkpoint
from repana.checkpoints.embedder_settings import EmbedderSettings
from repana.checkpoints.structure import config_of, has_decoder_input
from repana.corpus.sentence import Corpus
from repana.extraction.tokenization import chat, languages
from repana.extraction.tokenization.languages import matching_codes

_SOURCE, _TARGET = "source_lang", "target_lang"


@dataclass(frozen=True)
class Conditioning:
    """What a model is given besides the user's text. By default that is nothing."""

    prefix: str = ""
    source_code: str | None = None
    target_code: str | None = None
    reverse_prefix: str | None = None
    """The prefix for a target that is read by the encoder, if it differs from `prefix`."""
    template_suffix: str | None = None
    """Set if each text is a chat message. The template's text is then `prefix` and this, special tokens included."""
    notes: tuple[str, ...] = ()

    @property
    def identity(self) -> dict[str, str]:
        """The settings that apply, for a store's identity. It is empty if the text reaches the model unchanged."""
        names = ("prefix", "source_code", "target_code", "reverse_prefix", "template_suffix")
        return {name: value for name in names if (value := getattr(self, name))}

    def reversed(self) -> "Conditioning":
        """Return the conditioning for running the targets through the encoder, as `retrieval` does."""
        prefix = self.prefix if self.reverse_prefix is None else self.reverse_prefix
        return Conditioning(prefix, self.target_code or self.source_code, template_suffix=self.template_suffix)


def choose_conditioning(
    checkpoint: Checkpoint,
    corpus: Corpus,
    source_lang: str | None = None,
    target_lang: str | None = None,
    prefix: str | None = None,
    translating: bool = False,
) -> Conditioning:
    """Choose the language codes and the prefix for a model and a corpus, with notes that say what was chosen.

    A language comes from the user, else from the catalogue, else from what was saved with the model. `prefix` replaces
    a task prefix or a default prompt. With `translating`, a target language that the model needs is an error if it is
    unknown; otherwise that is only a note.
    """
    if corpus.chat:
        if prefix:
            raise RepanaError(
                f"{option('prefix')}: {corpus.name} holds conversations.", "Put the text in a system message instead."
            )
        return Conditioning()
    request = _Request(checkpoint, corpus, {_SOURCE: source_lang, _TARGET: target_lang}, prefix, translating)
    if codes := languages.language_code_ids(checkpoint.tokenizer):
        chosen = _with_language_codes(request, codes)
    elif checkpoint.embedder and not translating:
        chosen = _with_prompt(request, checkpoint.embedder.settings)
    elif tags := languages.target_language_tags(checkpoint.tokenizer):
        chosen = _with_target_tag(request, tags)
    elif has_decoder_input(checkpoint.model) and (tasks := languages.translation_prefixes(config_of(checkpoint.model))):
        chosen = _with_task_prefix(request, tasks)
    else:
        chosen = Conditioning(prefix or "", notes=_unused_language_notes(request))
    if chosen.prefix:
        chosen = replace(chosen, notes=(f"Every input starts with the prefix {chosen.prefix!r}.", *chosen.notes))
    return chosen


@dataclass(frozen=True)
class _Request:
    """The arguments of `choose_conditioning`. A side is "source_lang" or "target_lang"."""

    checkpoint: Checkpoint
    corpus: Corpus
    given: dict[str, str | None]
    prefix: str | None
    translating: bool

    @property
    def has_target_side(self) -> bool:
        """Whether there is target text, either from the corpus or to be generated."""
        return self.translating or self.corpus.parallel

    def language(self, side: str) -> str | None:
        """Return the language that the user gave for one side, or else that of the catalogue."""
        return self.given[side] or dict(zip((_SOURCE, _TARGET), self.corpus.languages, strict=False)).get(side)

    def code(self, side: str, codes: Iterable[str]) -> str | None:
        """Return the model's code for one side, or None if there is none. A wrong choice by the user is an error."""
        codes, language = list(codes), self.language(side)
        matches = matching_codes(language, codes) if language else []
        if len(matches) == 1:
            return matches[0]
        if not self.given[side]:
            return None
        if matches:
            problem, hint = "has several codes for this language", f"Choose from: {_listed(matches)}."
        else:
            problem, hint = "has no code for this language", f"Give an ISO code, or one of its own: {_listed(codes)}."
        raise RepanaError(f"{option(side, language)}: {self.checkpoint.name} {problem}.", hint)

    def missing_target_error(self, codes: Iterable[str]) -> RepanaError:
        """Build the error for a multilingual model that is not told which language to write."""
        return RepanaError(
            f"{self.checkpoint.name}: translates into several languages, and the target language is unknown.",
            f"Give {option(_TARGET)}, as an ISO code or one of its own: {_listed(list(codes))}.",
        )


def _with_language_codes(request: _Request, codes: dict[str, int]) -> Conditioning:
    """Choose a code for each side, for NLLB, mBART and M2M100."""
    source, target, assumed = request.code(_SOURCE, codes), request.code(_TARGET, codes), []
    if source is None:
        source = request.checkpoint.tokenizer.src_lang
        assumed.append(f"The source language is unknown, so {source} is assumed. Set it with {option(_SOURCE)}.")
    if not request.has_target_side:
        return Conditioning(request.prefix or "", source, notes=(f"Language code: {source}.", *assumed))
    if target is None:
        target = _saved_target_code(request.checkpoint, codes)
        if target is None and request.translating:
            raise request.missing_target_error(codes)
        target = target or source
        assumed.append(f"The target language is unknown, so {target} is assumed. Set it with {option(_TARGET)}.")
    used = f"Language codes: {source} for the source, {target} for the target."
    return Conditioning(request.prefix or "", source, target, notes=(used, *assumed))


def _saved_target_code(checkpoint: Checkpoint, codes: dict[str, int]) -> str | None:
    """Return the target language that was saved with a fine-tuned model or its tokenizer, if there is one."""
    code_of = {id: code for code, id in codes.items()}
    for config in (getattr(checkpoint.model, "generation_config", None), config_of(checkpoint.model)):
        for key in ("forced_bos_token_id", "decoder_start_token_id"):
            if isinstance(id := getattr(config, key, None), int) and id in code_of:
                return code_of[id]
    return checkpoint.tokenizer.tgt_lang if checkpoint.tokenizer.tgt_lang in codes else None


def _with_target_tag(request: _Request, tags: list[str]) -> Conditioning:
    """Start each source with a tag such as `>>de<<`, for a multi-target Marian model."""
    prefix = request.prefix or ""
    if prefix.startswith(tuple(tags)):
        return Conditioning(prefix)
    tagged = sum(sentence.text.startswith(tuple(tags)) for sentence in request.corpus.read())
    if tagged:
        note = f"{tagged:,} of {request.corpus.size:,} sentences start with a language tag, so no tag is added."
        return Conditioning(prefix, notes=(note,))
    if (tag := request.code(_TARGET, tags)) is None:
        if request.translating:
            raise request.missing_target_error(tags)
        note = (
            f"The model expects a target-language tag such as {tags[0]}, and the target language is unknown, "
            f"so no tag is added. Set it with {option(_TARGET)}."
        )
        return Conditioning(prefix, notes=(note,))
    back = matching_codes(request.language(_SOURCE) or "", tags)
    return Conditioning(f"{tag} {prefix}", reverse_prefix=f"{back[0]} {prefix}" if len(back) == 1 else None)


def _with_task_prefix(request: _Request, tasks: dict[tuple[str, str], str]) -> Conditioning:
    """Choose among the translation prefixes in a configuration such as T5's."""
    if request.prefix is not None or not (request.has_target_side or any(request.given.values())):
        return Conditioning(request.prefix or "")
    wanted = request.language(_SOURCE), request.language(_TARGET)
    pairs = [pair for pair in tasks if all(map(_may_be, wanted, pair))]
    choices = ", ".join(f"{source} to {target}" for source, target in tasks)
    if not pairs:
        direction = " ".join(f"{word} {code}" for word, code in zip(("from", "to"), wanted, strict=True) if code)
        problem = f"configuration has no prefix for translating {direction}, only for {choices}"
        hint = f"Choose one of those, or write a prefix with {option('prefix')}."
        if request.translating:
            raise RepanaError(f"{request.checkpoint.name}: its {problem}.", hint)
        return Conditioning(notes=(f"No prefix is added: the model's {problem}. {hint}",))
    source, target = pairs[0]
    notes = []
    if len(pairs) > 1:
        notes.append(
            f"The languages are not both known, so {source} to {target} is assumed, the first of the model's tasks "
            f"({choices}). Set them with {option(_SOURCE)} and {option(_TARGET)}, or give {option('prefix')}."
        )
    return Conditioning(tasks[source, target], reverse_prefix=tasks.get((target, source)), notes=tuple(notes))


def _with_prompt(request: _Request, settings: EmbedderSettings) -> Conditioning:
    """Use the prompt and the chat template that `encode()` of sentence-transformers would."""
    prompt = settings.default_prompt if request.prefix is None else request.prefix
    notes = _unused_language_notes(request)
    if settings.prompts and request.prefix is None and not prompt:
        prompts = ", ".join(f"{text!r} ({name})" for name, text in settings.prompts.items())
        notes += (f"The model has no default prompt, so none is added. {option('prefix')} can give one of: {prompts}.",)
    if settings.chat_options is None:
        return Conditioning(prompt, notes=notes)
    before, after = chat.text_around_message(request.checkpoint.tokenizer, prompt, **settings.chat_options)
    return Conditioning(before, template_suffix=after, notes=notes)


def _unused_language_notes(request: _Request) -> tuple[str, ...]:
    """Describe how the languages relate to a model that takes no codes, such as a Marian model for one pair."""
    pair: list[Any] = [getattr(request.checkpoint.tokenizer, side, None) for side in (_SOURCE, _TARGET)]
    if not all(isinstance(code, str) for code in pair):
        return ("The model takes no language codes, so none are added.",) if any(request.given.values()) else ()
    note = f"The model translates {pair[0]} to {pair[1]}, and takes no language codes."
    for side, name, code in zip((_SOURCE, _TARGET), ("source", "target"), pair, strict=True):
        # Marian also names groups of languages, such as ROMANCE or gem, which cannot be checked.
        is_one_language = (parsed := languages.parse_language(code)) and len(parsed.language or "") == 2
        if is_one_language and not _may_be(request.language(side), code):
            note += f" But the {name} language here is {request.language(side)}."
    return (note,)


def _may_be(language: str | None, code: str) -> bool:
    """Return whether a language is unknown or is the one that `code` names."""
    return language is None or bool(matching_codes(language, [code]))


def _listed(codes: Sequence[str], most: int = 6) -> str:
    """Join up to `most` language codes for a message, and count the rest."""
    return ", ".join(codes[:most]) + (f" and {len(codes) - most} more" if len(codes) > most else "")
