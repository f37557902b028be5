"""The reference Transformer for images: a masked autoencoder on patches (He et al. 2022)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers.utils import ModelOutput

from repana.models.config import ReferenceConfig
from repana.models.transformer import ReferenceModel, ReferenceStack

_KEYS_SHARED_WITH_DECODER = (
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "vocab_size",
    "dropout",
    "pre_norm",
)


class ImageConfig(ReferenceConfig):
    """The configuration of an image model. Its embedding table holds [CLS], then one row per patch position."""

    model_type = "repana-images"

    image_size: int = 28
    patch_size: int = 7
    num_channels: int = 1
    reconstruction_layers: int = 1

    def __post_init__(self, **kwargs: Any) -> None:
        self.vocab_size = 1 + (self.image_size // self.patch_size) ** 2
        super().__post_init__(**kwargs)


@dataclass
class Reconstruction(ModelOutput):
    """The output of `ImageTransformer`. `patches` holds the reconstructed pixels, if any were masked."""

    last_hidden_state: Tensor | None = None
    hidden_states: tuple[Tensor, ...] | None = None
    patches: Tensor | None = None


class ImageTransformer(ReferenceModel):
    """A Transformer encoder over image patches, with a small decoder that reconstructs masked patches."""

    config_class = ImageConfig
    main_input_name = "pixel_values"

    def __init__(self, config: ImageConfig) -> None:
        super().__init__(config)
        patch_values = config.num_channels * config.patch_size**2
        self.embed_patches = nn.Linear(patch_values, config.hidden_size)
        self.encoder = ReferenceStack(config)
        shape = {key: getattr(config, key) for key in _KEYS_SHARED_WITH_DECODER}
        self.decoder = ReferenceStack(ReferenceConfig(num_hidden_layers=config.reconstruction_layers, **shape))
        self.head = nn.Linear(config.hidden_size, patch_values)
        self.post_init()

    def forward(
        self, pixel_values: Tensor, shown: Tensor | None = None, output_hidden_states: bool | None = None, **_: Any
    ) -> Reconstruction:
        """Encode a batch of images.

        If `shown` (batch, visible patches) is given, only the patches with those indices are encoded, and the decoder
        reconstructs all patches.
        """
        patches, positions = as_patches(pixel_values, self.config.patch_size), self.encoder.embed_tokens
        if shown is None:
            embedded = self.embed_patches(patches) + positions.weight[1:]
        else:
            embedded = self.embed_patches(patches.take_along_dim(shown[..., None], 1)) + positions(shown + 1)
        states = torch.cat([positions.weight[:1].expand(len(patches), 1, -1), embedded], dim=1)
        encoded = self.encoder(inputs_embeds=states, output_hidden_states=output_hidden_states)
        states = encoded.last_hidden_state
        if shown is None:
            return Reconstruction(states, encoded.hidden_states)
        # A masked patch is represented by its learned position embedding alone, which also acts as the mask token.
        visible = nn.functional.pad(shown + 1, (1, 0))[..., None].expand(states.shape)
        decoder_positions = self.decoder.embed_tokens.weight.to(states.dtype).expand(len(states), -1, -1)
        decoded = self.decoder(inputs_embeds=decoder_positions.scatter_add(1, visible, states)).last_hidden_state
        return Reconstruction(states, encoded.hidden_states, self.head(decoded[:, 1:]))


def pixel_values(images: Sequence[np.ndarray]) -> Tensor:
    """Stack uint8 images of shape (channels, size, size) into a float batch scaled to [-1, 1]."""
    return torch.from_numpy(np.stack(images)) / 127.5 - 1


def as_patches(pixels: Tensor, size: int) -> Tensor:
    """Split (batch, channels, height, width) images into (batch, patches, values), in row-major order."""
    return pixels.unfold(2, size, size).unfold(3, size, size).permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2)
