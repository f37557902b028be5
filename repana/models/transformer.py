"""The reference Transformer for text: a stack of blocks, a decoder for translation, and an output head."""

import math
from typing import Any

from torch import Tensor, nn
from transformers import Cache, DynamicCache, EncoderDecoderCache, GenerationMixin, PreTrainedModel, initialization
from transformers.modeling_outputs import BaseModelOutput, Seq2SeqLMOutput

from repana.corpus.wordnet import SUPERSENSES
from repana.models.blocks import MASKED_SCORE, Block, build_norm
from repana.models.config import ReferenceConfig
from repana.models.norms.layers import Layout, PooledNorm
from repana.models.positions import sinusoids
from repana.models.senses import SenseTable
from repana.specs.norm_variants import Variant

_CACHE = "cache" if "cache" in Seq2SeqLMOutput.__dataclass_fields__ else "past_key_values"  # transformers renamed it


class _EmbeddingProjection(nn.Linear):
    """Projects low-rank token embeddings up to the model's width."""


class ReferenceModel(PreTrainedModel):
    """Base class of all reference models. It defines how weights are initialized."""

    config_class = ReferenceConfig
    _supports_sdpa = True

    def _init_weights(self, module: nn.Module) -> None:
        """Initialize one module's weights. transformers calls this for every module."""
        if isinstance(module, _EmbeddingProjection):  # gives the product the scale of a full-rank table
            initialization.normal_(module.weight, std=module.out_features**-0.5)
        elif isinstance(module, nn.Linear):
            initialization.normal_(module.weight, std=(3 * module.in_features) ** -0.5)
            initialization.zeros_(module.bias)
        elif isinstance(module, nn.Embedding):
            initialization.normal_(module.weight, std=module.embedding_dim**-0.5)
        elif not isinstance(module, PooledNorm | SenseTable):
            super()._init_weights(module)


class ReferenceStack(ReferenceModel):
    """Token embeddings followed by Transformer blocks: an encoder, or a decoder if `decodes` is set."""

    def __init__(self, config: ReferenceConfig, decodes: bool = False) -> None:
        super().__init__(config)
        self.causal = decodes or config.causal
        width, rank = config.hidden_size, 0 if decodes else config.embedding_rank
        self.embed_tokens = nn.Embedding(config.vocab_size, rank or width)
        self.embed_projection = _EmbeddingProjection(rank, width, bias=False) if rank else nn.Identity()
        self.senses = SenseTable(config.vocab_size, len(SUPERSENSES), width) if config.senses else None
        self.dropout = nn.Dropout(config.dropout)
        depth = config.decoder_layers if decodes else config.num_hidden_layers
        variant = Variant.parse("ln" if decodes else config.norm)
        self.blocks = nn.ModuleList(Block(config, index, decodes, variant) for index in range(depth))
        self.final_norm = build_norm(config, variant) if config.pre_norm else nn.Identity()
        self.post_init()

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        attention_bias: Tensor | None = None,
        memory: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: Cache | None = None,
        output_hidden_states: bool | None = None,
        **_: Any,
    ) -> BaseModelOutput:
        """Run the stack.

        `inputs_embeds`, if given, is used as layer 0 without adding positions. `attention_bias` is added to the scores
        of every self-attention layer. `memory` is the encoder output that a decoder attends to.
        """
        past = 0 if cache is None else cache.get_seq_length()
        states = self.dropout(self._embed(input_ids, attention_mask, past) if inputs_embeds is None else inputs_embeds)
        length = states.shape[1]
        bias = _padding_bias(attention_mask, states) + (0 if attention_bias is None else attention_bias)
        if self.causal:
            bias = bias + states.new_full((length, past + length), MASKED_SCORE).triu(past + 1)
        memory_bias = _padding_bias(memory_mask, states)
        layers, layout = [states], Layout(states, attention_mask)
        for block in self.blocks:
            states = block(states, layout, bias, memory, memory_bias, cache)
            if output_hidden_states:
                layers.append(states)
        states = self.final_norm(states, layout) if self.config.pre_norm else states
        return BaseModelOutput(states, tuple(layers) if output_hidden_states else None)

    def _embed(self, ids: Any, mask: Tensor | None, past: int) -> Tensor:
        """Return scaled token embeddings, plus position encodings if those are sinusoidal.

        Positions count only real tokens, so padding may be on either side. `past` is the number of cached tokens.
        """
        width, length = self.config.hidden_size, ids.shape[1]
        tokens = self.embed_projection(self.embed_tokens(ids))
        if self.senses is not None and self.config.senses != "loss":
            tokens = tokens + self.senses(ids)
        if self.config.positions == "rotary":
            return tokens * math.sqrt(width)
        encodings = sinusoids(past + length, width, ids.device).to(self.embed_tokens.weight.dtype)
        positions = slice(past, None) if mask is None else (mask.long().cumsum(1) - 1).clamp(min=0)[:, -length:]
        return tokens * math.sqrt(width) + encodings[positions]


class ReferenceTransformer(ReferenceModel, GenerationMixin):
    """A language model, masked language model or translation model, depending on its configuration.

    The output head is not tied to the embeddings, so that the encoder has the same role under every objective.
    """

    def __init__(self, config: ReferenceConfig) -> None:
        super().__init__(config)
        # Build the encoder first, so that a seed gives the same initial encoder under every objective.
        self.encoder = ReferenceStack(config)
        self.decoder = ReferenceStack(config, decodes=True) if config.decoder_layers else None
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size)
        self.post_init()

    @property
    def senses(self) -> SenseTable | None:
        """The encoder's supersense table, if it has one."""
        return self.encoder.senses

    def get_input_embeddings(self) -> nn.Module:
        """Return the encoder's token embeddings."""
        return self.encoder.embed_tokens

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        decoder_attention_mask: Tensor | None = None,
        encoder_outputs: BaseModelOutput | None = None,
        cache: Cache | None = None,
        use_cache: bool | None = None,
        output_hidden_states: bool | None = None,
        logits_at: Tensor | None = None,
        **others: Any,
    ) -> Seq2SeqLMOutput:
        """Compute logits and hidden states.

        If `logits_at`, a boolean (batch, length) mask, is given, the logits have shape (selected positions,
        vocabulary).
        """
        cache, common = others.get(_CACHE, cache), {"output_hidden_states": output_hidden_states}
        if use_cache and cache is None and (self.decoder or self.config.causal):
            cache = EncoderDecoderCache(DynamicCache(), DynamicCache()) if self.decoder else DynamicCache()
        encoded = encoder_outputs or self.encoder(
            input_ids, attention_mask, cache=None if self.decoder else cache, **common
        )
        top = encoded
        if self.decoder is not None:
            memory = {"memory": encoded.last_hidden_state, "memory_mask": attention_mask}
            top = self.decoder(decoder_input_ids, decoder_attention_mask, cache=cache, **memory, **common)
        states = top.last_hidden_state if logits_at is None else top.last_hidden_state[logits_at]
        return Seq2SeqLMOutput(
            logits=self.lm_head(states),
            encoder_last_hidden_state=encoded.last_hidden_state,
            encoder_hidden_states=encoded.hidden_states,
            decoder_hidden_states=top.hidden_states if self.decoder else None,
            **{_CACHE: cache},
        )


def _padding_bias(mask: Tensor | None, states: Tensor) -> Tensor:
    """Convert an attention mask into a bias that hides padding when added to attention scores."""
    return (
        states.new_zeros(1, 1, 1, 1) if mask is None else (mask == 0)[:, None, None, :].to(states.dtype) * MASKED_SCORE
    )
