"""Images: one token for each patch of a grid."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from repana.modalities.base import Modality, Noun, TokenGrouping, TokenLabel

REGION, CENTRE = "region", "centre"


class Images(Modality):
    """Images, read by a vision Transformer."""

    name = "images"
    example = Noun("image", "images", "an")
    unit = token = Noun("patch", "patches")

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
