"""The configuration of the reference Transformer, as saved in config.json."""

from typing import Any

from transformers import PreTrainedConfig

from repana._utils.errors import require_known_format
from repana.specs.quantization_config import INPUT_STAGE, PLAIN, Scheme

FORMAT_VERSION = 3


class ReferenceConfig(PreTrainedConfig):
    """The configuration of a text model. The defaults are the base encoder of Vaswani et al. (2017)."""

    model_type = "repana"

    format_version: int = FORMAT_VERSION
    vocab_size: int = 32_000
    hidden_size: int = 512
    intermediate_size: int = 2048
    num_attention_heads: int = 8
    num_hidden_layers: int = 6
    decoder_layers: int = 0
    """If positive, the model is an encoder-decoder."""
    causal: bool = False
    """Whether the first stack uses causal attention."""
    pre_norm: bool = False
    positions: str = "sinusoidal"
    """Either "sinusoidal", which are added to the embeddings, or "rotary", which turn queries and keys."""
    norm: str = "ln"
    """The first stack's norm, one of `norm_variants.NORMS`. A decoder always uses layer norm."""
    norm_warmup: int = 0
    """The number of training passes in which PowerNorm uses batch statistics instead of running ones."""
    binarisation: dict[str, Any] | None = None
    """The quantization scheme, as returned by `Scheme.as_json`."""
    stage: int = INPUT_STAGE
    """The training stage, which decides how much of the quantization scheme is active."""
    packed: bool = False
    """Whether quantized weights are stored as packed bits."""
    embedding_rank: int = 0
    """If set, the first stack's token embeddings have this size, and are projected to the width."""
    senses: str = ""
    """How supersense embeddings are used: "input", "loss", "both", or "" if there are none."""
    dropout: float = 0.1
    max_position_embeddings: int = 256
    pad_token_id: int = 0
    eos_token_id: int = 1
    decoder_start_token_id: int = 0
    tie_word_embeddings: bool = False
    use_cache: bool = True

    def __post_init__(self, **kwargs: Any) -> None:
        require_known_format("config.json: model", self.format_version, FORMAT_VERSION)
        self.is_encoder_decoder = self.decoder_layers > 0
        super().__post_init__(**kwargs)

    @property
    def scheme(self) -> Scheme:
        """The quantization scheme. A model without one gets `PLAIN`, the standard float Transformer."""
        return Scheme.from_json(self.binarisation) if self.binarisation else PLAIN

    def to_dict(self) -> dict[str, Any]:
        """Serialize in the oldest format that can express this configuration.

        The keys of later formats are omitted unless they are used, so that the hashes in older stores still match.
        """
        is_used = {
            ("norm", "norm_warmup"): self.norm != "ln",
            ("binarisation", "stage", "packed"): bool(self.binarisation),
            ("embedding_rank",): bool(self.embedding_rank),
            ("senses",): bool(self.senses),
            ("positions",): self.positions != "sinusoidal",
        }
        unused = [key for keys, used in is_used.items() if not used for key in keys]
        content = {key: value for key, value in super().to_dict().items() if key not in unused}
        return content | {"format_version": 3 if "positions" in content else 2 if any(is_used.values()) else 1}
