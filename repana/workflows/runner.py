"""Carrying a run through, model by model and study by study, from wherever it stands."""

import platform
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

from repana.corpus.load import CorpusSource
from repana.corpus.sentence import Corpus
from repana.errors import RepanaError
from repana.files import locked
from repana.report.page import write_report
from repana.report.run import REPORT, RUN, Run, forget
from repana.states.capture import Capture
from repana.states.layers import choose_layers, parse_layers
from repana.states.store import Store
from repana.studies import STUDIES
from repana.studies.subject import Settings, Subject
from repana.version import __version__
from repana.workflows.capture import planned_capture
from repana.workflows.options import Inputs
from repana.workflows.places import output_folder, slug
from repana.workflows.sources import Source

DEFAULT_MAX_TOKENS = 100_000
_LIBRARIES = ("torch", "transformers", "tokenizers", "numpy", "scipy", "pandas", "matplotlib")


def execute(
    sources: Sequence[Source],
    corpus: CorpusSource | None,
    out: str | PathLike[str] | None,
    studies: list[str],
    settings: Settings,
    inputs: Inputs,
    overwrite: bool,
) -> Run:
    text = None
    stores = [source.model for source in sources if isinstance(source.model, Store)]
    if len(stores) == len(sources) and (corpus is not None or inputs.max_tokens or inputs.target is not None):
        raise RepanaError(f"{stores[0].path}: a store has its sentences already. Drop --corpus and --max-tokens.")
    if len(stores) < len(sources):
        text = inputs.read(corpus)
        inputs = replace(inputs, max_tokens=DEFAULT_MAX_TOKENS if inputs.max_tokens is None else inputs.max_tokens)
    name = text.name if text else stores[0].manifest["corpus"]["name"]
    folder = output_folder(out, "runs", [source.label for source in sources], name)
    RUN.check_usable(folder, overwrite)

    with ExitStack() as held:
        runner = _Runner(folder, [source.label for source in sources], studies, settings, inputs, overwrite, held)
        for source in sources:
            text = runner.study(source, text)
        run = Run(folder)
        write_report(run)
    return run


class _Runner:
    def __init__(
        self,
        folder: Path,
        labels: list[str],
        studies: list[str],
        settings: Settings,
        inputs: Inputs,
        overwrite: bool,
        held: ExitStack,
    ) -> None:
        self.folder, self.studies, self.settings, self.inputs, self.overwrite = (
            folder,
            studies,
            settings,
            inputs,
            overwrite,
        )
        self.identity = {
            "models": labels,
            **asdict(settings),
            "layers": parse_layers(inputs.layers),
            "max_tokens": inputs.max_tokens,
        }
        self.held = held
        self.record: dict[str, Any] = {}

    def study(self, source: Source, text: Corpus | None) -> Corpus | None:
        """Returns the sentences that were used, so that the next model reads the same."""
        if isinstance(source.model, Store):
            self._admit(source.label, source.model.manifest["identity"])
            self._measure(source.label, source.model, None)
            return text
        assert text is not None
        inputs = replace(
            self.inputs, tokenizer=source.tokenizer, max_tokens=None if self.record else self.inputs.max_tokens
        )
        with planned_capture(source.model, text, inputs) as job:
            self._admit(source.label, job.identity)
            self._measure(source.label, job.write(self.folder / "states" / slug(source.label), self.overwrite), job)
            return job.corpus

    def _admit(self, label: str, identity: dict[str, Any]) -> None:
        """The folder is first touched here, once a model has loaded, so that bad input costs nothing."""
        if not self.record:
            self.held.enter_context(locked(self.folder))
            self.record = RUN.resume(self.folder, self.identity, self.overwrite) or self._begin()
            known = dict.fromkeys([*STUDIES, *self.record["studies"]])
            self.record["studies"] = [name for name in known if name in (*self.studies, *self.record["studies"])]
        if label in self.record["states"]:
            RUN.require_same(self.folder, self.record["states"][label], identity)
        self.record["states"][label] = identity
        RUN.write(self.folder, self.record)

    def _begin(self) -> dict[str, Any]:
        """Clears away what an earlier run wrote, and nothing else."""
        earlier = []
        with suppress(RepanaError):  # there may be none, or none that can be read
            earlier = Run(self.folder).studies
        versions = {
            "repana": __version__,
            "python": platform.python_version(),
            **{name: version(name) for name in _LIBRARIES},
        }
        record = {
            "identity": self.identity,
            "versions": versions,
            "studies": [],
            "models": [],
            "states": {},
            "notes": [],
        }
        for study in {*earlier, *STUDIES}:
            forget(self.folder, study)
        (self.folder / REPORT).unlink(missing_ok=True)
        return record

    def _measure(self, label: str, store: Store, live: Capture | None) -> None:
        held = {name: store.stack(name).layers for name in store.stacks}
        layers = choose_layers(parse_layers(self.inputs.layers), held, str(store.path))
        manifest = store.manifest
        model = {**manifest["model"], "label": label, "stacks": store.stacks, "tokens": manifest["stacks"][0]["tokens"]}
        models = {known["label"]: known for known in self.record["models"]} | {label: model}
        notes = [*manifest["corpus_notes"], *(f"{label}: {note}" for note in manifest["notes"])]
        self.record.update(
            models=[*models.values()], corpus=manifest["corpus"], notes=[*dict.fromkeys(self.record["notes"] + notes)]
        )
        RUN.write(self.folder, self.record)

        run = Run(self.folder)
        for stack in store.stacks:
            subject = Subject(label, store, store.stack(stack), layers[stack], self.settings)
            for study in self.studies:
                if not run.is_done(study, (label, stack)):
                    run.add(study, *STUDIES[study].run(subject))
