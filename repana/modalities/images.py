"""Images: one token for each patch of a grid."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from repana._utils.errors import RepanaError, option
from repana.corpus.media.images import Picture, picture_of
from repana.corpus.sentence import Corpus, Sentence
from repana.modalities.base import Modality, Noun, TokenGrouping, TokenLabel
from repana.modalities.featurizer import Featurizer
from repana.modalities.tokens import Encoded, Token
from repana.models.images import ImageConfig, pixel_values

REGION, CENTRE = "region", "centre"
_REGIONS = ("top left", "top", "top right", "left", CENTRE, "right", "bottom left", "bottom", "bottom right")
_MAX_SPECIAL_TOKENS = 16


class PatchFeaturizer(Featurizer):
    """Turns images into pixel values.

    Patches are numbered from 1, row by row, and that number is their id. Any tokens before them, such as [CLS] and
    registers, are special and have id 0.
    """

    cls_token_id = 0
    tags = (REGION,)

    def __init__(self, config: Any, processor: Any) -> None:
        self._config, self._processor, self._special_count = config, processor, 1
        self.settings = None if processor is None else processor.to_dict()

    def read(self, examples: Sequence[Sentence]) -> list[Encoded]:
        """Return the same tokens for every image, since all are resized to one grid."""
        return [Encoded(self._tokens, cut=False)] * len(examples)

    def run(self, model: nn.Module, examples: Sequence[Sentence]) -> Any:
        """Run the model on every patch of a batch of images."""
        pixels = self._pixel_values(examples).to(next(model.parameters()))
        if not hasattr(self._config, "mask_ratio"):
            return model(pixel_values=pixels)
        # ViT-MAE drops patches, and shuffles the rest unless its noise is ascending.
        config: Any = model.config  # on a worker, self._config is only a copy
        ratio, config.mask_ratio = config.mask_ratio, 0.0
        try:
            order = torch.arange(self._grid[0] * self._grid[1], device=pixels.device).float().expand(len(pixels), -1)
            return model(pixel_values=pixels, noise=order)
        finally:
            config.mask_ratio = ratio

    def trial_examples(self) -> list[Sentence]:
        """Return two images of noise with different shapes, which the processor must bring to one size."""
        rng = np.random.default_rng(0)
        noise = (rng.integers(256, size=shape, dtype=np.uint8) for shape in ((48, 48, 3), (40, 60, 3)))
        return [Sentence("trial", media=Picture(pixels, "")) for pixels in noise]

    def calibrate(self, lengths: set[int]) -> None:
        """Count the special tokens as the states that exceed the number of patches."""
        self._special_count = min(lengths) - self._grid[0] * self._grid[1]
        if len(lengths) > 1 or not 0 <= self._special_count <= _MAX_SPECIAL_TOKENS:
            raise RepanaError(
                "its blocks do not keep one state for each patch.", hint="Choose a plain ViT, such as DINOv2."
            )

    def layout(self) -> dict[str, Any]:
        """Return the numbers of rows and columns of patches."""
        return {"grid": self._grid}

    @cached_property
    def _grid(self) -> tuple[int, int]:
        """The numbers of rows and columns of patches."""
        rows, columns = np.array(self._pixel_values(self.trial_examples()).shape[2:]) // self._config.patch_size
        return int(rows), int(columns)

    @cached_property
    def _tokens(self) -> list[Token]:
        """The special tokens, and then the patches with their regions."""
        rows, columns = self._grid
        tokens = [Token(0, "[EXTRA]" if index else "[CLS]", 0, 0, True) for index in range(self._special_count)]
        for number, (row, column) in enumerate(np.ndindex(rows, columns), start=1):
            region = _REGIONS[3 * int(3 * (row + 0.5) / rows) + int(3 * (column + 0.5) / columns)]
            tokens.append(Token(number, f"r{row + 1}c{column + 1}", 0, 0, False, tags=(region,)))
        return tokens

    def _pixel_values(self, examples: Sequence[Sentence]) -> Tensor:
        """Return the model's input, of shape (images, channels, height, width)."""
        config, pictures = self._config, [picture_of(example) for example in examples]
        if isinstance(config, ImageConfig):
            return pixel_values([picture.pixels(config.image_size, config.num_channels) for picture in pictures])
        mode = "L" if getattr(config, "num_channels", 3) == 1 else "RGB"
        # The format is explicit, since the height of an image one or three pixels high could be taken for channels.
        arrays = [np.atleast_3d(np.array(picture.open().convert(mode))) for picture in pictures]
        return self._processor(images=arrays, input_data_format="channels_last", return_tensors="pt")["pixel_values"]


