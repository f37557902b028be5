"""Keep `run.json`: which models a run has read, and whether a call may add to it."""

import os
import platform
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict
from functools import cache
from importlib.metadata import version
from itertools import combinations, count
from pathlib import Path
from typing import Any, NoReturn

from repana._utils.errors import RepanaError, option
from repana._utils.files import changed_keys, locked, overwrite_hint, reading
from repana.corpus.catalogue import references_of
from repana.extraction.behaviour import Signature, behaves_differently, changed_behaviour_error, warn_if_hooks_differ
from repana.modalities import modality_in, modality_named
from repana.pipeline.plan import Plan
from repana.pipeline.reuse import ownership
from repana.pipeline.series import series_home
from repana.report.figure_files import own_figures
from repana.results.run import RUN, Run, study_files
from repana.results.study_files import StudyFiles
from repana.store.manifest import STORE
from repana.store.reader import Store
from repana.studies import STUDIES
from repana.version import __version__

SELECTION_KEYS = ("layers", "sites", "pooling")
"""The parts of a store's identity that say which states it keeps. The other parts determine their values."""
_LIBRARIES = ("torch", "transformers", "tokenizers", "numpy", "scipy", "scikit-learn", "pandas", "matplotlib")
_KINDS = {
    "causal": "a causal language model (LM)",
    "masked": "a masked language model (MLM), or comes from one",
    "encoder": "a bidirectional encoder",
    "encoder-decoder": "an encoder-decoder; unless it was trained on translation alone, it is only a stand-in for MT",
}


