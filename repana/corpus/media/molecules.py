"""Read molecules: check that the texts of a corpus are SMILES, and convert them to graphs with rdkit."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from repana._utils.errors import RepanaError, option
from repana.corpus.readers.columns import SMILES, find
from repana.corpus.sentence import Corpus, Sentence, skipped_note

_MAX_ATOMS = 511
_MISSING = ("", "na", "n/a", "nan", "null", "none")
# How many values each feature has: element (0 is the virtual node), degree, charge, hydrogens, aromatic, in a ring.
# Saved models rely on this numbering, and on that of the relations.
_FEATURES = np.array([120, 8, 5, 5, 2, 2])
FEATURE_VALUES = int(_FEATURES.sum())
_BONDS = ("SINGLE", "DOUBLE", "TRIPLE", "AROMATIC")
_MAX_DISTANCE = 20
_APART, _VIRTUAL, _FIRST_BOND = range(_MAX_DISTANCE + 1, _MAX_DISTANCE + 4)
RELATIONS = _FIRST_BOND + len(_BONDS)


@dataclass(frozen=True)
class Graph:
    """A molecule as a model's input. Node 0 is the virtual node, which is connected to every atom."""

    atoms: np.ndarray
    """Indices into one embedding table, of shape (nodes, features)."""
    relations: np.ndarray
    """The length of the shortest path, or the type of bond between neighbours. Shape (nodes, nodes)."""
    symbols: tuple[str, ...]


def as_molecules(corpus: Corpus) -> Corpus:
    """Return the entries that are valid SMILES as a corpus of molecules. A note names and counts the others."""
    if corpus.domain == "molecules":
        return corpus
    corpus = _with_numbers(_from_smiles_column(corpus))
    faults = {}
    for number, sentence in enumerate(corpus.read(), start=1):
        if (molecule := _parse(sentence.text)) is None or molecule.GetNumAtoms() > _MAX_ATOMS:
            faults[number] = f"entry {number} ({sentence.text[:40]}{'...' * (len(sentence.text) > 40)})"
    if len(faults) > corpus.size / 2:
        raise RepanaError(
            f"{corpus.name}: {len(faults):,} of {corpus.size:,} entries are not SMILES, such as "
            f"{next(iter(faults.values()))}.",
            hint=f"Name the column of SMILES with {option('text_column')}.",
        )
    cause = f"that rdkit cannot read, or of over {_MAX_ATOMS} atoms"
    return replace(
        corpus,
        read=lambda: (one for number, one in enumerate(corpus.read(), start=1) if number not in faults),
        size=corpus.size - len(faults),
        notes=corpus.notes + skipped_note(corpus.name, list(faults.values()), corpus.size, f"SMILES {cause}"),
        domain="molecules",
    )


def as_number(value: Any) -> float | None:
    """Convert a value to a float. Return NaN for a marker of a missing value, and None for any other text."""
    try:
        return math.nan if str(value).strip().casefold() in _MISSING else float(value)
    except ValueError:
        return None


def _from_smiles_column(corpus: Corpus) -> Corpus:
    """Use the `smiles` column as the text, if another column such as `source` was chosen and is not SMILES."""
    if (column := find(list(corpus.fields), SMILES[:1])) is None or _parse(next(corpus.read()).text) is not None:
        return corpus
    return replace(corpus, read=lambda: (replace(one, text=str(one.fields.get(column) or "")) for one in corpus.read()))


def _with_numbers(corpus: Corpus) -> Corpus:
    """Convert to floats the text columns that hold only numbers and markers of missing values."""
    numeric = {name for name, kind in corpus.fields.items() if kind is str}
    for sentence in corpus.read():
        numeric = {name for name in numeric if as_number(sentence.fields.get(name)) is not None}

    def converted(sentence: Sentence) -> Sentence:
        return replace(
            sentence, fields={**sentence.fields, **{name: as_number(sentence.fields.get(name)) for name in numeric}}
        )

    return replace(
        corpus, read=lambda: map(converted, corpus.read()), fields={**corpus.fields, **dict.fromkeys(numeric, float)}
    )


def graph_of(smiles: str) -> Graph:
    """Return the graph of a valid SMILES string."""
    molecule = _parse(smiles)
    atoms = list(molecule.GetAtoms())
    features = [
        (
            a.GetAtomicNum() + 1,
            a.GetDegree(),
            a.GetFormalCharge() + 2,
            a.GetTotalNumHs(),
            a.GetIsAromatic(),
            a.IsInRing(),
        )
        for a in atoms
    ]
    values = np.clip([[0] * len(_FEATURES), *features], 0, _FEATURES - 1) + _FEATURES.cumsum() - _FEATURES
    paths = _rdkit().Chem.GetDistanceMatrix(molecule)
    relations = np.where(paths > len(atoms), _APART, paths.clip(max=_MAX_DISTANCE)).astype(np.uint8)
    for bond in molecule.GetBonds():
        if (kind := str(bond.GetBondType())) in _BONDS:
            ends = bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()
            relations[ends] = relations[ends[::-1]] = _FIRST_BOND + _BONDS.index(kind)
    relations = np.pad(relations, (1, 0), constant_values=_VIRTUAL)
    relations[0, 0] = 0
    return Graph(values.astype(np.int16), relations, tuple(atom.GetSymbol() for atom in atoms))


def scaffold_of(smiles: str) -> str:
    """Return the SMILES of a molecule's rings and their linkers (Bemis and Murcko 1996), or "" if it has no ring."""
    molecule, chem = _parse(smiles), _rdkit().Chem
    chem.RemoveStereochemistry(molecule)
    return str(chem.MolToSmiles(chem.MurckoDecompose(molecule)))


def _parse(smiles: str) -> Any:
    """Return rdkit's molecule for a SMILES string, or None if it is invalid, empty or far too long."""
    rdkit = _rdkit()
    with rdkit.rdBase.BlockLogs():
        molecule = rdkit.Chem.MolFromSmiles(smiles.strip()) if len(smiles) < 20 * _MAX_ATOMS else None
    return molecule if molecule is not None and molecule.GetNumAtoms() else None


def _rdkit() -> Any:
    """Import the optional rdkit package, or explain how to install it."""
    try:
        import rdkit.Chem
    except ImportError:
        raise RepanaError("Molecules need rdkit, which is not installed.", hint="Run: pip install rdkit") from None
    return rdkit
