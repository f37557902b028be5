"""Describe a model's architecture from its configuration alone, without loading its weights."""

import json
import re
from dataclasses import dataclass
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from repana._utils.errors import RepanaError, option
from repana.checkpoints import structure
from repana.checkpoints.address import Address
from repana.checkpoints.failures import explaining_failures, quiet_transformers
from repana.checkpoints.loading import SAFE_WEIGHTS
from repana.modalities import modality_of

_QUERY_PROJECTIONS = ("q", "query", "q_proj", "q_lin", "query_proj", "q_b_proj")
_GATE_PROJECTION = re.compile(r"(gate_proj|gate_up_proj|wi_0|weights_in|mlp\.Wi)$")


@dataclass(frozen=True)
class ArchitectureSummary:
    """The sizes of a model, read from a copy on the `meta` device, which takes no memory."""

    address: Address
    model: Any
    config: Any
    stacks: list[structure.Stack]

    @classmethod
    def of(cls, address: Address, trust_remote_code: bool) -> "ArchitectureSummary":
        """Build the weightless copy of the checkpoint at `address`."""
        from transformers import AutoConfig, AutoModel

        with quiet_transformers(), explaining_failures(address.name, "model", address.revision), torch.device("meta"):
            config = AutoConfig.from_pretrained(address.name, **address.location, trust_remote_code=trust_remote_code)
            model = AutoModel.from_config(config, trust_remote_code=trust_remote_code)
            stacks = structure.find_stacks(model)
        if not structure.has_decoder_input(model):  # a vision tower is smaller than the language model beside it
            stacks = [max(stacks, key=lambda stack: _count_parameters(*stack.blocks))]
        config = structure.config_of(stacks[0].output or model)
        if not all(isinstance(getattr(config, key, None), int) for key in ("hidden_size", "num_attention_heads")):
            raise RepanaError(
                f"{address.name}: its config.json gives no single width and number of heads.",
                hint=f"Use {option('params')}.",
            )
        return cls(address, model, config, stacks)

    @property
    def width(self) -> int:
        """The size of the hidden states."""
        return int(self.config.hidden_size)

    @property
    def heads(self) -> int:
        """The number of attention heads in a block."""
        return int(self.config.num_attention_heads)

    @property
    def shares_blocks(self) -> bool:
        """Whether blocks are called more than once, as in ALBERT."""
        return hasattr(self.config, "num_hidden_groups") and len(self.stacks[0].blocks) < self.config.num_hidden_layers

    @property
    def depth(self) -> int:
        """The number of calls to blocks, over all stacks."""
        if self.shares_blocks:
            return int(self.config.num_hidden_layers)
        return sum(len(stack.blocks) for stack in self.stacks)

    @property
    def block_parameters(self) -> int:
        """The number of parameters in the blocks."""
        return _count_parameters(*(block for stack in self.stacks for block in stack.blocks))

    @property
    def attention_size(self) -> int:
        """The total size of all query heads. It comes from the configuration if queries have no matrix of their own."""
        for name, (_, outputs) in self._projections().items():
            if name.rpartition(".")[2] in _QUERY_PROJECTIONS:
                return outputs
        return self.heads * (getattr(self.config, "head_dim", None) or self.width // self.heads)

    @property
    def is_gated(self) -> bool:
        """Whether the MLP has a gate, as in SwiGLU."""
        return any(map(_GATE_PROJECTION.search, self._projections()))

    @property
    def has_experts(self) -> bool:
        """Whether it is a mixture of experts."""
        return any("experts" in name for name, _ in self.model.named_modules())

    @property
    def table(self) -> Tensor | None:
        """The token embeddings, with a shape but no values, or None if the model does not read text."""
        return structure.embedding_table(self.model, self.stacks[0]) if modality_of(self.model).has_words else None

    def embeddings(self) -> Tensor | None:
        """Read the token embeddings and apply any projection to the width, fetching only the files that hold them."""
        table = self.table
        assert table is not None
        weights = (module.weight for module in self.model.modules() if isinstance(module, nn.Linear))
        projection = next((weight for weight in weights if weight.shape == (self.width, table.shape[1])), None)
        with explaining_failures(self.address.name, "weights"):
            vectors = self._read_weight(table)
            if vectors is None or projection is None or table.shape[1] == self.width:
                return vectors
            matrix = self._read_weight(projection)
        return None if matrix is None else vectors.double() @ matrix.double().T

    def _read_weight(self, parameter: Tensor) -> Tensor | None:
        """Return the values of one parameter from the checkpoint's safetensors files, or None if it is not there."""
        parameters = self.model.named_parameters(remove_duplicate=False)
        suffixes = tuple(f".{name}" for name, candidate in parameters if candidate is parameter)
        if (path := self.address.file(*SAFE_WEIGHTS)) and path.suffix == ".json":
            shards = json.loads(path.read_text(encoding="utf-8"))["weight_map"]
            path = self.address.file(*(shard for key, shard in shards.items() if f".{key}".endswith(suffixes)))
        if path is None:
            return None
        with safe_open(path, "pt") as file:
            tensors = (file.get_tensor(key) for key in file.keys() if f".{key}".endswith(suffixes))  # noqa: SIM118
            return next((tensor for tensor in tensors if tensor.shape == parameter.shape), None)

    def _projections(self) -> dict[str, tuple[int, int]]:
        """Return the input and output size of each linear layer in the first block."""
        return {
            name: (layer.nx, layer.nf) if isinstance(layer, Conv1D) else (layer.in_features, layer.out_features)
            for name, layer in self.stacks[0].blocks[0].named_modules()
            if isinstance(layer, Conv1D) or hasattr(layer, "in_features")
        }


def _count_parameters(*modules: nn.Module) -> int:
    """Count the parameters of the modules, with shared ones counted once."""
    return sum(weight.numel() for weight in {weight for module in modules for weight in module.parameters()})
