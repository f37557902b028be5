"""The objective mae: reconstructing the hidden patches of an image (He et al. 2022)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from repana._utils.errors import RepanaError
from repana.corpus.sentence import Corpus
from repana.models.images import ImageConfig, ImageTransformer, as_patches, pixel_values
from repana.training.objectives.task import Batch, ExampleTask, Scored
from repana.training.recipe import Recipe

_LARGEST_USUAL_SIZE = 64
_PATCHES_A_SIDE = 4


class MaskedPatches(ExampleTask[np.ndarray]):
    unit = "squared error of a hidden pixel"

    def __init__(self, recipe: Recipe, train: Corpus, valid: Corpus) -> None:
        sides, greys = zip(
            *((min(im.size), im.mode == "L") for im in (s.picture.open() for s in train.read() if s.picture)),
            strict=True,
        )
        usual, step = min(_LARGEST_USUAL_SIZE, int(np.median(sides))), recipe.patch_size or _PATCHES_A_SIDE
        self.size = recipe.image_size or max(1, usual // step) * step
        self.patch, self.channels = recipe.patch_size or max(1, self.size // _PATCHES_A_SIDE), 1 if all(greys) else 3
        if self.size % self.patch or self.size == self.patch:
            raise RepanaError(
                f"--patch-size {self.patch}: does not cut --image-size {self.size} into several equal patches. "
                "Change one of them."
            )
        self.patches = (self.size // self.patch) ** 2
        self.shown = int(np.clip(round(self.patches * (1 - recipe.mask_ratio)), 1, self.patches - 1))
        super().__init__(
            recipe,
            *([s.picture.pixels(self.size, self.channels) for s in c.read() if s.picture] for c in (train, valid)),
        )
        self.chance = float(pixel_values(self.valid[:10_000]).var(0, correction=0).mean())

    def build_model(self) -> ImageTransformer:
        shape = {"image_size": self.size, "patch_size": self.patch, "num_channels": self.channels}
        return ImageTransformer(
            ImageConfig(**self.seeded_shape(), **shape, reconstruction_layers=self.recipe.decoder_layers)
        )

    def collate(self, examples: Sequence[np.ndarray], rng: np.random.Generator) -> Batch:
        shown = rng.random((len(examples), self.patches)).argsort(1)[:, : self.shown]
        return {"pixel_values": pixel_values(examples), "shown": torch.from_numpy(shown)}

    def loss(self, model: nn.Module, batch: Batch) -> Scored:
        output = model(**batch)
        errors = (output.patches.float() - as_patches(batch["pixel_values"], self.patch)).square().mean(2)
        hidden = errors.scatter(1, batch["shown"], 0).sum() / (self.patches - self.shown)
        return Scored(hidden, output.last_hidden_state)