class Images(Modality):
    """Images, read by a vision Transformer."""

    name = "images"
    example = Noun("image", "images", "an")
    unit = token = Noun("patch", "patches")
    processor_name = "image processor"
    model_hint = "Choose a plain ViT, such as DINOv2, with an image processor that gives all images one size."
    unused_weights = ("pooler",)

    def find_tower(self, model: nn.Module) -> nn.Module | None:
        """Return the outermost part whose main input is pixels: the model itself, or a tower such as CLIP's."""
        parts = model.modules() if hasattr(model, "main_input_name") else ()
        return next((part for part in parts if getattr(part, "main_input_name", None) == "pixel_values"), None)

    def returns_final_states(self, module: nn.Module) -> bool:
        """Exclude inner encoders such as DINOv2's, whose final norm lies outside them."""
        return not type(module).__name__.endswith("Encoder")

    def needs_processor(self, model: nn.Module) -> bool:
        """Return False for repana's own models, whose configuration gives the image size."""
        return not isinstance(getattr(model, "config", None), ImageConfig)

    def load_processor(self, name: str, **options: Any) -> Any:
        """Load an image processor with the PIL backend, which needs no torchvision."""
        from transformers import AutoImageProcessor

        return AutoImageProcessor.from_pretrained(name, backend="pil", **options)

    def wrap_processor(self, processor: Any, model: nn.Module) -> PatchFeaturizer:
        """Return a featurizer that uses the image processor."""
        from transformers import BaseImageProcessor, ProcessorMixin

        if isinstance(processor, ProcessorMixin):
            processor = getattr(processor, "image_processor", processor)
        if self.needs_processor(model) and not isinstance(processor, BaseImageProcessor):
            raise RepanaError(
                f"tokenizer is a {type(processor).__name__}, and the model reads images.",
                hint="Pass its image processor.",
            )
        return PatchFeaturizer(getattr(model, "config", None), processor)

    def corpus_hint(self, corpus: Corpus) -> str:
        """Ask for a folder of images."""
        return f"Give {option('corpus')} a folder of images."

    def missing_label_hint(self) -> str:
        """Explain that classes come from folders."""
        return "Put each class in a folder."

    def token_labels(self, tokens: pd.DataFrame) -> list[TokenLabel]:
        """Label each patch with its cell in a 3 x 3 division of the image."""
        return [TokenLabel(REGION, "ninth of the image", pd.factorize(tokens[REGION])[0])]

    def token_grouping(self, tokens: pd.DataFrame) -> TokenGrouping:
        """Separate the patches of the central ninth from the rest."""
        return TokenGrouping("place", tokens[REGION].where(tokens[REGION] == CENTRE, "surround"))

    def align_units(
        self, units: pd.DataFrame, model: Mapping[str, Any], models: Sequence[Mapping[str, Any]]
    ) -> pd.DataFrame:
        """Keep, for each cell of the coarsest grid, the patch that contains the cell's centre."""
        grid, coarsest = model["grid"], np.min([other["grid"] for other in models], axis=0)
        rows, columns = (
            ((np.arange(coarse) + 0.5) * fine / coarse).astype(int) for coarse, fine in zip(coarsest, grid, strict=True)
        )
        cells = pd.Index((rows[:, None] * grid[1] + columns).ravel()).get_indexer(units["word_index"])
        return units.assign(word_index=cells)[cells >= 0]


MODALITY = Images()
