"""The files of one study in a run's folder, with the key and the checksums of each model's result."""

import hashlib
import json
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from repana._utils.errors import RepanaError
from repana._utils.files import delete_files, reading, write_json, write_text
from repana.results.charts import ModelStack, Outcome
from repana.results.tables import as_cells, read_cells, unescaped, write_cells

FORMAT_VERSION = 2
SIDE_FOLDERS = ("replicates", "examples")
Key = dict[str, Any]
"""Everything that a result depends on, as JSON. See `repana.pipeline.reuse.keys`."""


def digest(content: Any) -> str:
    """Return a short hash of anything that JSON can hold. The order of a dict's keys does not matter."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Result:
    """What a study found for one stack of one model, in the form in which it is saved.

    Attributes:
        outcome: The charts and warnings, or the reason for a skip.
        cells: The rows of the table, as strings.
        side_files: The JSON text of the replicates and the examples, by folder name.
    """

    outcome: Outcome
    cells: pd.DataFrame
    side_files: dict[str, str]

    @classmethod
    def of(
        cls, outcome: Outcome, rows: Sequence[dict[str, Any]], examples: Mapping[str, Any] | None = None
    ) -> "Result":
        """Build a result from a study's rows. Their `replicates` are saved beside the table."""
        side_files = {"examples": _json_text(examples)} if examples else {}
        if not rows:
            return cls(outcome, pd.DataFrame(), side_files)
        side_files["replicates"] = _json_text({"rows": [row for row in rows if "replicates" in row]})
        return cls(outcome, as_cells(pd.DataFrame(rows).drop(columns="replicates", errors="ignore")), side_files)

    def checksums(self) -> dict[str, str]:
        """Return a hash of the rows and of each side file."""
        return {"rows": _rows_checksum(self.cells)} | {name: digest(text) for name, text in self.side_files.items()}


@dataclass(frozen=True)
class Entry:
    """What `results/STUDY.json` says about one result. Runs of format 1 have only the outcome."""

    outcome: Outcome
    key: Key | None = None
    checksums: dict[str, str] = field(default_factory=dict)
    columns: Sequence[str] = ()
    """The columns of its rows. The table may have more, for other models."""


