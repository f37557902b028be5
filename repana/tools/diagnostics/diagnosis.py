"""The result of a diagnostic, and the folder that it is saved in."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from repana._utils.errors import RepanaError
from repana._utils.files import FolderFormat
from repana.corpus.load import CorpusSource, load_corpus
from repana.corpus.sentence import Corpus
from repana.modalities import modality_named
from repana.options import Folder, ReadingOptions, declarations
from repana.report.figures import drawing
from repana.results.charts import Panel, Plot
from repana.results.run import FIGURE_FORMATS
from repana.results.tables import COLUMNS, write_listing, write_table

DIAGNOSIS = FolderFormat(
    "diagnosis",
    "diagnosis.json",
    version=1,
    files=("results.csv",),
    recorded_files=lambda record: [f"{record['identity']['command']}.{kind}" for kind in ("csv", *FIGURE_FORMATS)],
    required=("identity",),
)


@dataclass(frozen=True)
class Diagnosis:
    """The result of `collocations`, `related` or `senses`."""

    listing: pd.DataFrame
    """One row per collocation, pair of sentences, or word."""
    results: pd.DataFrame
    """The measurements, with the same columns as a study's result table."""
    notes: tuple[str, ...]

    @classmethod
    def of(cls, listing: pd.DataFrame, rows: list[dict[str, Any]], notes: Sequence[str]) -> "Diagnosis":
        """Build a diagnosis from its listing, result rows and notes."""
        return cls(listing, pd.DataFrame(rows) if rows else pd.DataFrame(columns=COLUMNS), tuple(notes))


@dataclass(frozen=True)
class Destination:
    """Where to save a diagnosis (nowhere if `folder` is None), and the settings that identify it."""

    folder: Path | None
    identity: dict[str, Any]
    overwrite: bool

    @classmethod
    def of(cls, out: Folder | None, overwrite: bool, **identity: Any) -> "Destination":
        """Return the destination, after checking that the diagnosis can be saved in `out`.

        `identity` has its settings. A saved diagnosis with other settings is an error unless `overwrite` is set.
        """
        folder = None if out is None else Path(out).expanduser()
        if folder is not None:
            DIAGNOSIS.resume(folder, identity, overwrite)
        return cls(folder, identity, overwrite)

    def save(self, diagnosis: Diagnosis, *panels: Panel) -> Diagnosis:
        """Write the diagnosis's tables and a figure with `panels`, if there is a folder. Return the diagnosis."""
        if self.folder is None:
            return diagnosis
        name, table = self.identity["command"], diagnosis.results
        with DIAGNOSIS.claim(self.folder, self.identity, self.overwrite):
            DIAGNOSIS.write(self.folder, {"identity": self.identity, "notes": diagnosis.notes})
            write_listing(self.folder / f"{name}.csv", diagnosis.listing)
            write_table(self.folder / "results.csv", table)
            for stale in (self.folder / f"{name}.{kind}" for kind in FIGURE_FORMATS):
                stale.unlink(missing_ok=True)
            if shown := tuple(panel for panel in panels if table["measure"].eq(panel.measure).any()):
                first_row = table[table["measure"] == shown[0].measure].iloc[0]
                names = {(first_row["model"], first_row["stack"]): first_row["model"]}
                drawing.save(drawing.draw(Plot.of_table(table, "dots", shown, names)), self.folder, name)
        return diagnosis


def read_text(corpus: CorpusSource, settings: Mapping[str, Any]) -> Corpus:
    """Load a text corpus with the reading options among `settings`."""
    text = load_corpus(corpus, **{name: settings[name] for name in declarations(ReadingOptions)})
    if not modality_named(text.domain).has_words:
        raise RepanaError(f"{text.name}: holds {text.domain}.", hint="Give a text corpus.")
    return text


def identity_of(settings: Mapping[str, Any], names: Sequence[str], group: Any) -> dict[str, Any]:
    """Return the named settings as they are recorded in diagnosis.json.

    `sentences` is recorded as False at its default in `group`, so that it matches older records, which lack it.
    """
    identity = {name: settings[name] for name in names}
    if identity.get("sentences") == declarations(group)["sentences"].default:
        identity["sentences"] = False
    return {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in identity.items()}
