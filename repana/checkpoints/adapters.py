"""Load a PEFT adapter as a checkpoint, by merging it into its base model."""

import json
import re
import warnings
from dataclasses import asdict, dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from torch import Tensor

from repana._utils.errors import RepanaError, option
from repana._utils.files import existing
from repana.checkpoints.address import Address
from repana.checkpoints.failures import abbreviate, explaining_failures
from repana.checkpoints.loading import DEFAULT_PLACEMENT, SAFE_WEIGHTS, Loaded, Placement, load_model

CONFIG = "adapter_config.json"
_CLASS_OF_TASK = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
}
_CLASSIFIER = re.compile(r"\.(classifier|score)(\.out_proj)?\.weight$")
_EMBEDDING = re.compile(r"\.(embed_tokens|wte|word_embeddings|embed_in|shared)(\.base_layer)?\.weight$")


def find(address: Address) -> "Adapter | None":
    """Return the adapter at an address, or None if it is an ordinary checkpoint."""
    path = None if address.file(*SAFE_WEIGHTS) else address.file(CONFIG)
    if path is None:
        return None
    try:
        config = json.loads(path.read_text(encoding="utf-8-sig"))
        if isinstance(config["base_model_name_or_path"], str) and config["base_model_name_or_path"]:
            return Adapter(address, path, config)
    except (ValueError, KeyError, TypeError):
        pass
    raise RepanaError(f"{path}: names no base model.", hint="Set base_model_name_or_path to the base's name or folder.")


@dataclass(frozen=True)
class Adapter:
    """A PEFT adapter's files and configuration."""

    address: Address
    config_file: Path
    config: dict[str, Any]

    @property
    def base_source(self) -> str:
        """The base model. A relative path is tried from the adapter's folder upwards, then from the current folder."""
        name, revision = self.config["base_model_name_or_path"], self.config.get("revision")
        parents = self.config_file.resolve().parents if existing(self.address.name) else ()
        for path in (*(parent / name for parent in parents), name):
            if (folder := existing(path)) and (folder / "config.json").is_file():
                return str(folder)
        return f"{name}@{revision}" if revision else name

    @property
    def base(self) -> Address:
        """The address of the base model."""
        return Address.parse(self.base_source)

    def check(self, allow_pickle: bool) -> None:
        """Raise an error if the adapter cannot be loaded or merged."""
        name = self.address.name
        if not find_spec("peft"):
            raise RepanaError(f"{name}: is a PEFT adapter, and peft is not installed.", hint="Run: pip install peft")
        if self.config.get("num_virtual_tokens"):
            raise RepanaError(
                f"{name}: adds virtual tokens, which have no text.", "Use an adapter that changes weights."
            )
        pickles = ["adapter_model.bin"] if allow_pickle else []
        if not self.address.file("adapter_model.safetensors", *pickles, required=True):
            raise RepanaError(
                f"{name}: found no adapter_model.safetensors.",
                hint=f"If its weights are a pickle (adapter_model.bin), pass {option('allow_pickle', True)} to read "
                "them with torch's tensors-only loader.",
            )
        if find(self.base):
            raise RepanaError(f"{name}: its base is an adapter too.", hint="Merge that one and save it first.")

    def load_body(self, trust_remote_code: bool, placement: Placement) -> Loaded:
        """Load the merged model without the head that it was trained with."""
        loaded = self.load(trust_remote_code, placement)
        model: Any = loaded.model
        return loaded.restricted_to(model.base_model)

    def load(self, trust_remote_code: bool, placement: Placement = DEFAULT_PLACEMENT) -> Loaded:
        """Load the base model with its head, and merge the adapter into it."""
        import peft

        name, revision = self.address.name, self.address.revision
        with explaining_failures(name, "adapter", revision), warnings.catch_warnings(action="ignore"):
            saved = peft.load_peft_weights(name, device="cpu", revision=revision)
            base = self._load_base(saved, trust_remote_code, placement)
            adapted = peft.PeftModel.from_pretrained(base.model, name, revision=revision, torch_device="cpu")
            expected = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
            known = {key.replace(".base_layer", "") for key in (*expected, *adapted.state_dict())}
            failed = [key for key in expected if key not in saved]
            failed += [key for key in saved if key.replace(".base_layer", "") not in known]
            if failed:
                raise RepanaError(
                    f"{name}: {abbreviate(failed)} did not load into {self.base.name}.",
                    hint=f"Check that {CONFIG} names the base and the modules that were trained.",
                )
            fresh = tuple(key for key in base.fresh if f"base_model.model.{key}" not in saved)
            return replace(base, model=adapted.merge_and_unload(), fresh=fresh, unexpected=())

    def _load_base(self, saved: dict[str, Tensor], trust_remote_code: bool, placement: Placement) -> Loaded:
        """Load the base as it was in training. Only the adapter's `saved` tensors show its head and vocabulary size."""
        options = {"trust_remote_code": trust_remote_code, **asdict(placement)}
        labels: list[dict[str, Any]] = [
            {"num_labels": len(tensor)} for key, tensor in saved.items() if _CLASSIFIER.search(key)
        ]
        recorded_class = (self.config.get("auto_mapping") or {}).get("base_model_class")
        class_name = _CLASS_OF_TASK.get(self.config.get("task_type") or "", recorded_class)
        base = load_model(self.base, class_name, **options, **(labels[0] if labels else {}))
        model: Any = base.model
        if class_name is None and any(key.startswith(f"base_model.model.{model.base_model_prefix}.") for key in saved):
            # It was trained under a head for which PEFT has no task, usually the base's own.
            base = load_model(self.base, (model.config.architectures or [None])[0], **options)
            model = base.model
        for size in {len(tensor) for key, tensor in saved.items() if _EMBEDDING.search(key)}:
            model.resize_token_embeddings(size, mean_resizing=False)
        return base
