"""Keeping run.json: what a run was asked, what it has read, and whether a folder holds that same run."""

import platform
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from repana._utils.errors import RepanaError
from repana.modalities import modality_named
from repana.pipeline.options import Settings
from repana.results.run import REPORT, RUN, Run, forget
from repana.store.reader import Store, remove_store
from repana.studies import STUDIES
from repana.studies.options import SEED_AND_SCALING
from repana.version import __version__

_LIBRARIES = ("torch", "transformers", "tokenizers", "numpy", "scipy", "scikit-learn", "pandas", "matplotlib")
_KINDS = {
    "causal": "a causal language model (LM)",
    "masked": "a masked language model (MLM), or comes from one",
    "encoder": "an encoder that sees both ways",
    "encoder-decoder": "an encoder-decoder; unless it was trained on translation alone, it is only a stand-in for MT",
}


def poolings_of_states(folder: Path) -> set[bool]:
    """For the models of a run that was begun there: whether their states are pooled."""
    held = RUN.read(folder).get("states", {}) if RUN.holds(folder) else {}
    return {bool(states["pooling"]) for states in held.values()}


class Record:
    def __init__(
        self,
        folder: Path,
        asked: dict[str, Any],
        settings: Settings,
        studies: list[str],
        overwrite: bool,
        inputs: list[Path],
        steps: dict[str, int],
        domain: str,
    ) -> None:
        """`inputs` are the stores that the run reads, which are kept whatever else is overwritten."""
        self.folder = folder
        values, own = asdict(settings), {option for study in STUDIES.values() for option in study.options}
        own, modality = own.difference(SEED_AND_SCALING), modality_named(domain)
        identity = asked | {name: value for name, value in values.items() if name not in own}
        self.content = RUN.resume(folder, identity, overwrite) or self._begin(identity, studies, inputs)
        # A study's own option is open until some table depends on it.
        finished = [name for name in self.content["studies"] if name in STUDIES and Run(folder).has_table(name)]
        fixed = {option for name in finished for option in STUDIES[name].options_for(modality) if option in own}
        options = {
            option: values[option]
            for name in studies
            for option in STUDIES[name].options_for(modality)
            if option in own
        }
        gains_reference = settings.reference and not self.content["options"].get("reference")
        fixed -= {"reference"} if gains_reference else set()
        RUN.require_same(folder, self.content["options"], {name: options[name] for name in options if name in fixed})
        # Whatever was measured without one is measured again, with more, when it is next asked for.
        stale = self.content.pop("before_reference", [])
        stale += [name for name in finished if gains_reference and "reference" in STUDIES[name].options]
        for name in set(stale) & set(studies):
            forget(folder, name)
        if stale := [name for name in stale if name not in studies]:
            self.content["before_reference"] = stale
        self.content["call_notes"] = []
        self._steps = steps
        self.content["options"] |= options
        wanted = (*studies, *self.content["studies"])
        self.content["studies"] = [name for name in dict.fromkeys([*STUDIES, *wanted]) if name in wanted]

    def admit(self, label: str, identity: dict[str, Any]) -> None:
        """Refuses states that are not those which earlier tables came from, or of other sentences than the rest."""
        states = self.content["states"]
        RUN.require_same(self.folder, states.get(label, identity), identity)
        for other, theirs in states.items():
            if any(theirs[key] != identity[key] for key in ("corpus", "sample")):
                raise RepanaError(
                    f"{label} and {other} have not read the same sentences. Give the --corpus, --max-tokens and --seed "
                    "that the store was made with, or compare the checkpoints themselves."
                )
            if other != label and label not in states and theirs["weights"] == identity["weights"]:
                self.content.setdefault("warnings", []).append(
                    f"{label} and {other} have identical weights, leaving any head aside. "
                    "Check that they are the checkpoints you meant."
                )
        if label in self._steps:
            steps = self.content.setdefault("steps", {})
            for other in (other for other in steps if other != label and steps[other] == self._steps[label]):
                raise RepanaError(
                    f"{self.folder}: holds {other} as step {steps[other]}, not {label}. Choose another --out."
                )
            steps[label] = self._steps[label]
        states[label] = identity
        RUN.write(self.folder, self.content)

    def admit_head(self, label: str, files: str) -> None:
        """The states' identity leaves out the head, which predictions rest on too."""
        heads = self.content.setdefault("heads", {})
        if any(model == label for model, _ in Run(self.folder).done("predictions")):
            RUN.require_same(self.folder, {"head": heads.get(label, files)}, {"head": files})
        heads[label] = files
        RUN.write(self.folder, self.content)

    def note(self, text: str) -> None:
        """It holds for this call alone."""
        self.content["call_notes"].append(text)
        RUN.write(self.folder, self.content)

    def describe(self, label: str, store: Store) -> None:
        manifest, content = store.manifest, self.content
        stacks = {stack["name"]: stack["blocks"] for stack in manifest["stacks"]}
        model = {**manifest["model"], "label": label, "stacks": stacks, "tokens": manifest["stacks"][0]["tokens"]}
        content["models"] = list(({known["label"]: known for known in content["models"]} | {label: model}).values())
        notes = [*manifest["corpus_notes"], *(f"{label}: {note}" for note in manifest["notes"])]
        if len(content["identity"]["models"] or ()) > 1 and model.get("domain", "text") == "text":
            notes.append(f"{label} is {_KINDS[model['kind']]}.")
        warnings = [*content.get("warnings", ()), *(f"{label}: {warning}" for warning in store.warnings)]
        content["warnings"] = list(dict.fromkeys(warnings))
        content.update(corpus=manifest["corpus"], notes=list(dict.fromkeys(content["notes"] + notes)))
        RUN.write(self.folder, content)

    def _begin(self, identity: dict[str, Any], studies: list[str], inputs: list[Path]) -> dict[str, Any]:
        """Clears away what an earlier run wrote, and nothing else."""
        earlier = []
        with suppress(RepanaError):  # there may be none, or none that can be read
            earlier = Run(self.folder).studies
        for study in {*earlier, *studies}:
            forget(self.folder, study)
        for store in self.folder.glob("states/*") if earlier else ():
            if store.resolve() not in [path.resolve() for path in inputs]:
                with suppress(RepanaError):  # not a store, so not ours
                    remove_store(store)
        (self.folder / REPORT).unlink(missing_ok=True)
        versions = {"repana": __version__, "python": platform.python_version()} | {
            name: version(name) for name in _LIBRARIES
        }
        return {
            "identity": identity,
            "options": {},
            "versions": versions,
            "studies": [],
            "models": [],
            "states": {},
            "notes": [],
        }