def without_selection(identity: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parts of a store's identity that determine the values of its states."""
    return {key: value for key, value in identity.items() if value and key not in SELECTION_KEYS}


class Record:
    """The content of `run.json` during one call. docs/reference/formats.md describes its keys.

    Nothing in the folder changes until `begin` is called, which is after the first model has been accepted. Bad input
    therefore costs nothing, even with `overwrite`.
    """

    def __init__(self, plan: Plan, cleanup: ExitStack) -> None:
        self.folder, self._plan, self._cleanup = plan.folder, plan, cleanup
        self._is_resumed, self._has_begun = RUN.holds(plan.folder) and not plan.overwrite, False
        self._identity = {
            "models": None if plan.steps else plan.labels,  # A series lists its checkpoints in `steps`.
            "series": series_home(plan.sources) if plan.steps else None,
            "layers": plan.inputs.layers,
            "max_tokens": plan.inputs.max_tokens,
            "seed": plan.inputs.seed,
        }
        self.content: dict[str, Any] = {"identity": self._identity, "versions": _versions(), "studies": []}
        self.content |= {"models": [], "options": {}, "states": {}, "sources": {}, "stores": {}, "figures": {}}
        if self._is_resumed:
            cleanup.enter_context(locked(self.folder))
            with reading(self.folder / RUN.record):
                self._resume(Run(self.folder).record)
        ownership.check_outputs_are_free(self.folder, [study.name for study in plan.studies])
        if plan.overwrite:
            ownership.announce_deletion(self.folder, self._input_stores())
        # Errors compare with these, which `begin` replaces.
        self._earlier_identity = self.content["identity"]

    @property
    def steps(self) -> dict[str, int]:
        """The step of each checkpoint of a series, including those that only earlier calls were given."""
        return {**self.content.get("steps", {}), **self._plan.steps}

    def description(self, label: str) -> dict[str, Any] | None:
        """Return a model's entry in `models`, or None if the run has not read it yet."""
        return next((model for model in self.content["models"] if model["label"] == label), None)

    def source(self, label: str) -> dict[str, Any]:
        """Return what is known about a model's files, behaviour and head."""
        return self.content["sources"].get(label, {})

    def files(self, study: str) -> StudyFiles:
        """Return the reader and writer of a study's files."""
        return study_files(self.folder, self.content, study)

    def store_folder(self, label: str) -> Path | None:
        """Return the folder of the model's states in the run, or None if it has not been given one."""
        name = self.content["stores"].get(label)
        return self.folder / ownership.STATES_FOLDER / name if name else None

    def check(self, label: str, identity: Mapping[str, Any], behaviour: Signature | None) -> None:
        """Raise an error unless these are the states that the run has for this label, or could be added to it."""
        states = self.content["states"]
        if label in states:
            self._require_same(states[label], identity)
            if behaves_differently(self.source(label).get("behaviour"), behaviour):
                raise changed_behaviour_error(self.folder, RUN.kind, label)
            warn_if_hooks_differ(label, self.source(label).get("behaviour"), behaviour)
        for other, theirs in states.items():
            if any(theirs[key] != identity[key] for key in ("corpus", "sample")):
                raise RepanaError(
                    f"{label} and {other} have not read the same sentences.",
                    hint=f"Give the {option('corpus')}, {option('max_tokens')} and {option('seed')} that the states "
                    f"of {other} were made with, or compare the checkpoints themselves in another {option('out')}.",
                )

    def begin(self) -> None:
        """Lock the folder, delete an earlier run if asked to, and record this call. Repeats do nothing."""
        if self._has_begun:
            return
        plan, content = self._plan, self.content
        if not self._is_resumed:
            self._cleanup.enter_context(locked(self.folder))
            if RUN.holds(self.folder) and not plan.overwrite:
                raise RepanaError(f"{self.folder}: another process has written here.", hint="Repeat the command.")
            content["stores"] = ownership.delete_run(self.folder, self._input_stores())
        if content.get("format_version", RUN.version) < RUN.version:
            self._add_keys_to_old_tables()
        names = [*(study.name for study in plan.studies), *content["studies"]]
        content["studies"] = [name for name in dict.fromkeys([*STUDIES, *names]) if name in names]
        for study in plan.studies:
            content["options"] |= {name: getattr(plan.settings, name) for name in study.options_for(plan.modality)}
        content["about"] = content.get("about", {}) | {study.name: asdict(study.about) for study in plan.studies}
        content.update(
            format_version=RUN.version, identity=self._identity, quick=plan.quick, call_notes=[], outdated=[]
        )
        self._has_begun = True
        self.save()

    def reserve_store(self, label: str) -> Path:
        """Return the folder for a model's states. It is recorded as the run's own before anything is written there."""
        if label not in self.content["stores"]:
            steps = self._plan.steps
            usual = f"step-{steps[label]}" if steps else ownership.default_store_name(label, self._plan.labels)
            taken = {name.casefold() for name in self.content["stores"].values()}
            taken |= {path.name.casefold() for path in self.folder.glob(f"{ownership.STATES_FOLDER}/*")}
            names = (usual if number == 1 else f"{usual}-{number}" for number in count(1))
            self.content["stores"][label] = next(name for name in names if name.casefold() not in taken)
            self.save()
        return self.folder / ownership.STATES_FOLDER / self.content["stores"][label]

    def admit(self, label: str, identity: Mapping[str, Any], behaviour: Signature | None, **source: Any) -> None:
        """Record a model's states, which `check` has accepted. The signature that was recorded first is kept."""
        known = self.source(label)
        self.content["sources"][label] = known | source | {"behaviour": known.get("behaviour") or behaviour}
        self.content["states"][label] = identity
        if label in self._plan.steps:
            self.content.setdefault("steps", {})[label] = self._plan.steps[label]
        self.save()

    def describe(self, label: str, store: Store) -> None:
        """Record the description of a model and of its corpus, from its store's manifest."""
        manifest, models = store.manifest, self.content["models"]
        known = self.description(label)
        description = {
            **manifest["model"],
            "label": label,
            "number": known["number"] if known else 1 + max((model["number"] for model in models), default=0),
            "stacks": {stack["name"]: stack["blocks"] for stack in manifest["stacks"]},
            "tokens": manifest["stacks"][0]["tokens"],
            "examples": modality_in(store).example.plural,
        }
        self.content["models"] = [*(model for model in models if model is not known), description]
        self.content["corpus"] = manifest["corpus"]
        self.content["references"] = references_of(manifest["corpus"]["name"])
        self.content["sources"][label] |= {
            "store": Path(os.path.relpath(store.path, self.folder)).as_posix(),
            "notes": [*manifest["corpus_notes"], *(f"{label}: {note}" for note in manifest["notes"])],
            "warnings": [f"{label}: {warning}" for warning in store.warnings],
        }
        self.save()

    def ordered_labels(self) -> list[str]:
        """Return the labels in the order of the tables: by step in a series, and otherwise the reference first."""
        if steps := self.steps:
            return sorted(steps, key=steps.__getitem__)
        return sorted(self._plan.labels, key=lambda label: label != self._plan.settings.reference)

    def note(self, text: str) -> None:
        """Add a note that holds for this call only."""
        self.content["call_notes"].append(text)
        self.save()

    def mark_computed(self) -> None:
        """Record the current versions of repana, Python and the libraries, after a table was computed with them."""
        if self.content["versions"] != (versions := _versions()):
            self.content["versions"] = versions
            self.save()

    def save(self) -> None:
        """Write `run.json`, with the notes and warnings that follow from its models."""
        content, order = self.content, self.ordered_labels()
        content["models"].sort(key=lambda model: order.index(model["label"]))
        sources = [self.source(label) for label in order]
        notes = [note for model in content["models"] for note in self._notes_about(model)]
        warnings = [warning for source in sources for warning in source.get("warnings", ())]
        content["notes"] = list(dict.fromkeys(notes))
        content["warnings"] = [*self._identical_models(order), *warnings, *content["outdated"]]
        RUN.write(self.folder, content)

    def _resume(self, earlier: dict[str, Any]) -> None:
        """Take over an earlier call's record, or raise an error if this call's models do not extend that run."""
        before = earlier["identity"]
        if "models" not in before:  # It compares norm variants.
            self._refuse(["models"])
        if before.get("series") != self._identity["series"] or (before["models"] is None) != bool(self._plan.steps):
            self._refuse(["series"])
        if earlier["format_version"] < RUN.version:
            models = [model | {"number": number} for number, model in enumerate(earlier["models"], 1)]
            stores, figures = ownership.store_names(earlier), own_figures(self.folder, earlier)
            earlier |= {"models": models, "stores": stores, "figures": figures}
        self.content |= earlier
        self.content["stores"] = ownership.store_names(self.content)  # This checks that the names are safe.
        absent = [label for label in self.content["states"] if label not in self._plan.labels]
        measured = self._measured_labels() if absent else set()
        if not self._plan.steps and (missing := [label for label in absent if label in measured]):
            raise RepanaError(
                f"{self.folder}: holds another run, which differs in: models. It also has {', '.join(missing)}.",
                hint=f"{overwrite_hint()} A new run can reuse these states with {option('states', str(self.folder))}.",
            )
        for label in set(absent) - measured:  # Its capture may have failed, and it must not block the run.
            self._forget(label)
        labels_by_step = {step: label for label, step in self.content.get("steps", {}).items()}
        for label, step in self._plan.steps.items():
            if labels_by_step.get(step, label) != label:
                raise RepanaError(
                    f"{self.folder}: holds {labels_by_step[step]} as step {step}, not {label}.",
                    hint=f"Choose another {option('out')}.",
                )

    def _measured_labels(self) -> set[str]:
        """Return the models that have rows in some table, or finished states."""
        labels = set()
        for study in self.content["studies"]:
            with suppress(RepanaError):
                entries = self.files(study).entries().values()
                labels |= {entry.outcome.model for entry in entries if not entry.outcome.skipped}
        for model in self.content["models"]:
            with suppress(RepanaError):
                if (folder := self.store_folder(model["label"])) and STORE.read(folder)["complete"]:
                    labels.add(model["label"])
        return labels

    def _forget(self, label: str) -> None:
        """Remove a model that has no results from the record. Its folder stays listed as the run's own."""
        self.content["models"] = [model for model in self.content["models"] if model["label"] != label]
        for key in ("states", "sources", "steps"):
            self.content.get(key, {}).pop(label, None)
        if not self.content["states"]:
            self.content.pop("sample", None)

    def _require_same(self, recorded: Mapping[str, Any], identity: Mapping[str, Any]) -> None:
        """Raise an error that names what makes a model's states differ from the recorded ones."""
        changed = changed_keys(without_selection(recorded), without_selection(identity))
        if changed == ["sample"] and recorded["pooling"] and not identity["pooling"]:
            raise RepanaError(
                f"{self.folder}: holds pooled states of another sample, and these studies need those of tokens.",
                hint=f"Choose another {option('out')}.",
            )
        if "sample" in changed:  # Name the options that drew it.
            causes = [key for key in ("max_tokens", "seed") if self._earlier_identity.get(key) != self._identity[key]]
            changed = [key for key in changed if key != "sample"] + causes or changed
        if changed:
            self._refuse(changed)

    def _refuse(self, differences: list[str]) -> NoReturn:
        """Raise the error for a folder that holds another run."""
        raise RepanaError(
            f"{self.folder}: holds another run, which differs in: {', '.join(differences)}.", hint=overwrite_hint()
        )

    def _add_keys_to_old_tables(self) -> None:
        """Give the tables of format 1 a key that shows their options, and that matches no study's version."""
        recorded = self.content["identity"] | self.content["options"]
        for name in self.content["studies"]:
            declared = STUDIES[name].options_for(self._plan.modality) if name in STUDIES else ()
            options = {key: recorded[key] for key in declared if key in recorded}
            with suppress(RepanaError):
                self.files(name).set_missing_keys({"version": None, "options": options})
        for key in ("heads", "before_reference"):
            self.content.pop(key, None)

    def _notes_about(self, model: Mapping[str, Any]) -> list[str]:
        """Return the notes of a model's store. A comparison of text models also says what kind each one is."""
        notes = list(self.source(model["label"]).get("notes", ()))
        if len(self._identity["models"] or ()) > 1 and modality_named(model.get("domain", "text")).has_words:
            notes.append(f"{model['label']} is {_KINDS[model['kind']]}.")
        return notes

    def _identical_models(self, order: list[str]) -> list[str]:
        """Return a warning for each pair of models that have the same weights and compute the same states."""
        states = self.content["states"]
        return [
            f"{second} and {first} have identical weights, apart from any head. "
            "Check that they are the checkpoints you meant."
            for first, second in combinations([label for label in order if label in states], 2)
            if states[first]["weights"] == states[second]["weights"]
            and not behaves_differently(self.source(first).get("behaviour"), self.source(second).get("behaviour"))
        ]

    def _input_stores(self) -> list[Path]:
        """Return the stores that were given as models, which overwriting must keep."""
        return [source.model.path for source in self._plan.sources if isinstance(source.model, Store)]


@cache
def _versions() -> dict[str, str]:
    """Return the versions of repana, Python and the libraries that affect results."""
    return {"repana": __version__, "python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
