"""Read a model's structure from its tree of modules. All assumptions about how families are built are here."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn

from repana._utils.errors import RepanaError
from repana.modalities import modality_of
from repana.store.sites import Layer

Blocks = Sequence[nn.Module | str] | nn.Module | str
"""How a user names blocks: as modules or their names, singly or in a list."""

_LENGTH_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len")


@dataclass(frozen=True)
class Stack:
    """A sequence of blocks, and how to read their states. Trial passes fill in all but the first three fields."""

    blocks: tuple[nn.Module, ...]
    output: nn.Module | None
    """The module that returns `final`, or None if that is the last block's own output."""
    whole: bool
    """Whether no block was left out. If so, a layer is read at the next block's input, after any code between the two,
    such as DeBERTa's convolution."""
    name: str = ""
    depth: int = 0
    """The number of calls to blocks, which exceeds the number of modules if they share weights, as in ALBERT."""
    width: int = 0
    causal: bool = False
    time_first: frozenset[Layer] = frozenset()
    """The layers whose states have the shape (length, batch, width)."""
    streams: int = 1
    """The number of parallel residual streams that the blocks pass on."""
    stream_axis: int | None = None
    """0 for (streams, batch, length, width), as in Gemma 3n; 2 for (batch, length, streams, width), as with
    hyper-connections; None if there is no such axis."""
    joins_streams: bool = False
    """Whether `batch_first` concatenates all streams instead of reducing them to one."""

    def batch_first(self, layer: Layer, states: Tensor) -> Tensor:
        """Convert states from the model's own layout to (batch, length, width).

        Of stacked streams, the first is kept, since attention and the MLP read that one. Hyper-connections mix all
        their streams, so these are averaged.
        """
        if self.stream_axis is None or states.ndim == 3:
            return states.transpose(0, 1) if layer in self.time_first else states
        if self.joins_streams:
            return states.movedim(self.stream_axis, 2).flatten(2)
        return states[0] if self.stream_axis == 0 else states.mean(2)

    def with_all_streams(self) -> "Stack":
        """Return a stack whose states are everything that a block outputs, which is what the head reads."""
        if self.stream_axis is None or self.joins_streams:
            return self
        return replace(self, width=self.streams * self.width, joins_streams=True)

    def as_last_output(self, states: Tensor) -> Tensor:
        """Convert (batch, length, width) states with all their streams to the layout that the last block returns."""
        if self.stream_axis is None:
            return self.batch_first(self.depth, states)
        return states.unflatten(2, (self.streams, -1)).movedim(2, self.stream_axis)


def find_stacks(model: nn.Module, blocks: Blocks | None = None) -> list[Stack]:
    """Return the stacks that the user named, or else the model's outermost lists of blocks.

    A block is a module that contains attention. If the model has none, as in Mamba, it is one that contains a norm.
    """
    if blocks is None:
        lists = list(_block_lists(model, is_attention)) or list(_block_lists(model, is_norm))
        if not lists:
            raise RepanaError(
                f"{type(model).__name__}: found no list of blocks.", hint="From Python, name them with blocks=[...]."
            )
        return [Stack(tuple(modules), _owner(model, modules[0]), whole=True) for modules in lists]
    by_owner: dict[nn.Module | None, list[nn.Module]] = {}
    for block in _named_blocks(model, blocks):
        by_owner.setdefault(_owner(model, block), []).append(block)
    return [Stack(tuple(modules), owner, whole=False) for owner, modules in by_owner.items()]


def config_of(model: nn.Module) -> Any:
    """Return the Hugging Face configuration, or None for a plain module."""
    from transformers import PreTrainedConfig

    config = getattr(model, "config", None)
    return config if isinstance(config, PreTrainedConfig) else None


def nested_configs(config: Any) -> Iterator[Any]:
    """Yield a configuration and those of all its parts, such as `text_config` and `vision_config`."""
    if config is not None:
        yield config
        for name in getattr(config, "sub_configs", ()):
            yield from nested_configs(getattr(config, name, None))


def has_decoder_input(model: nn.Module) -> bool:
    """Return whether the model is an encoder-decoder that still has its decoder."""
    config = config_of(model)
    return bool(
        config and config.is_encoder_decoder and any(name.endswith("decoder") for name, _ in model.named_modules())
    )


def position_limit(model: nn.Module) -> int | None:
    """Return the most tokens of text that the model has positions for, or None if it sets no limit."""
    config = config_of(model)
    text_configs = [part.text_config for part in nested_configs(config) if getattr(part, "text_config", None)]
    limits = [getattr(part, key, None) for part in (config, *text_configs) for key in _LENGTH_KEYS]
    for name, module in _text_modules(model, tuple(map(type, text_configs))):
        if isinstance(module, nn.Embedding) and name.lower().startswith(("pos", "wpe")):
            # RoBERTa counts positions from just after its padding index.
            limits.append(module.num_embeddings - (0 if module.padding_idx is None else module.padding_idx + 1))
    return min((limit for limit in limits if isinstance(limit, int) and limit > 0), default=None)


