"""The reference Transformer on patches of an image, as a masked autoencoder (He et al. 2022)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers.utils import ModelOutput

from repana.models.config import ReferenceConfig
from repana.models.transformer import Reference, ReferenceStack

_SHAPE = ("hidden_size", "intermediate_size", "num_attention_heads", "vocab_size", "dropout", "pre_norm")


class ImageConfig(ReferenceConfig):
    """The embedding table holds [CLS], and then each patch's position."""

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
    last_hidden_state: Tensor | None = None
    hidden_states: tuple[Tensor, ...] | None = None
    patches: Tensor | None = None


class ImageTransformer(Reference):
    config_class = ImageConfig
    main_input_name = "pixel_values"

    def __init__(self, config: ImageConfig) -> None:
        super().__init__(config)
        values = config.num_channels * config.patch_size**2
        self.embed_patches = nn.Linear(values, config.hidden_size)
        self.encoder = ReferenceStack(config)
        shape = {key: getattr(config, key) for key in _SHAPE}
        self.decoder = ReferenceStack(ReferenceConfig(num_hidden_layers=config.reconstruction_layers, **shape))
        self.head = nn.Linear(config.hidden_size, values)
        self.post_init()

    def forward(
        self, pixel_values: Tensor, shown: Tensor | None = None, output_hidden_states: bool | None = None, **_: Any
    ) -> Reconstruction:
        """Given `shown`, the numbers of the patches to encode, it reconstructs all patches."""
        patches, places = as_patches(pixel_values, self.config.patch_size), self.encoder.embed_tokens
        if shown is None:
            embedded = self.embed_patches(patches) + places.weight[1:]
        else:
            embedded = self.embed_patches(patches.take_along_dim(shown[..., None], 1)) + places(shown + 1)
        states = torch.cat([places.weight[:1].expand(len(patches), 1, -1), embedded], dim=1)
        encoded = self.encoder(inputs_embeds=states, output_hidden_states=output_hidden_states)
        states = encoded.last_hidden_state
        if shown is None:
            return Reconstruction(states, encoded.hidden_states)
        # A hidden patch is its position alone, which is learnt and so serves as the mask token too.
        filled = nn.functional.pad(shown + 1, (1, 0))[..., None].expand(states.shape)
        given = (
            self.decoder.embed_tokens.weight.to(states.dtype).expand(len(states), -1, -1).scatter_add(1, filled, states)
        )
        decoded = self.decoder(inputs_embeds=given).last_hidden_state
        return Reconstruction(states, encoded.hidden_states, self.head(decoded[:, 1:]))


def pixel_values(images: Sequence[np.ndarray]) -> Tensor:
    """From (channels, size, size) bytes to a batch in [-1, 1]."""
    return torch.from_numpy(np.stack(images)) / 127.5 - 1


def as_patches(pixels: Tensor, size: int) -> Tensor:
    """From (batch, channels, height, width) to (batch, patches, values), row by row."""
    return pixels.unfold(2, size, size).unfold(3, size, size).permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2)
