"""Decide which saved results stand, replace the others, and tell the user what happened."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress

from repana._utils.errors import RepanaError, option
from repana._utils.progress import say
from repana.pipeline.model import Model
from repana.pipeline.record import Record
from repana.pipeline.reuse.keys import SETTINGS, Keys, differences, satisfies
from repana.results.charts import ModelStack
from repana.results.replaced import find_copy, keep_copy
from repana.results.study_files import Result
from repana.results.tables import read_table
from repana.studies import STUDIES, Study

_CHECKED_WHEN_NOT_RUN = ("version", "files", "head", "models", "tables")


class Tables:
    """The run's result tables during one call. No rows are replaced until their table has a copy in `replaced/`."""

    def __init__(self, record: Record, keys: Keys, models: Mapping[str, Model]) -> None:
        self._record, self._keys, self._models = record, keys, models
        self._is_checked = False
        self._copies: dict[str, str | None] = {}
        self._reasons: dict[str, list[str]] = defaultdict(list)
        self._reused: dict[str, None] = {}
        self._restored: dict[str, None] = {}
        self._computed: dict[str, None] = {}

    def remove_damaged(self, planned: Collection[str]) -> None:
        """Remove the results whose files were cut short or altered. Only the first call does anything."""
        if self._is_checked:
            return
        self._is_checked = True
        for study in list(self._record.content["studies"]):
            files = self._record.files(study)
            intact = list(files.intact_entries())
            try:
                is_whole = len(intact) == len(files.entries()) and (bool(intact) or not files.table_path.exists())
                if intact and files.table_path.exists():
                    read_table(files.table_path)  # Tables of format 1 have no checksums.
            except RepanaError:
                is_whole, intact = False, []
            if not is_whole:
                say(f"{files.table_path}: was cut short or altered, so it is not reused.")
                self._reasons[study].append("its saved files")
                self._keep_copy(study)
            intact = [series for series in intact if series in files.numbered]
            files.keep_only(intact)
            if not intact and study not in planned:
                self._record.content["studies"].remove(study)
                self._record.save()

    def is_available(self, study: Study, series: ModelStack) -> bool:
        """Return whether a result needs no computing, because the table or a replaced one holds it."""
        if not study.reusable:
            return False
        files, key = self._record.files(study.name), self._keys.of(study, series)
        entry = files.entries().get(series)
        return (entry is not None and satisfies(entry, key)) or find_copy(files, series, key) is not None

    def reuse(self, study: Study, series: ModelStack) -> bool:
        """Keep or restore a saved result if there is one for this call's key, and return whether there was."""
        if not study.reusable:
            return False
        files, key = self._record.files(study.name), self._keys.of(study, series)
        entry = files.entries().get(series)
        if entry and satisfies(entry, key):
            if not entry.outcome.skipped:
                self._reused[study.name] = None
            return True
        if result := find_copy(files, series, key):
            self._write(study, result)
            self._restored[study.name] = None
            return True
        if entry and not entry.outcome.skipped:
            self._explain(study.name, differences(entry.key or {}, key))
        return False

    def save(self, study: Study, result: Result) -> None:
        """Save a result that has just been computed."""
        self._record.mark_computed()
        self._write(study, result)
        if not result.outcome.skipped:
            self._computed[study.name] = None

    def remove(self, study: Study, unwanted: Collection[ModelStack]) -> None:
        """Remove the results of some stacks, such as those of a model that has become the reference."""
        files = self._record.files(study.name)
        entries = files.entries()
        if any(series in unwanted and not entry.outcome.skipped for series, entry in entries.items()):
            self._keep_copy(study.name)
        if not entries.keys().isdisjoint(unwanted):
            files.keep_only([series for series in entries if series not in unwanted])

    def remove_incomparable(self, study: Study) -> None:
        """Remove the results that differ in more than the set of models, since a study may reuse its saved rows."""
        outdated = []
        for series, entry in self._record.files(study.name).entries().items():
            key, saved = self._keys.of(study, series), entry.key or {}
            if any(saved.get(part) != key[part] for part in (*SETTINGS, "states", "layers", "sites", "pooled")):
                outdated.append(series)
                if not entry.outcome.skipped and not self.is_available(study, series):
                    self._explain(study.name, differences(saved, key))
        self.remove(study, outdated)

    def finish(self, planned: Collection[str]) -> None:
        """Put the rows in order, note what this call reused and replaced, and warn about other outdated tables."""
        record = self._record
        for files in map(record.files, planned):
            files.keep_only(files.entries(), self._order())
        others = [STUDIES[name] for name in record.content["studies"] if name in STUDIES and name not in planned]
        record.content["outdated"] = [
            f"results/{study.name}.csv is out of date, because of a change in {' and '.join(reasons)}. "
            f"Run it again with {option('only', study.name)}."
            for study in others
            if (reasons := self._outdated_because(study))
        ]
        record.save()
        if unchanged := [name for name in self._reused if name not in self._computed | self._restored]:
            record.note(f"Reused without computing: {', '.join(unchanged)}.")
        if extended := [name for name in self._reused if name in self._computed and name not in self._copies]:
            record.note(f"Computed only for the models that lacked them: {', '.join(extended)}.")
        if restored := [name for name in self._restored if name not in self._computed]:
            record.note(f"Restored from replaced/, which had these settings: {', '.join(restored)}.")
        if recomputed := [name for name in self._computed if self._reasons[name]]:
            causes = dict.fromkeys(reason for name in recomputed for reason in self._reasons[name])
            record.note(f"Recomputed after a change in {', '.join(causes)}: {', '.join(recomputed)}.")
        if copies := [copy for copy in self._copies.values() if copy]:
            record.note(f"The earlier tables are in replaced/, with their settings: {', '.join(copies)}.")

    def _outdated_because(self, study: Study) -> list[str]:
        """Return what has changed since a study's table was computed, apart from the options of this call."""
        for series, entry in self._record.files(study.name).entries().items():
            saved = entry.key or {}
            with suppress(RepanaError):  # A file that it read may be gone.
                key = self._keys.of(study, series, saved.get("options", {}))
                parts = {part: key[part] for part in _CHECKED_WHEN_NOT_RUN if part in key}
                if not entry.outcome.skipped and (reasons := differences(saved, saved | parts)):
                    return reasons
        return []

    def _write(self, study: Study, result: Result) -> None:
        """Save a result under its key. If it replaces a different result, first keep a copy of the old table."""
        files, series = self._record.files(study.name), result.outcome.series
        key, entry = self._keys.of(study, series), files.entries().get(series)
        if entry and not entry.outcome.skipped and (entry.key != key or entry.checksums != result.checksums()):
            self._keep_copy(study.name)
        files.save(result, key, self._order())

    def _explain(self, study: str, reasons: list[str]) -> None:
        """Say, once for each study, why it is computed again."""
        if not self._reasons[study]:
            say(f"Recomputing {study} after a change in {', '.join(reasons)}.")
        self._reasons[study] += reasons

    def _keep_copy(self, study: str) -> None:
        """Copy a study's table as it was before this call first changed any of its rows."""
        if study not in self._copies:
            copy = keep_copy(self._record.files(study))
            self._copies[study] = copy.name if copy else None

    def _order(self) -> list[ModelStack]:
        """Return the (model, stack) pairs in the order that their rows have in a table."""
        return [series for model in self._models.values() if model.is_described for series in model.series]