def embedding_table(model: nn.Module, stack: Stack) -> Tensor | None:
    """Return the stack's (vocabulary, width) token embeddings, or None if it has none or they are quantized."""
    if stack.output is not None and config_of(stack.output) is not None:
        owner: Any = stack.output
        try:
            layer = owner.get_input_embeddings()
        except NotImplementedError:
            return None
        table = getattr(layer, "weight", None)
        is_lookup = not isinstance(layer, nn.Linear | nn.Conv2d | nn.Conv3d)  # as a vision tower's would be
        return table if isinstance(table, Tensor) and table.is_floating_point() and is_lookup else None
    tables = (m for name, m in model.named_modules() if isinstance(m, nn.Embedding) and "pos" not in name.lower())
    return next((table.weight for table in tables), None)


def decoder_start(model: nn.Module) -> int:
    """Return the id of the token with which the model's decoder starts."""
    configs = (config_of(model), getattr(model, "generation_config", None))
    keys = ("decoder_start_token_id", "eos_token_id", "pad_token_id")
    return next(
        (value for key in keys for config in configs if isinstance(value := getattr(config, key, None), int)), 0
    )


def is_norm(module: nn.Module) -> bool:
    """Return whether a module is a normalization layer, judging by the name of its class."""
    return "norm" in type(module).__name__.lower()


def is_attention(module: nn.Module) -> bool:
    """Return whether a module is or wraps an attention layer, judging by the name of its class."""
    return "Attention" in type(module).__name__


def _text_modules(module: nn.Module, text_configs: tuple[type, ...]) -> Iterator[tuple[str, nn.Module]]:
    """Yield each submodule with its own short name, leaving out towers that do not read text, such as for images.

    A part reads text if it has one of the `text_configs`, or else a vocabulary. The latter is the weaker sign, since
    the vision towers of LLaVA and PaliGemma declare a vocabulary that they never use.
    """

    def reads_text(config: Any) -> bool:
        return isinstance(config, text_configs) if text_configs else hasattr(config, "vocab_size")

    for name, child in module.named_children():
        config = config_of(child)
        if config is None or any(map(reads_text, nested_configs(config))):
            yield name, child
            yield from _text_modules(child, text_configs)


def _block_lists(module: nn.Module, is_part: Callable[[nn.Module], bool]) -> Iterator[nn.ModuleList | nn.Sequential]:
    """Yield the outermost lists of blocks, where a block is a module with a descendant that satisfies `is_part`."""

    def is_block(candidate: nn.Module) -> bool:
        return any(is_part(part) for part in candidate.modules() if part is not candidate)

    if isinstance(module, nn.ModuleList | nn.Sequential) and len(module):
        # A Sequential may also hold embeddings and a head, while a hybrid's ModuleList mixes kinds of block.
        enough = any if isinstance(module, nn.ModuleList) else all
        # A list of lists is never called itself, so the search continues into its members.
        if enough(map(is_block, module)) and not any(isinstance(member, nn.ModuleList) for member in module):
            yield module
            return
    for child in module.children():
        yield from _block_lists(child, is_part)


def _owner(model: nn.Module, block: nn.Module) -> nn.Module | None:
    """Return the innermost Hugging Face model around a block. It applies the final norm, and has no head."""
    from transformers import PreTrainedModel

    owners = [module for module in model.modules() if isinstance(module, PreTrainedModel) and block in module.modules()]
    owners = list(filter(modality_of(model).returns_final_states, owners))
    return owners[-1] if owners else None


def _named_blocks(model: nn.Module, blocks: Blocks) -> list[nn.Module]:
    """Resolve the user's `blocks` argument to a flat list of the model's modules."""
    modules: list[nn.Module] = []
    for block in blocks if isinstance(blocks, Iterable) and not isinstance(blocks, str) else [blocks]:
        module = dict(model.named_modules(remove_duplicate=False)).get(block) if isinstance(block, str) else block
        if not isinstance(module, nn.Module) or module not in model.modules():
            shown = block if isinstance(block, str) else type(block).__name__
            raise RepanaError(
                f"blocks: {shown!r} is not a module of the model.", "See model.named_modules() for names."
            )
        modules += module if isinstance(module, nn.ModuleList) else [module]
    if not modules:
        raise RepanaError("blocks: the list is empty.", hint="Name the model's blocks, or leave the argument out.")
    return modules
