"""A PEFT adapter as a checkpoint: its base, with the adapter merged in."""

import json
import re
import warnings
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from repana._utils.errors import RepanaError
from repana._utils.files import existing
from repana.checkpoints.address import Address
from repana.checkpoints.loading import AS_USUAL, SAFE_WEIGHTS, Loaded, Placement, load_model, loading, some_of

CONFIG = "adapter_config.json"
_CLASSES = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
}
_CLASSIFIER = re.compile(r"\.(classifier|score)(\.out_proj)?\.weight$")
_EMBEDDING = re.compile(r"\.(embed_tokens|wte|word_embeddings|embed_in|shared)(\.base_layer)?\.weight$")


def find(address: Address) -> "Adapter | None":
    """None for a checkpoint with weights of its own."""
    with loading(address.name, "weights"):
        path = None if address.file(*SAFE_WEIGHTS) else address.file(CONFIG)
    if path is None:
        return None
    try:
        config = json.loads(path.read_text(encoding="utf-8-sig"))
        if isinstance(config["base_model_name_or_path"], str) and config["base_model_name_or_path"]:
            return Adapter(address, path, config)
    except (ValueError, KeyError, TypeError):
        pass
    raise RepanaError(f"{path}: names no base model. Set base_model_name_or_path to the base's name or folder.")


@dataclass(frozen=True)
class Adapter:
    address: Address
    config_file: Path
    config: dict[str, Any]

    @property
    def base_source(self) -> str:
        """A relative path is looked for from the adapter's folder upwards, and then from here."""
        name, revision = self.config["base_model_name_or_path"], self.config.get("revision")
        above = self.config_file.resolve().parents if existing(self.address.name) else ()
        folders = (existing(place) for place in (*(parent / name for parent in above), name))
        folder = next((one for one in folders if one and (one / "config.json").is_file()), None)
        return str(folder) if folder else f"{name}@{revision}" if revision else name

    @property
    def base(self) -> Address:
        return Address.parse(self.base_source)

    def check(self, allow_pickle: bool) -> None:
        name = self.address.name
        if not find_spec("peft"):
            raise RepanaError(f"{name}: is a PEFT adapter, and peft is not installed. Run: pip install peft")
        if self.config.get("num_virtual_tokens"):
            raise RepanaError(f"{name}: adds virtual tokens, which have no text. Use an adapter that changes weights.")
        if not self.address.file("adapter_model.safetensors", *["adapter_model.bin"] * allow_pickle):
            raise RepanaError(
                f"{name}: found no adapter_model.safetensors. If its weights are a pickle (adapter_model.bin), "
                "pass --allow-pickle to read them with torch's tensors-only loader."
            )
        if find(self.base):
            raise RepanaError(f"{name}: its base is an adapter too. Merge that one and save it first.")

    def load_body(self, trust_remote_code: bool, placement: Placement) -> Loaded:
        """Without the head that it was trained with."""
        whole = self.load(trust_remote_code, placement)
        body: Any = whole.model.base_model
        prefix = "" if body is whole.model else f"{whole.model.base_model_prefix}."
        return Loaded(body, tuple(name.removeprefix(prefix) for name in whole.fresh if name.startswith(prefix)))

    def load(self, trust_remote_code: bool, placement: Placement = AS_USUAL) -> Loaded:
        import peft

        name, revision = self.address.name, self.address.revision

        def load_base(kind: str | None, **changes: Any) -> Loaded:
            return load_model(self.base, kind, trust_remote_code=trust_remote_code, **asdict(placement), **changes)

        with loading(name, "adapter"), warnings.catch_warnings(action="ignore"):
            saved = peft.load_peft_weights(name, device="cpu", revision=revision)
            # The adapter does not record how its base was changed before training, but its tensors show it.
            labels = [{"num_labels": len(tensor)} for key, tensor in saved.items() if _CLASSIFIER.search(key)]
            mapped = (self.config.get("auto_mapping") or {}).get("base_model_class")
            kind = _CLASSES.get(self.config.get("task_type") or "", mapped)
            base = load_base(kind, **(labels[0] if labels else {}))
            model: Any = base.model
            if kind is None and any(key.startswith(f"base_model.model.{model.base_model_prefix}.") for key in saved):
                # It was trained under a head that PEFT has no task for, which is usually the base's own.
                base = load_base((model.config.architectures or [None])[0])
                model = base.model
            for size in {len(tensor) for key, tensor in saved.items() if _EMBEDDING.search(key)}:
                model.resize_token_embeddings(size, mean_resizing=False)
            adapted = peft.PeftModel.from_pretrained(model, name, revision=revision, torch_device="cpu")
            placed = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
            known = {key.replace(".base_layer", "") for key in (*placed, *adapted.state_dict())}
            failed = [key for key in placed if key not in saved]
            failed += [key for key in saved if key.replace(".base_layer", "") not in known]
            if failed:
                raise RepanaError(
                    f"{name}: {some_of(failed)} did not load into {self.base.name}. "
                    f"Check that {CONFIG} names the base and the modules that were trained."
                )
            fresh = tuple(key for key in base.fresh if f"base_model.model.{key}" not in saved)
            return Loaded(adapted.merge_and_unload(), fresh)
