"""A model's shape, from a copy that is built from its configuration alone and holds no weights."""

import json
import re
from dataclasses import dataclass
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from repana._utils.errors import RepanaError
from repana.checkpoints import structure
from repana.checkpoints.address import Address
from repana.checkpoints.loading import SAFE_WEIGHTS, loading, quiet_transformers
from repana.modalities import modality_of

_QUERIES = ("q", "query", "q_proj", "q_lin", "query_proj", "q_b_proj")


@dataclass(frozen=True)
class Blueprint:
    address: Address
    model: Any
    config: Any
    stacks: list[structure.Stack]

    @classmethod
    def of(cls, address: Address, trust_remote_code: bool) -> "Blueprint":
        from transformers import AutoConfig, AutoModel

        with quiet_transformers(), loading(address.name, "model"), torch.device("meta"):
            config = AutoConfig.from_pretrained(
                address.name, revision=address.revision, trust_remote_code=trust_remote_code
            )
            model = AutoModel.from_config(config, trust_remote_code=trust_remote_code)
            stacks = structure.find_stacks(model)
        if not structure.has_decoder_input(model):  # a vision tower is smaller than the language model beside it
            stacks = [max(stacks, key=lambda stack: _count(*stack.blocks))]
        blueprint = cls(address, model, structure.config_of(stacks[0].output or model), stacks)
        if not all(
            isinstance(getattr(blueprint.config, key, None), int) for key in ("hidden_size", "num_attention_heads")
        ):
            raise RepanaError(f"{address.name}: its config.json gives no one width and number of heads. Use --params.")
        return blueprint

    @property
    def width(self) -> int:
        return int(self.config.hidden_size)

    @property
    def heads(self) -> int:
        return int(self.config.num_attention_heads)

    @property
    def shares_blocks(self) -> bool:
        return hasattr(self.config, "num_hidden_groups") and len(self.stacks[0].blocks) < self.config.num_hidden_layers

    @property
    def depth(self) -> int:
        return int(self.config.num_hidden_layers if self.shares_blocks else sum(len(one.blocks) for one in self.stacks))

    @property
    def block_parameters(self) -> int:
        return _count(*(block for stack in self.stacks for block in stack.blocks))

    @property
    def attention_size(self) -> int:
        """That of all query heads. Where queries, keys and values are one matrix, the configuration tells."""
        for name, (_, outputs) in self._projections().items():
            if name.rpartition(".")[2] in _QUERIES:
                return outputs
        return self.heads * (getattr(self.config, "head_dim", None) or self.width // self.heads)

    @property
    def is_gated(self) -> bool:
        return any(
            re.search(r"(gate_proj|gate_up_proj|wi_0|weights_in|mlp\.Wi)$", name) for name in self._projections()
        )

    @property
    def has_experts(self) -> bool:
        return any("experts" in name for name, _ in self.model.named_modules())

    @property
    def table(self) -> Tensor | None:
        is_text = modality_of(self.model).has_words
        return structure.embedding_table(self.model, self.stacks[0]) if is_text else None

    def embeddings(self) -> Tensor | None:
        """Token embeddings after any projection to the width. Only the files that hold those two are fetched."""
        table = self.table
        assert table is not None
        fits = (one.weight for one in self.model.modules() if isinstance(one, nn.Linear))
        projection = next((one for one in fits if one.shape == (self.width, table.shape[1])), None)
        with loading(self.address.name, "weights"):
            vectors = self._read(table)
            if vectors is None or projection is None or table.shape[1] == self.width:
                return vectors
            weight = self._read(projection)
        return None if weight is None else vectors.double() @ weight.double().T

    def _read(self, wanted: Tensor) -> Tensor | None:
        names = tuple(f".{name}" for name, one in self.model.named_parameters(remove_duplicate=False) if one is wanted)
        if (path := self.address.file(*SAFE_WEIGHTS)) and path.suffix == ".json":
            shards = json.loads(path.read_text(encoding="utf-8"))["weight_map"]
            path = self.address.file(*(shard for key, shard in shards.items() if f".{key}".endswith(names)))
        if path is None:
            return None
        with safe_open(path, "pt") as file:
            found = (file.get_tensor(key) for key in file.keys() if f".{key}".endswith(names))  # noqa: SIM118
            return next((one for one in found if one.shape == wanted.shape), None)

    def _projections(self) -> dict[str, tuple[int, int]]:
        """The inputs and outputs of each linear layer of the first block."""
        return {
            name: (one.nx, one.nf) if isinstance(one, Conv1D) else (one.in_features, one.out_features)
            for name, one in self.stacks[0].blocks[0].named_modules()
            if isinstance(one, Conv1D) or hasattr(one, "in_features")
        }


def _count(*modules: nn.Module) -> int:
    return sum(weight.numel() for weight in {weight for module in modules for weight in module.parameters()})
