"""Decide which classes of transformers can load a checkpoint, and whether it needs custom code."""

from typing import Any

from repana._utils.errors import RepanaError, option
from repana.checkpoints.failures import needs_remote_code

AS_SAVED = "as saved"
"""In place of a class's name: the class that the checkpoint's `config.json` names."""
_GENERATIVE = ("AutoModelForCausalLM", "AutoModelForSeq2SeqLM")


class UnsupportedClass(RepanaError):
    """Raised when transformers has no class of the requested kind for a type of model."""


def candidate_classes(config: Any, class_name: str | None, trust_remote_code: bool) -> list[Any]:
    """Return the classes with which to try loading a checkpoint, in order of preference.

    Args:
        config: The checkpoint's configuration.
        class_name: A class of transformers, `AS_SAVED`, or None if no head is needed.
        trust_remote_code: Whether the classes in the configuration's `auto_map` may be used.
    """
    import transformers

    custom = list(_custom_models(config)) if trust_remote_code else []
    saved = _stock_class((config.architectures or [""])[0])
    if class_name is None and custom:
        # If `auto_map` lists only a class with a head, AutoModel would silently build the stock model.
        candidates = [_stock_class(name) for name in sorted(custom, key=lambda name: name != "AutoModel")]
    elif class_name is None and not (saved and saved.__name__.endswith("EncoderModel")):
        candidates = [transformers.AutoModel, saved]
    elif class_name in (None, AS_SAVED):  # AutoModel would add a decoder to a lone encoder such as sentence-T5
        candidates = [saved or transformers.AutoModel]
    else:
        candidates = [_stock_class(str(class_name)) or transformers.AutoModel]
        if class_name in _GENERATIVE:
            candidates += [saved if saved and saved.can_generate() else transformers.AutoModelForImageTextToText]
    return [
        candidate
        for candidate in dict.fromkeys(candidates)
        if candidate is not None and (candidate.__name__ in custom or _accepts(candidate, config))
    ]


def check_remote_code(name: str, config: Any) -> tuple[str, ...]:
    """Refuse a checkpoint whose own model class would be replaced by a stock one.

    Many checkpoints still ship code for a class that transformers has since adopted under the same name. Those load
    with the stock class.

    Returns:
        A note for the user if the checkpoint has code that will not run.
    """
    if "/" in str(getattr(config, "_attn_implementation", "")):
        raise needs_remote_code(name, "an attention kernel from the hub")
    for auto_class, reference in _custom_models(config).items():
        custom_class = reference.rpartition(".")[2]
        is_this_model = auto_class == "AutoModel" or custom_class in (config.architectures or [custom_class])
        if is_this_model and _stock_class(custom_class) is None:
            raise needs_remote_code(name, f"config.json names the class {reference}")
    return (_stock_code_note(f"{config.model_type} model"),) if getattr(config, "auto_map", None) else ()


def note_on_tokenizer_code(tokenizer: Any) -> tuple[str, ...]:
    """Return a note if a tokenizer that was loaded without remote code names a custom class."""
    has_code = getattr(tokenizer, "init_kwargs", {}).get("auto_map")
    return (_stock_code_note(type(tokenizer).__name__),) if has_code else ()


def _stock_code_note(substitute: str) -> str:
    """Return the note that a built-in class of transformers was used instead of the checkpoint's custom code."""
    return (
        f"The checkpoint ships custom code, which was not run: transformers' {substitute} was used instead. "
        f"If the two differ and you trust the code, {option('trust_remote_code', True)} is needed."
    )


def _custom_models(config: Any) -> dict[str, str]:
    """Return the entries of `auto_map` that name models, such as {"AutoModel": "modeling.MyModel"}."""
    auto_map = getattr(config, "auto_map", None) or {}
    return {name: str(reference) for name, reference in auto_map.items() if name.startswith("AutoModel")}


def _stock_class(name: str) -> Any:
    """Return the model class or auto class of transformers with this name, or None."""
    import transformers

    candidate = getattr(transformers, name, None) if name else None
    is_model = isinstance(candidate, type) and issubclass(candidate, transformers.PreTrainedModel)
    return candidate if is_model or name.startswith("AutoModel") else None


def _accepts(model_class: Any, config: Any) -> bool:
    """Return whether an auto class has a model for this configuration. Any other class is worth trying."""
    return not hasattr(model_class, "_model_mapping") or type(config) in model_class._model_mapping
