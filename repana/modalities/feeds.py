"""What stands in for a tokenizer where the examples are images or molecules."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from repana._utils.errors import RepanaError
from repana.corpus.readers.images import Picture
from repana.corpus.readers.molecules import graph_of
from repana.corpus.sentence import Sentence
from repana.extraction.batching import Examples
from repana.extraction.devices import device_of
from repana.modalities.tokens import Encoded, Token
from repana.models.images import ImageConfig, pixel_values
from repana.models.molecules import graph_inputs

REGION, CENTRE = "region", "centre"
_REGIONS = ("top left", "top", "top right", "left", CENTRE, "right", "bottom left", "bottom", "bottom right")


class Feed(ABC):
    """It has the attributes of a tokenizer and of an `Encoder` that capture reads."""

    cls_token_id, mask_token_id, chat_template, limit = 0, None, None, None
    tags: ClassVar[tuple[str, ...]] = ()
    grid: tuple[int, int] | None = None
    settings: Any = None
    """Whatever decides the inputs, beside the model's configuration."""

    @abstractmethod
    def read(self, sentences: Sequence[Sentence]) -> list[Encoded]: ...

    @abstractmethod
    def run(self, model: nn.Module, sentences: Sequence[Sentence]) -> Any: ...

    @abstractmethod
    def trials(self) -> list[Sentence]:
        """Two examples with as many tokens."""

    @abstractmethod
    def fit(self, lengths: set[int]) -> None:
        """Takes the numbers of states that the model's layers gave for a trial example."""


class Fed(list[np.ndarray]):
    """Each example's token ids, which give the batch its shape, beside the examples that the model runs on."""

    def __init__(self, ids: Sequence[np.ndarray], feed: Feed, sentences: Sequence[Sentence]) -> None:
        super().__init__(ids)
        self.feed, self.sentences = feed, sentences


@dataclass(frozen=True)
class FedExamples(Examples):
    feed: Feed
    sentences: Sequence[Sentence]

    def take(self, chosen: np.ndarray) -> Fed:
        return Fed(super().take(chosen), self.feed, [self.sentences[index] for index in chosen])


class Atoms(Feed):
    """An atom's id is its atomic number + 1."""

    def read(self, sentences: Sequence[Sentence]) -> list[Encoded]:
        graphs = (graph_of(sentence.text) for sentence in sentences)
        nodes = (zip(graph.atoms[:, 0].tolist(), ("[CLS]", *graph.symbols), strict=True) for graph in graphs)
        return [Encoded([Token(number, symbol, 0, 0, not number) for number, symbol in own], False) for own in nodes]

    def run(self, model: nn.Module, sentences: Sequence[Sentence]) -> Any:
        inputs = graph_inputs([graph_of(sentence.text) for sentence in sentences])
        return model(**{name: value.to(device_of(model)) for name, value in inputs.items()})

    def trials(self) -> list[Sentence]:
        return [Sentence("CCO"), Sentence("CCN")]

    def fit(self, lengths: set[int]) -> None:
        """Our own model keeps a state for each node."""


class Patches(Feed):
    """A patch's id is its place + 1, row by row. Tokens before the patches, [CLS] and any registers, are special."""

    tags = (REGION,)

    def __init__(self, config: Any, processor: Any) -> None:
        self._config, self._processor, self._specials = config, processor, 1
        self.settings = None if processor is None else processor.to_dict()

    def read(self, sentences: Sequence[Sentence]) -> list[Encoded]:
        return [Encoded(self._tokens, False)] * len(sentences)

    def run(self, model: nn.Module, sentences: Sequence[Sentence]) -> Any:
        pixels = self._pixels(sentences).to(next(model.parameters()))
        if not hasattr(self._config, "mask_ratio"):
            return model(pixel_values=pixels)
        # ViT-MAE drops patches, and shuffles the rest unless its noise is in order.
        config: Any = model.config  # on a worker, ours is a copy
        ratio, config.mask_ratio = config.mask_ratio, 0.0
        try:
            order = torch.arange(self._grid[0] * self._grid[1], device=pixels.device).float().expand(len(pixels), -1)
            return model(pixel_values=pixels, noise=order)
        finally:
            config.mask_ratio = ratio

    def trials(self) -> list[Sentence]:
        rng = np.random.default_rng(0)
        noise = (rng.integers(256, size=shape, dtype=np.uint8) for shape in ((48, 48, 3), (40, 60, 3)))
        return [Sentence("trial", picture=Picture(pixels, "")) for pixels in noise]

    def fit(self, lengths: set[int]) -> None:
        self.grid, self._specials = self._grid, min(lengths) - self._grid[0] * self._grid[1]
        if len(lengths) > 1 or not 0 <= self._specials <= 16:
            raise RepanaError("its blocks do not keep one state for each patch. Choose a plain ViT, such as DINOv2.")

    @cached_property
    def _grid(self) -> tuple[int, int]:
        rows, columns = np.array(self._pixels(self.trials()).shape[2:]) // self._config.patch_size
        return int(rows), int(columns)

    @cached_property
    def _tokens(self) -> list[Token]:
        rows, columns = self._grid
        tokens = [Token(0, "[EXTRA]" if place else "[CLS]", 0, 0, True) for place in range(self._specials)]
        for place, (row, column) in enumerate(np.ndindex(rows, columns)):
            region = _REGIONS[3 * int(3 * (row + 0.5) / rows) + int(3 * (column + 0.5) / columns)]
            tokens.append(Token(place + 1, f"r{row + 1}c{column + 1}", 0, 0, False, tags=(region,)))
        return tokens

    def _pixels(self, sentences: Sequence[Sentence]) -> Tensor:
        config, pictures = self._config, [sentence.picture for sentence in sentences if sentence.picture]
        if isinstance(config, ImageConfig):
            return pixel_values([picture.pixels(config.image_size, config.num_channels) for picture in pictures])
        mode = "L" if getattr(config, "num_channels", 3) == 1 else "RGB"
        # The layout is named, since an image one or three pixels high could be taken for channels.
        arrays = [np.atleast_3d(np.array(picture.open().convert(mode))) for picture in pictures]
        return self._processor(images=arrays, input_data_format="channels_last", return_tensors="pt")["pixel_values"]
