"""The mae objective: reconstruct the masked patches of an image (He et al. 2022)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from repana._utils.errors import RepanaError, option
from repana.corpus.media.images import picture_of
from repana.corpus.sentence import Corpus
from repana.models.images import ImageConfig, ImageTransformer, as_patches, pixel_values
from repana.training.objectives.task import Batch, BatchLoss, ExampleTask
from repana.training.recipe import Recipe

_MAX_DEFAULT_IMAGE_SIZE = 64
_DEFAULT_PATCHES_PER_SIDE = 4


class MaskedAutoencoderTask(ExampleTask[np.ndarray]):
    """Trains a masked autoencoder. Images are held in memory, resized to one square size."""

    unit = "squared error per masked pixel"

    def __init__(self, recipe: Recipe, train: Corpus, valid: Corpus) -> None:
        images = (picture_of(example).open() for example in train.read())
        sides, greys = zip(*((min(image.size), image.mode == "L") for image in images), strict=True)
        default_size, step = (
            min(_MAX_DEFAULT_IMAGE_SIZE, int(np.median(sides))),
            recipe.patch_size or _DEFAULT_PATCHES_PER_SIDE,
        )
        self.size = recipe.image_size or max(1, default_size // step) * step
        self.patch, self.channels = (
            recipe.patch_size or max(1, self.size // _DEFAULT_PATCHES_PER_SIDE),
            1 if all(greys) else 3,
        )
        if self.size % self.patch or self.size == self.patch:
            raise RepanaError(
                f"{option('patch_size', self.patch)}: does not divide {option('image_size', self.size)} "
                "into two or more equal patches per side.",
                hint="Change one of them.",
            )
        self.patches = (self.size // self.patch) ** 2
        self.shown = int(np.clip(round(self.patches * (1 - recipe.mask_ratio)), 1, self.patches - 1))
        super().__init__(
            recipe,
            *(
                [picture_of(example).pixels(self.size, self.channels) for example in corpus.read()]
                for corpus in (train, valid)
            ),
        )
        self.chance = float(pixel_values(self.valid[:10_000]).var(0, correction=0).mean())

    def build_model(self) -> ImageTransformer:
        """Build an image Transformer with a reconstruction decoder."""
        shape = {"image_size": self.size, "patch_size": self.patch, "num_channels": self.channels}
        return ImageTransformer(
            ImageConfig(**self.seed_and_get_config(), **shape, reconstruction_layers=self.recipe.decoder_layers)
        )

    def collate(self, examples: Sequence[np.ndarray], rng: np.random.Generator) -> Batch:
        """Stack the images, and choose at random which patches of each stay visible."""
        shown = rng.random((len(examples), self.patches)).argsort(1)[:, : self.shown]
        return {"pixel_values": pixel_values(examples), "shown": torch.from_numpy(shown)}

    def loss(self, model: nn.Module, batch: Batch) -> BatchLoss:
        """Return the mean squared error on masked patches, summed over images."""
        output = model(**batch)
        errors = (output.patches.float() - as_patches(batch["pixel_values"], self.patch)).square().mean(2)
        masked_error = errors.scatter(1, batch["shown"], 0).sum() / (self.patches - self.shown)
        return BatchLoss(masked_error, output.last_hidden_state)