@dataclass(frozen=True)
class StudyFiles:
    """Read and write `results/STUDY.csv`, `results/STUDY.json`, and the study's replicates and examples.

    The JSON file is written last. A result counts as saved only once that file lists it.

    Attributes:
        folder: The run's folder.
        study: The study's name.
        numbered: Every stack of the run, in the order that numbers the files in `SIDE_FOLDERS`.
    """

    folder: Path
    study: str
    numbered: Sequence[ModelStack] = ()

    @property
    def table_path(self) -> Path:
        """The CSV file."""
        return self.folder / "results" / f"{self.study}.csv"

    @property
    def entries_path(self) -> Path:
        """The JSON file that lists the results."""
        return self.folder / "results" / f"{self.study}.json"

    def side_path(self, side_folder: str, series: ModelStack) -> Path:
        """Return the path of one stack's replicates or examples."""
        return self.folder / side_folder / f"{self.study}-{self.numbered.index(series) + 1}.json"

    def paths(self) -> list[Path]:
        """Return the study's files that exist."""
        side_paths = [
            path
            for side_folder in SIDE_FOLDERS
            for path in sorted(self.folder.glob(f"{side_folder}/{self.study}-*.json"))
            if path.stem.removeprefix(f"{self.study}-").isdigit()
        ]
        return [path for path in (self.entries_path, self.table_path, *side_paths) if path.exists()]

    def entries(self) -> dict[ModelStack, Entry]:
        """Return the saved entries. Raise an error if their file is damaged."""
        if not self.entries_path.exists():
            return {}
        with reading(self.entries_path):
            content = json.loads(self.entries_path.read_text(encoding="utf-8"))
            outcomes = [Outcome.from_json(outcome) for outcome in content["outcomes"]]
            for outcome in outcomes:
                for chart in outcome.charts:
                    safe_name(chart.name)
            provenance = content.get("provenance", [{}] * len(outcomes))
            return {
                outcome.series: Entry(outcome, **about) for outcome, about in zip(outcomes, provenance, strict=True)
            }

    def intact_entries(self) -> dict[ModelStack, Entry]:
        """Return the entries whose rows and side files match their checksums, or which have no checksums."""
        with suppress(RepanaError):
            return {
                series: entry
                for (series, entry), result in zip(self.entries().items(), self.results().values(), strict=True)
                if not entry.checksums or entry.checksums == result.checksums()
            }
        return {}

    def altered_series(self) -> list[ModelStack]:
        """Return the stacks whose rows in the table are no longer those that were computed."""
        entries = self.entries()
        if not any(entry.checksums for entry in entries.values()):
            return []
        rows = self._cells_by_series()
        return [
            series
            for series, entry in entries.items()
            if entry.checksums and entry.checksums["rows"] != _rows_checksum(rows.get(series, pd.DataFrame()))
        ]

    def results(self) -> dict[ModelStack, Result]:
        """Return each entry's result as the files hold it now."""
        rows, results = self._cells_by_series(), {}
        for series, entry in self.entries().items():
            paths = {name: self.side_path(name, series) for name in SIDE_FOLDERS if series in self.numbered}
            texts = {name: path.read_text("utf-8", "replace") for name, path in paths.items() if path.exists()}
            results[series] = Result(entry.outcome, rows.get(series, pd.DataFrame()), texts)
        return results

    def save(self, result: Result, key: Key | None = None, order: Sequence[ModelStack] = ()) -> None:
        """Add or replace one stack's result. The table lists the stacks in `order`, and then any others."""
        series = result.outcome.series
        entries = self.entries() | {series: Entry(result.outcome, key, result.checksums(), list(result.cells))}
        rows = self._cells_by_series() | {series: result.cells}
        for side_folder in SIDE_FOLDERS:
            if side_folder in result.side_files:
                write_text(self.side_path(side_folder, series), result.side_files[side_folder])
            else:
                self.side_path(side_folder, series).unlink(missing_ok=True)
        self._write(_in_order(entries, order), rows)

    def keep_only(self, kept: Collection[ModelStack], order: Sequence[ModelStack] = ()) -> None:
        """Remove every result but those of the `kept` stacks, and any rows that no entry lists."""
        if not kept:
            delete_files(self.folder, self.paths())
            return
        saved, rows = self.entries(), self._cells_by_series()
        entries = _in_order({series: entry for series, entry in saved.items() if series in kept}, order)
        if list(entries) != list(saved) or not rows.keys() <= entries.keys():
            self._write(entries, rows)
            removed = [series for series in self.numbered if series not in entries]
            delete_files(self.folder, (self.side_path(name, series) for series in removed for name in SIDE_FOLDERS))

    def set_missing_keys(self, key: Key) -> None:
        """Give `key` to the entries that have none."""
        entries = self.entries()
        if any(entry.key is None for entry in entries.values()):
            self._write_entries([replace(entry, key=entry.key or key) for entry in entries.values()])

    def _cells_by_series(self) -> dict[ModelStack, pd.DataFrame]:
        """Return each stack's rows as strings. A table that is missing or cannot be parsed has none."""
        with suppress(RepanaError):
            cells = read_cells(self.table_path)
            names = unescaped(cells[["model", "stack"]])
            return dict(iter(cells.groupby([names["model"], names["stack"]], sort=False)))
        return {}

    def _write(self, entries: Mapping[ModelStack, Entry], rows: Mapping[ModelStack, pd.DataFrame]) -> None:
        """Write the study's table from each entry's rows, or delete it if there are none. Then write the entries."""
        parts = [
            rows[series].filter(entry.columns) if entry.columns else rows[series]
            for series, entry in entries.items()
            if len(rows.get(series, ()))
        ]
        if parts:
            write_cells(self.table_path, pd.concat(parts, ignore_index=True))
        else:
            self.table_path.unlink(missing_ok=True)
        self._write_entries(entries.values())

    def _write_entries(self, entries: Collection[Entry]) -> None:
        """Write each entry's outcome and provenance to the study's JSON file."""
        outcomes = [asdict(entry.outcome) for entry in entries]
        provenance = [{"key": entry.key, "checksums": entry.checksums, "columns": entry.columns} for entry in entries]
        write_json(
            self.entries_path, {"format_version": FORMAT_VERSION, "outcomes": outcomes, "provenance": provenance}
        )


def safe_name(name: str) -> str:
    """Return a name from a run's files if it is safe as part of a path. A run may come from someone else."""
    if not re.fullmatch(r"[\w-]+", name):
        raise ValueError(name)
    return name


def _rows_checksum(cells: pd.DataFrame) -> str:
    """Hash one result's rows. Empty columns are ignored, since they may belong to other models."""
    return digest({name: column.tolist() for name, column in cells.items() if column.ne("").any()})


def _in_order(entries: Mapping[ModelStack, Entry], order: Sequence[ModelStack]) -> dict[ModelStack, Entry]:
    """Sort the entries by `order`. Those that it does not list come last."""
    return {series: entries[series] for series in dict.fromkeys([*order, *entries]) if series in entries}


def _json_text(content: Mapping[str, Any]) -> str:
    """Serialise a side file, which may hold numpy values."""
    return json.dumps(
        {"format_version": FORMAT_VERSION, **content},
        default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value),
    )
