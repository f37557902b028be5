"""Tiny random models of many families, with what a default run should do on each.

To add a family, add one entry to `FAMILIES`. Then update the manual: python -m tests.checkpoints.support_table
"""

import copy
from dataclasses import dataclass, field

import torch
import transformers as hf

from tests import support

IDS = {"vocab_size": support.VOCABULARY, "pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
SIZE = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
DECODER = {**SIZE, **IDS, "num_key_value_heads": 1, "head_dim": 8}
VISION = {**SIZE, "num_hidden_layers": 1, "image_size": 8, "patch_size": 4}
ROUTING = {"num_experts_per_tok": 2, "moe_intermediate_size": 8}
SLIDING = {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]}
DELTA_NET = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 4,
    "linear_value_head_dim": 4,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
}
MAMBA2 = {"mamba_n_heads": 4, "mamba_d_state": 4, "mamba_chunk_size": 4}
PER_LAYER_INPUTS = {
    **DECODER,
    "num_hidden_layers": 4,
    "sliding_window": 4,
    "layer_types": 2 * SLIDING["layer_types"],
    "num_kv_shared_layers": 2,
    "vocab_size_per_layer_input": support.VOCABULARY,
    "hidden_size_per_layer_input": 6,
}
GEMMA3N = {**PER_LAYER_INPUTS, "laurel_rank": 4, "activation_sparsity_pattern": [0.0] * 4}
QWEN_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 24, "num_heads": 2, "out_hidden_size": 16}
QWEN_VISION |= {"patch_size": 2}


def multimodal_rope(sections, **more):
    return {"rope_parameters": {"rope_type": "default", "rope_theta": 10000.0, "mrope_section": sections, **more}}


@dataclass(frozen=True)
class Family:
    """A model family, and what a default run is expected to do with it."""

    title: str
    kind: str
    auto: str
    """The class of transformers that builds it, with its head."""
    config: dict = field(repr=False)
    without_attention: tuple[int, ...] = ()
    """The blocks that `attention` and `influence` leave out."""
    skipped: tuple[str, ...] = ()
    first_hidden_state: int = 0
    """The layer with which transformers' `hidden_states` begin."""


def causal(title, kind="Decoder", without_attention=(), **config):
    return Family(title, kind, "AutoModelForCausalLM", DECODER | config, without_attention)


def state_space(title, first_hidden_state=0, **config):
    config = {"hidden_size": 16, "num_hidden_layers": 2, "state_size": 4, **IDS, **config}
    return Family(
        title, "State-space", "AutoModelForCausalLM", config, (1, 2), ("attention", "influence"), first_hidden_state
    )


def wrapper(title, text, vision, without_attention=(), **config):
    config |= {"text_config": DECODER | text, "vision_config": vision}
    return Family(title, "Multimodal", "AutoModelForImageTextToText", config, without_attention)


def dual_encoder(title):
    config = {"text_config": SIZE | IDS, "vision_config": VISION}
    return Family(title, "Image and text towers", "AutoModel", config, skipped=("predictions",))


def classic(title, kind, auto, name):
    return Family(title, kind, auto, IDS | support.FAMILIES[name])


