"""Molecules: sentences whose text is SMILES, read by rdkit as graphs."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from repana._utils.errors import RepanaError, option
from repana.corpus.readers.columns import SMILES, find
from repana.corpus.sentence import Corpus, Sentence, skipped_note

MOST_ATOMS = 511
_MISSING = ("", "na", "n/a", "nan", "null", "none")
# How many values each feature has: element (0 is the virtual node), degree, charge, hydrogens, aromatic, in a ring.
# Saved models rely on this numbering, and on that of the relations.
_FEATURES = np.array([120, 8, 5, 5, 2, 2])
FEATURE_VALUES = int(_FEATURES.sum())
_BONDS = ("SINGLE", "DOUBLE", "TRIPLE", "AROMATIC")
_FURTHEST = 20
_APART, _VIRTUAL, _FIRST_BOND = range(_FURTHEST + 1, _FURTHEST + 4)
RELATIONS = _FIRST_BOND + len(_BONDS)


@dataclass(frozen=True)
class Graph:
    """Its first node is the virtual one, which is related to every atom."""

    atoms: np.ndarray
    """(nodes, features) rows of one embedding table."""
    relations: np.ndarray
    """(nodes, nodes): the length of the shortest path, or for neighbours the kind of bond."""
    symbols: tuple[str, ...]


def as_molecules(corpus: Corpus) -> Corpus:
    """The entries that are SMILES. The others are named and counted in a note."""
    if corpus.domain == "molecules":
        return corpus
    corpus = _with_numbers(_from_smiles_column(corpus))
    faults = {}
    for number, sentence in enumerate(corpus.read(), start=1):
        if (molecule := _parse(sentence.text)) is None or molecule.GetNumAtoms() > MOST_ATOMS:
            faults[number] = f"entry {number} ({sentence.text[:40]}{'...' * (len(sentence.text) > 40)})"
    if len(faults) > corpus.size / 2:
        raise RepanaError(
            f"{corpus.name}: {len(faults):,} of {corpus.size:,} entries are not SMILES, such as "
            f"{next(iter(faults.values()))}.",
            hint=f"Name the column of SMILES with {option('text_column')}.",
        )
    cause = f"that rdkit cannot read, or of over {MOST_ATOMS} atoms"
    return replace(
        corpus,
        read=lambda: (one for number, one in enumerate(corpus.read(), start=1) if number not in faults),
        size=corpus.size - len(faults),
        notes=corpus.notes + skipped_note(corpus.name, list(faults.values()), corpus.size, f"SMILES {cause}"),
        domain="molecules",
    )


def as_number(value: Any) -> float | None:
    """NaN for a mark of a missing value, and None for other text."""
    try:
        return math.nan if str(value).strip().casefold() in _MISSING else float(value)
    except ValueError:
        return None


def _from_smiles_column(corpus: Corpus) -> Corpus:
    """Another column, such as `source`, may have been taken for the text."""
    if (column := find(list(corpus.fields), SMILES[:1])) is None or _parse(next(corpus.read()).text) is not None:
        return corpus
    return replace(corpus, read=lambda: (replace(one, text=str(one.fields.get(column) or "")) for one in corpus.read()))


def _with_numbers(corpus: Corpus) -> Corpus:
    """Measurements come with NA and 1e-05, which in a table of text stay text."""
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
    relations = np.where(paths > len(atoms), _APART, paths.clip(max=_FURTHEST)).astype(np.uint8)
    for bond in molecule.GetBonds():
        if (kind := str(bond.GetBondType())) in _BONDS:
            ends = bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()
            relations[ends] = relations[ends[::-1]] = _FIRST_BOND + _BONDS.index(kind)
    relations = np.pad(relations, (1, 0), constant_values=_VIRTUAL)
    relations[0, 0] = 0
    return Graph(values.astype(np.int16), relations, tuple(atom.GetSymbol() for atom in atoms))


def scaffold_of(smiles: str) -> str:
    """Its rings and what links them (Bemis and Murcko 1996). All molecules without a ring share the empty one."""
    molecule, chem = _parse(smiles), _rdkit().Chem
    chem.RemoveStereochemistry(molecule)
    return str(chem.MolToSmiles(chem.MurckoDecompose(molecule)))


def _parse(smiles: str) -> Any:
    rdkit = _rdkit()
    with rdkit.rdBase.BlockLogs():
        molecule = rdkit.Chem.MolFromSmiles(smiles.strip()) if len(smiles) < 20 * MOST_ATOMS else None
    return molecule if molecule is not None and molecule.GetNumAtoms() else None


def _rdkit() -> Any:
    try:
        import rdkit.Chem
    except ImportError:
        raise RepanaError("Molecules need rdkit, which is not installed. Run: pip install rdkit") from None
    return rdkit
