"""What a model's tree of modules says about it. All knowledge of how families are built is here."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from repana._utils.errors import RepanaError
from repana.modalities import modality_of
from repana.store.sites import Layer

Blocks = Sequence[nn.Module | str] | nn.Module | str


@dataclass(frozen=True)
class Stack:
    """A run of blocks, and how to read their states. All but the first three fields are learnt by running it."""

    blocks: tuple[nn.Module, ...]
    output: nn.Module | None
    """The module that returns `final`, or None where that is the last block's own output."""
    whole: bool
    """Whether no block was left out. A layer is then what the next block gets, which takes in DeBERTa's convolution."""
    name: str = ""
    depth: int = 0
    """Calls, not modules: ALBERT calls one block many times."""
    width: int = 0
    causal: bool = False
    time_first: frozenset[Layer] = frozenset()
    """The layers whose states are (length, batch, width)."""

    def batch_first(self, layer: Layer, states: Tensor) -> Tensor:
        return states.transpose(0, 1) if layer in self.time_first else states


def find_stacks(model: nn.Module, blocks: Blocks | None = None) -> list[Stack]:
    """The outermost lists of modules that each hold attention, or else the blocks that the user names."""
    if blocks is None:
        found = [tuple(modules) for modules in _block_lists(model)]
        if not found:
            raise RepanaError(
                f"{type(model).__name__}: found no list of blocks with attention. "
                "From Python, name them with blocks=[...]."
            )
        return [Stack(modules, _owner(model, modules[0]), whole=True) for modules in found]
    by_owner: dict[nn.Module | None, list[nn.Module]] = {}
    for block in _named_blocks(model, blocks):
        by_owner.setdefault(_owner(model, block), []).append(block)
    return [Stack(tuple(modules), owner, whole=False) for owner, modules in by_owner.items()]


def config_of(model: nn.Module) -> Any:
    """The Hugging Face configuration, or None for a plain module."""
    from transformers import PreTrainedConfig

    config = getattr(model, "config", None)
    return config if isinstance(config, PreTrainedConfig) else None


def domain_of(model: nn.Module) -> str:
    return modality_of(model).name


def has_decoder_input(model: nn.Module) -> bool:
    config = config_of(model)
    return bool(
        config and config.is_encoder_decoder and any(name.endswith("decoder") for name, _ in model.named_modules())
    )


def position_limit(model: nn.Module) -> int | None:
    """The longest input that the model has positions for, if it says."""
    config = config_of(model)
    limits = [getattr(config, key, None) for key in ("max_position_embeddings", "n_positions", "max_seq_len")]
    for name, module in model.named_modules():
        own_name = name.rpartition(".")[2].lower()
        if isinstance(module, nn.Embedding) and own_name.startswith(("pos", "wpe")):
            # RoBERTa counts positions from just after its padding index.
            limits.append(module.num_embeddings - (0 if module.padding_idx is None else module.padding_idx + 1))
    return min((limit for limit in limits if isinstance(limit, int) and limit > 0), default=None)


def embedding_table(model: nn.Module, stack: Stack) -> Tensor | None:
    """The stack's table of token embeddings."""
    if stack.output is not None and config_of(stack.output) is not None:
        owner: Any = stack.output
        try:
            table = getattr(owner.get_input_embeddings(), "weight", None)
        except NotImplementedError:
            return None
        return table if isinstance(table, Tensor) else None  # a quantised table is packed
    tables = (m for name, m in model.named_modules() if isinstance(m, nn.Embedding) and "pos" not in name.lower())
    return next((table.weight for table in tables), None)


def decoder_start(model: nn.Module) -> int:
    configs = (config_of(model), getattr(model, "generation_config", None))
    keys = ("decoder_start_token_id", "eos_token_id", "pad_token_id")
    return next(
        (value for key in keys for config in configs if isinstance(value := getattr(config, key, None), int)), 0
    )


def is_norm(module: nn.Module) -> bool:
    return "norm" in type(module).__name__.lower()


def _block_lists(module: nn.Module) -> Iterator[nn.ModuleList | nn.Sequential]:
    if isinstance(module, nn.ModuleList | nn.Sequential) and len(module):
        # A Sequential may also hold embeddings and a head, while a hybrid's ModuleList mixes kinds of block.
        holds = any if isinstance(module, nn.ModuleList) else all
        # A list of lists is never called itself, so the search goes on into its parts.
        if holds(map(_holds_attention, module)) and not any(isinstance(part, nn.ModuleList) for part in module):
            yield module
            return
    for child in module.children():
        yield from _block_lists(child)


def _holds_attention(block: nn.Module) -> bool:
    return any("Attention" in type(module).__name__ for module in block.modules() if module is not block)


def _owner(model: nn.Module, block: nn.Module) -> nn.Module | None:
    """The innermost Hugging Face model around a block. It applies the final norm, and has no head."""
    from transformers import PreTrainedModel

    owners = [module for module in model.modules() if isinstance(module, PreTrainedModel) and block in module.modules()]
    owners = list(filter(modality_of(model).returns_final_states, owners))
    return owners[-1] if owners else None


def _named_blocks(model: nn.Module, blocks: Blocks) -> list[nn.Module]:
    found: list[nn.Module] = []
    for block in blocks if isinstance(blocks, Iterable) and not isinstance(blocks, str) else [blocks]:
        module = dict(model.named_modules(remove_duplicate=False)).get(block) if isinstance(block, str) else block
        if not isinstance(module, nn.Module) or module not in model.modules():
            shown = block if isinstance(block, str) else type(block).__name__
            raise RepanaError(f"blocks: {shown!r} is not a module of the model. See model.named_modules() for names.")
        found += module if isinstance(module, nn.ModuleList) else [module]
    if not found:
        raise RepanaError("blocks: the list is empty. Name the model's blocks, or leave the argument out.")
    return found