EXPERTS, HYBRID = "Mixture of experts", "Hybrid"
FAMILIES = {
    "bert": classic("BERT", "Encoder", "AutoModelForMaskedLM", "bert"),
    "xlm-roberta": classic("XLM-RoBERTa", "Encoder", "AutoModelForMaskedLM", "roberta"),
    "modernbert": classic("ModernBERT", "Encoder", "AutoModelForMaskedLM", "modernbert"),
    "t5": classic("T5", "Encoder-decoder", "AutoModelForSeq2SeqLM", "t5"),
    "bart": classic("BART", "Encoder-decoder", "AutoModelForSeq2SeqLM", "bart"),
    "gpt2": classic("GPT-2", "Decoder", "AutoModelForCausalLM", "gpt2"),
    "llama": causal("Llama"),
    "qwen3": causal("Qwen3"),
    "gemma2": causal("Gemma 2", **SLIDING),
    "phi3": causal("Phi-3"),
    "olmo3": causal("OLMo 3", **SLIDING),
    "mixtral": causal("Mixtral", EXPERTS, num_local_experts=3, output_router_logits=True),
    "qwen3_moe": causal("Qwen3-MoE", EXPERTS, num_experts=3, **ROUTING),
    "deepseek_v3": causal(
        "DeepSeek-V3",
        EXPERTS,
        **ROUTING,
        **{"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1, "num_key_value_heads": 2},
        **{"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 8, "qk_nope_head_dim": 4, "v_head_dim": 8},
    ),
    "gpt_oss": causal("gpt-oss", EXPERTS, num_local_experts=3, num_experts_per_tok=2, **SLIDING),
    "qwen3_next": causal(
        "Qwen3-Next", HYBRID, (1,), num_experts=3, shared_expert_intermediate_size=8, **ROUTING, **DELTA_NET
    ),
    "lfm2": causal("LFM2", HYBRID, (1,), layer_types=["conv", "full_attention"], block_multiple_of=8),
    "jamba": causal(
        "Jamba",
        HYBRID,
        (1,),
        **{"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 3},
        **{"mamba_d_state": 4, "use_mamba_kernels": False},
    ),
    "nemotron_h": causal(
        "Nemotron-H",
        HYBRID,
        (1, 3),
        num_hidden_layers=3,
        hybrid_override_pattern="M*-",
        **{"mamba_num_heads": 4, "mamba_head_dim": 8, "ssm_state_size": 4, "n_groups": 1, "chunk_size": 4},
    ),
    "falcon_h1": causal("Falcon-H1", HYBRID, mamba_d_ssm=16, **MAMBA2),
    "mamba": state_space("Mamba", first_hidden_state=1),
    "mamba2": state_space("Mamba-2", num_heads=4, head_dim=8, n_groups=1, chunk_size=4),
    "gemma3": wrapper("Gemma 3", SLIDING, VISION, mm_tokens_per_image=4),
    "gemma3n_text": causal("Gemma 3n", "Multimodal", **GEMMA3N),
    "gemma4": wrapper(
        "Gemma 4",
        PER_LAYER_INPUTS | {"global_head_dim": 8},
        SIZE | {"num_key_value_heads": 2, "head_dim": 8, "patch_size": 2, "position_embedding_size": 4},
    ),
    "mistral3": wrapper("Mistral 3", {}, VISION),
    "llama4": wrapper(
        "Llama 4",
        {"num_local_experts": 2, "intermediate_size_mlp": 24, "no_rope_layer_interval": 2},
        VISION | {"vision_output_dim": 16, "projector_input_dim": 16, "projector_output_dim": 16},
    ),
    "mllama": wrapper(
        "Llama 3.2 Vision",
        {"num_hidden_layers": 3, "cross_attention_layers": [2]},
        VISION | {"attention_heads": 2, "num_global_layers": 1, "vision_output_dim": 16},
    ),
    "llava": wrapper("LLaVA", {}, VISION | {"vocab_size": support.VOCABULARY}),
    "qwen3_vl": wrapper(
        "Qwen3-VL",
        multimodal_rope([2, 1, 1]),
        QWEN_VISION | {"num_position_embeddings": 4, "deepstack_visual_indexes": [0]},
    ),
    "qwen3_5": wrapper(
        "Qwen3.5",
        DELTA_NET | multimodal_rope([2, 1, 1], partial_rotary_factor=1.0),
        QWEN_VISION | {"num_position_embeddings": 4},
        (1,),
    ),
    "clip": dual_encoder("CLIP"),
    "siglip": dual_encoder("SigLIP"),
}


def build(name, **changes):
    """Build a family's model with its head, with weights that are noisy enough to tell its norms apart."""
    family = FAMILIES[name]
    config = hf.AutoConfig.for_model(name, **copy.deepcopy(family.config | changes))
    torch.manual_seed(0)
    model = getattr(hf, family.auto).from_config(config).eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.1 * torch.randn_like(weight))
    assert sum(weight.numel() for weight in model.parameters()) < 100_000
    return model
