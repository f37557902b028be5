"""What a diagnosis of a corpus gives back, and the folder that keeps it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from repana._utils.errors import RepanaError
from repana._utils.files import FolderFormat
from repana.corpus.load import CorpusSource, load_corpus
from repana.corpus.sentence import Corpus
from repana.options import Folder, ReadingOptions, check_names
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
    listing: pd.DataFrame
    """The collocations, the pairs of sentences, or the words."""
    results: pd.DataFrame
    """A result table, as a study has."""
    notes: tuple[str, ...]

    @classmethod
    def of(cls, listing: pd.DataFrame, rows: list[dict[str, Any]], notes: Sequence[str]) -> "Diagnosis":
        return cls(listing, pd.DataFrame(rows) if rows else pd.DataFrame(columns=COLUMNS), tuple(notes))


@dataclass(frozen=True)
class Destination:
    folder: Path | None
    identity: dict[str, Any]
    overwrite: bool

    @classmethod
    def of(cls, out: Folder | None, overwrite: bool, **identity: Any) -> "Destination":
        """Refuses a folder that holds something else, before any work."""
        folder = None if out is None else Path(out).expanduser()
        if folder is not None:
            DIAGNOSIS.resume(folder, identity, overwrite)
        return cls(folder, identity, overwrite)

    def keep(self, found: Diagnosis, *panels: Panel) -> Diagnosis:
        if self.folder is None:
            return found
        name, table = self.identity["command"], found.results
        with DIAGNOSIS.claim(self.folder, self.identity, self.overwrite):
            DIAGNOSIS.write(self.folder, {"identity": self.identity, "notes": found.notes})
            write_listing(self.folder / f"{name}.csv", found.listing)
            write_table(self.folder / "results.csv", table)
            for stale in (self.folder / f"{name}.{kind}" for kind in FIGURE_FORMATS):
                stale.unlink(missing_ok=True)
            if shown := tuple(panel for panel in panels if table["measure"].eq(panel.measure).any()):
                own = table[table["measure"] == shown[0].measure].iloc[0]
                names = {(own["model"], own["stack"]): own["model"]}
                drawing.save(drawing.draw(Plot.of_table(table, "dots", shown, names)), self.folder, name)
        return found


def read_text(corpus: CorpusSource, reading: ReadingOptions) -> Corpus:
    check_names(reading, ReadingOptions)
    text = load_corpus(corpus, **reading)
    if text.domain != "text":
        raise RepanaError(f"{text.name}: holds {text.domain}. Give a corpus of text.")
    return text
