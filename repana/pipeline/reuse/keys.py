"""The key of a result: everything that one study's rows for one stack depend on.

A saved result is reused exactly when its key is the one that this call would give it.
"""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import cache
from importlib.util import find_spec
from typing import Any

from repana.corpus.load import load_corpus
from repana.corpus.wordnet import load_lexicon
from repana.options import OPTIONS
from repana.pipeline.model import Model, reads_head, runs_model
from repana.pipeline.plan import Plan, reads_table_of
from repana.pipeline.record import Record
from repana.pipeline.reuse.fingerprints import content_fingerprint
from repana.results.charts import ModelStack
from repana.results.study_files import Entry, Key, digest
from repana.studies import STUDIES, Need, Study

SETTINGS = ("version", "options", "parameters", "files", "packages", "budget")
"""The parts of a key that are the same for every model."""
_REASONS = {
    "version": "the study's version",
    "files": "a file that it reads",
    "packages": "the installed packages",
    "budget": "the sample sizes",
    "states": "the states",
    "layers": "the layers",
    "sites": "the sites",
    "pooled": "the pooling",
    "model": "access to the model",
    "head": "the model's head",
    "reference": "the reference model",
    "first": "the model that chooses its settings",
    "models": "the set of models",
    "step": "the training step",
    "tables": "a table that it reads",
}
# These options may name their files indirectly: by a name in the catalogue, or by a standard location.
_CONTENT_HASHES: dict[str, Callable[[Any], str | None]] = {
    "test_on": lambda name: name and load_corpus(name).sha256,
    "wordnet": lambda folder: load_lexicon(folder).sha256,
}


def reads_reference(study: Study) -> bool:
    """Return whether a study may look at the reference model."""
    return Need.REFERENCE in study.needs or "reference" in study.options or not study.version


def satisfies(entry: Entry, key: Key) -> bool:
    """Return whether a saved result can stand for the one that has this key."""
    saved = dict(entry.key or {})
    if saved.get("model") and not key["model"]:  # It was measured with the model, and now there are only states.
        saved["model"] = False
    if entry.outcome.skipped:  # A later model may have chosen the settings since.
        saved["first"] = key["first"]
    return saved == key


def differences(saved: Key, key: Key) -> list[str]:
    """Name, for a reader, the options and other parts in which two keys differ."""
    if saved.get("version") != key["version"]:
        return [_REASONS["version"]]
    before, now = (one.get("options", {}) | one.get("parameters", {}) for one in (saved, key))
    names = [name for name in before | now if before.get(name) != now.get(name)]
    return names or [reason for part, reason in _REASONS.items() if saved.get(part) != key.get(part)]


class Keys:
    """Builds keys from the plan and the record, without loading a model or reading states."""

    def __init__(self, plan: Plan, record: Record, models: Mapping[str, Model]) -> None:
        self._plan, self._record, self._models = plan, record, models
        self._content_hash = cache(_content_hash)

    def settings(self, study: Study, options: Mapping[str, Any] | None = None) -> Key:
        """Return the parts `SETTINGS` of a study's keys, for this call's options or for the given ones."""
        values = study.option_values(asdict(self._plan.settings) if options is None else options, self._plan.modality)
        declared = {name: value for name, value in values.items() if name not in study.parameters}
        files = {name: value for name, value in declared.items() if name in OPTIONS and OPTIONS[name].names_file}
        files |= {name: value for name, value in study.parameters.items() if isinstance(value, os.PathLike)}
        settings = {
            "version": study.version,
            "options": declared,
            "parameters": dict(study.parameters),
            "files": {name: self._content_hash(name, value) for name, value in files.items()},
            "packages": [name for name in study.optional_packages if find_spec(name)],
            "budget": digest(asdict(self._plan.budget)),
        }
        return json.loads(json.dumps(settings, default=_as_json))

    def of(self, study: Study, series: ModelStack, options: Mapping[str, Any] | None = None) -> Key:
        """Return the key of a study's result for one stack, for this call's options or for the given ones."""
        model = self._models[series[0]]
        position = model.series.index(series)
        key = self.settings(study, options) | self._describe(study, model, position)
        inputs = [series]
        label = self._plan.settings.reference if options is None else options.get("reference")
        reference = self._models.get(label or "") if reads_reference(study) else None
        if reference and reference is not model and position < len(reference.series):
            key["reference"] = self._describe(study, reference, position)
            inputs.append(reference.series[position])
        if Need.MODELS in study.needs:
            key["models"] = digest([(label, self._describe(study, peer, 0)) for label, peer in self._models.items()])
            key["labels"] = [] if self._plan.steps else list(self._models)  # A long series would repeat too many.
            inputs = [peer.series[0] for peer in self._models.values()]
        if step := self._record.steps.get(model.label):
            key["step"] = step
        if tables := self.tables_read_by(study):
            key["tables"] = digest([self._describe_results(name, inputs) for name in tables])
        first = self.first_series(study)
        return key | {"first": list(first) if first and first != series else None}

    def tables_read_by(self, study: Study) -> list[str]:
        """Return the run's studies whose tables a study reads."""
        return [
            name
            for name in self._record.content["studies"]
            if (reads_table_of(study, STUDIES[name]) if name in STUDIES else study.reads_all_tables)
        ]

    def first_series(self, study: Study) -> ModelStack | None:
        """Return the stack whose automatic settings the other stacks follow, if the study has one yet."""
        if not study.matches_first_model:
            return None
        wanted = self.settings(study) | {"first": None}
        for series, entry in self._record.files(study.name).entries().items():
            if not entry.outcome.skipped and all((entry.key or {}).get(part) == wanted[part] for part in wanted):
                return series
        return None

    def _describe(self, study: Study, model: Model, position: int) -> Key:
        """Return the parts of a key that say what a study gets from one stack of a model."""
        return {
            "states": model.states_hash,
            "layers": model.layers[model.series[position][1]],
            "sites": model.inner_kinds if study.every_site or study.uses_sites else [],
            "pooled": model.pooled,
            "model": model.can_load and runs_model(study),
            "head": model.head_hash if reads_head(study) else None,
        }

    def _describe_results(self, study: str, wanted: list[ModelStack]) -> list[Any]:
        """Return what identifies another study's saved results for some stacks."""
        entries = self._record.files(study).entries()
        return [study, *((entries[series].key, entries[series].checksums) for series in wanted if series in entries)]


def _content_hash(name: str, value: Any) -> str | None:
    """Return a hash of the file or folder that an option or a parameter names."""
    return _CONTENT_HASHES.get(name, content_fingerprint)(value)


def _as_json(value: Any) -> Any:
    """Convert a parameter that JSON cannot hold. Arrays and tables are hashed whole, since `repr` shortens them."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if hasattr(value, "to_csv"):
        return digest(value.to_csv())
    return digest(repr(value.tolist())) if getattr(value, "ndim", 0) else repr(value)
