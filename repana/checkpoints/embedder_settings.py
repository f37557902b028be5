"""Read the list of modules and the settings of a sentence-transformers checkpoint. Only JSON files are opened."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from repana._utils.errors import RepanaError
from repana.checkpoints.address import Address
from repana.checkpoints.failures import explaining_failures

PART = "sentence-transformers files"
"""What error messages call these files."""
_FAMILIES_WITH_OWN_FILE = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
_TRANSFORMER_FILES = tuple(f"sentence_{family}_config.json" for family in _FAMILIES_WITH_OWN_FILE)
_TOKENIZER_KEYS = ("add_bos_token", "add_eos_token", "add_prefix_space", "do_lower_case", "truncation_side")
_WITHOUT_EFFECT = ("model_max_length", "max_length", "padding", "padding_side", "truncation", "trust_remote_code")


class ModuleEntry(NamedTuple):
    """One step of a sentence-transformers model."""

    class_path: str
    folder: str

    @property
    def name(self) -> str:
        """The name of the class, such as Pooling."""
        return self.class_path.rpartition(".")[2]

    @property
    def is_custom(self) -> bool:
        """Whether the class is no part of sentence-transformers, so that loading it runs the checkpoint's code."""
        return not self.class_path.startswith("sentence_transformers.")


@dataclass(frozen=True)
class EmbedderSettings:
    """How `encode()` of sentence-transformers prepares a text and finishes its embedding."""

    prompts: Mapping[str, str] = field(default_factory=dict)
    default_prompt: str = ""
    max_length: int | None = None
    lower_case: bool = False
    dimensions: int | None = None
    """How many leading dimensions of the embedding are kept, or None for all."""
    chat_options: Mapping[str, Any] | None = None
    """The arguments of `chat.text_around_message`, if each text is wrapped in the chat template."""
    output: Any = "last_hidden_state"
    """Which of the Transformer's outputs the next module reads."""
    tokenizer_options: Mapping[str, Any] = field(default_factory=dict)
    config_changes: Mapping[str, Any] = field(default_factory=dict)
    ignored: tuple[str, ...] = ()
    """Loading arguments that are not passed on, since an arbitrary one can make transformers fetch and run code."""

    @classmethod
    def of(cls, overall: Mapping[str, Any], first: Mapping[str, Any], config: Mapping[str, Any]) -> "EmbedderSettings":
        """Combine the settings of the whole model, those of its first module, and the Transformer's `config.json`."""

        def arguments(old_name: str, new_name: str) -> dict[str, Any]:
            return dict(first.get(old_name) or first.get(new_name) or {})

        tokenizer = arguments("tokenizer_args", "processor_kwargs")
        changes = arguments("config_args", "config_kwargs")
        processing = first.get("processing_kwargs") or {}
        per_call = {**processing.get("text", {}), **processing.get("common", {})}
        modalities = first.get("modality_config") or {}
        text_route = modalities.get("message") or modalities.get("text") or {}
        prompts = {name: str(text) for name, text in (overall.get("prompts") or {}).items() if text}
        limit = per_call.get("max_length") or tokenizer.get("model_max_length") or first.get("max_seq_length")
        tokenizer_options = {key: value for key, value in tokenizer.items() if key in _TOKENIZER_KEYS}
        config_changes = {
            key: value
            for key, value in changes.items()
            if key in (*config, "is_causal", "output_hidden_states") and isinstance(value, bool | int | float)
        }
        given = {*tokenizer, *changes, *per_call, *arguments("model_args", "model_kwargs")}
        chat_options = {**processing.get("chat_template", {}), "format": text_route.get("format", "flat")}
        return cls(
            prompts=prompts,
            default_prompt=prompts.get(overall.get("default_prompt_name"), ""),
            max_length=int(limit) if limit else None,
            lower_case=bool(first.get("do_lower_case")),
            dimensions=int(overall["truncate_dim"]) if overall.get("truncate_dim") else None,
            chat_options=chat_options if "message" in modalities else None,
            output=text_route.get("method_output_name", cls.output),
            tokenizer_options=tokenizer_options,
            config_changes=config_changes,
            ignored=tuple(sorted(given - {*tokenizer_options, *config_changes, *_WITHOUT_EFFECT})),
        )


def list_modules(address: Address) -> list[ModuleEntry]:
    """Return the modules that `encode()` runs on a text, in order. The list is empty for other checkpoints."""
    with explaining_failures(address.name, PART, address.revision):
        listed = _read_json(address, "", "modules.json")
        entries = [_entry(module["type"], module["path"]) for module in listed]
        return [step for entry in entries for step in _without_router(address, entry)]


def locate_transformer(address: Address) -> Address:
    """Return the address of a checkpoint's Transformer, which sentence-transformers may keep in a subfolder."""
    modules = list_modules(address)
    return replace(address, subfolder=modules[0].folder) if modules else address


def read_settings(address: Address, first: ModuleEntry) -> EmbedderSettings | None:
    """Return a checkpoint's settings, or None if it is a cross-encoder or another model without sentence embeddings."""
    with explaining_failures(address.name, PART, address.revision):
        overall = _read_json(address, "", "config_sentence_transformers.json")
        if overall.get("model_type", "SentenceTransformer") != "SentenceTransformer":
            return None
        of_first = _read_json(address, first.folder, *_TRANSFORMER_FILES)
        return EmbedderSettings.of(overall, of_first, _read_json(address, first.folder, "config.json"))


def _without_router(address: Address, entry: ModuleEntry) -> list[ModuleEntry]:
    """Replace a router with the modules of the route that a text takes when no task is named."""
    if entry.is_custom or entry.name not in ("Router", "Asym"):
        return [entry]
    config = _read_json(address, entry.folder, "router_config.json", "config.json")
    routes, parameters = config["structure"], config["parameters"]
    mapped = parameters.get("route_mappings") or {}
    choices = (mapped.get("(None, 'text')"), mapped.get("(None, None)"), "text", parameters.get("default_route"))
    route = next(name for name in (*choices, *routes) if name in routes)
    return [_entry(config["types"][name], str(PurePosixPath(entry.folder, name))) for name in routes[route]]


def _entry(class_path: str, folder: str) -> ModuleEntry:
    """Build an entry, and refuse a folder outside the checkpoint."""
    if folder.startswith(("/", "\\")) or ".." in folder or ":" in folder:
        raise RepanaError(f"modules.json names the folder {folder}, outside the checkpoint.", "Correct that path.")
    return ModuleEntry(str(class_path), folder)


def _read_json(address: Address, folder: str, *names: str) -> Any:
    """Return the content of the first of the named files that a folder of the checkpoint has, or an empty dict."""
    path = replace(address, subfolder=folder).file(*names)
    try:
        return json.loads(path.read_bytes()) if path else {}
    except ValueError as error:
        raise RepanaError(f"{path}: not valid JSON ({error}).", "Correct the file, or download it again.") from None
