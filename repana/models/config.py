"""The shape of a reference Transformer, as config.json holds it."""

from typing import Any

from transformers import PreTrainedConfig

from repana._utils.errors import require_known_format
from repana.specs.quantization_config import INPUT_STAGE, PLAIN, Scheme

FORMAT_VERSION = 2
_SINCE_2 = (("norm", "norm_warmup"), ("binarisation", "stage", "packed"), ("embedding_rank",), ("senses",))


class ReferenceConfig(PreTrainedConfig):
    """The defaults are the Transformer base encoder of Vaswani et al. (2017)."""

    model_type = "repana"

    format_version: int = FORMAT_VERSION
    vocab_size: int = 32_000
    hidden_size: int = 512
    intermediate_size: int = 2048
    num_attention_heads: int = 8
    num_hidden_layers: int = 6
    decoder_layers: int = 0
    """With any, the model is an encoder-decoder."""
    causal: bool = False
    """Whether the first stack sees only the past."""
    pre_norm: bool = False
    norm: str = "ln"
    """Of the first stack; one of `variants.NORMS`. A decoder keeps layer norms."""
    norm_warmup: int = 0
    """The passes in which PowerNorm divides by the batch's own moment."""
    binarisation: dict[str, Any] | None = None
    """A `Scheme`."""
    stage: int = INPUT_STAGE
    """How far training has switched the scheme on."""
    packed: bool = False
    embedding_rank: int = 0
    """If set, the first stack's token embeddings have this size, and are projected to the width."""
    senses: str = ""
    """What supersense embeddings are for, if there are any: input, loss or both."""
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
        return Scheme.from_json(self.binarisation) if self.binarisation else PLAIN

    def to_dict(self) -> dict[str, Any]:
        """The oldest format that holds it, so that the fingerprints in earlier stores still match."""
        used = self.norm != "ln", bool(self.binarisation), bool(self.embedding_rank), bool(self.senses)
        unused = [key for keys, needed in zip(_SINCE_2, used, strict=True) if not needed for key in keys]
        content = {key: value for key, value in super().to_dict().items() if key not in unused}
        return content | {"format_version": 1 + any(used)}
