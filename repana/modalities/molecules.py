"""Molecules: graphs with one token for each atom."""

import pandas as pd

from repana.modalities.base import Modality, Noun, TokenGrouping, TokenLabel


class Molecules(Modality):
    """Molecules, given as SMILES and read by repana's own graph Transformer."""

    name = "molecules"
    example = Noun("molecule", "molecules")
    unit = token = Noun("atom", "atoms", "an")
    has_token_types = has_property_head = True

    def token_labels(self, tokens: pd.DataFrame) -> list[TokenLabel]:
        """Label each atom with its element."""
        return [TokenLabel("token_identity", "element", tokens["token_id"].to_numpy())]

    def token_grouping(self, tokens: pd.DataFrame) -> TokenGrouping:
        """Group atoms by element."""
        return TokenGrouping("element", tokens["token"])

    def fallback_label(self, texts: pd.Series) -> tuple[str, pd.Series]:
        """Return the length of each SMILES string."""
        return "length in characters", texts.str.len()


MODALITY = Molecules()
