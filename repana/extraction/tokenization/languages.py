"""Find the language codes that a translation model knows, and match a user's language against them."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from langcodes import Language

_CODE_TOKEN = re.compile(r"[a-z]{2,3}_[A-Z][A-Za-z]+|__[a-z]{3}(_[A-Z][a-z]+)?__")  # eng_Latn, en_XX, __eng__


def parse_language(code: str) -> Language | None:
    """Return the language of an ISO code or a model's code, or None if it names no language.

    `de`, `deu`, `deu_Latn`, `de_DE`, `__de__` and `>>de<<` are all German. A standard variety counts as its
    macrolanguage, so `arb_Arab` is `ar`.
    """
    try:
        language = Language.get(code.strip("_<>")).prefer_macrolanguage()
    except ValueError:
        return None
    return language if language.language and len(language.language) <= 3 else None


def matching_codes(language: str, codes: Iterable[str]) -> list[str]:
    """Return those of a model's codes that `language` can mean. More than one result means that it is ambiguous.

    >>> matching_codes("de", ["eng_Latn", "deu_Latn"]), matching_codes("zh-TW", ["zho_Hans", "zho_Hant"])
    (['deu_Latn'], ['zho_Hant'])
    >>> matching_codes("zh", ["zho_Hans", "zho_Hant"])
    ['zho_Hans', 'zho_Hant']
    """
    codes = list(codes)
    if exact := [code for code in codes if _spelling(code) == _spelling(language)]:
        return exact
    if (wanted := parse_language(language)) is None:
        return []
    candidates = {
        code: known for code in codes if (known := parse_language(code)) and known.language == wanted.language
    }
    if wanted.script or wanted.territory:
        script = wanted.maximize().script
        candidates = {code: known for code, known in candidates.items() if known.maximize().script == script}
    # Dari (prs_Arab) is Persian with a territory, and must not make `fa` ambiguous.
    same_territory = [code for code, known in candidates.items() if known.territory == wanted.territory]
    return same_territory or list(candidates)


def _spelling(code: str) -> str:
    """Normalize a language code for comparison, ignoring case, separators and surrounding markup."""
    return code.strip("_<>").replace("-", "_").casefold()


def language_code_ids(tokenizer: Any) -> dict[str, int]:
    """Return the token id of each language code, for tokenizers that add a code to every text.

    NLLB, mBART and M2M100 do so. The result is empty for other tokenizers.
    """
    if not hasattr(tokenizer, "set_src_lang_special_tokens"):
        return {}
    listed = dict(getattr(tokenizer, "lang_code_to_id", {}))
    added = {token: id for token, id in tokenizer.get_added_vocab().items() if _CODE_TOKEN.fullmatch(token)}
    return {code: id for code, id in (added | listed).items() if id != tokenizer.unk_token_id}


def target_language_tags(tokenizer: Any) -> list[str]:
    """Return the tags, such as `>>de<<`, that choose the output language of a multi-target Marian model."""
    tags = list(getattr(tokenizer, "supported_language_codes", ()))
    return tags if len(tags) > 1 else []


def translation_prefixes(config: Any) -> dict[tuple[str, str], str]:
    """Return the task prefix of each (source, target) pair of languages in a configuration such as T5's."""
    prefixes = {}
    for task, parameters in (getattr(config, "task_specific_params", None) or {}).items():
        if (pair := re.fullmatch(r"translation_(\w+)_to_(\w+)", task)) and parameters.get("prefix"):
            prefixes[pair[1], pair[2]] = parameters["prefix"]
    return prefixes


@contextmanager
def using_codes(tokenizer: Any, source_code: str | None, target_code: str | None) -> Iterator[None]:
    """Set the tokenizer's language codes inside the block, and restore them afterwards, since it may be the user's."""
    if source_code is None:
        yield
        return
    previous = tokenizer.src_lang, tokenizer.tgt_lang
    try:
        tokenizer.src_lang, tokenizer.tgt_lang = source_code, target_code or source_code
        yield
    finally:
        tokenizer.src_lang, tokenizer.tgt_lang = previous
