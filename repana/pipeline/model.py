"""One model of a run, which is loaded and captured only when something needs that."""

import gc
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

from repana._utils.errors import RepanaError, option
from repana._utils.files import changed_keys
from repana._utils.workers import Workers
from repana.extraction.behaviour import behaves_differently, output_signature
from repana.extraction.capture import Capture
from repana.extraction.network import Network
from repana.options import POOLINGS, SITES
from repana.pipeline.capture import planned_capture
from repana.pipeline.plan import Plan
from repana.pipeline.record import Record, without_selection
from repana.pipeline.reuse.earlier_states import has_layers
from repana.pipeline.reuse.fingerprints import head_fingerprint, source_fingerprint
from repana.pipeline.reuse.sample import SharedSample
from repana.pipeline.reuse.saved_states import SavedStates
from repana.pipeline.sources import Source
from repana.results.charts import ModelStack
from repana.results.study_files import digest
from repana.store.reader import Store
from repana.store.sites import BLOCK, FINAL, Layer, choose_layers
from repana.store.thinning import Kept
from repana.studies import STUDIES, Need, Study
from repana.studies.subject import Subject


def reads_head(study: Study) -> bool:
    """Return whether a study's table depends on the model's head, which the states do not."""
    return study.uses_head or not {Need.HEAD, Need.PROPERTY_HEAD}.isdisjoint(study.needs)


def runs_model(study: Study) -> bool:
    """Return whether a study may run the model.

    It may if it declares that it uses the model, or if it has no `version`, since its needs are then unknown. A study
    of several models never may.
    """
    return Need.MODELS not in study.needs and (Need.LIVE_MODEL in study.needs or study.uses_model or not study.version)


def _including(job: Capture, manifest: Mapping[str, Any]) -> Capture:
    """Return a capture that also has the layers and the kinds of site of an existing store."""
    return job.with_layers(manifest["identity"]["layers"], manifest["identity"].get("sites", ()))


class Model:
    """One model of a run. Its properties come from the run's record, so they need neither the model nor its states.

    Args:
        label: Its name in the tables.
        source: Where it comes from, or None for a checkpoint of a series that only an earlier call was given.
        plan: The plan of this call.
        record: The run's record.
        sample: The sample that all models read.
        workers: Returns the workers, and starts them on the first call.
        thinning: Chooses the states that a thin store keeps, given the subjects on its tables.
    """

    def __init__(
        self,
        label: str,
        source: Source | None,
        plan: Plan,
        record: Record,
        sample: SharedSample,
        workers: Callable[[], Workers],
        thinning: Callable[["Model", list[Subject]], dict[str, Kept]],
    ) -> None:
        self.label, self._source, self._plan, self._record = label, source, plan, record
        self._sample, self._workers, self._thinning = sample, workers, thinning
        self._given_store = source.model if source and isinstance(source.model, Store) else None
        self.can_load = source is not None and self._given_store is None
        self._saved = SavedStates(record, label)
        self._job: Capture | None = None
        self._while_active: ExitStack | None = None
        self._subjects: list[Subject] = []

    @property
    def is_described(self) -> bool:
        """Whether the record knows the model's stacks."""
        return self._record.description(self.label) is not None

    @property
    def is_loaded(self) -> bool:
        """Whether the model is in memory."""
        return self._job is not None

    @property
    def series(self) -> list[ModelStack]:
        """The label with the name of each stack."""
        return [(self.label, stack) for stack in self._depths]

    @property
    def layers(self) -> dict[str, list[Layer]]:
        """The layers to measure in each stack."""
        return self._choose_layers(self._available_layers)

    @property
    def inner_kinds(self) -> list[str]:
        """The kinds of site to measure inside the blocks. The blocks' own outputs are always measured."""
        chosen = [kind for kind in SITES if kind != BLOCK and kind in self._plan.inputs.sites]
        return chosen if self.can_load else [kind for kind in chosen if kind in self._identity.get("sites", ())]

    @property
    def pooled(self) -> bool:
        """Whether the studies get pooled states only."""
        return self._plan.pooled if self.can_load else bool(self._identity["pooling"])

    @property
    def states_hash(self) -> str:
        """A hash of everything that determines the values of the states."""
        return digest([without_selection(self._identity), self._record.source(self.label).get("behaviour")])

    @property
    def head_hash(self) -> str | None:
        """A hash that changes with the head. It is None if no study has needed it."""
        return self._record.source(self.label).get("head")

    @contextmanager
    def active(self) -> Iterator[None]:
        """Let the model load inside the block, and free it at the end. Blocks may be nested."""
        if self._while_active is not None:
            yield
            return
        try:
            with ExitStack() as self._while_active:
                yield
        finally:
            was_loaded, self._job, self._while_active = self.is_loaded, None, None
            for subject in self._subjects:
                subject.replay = None
        if was_loaded:
            gc.collect()  # The model must be gone before the next one loads.

    def identify(self) -> None:
        """Check the model against the record, and add it if it is new. Unchanged files are not loaded."""
        if store := self._given_store:
            identity, behaviour = store.manifest["identity"], store.manifest.get("behaviour")
            self._require_sites(store)
            self._choose_layers(identity["layers"])
            self._record.check(self.label, identity, behaviour)
            self._record.begin()
            self._record.admit(self.label, identity, behaviour, fingerprint=None)
            self._record.describe(self.label, store)
        elif self.can_load and not self._is_unchanged():
            self._load()
        else:
            self._choose_layers(self._available_layers)
            self._record.begin()

    def has_states(self) -> bool:
        """Return whether the states can be read without capturing any."""
        if not self._subjects and (store := self._given_store or self._finished_store()):
            self._subjects = self._subjects_on(store)
        return bool(self._subjects)

    def subjects(self) -> list[Subject]:
        """Return a subject for each stack, after capturing the states if need be."""
        if not self.has_states():
            job = self._load()
            store = job.write(self._saved.prepare(job.identity), overwrite=False)
            self._record.describe(self.label, store)
            self._subjects = self._subjects_on(store)
        return self._subjects

    def subjects_without_states(self) -> list[Subject]:
        """Return subjects that have only the token and sentence tables, which need no capture."""
        job = self._load()
        return self._subjects_on(job.write_tables(self._saved.prepare(job.identity), overwrite=False))

    @property
    def network(self) -> Network:
        """The loaded and inspected model."""
        return self._load().network

    @property
    def is_thin(self) -> bool:
        """Whether the run's store has only the states that the studies read."""
        return bool(self._saved.manifest().get("thin"))

    def give_model(self, subject: Subject, study: Study) -> None:
        """Let a subject run the loaded model if the study is meant to, and otherwise keep it from doing so."""
        if not (self.can_load and runs_model(study)):
            subject.replay = None
        elif subject.replay is None:
            subject.replay = self._load().replay(subject.store, subject.stack.name)

    def complete_store(self) -> None:
        """Finish or repair a store that is partly there, although no study needs it. Deleted states stay deleted."""
        manifest = self._saved.manifest()
        is_thin = self._plan.thin and manifest.get("thin")
        if self.can_load and not is_thin and self._saved.has_shards() and self._holds_selection(manifest):
            self.subjects()

    @property
    def _identity(self) -> dict[str, Any]:
        """The recorded identity of this model's states."""
        return self._record.content["states"][self.label]

    @property
    def _depths(self) -> dict[str, int]:
        """The number of blocks in each stack."""
        description = self._record.description(self.label)
        assert description is not None
        return description["stacks"]

    @property
    def _available_layers(self) -> dict[str, list[Layer]]:
        """Every layer if the model can be loaded, and otherwise the stored ones."""
        if not self.can_load:
            return self._identity["layers"]
        return {stack: [*range(depth + 1), FINAL] for stack, depth in self._depths.items()}

    @cached_property
    def _fingerprint(self) -> str | None:
        """A fingerprint of the model's source and inputs that needs no loading, or None if there is none."""
        assert self._source is not None
        return source_fingerprint(self._source, self._plan.inputs, self._sample.fingerprint)

    @cached_property
    def _needs_head(self) -> bool:
        """Whether any study of the run, in this call or an earlier one, depends on the head."""
        saved = [STUDIES[name] for name in self._record.content["studies"] if name in STUDIES]
        return any(map(reads_head, [*self._plan.studies, *saved]))

    def _is_unchanged(self) -> bool:
        """Return whether the model's files and the input options are those that the record was made from."""
        recorded = self._record.source(self.label).get("fingerprint")
        is_same = recorded is not None and recorded == self._fingerprint
        return is_same and self.is_described and (self.head_hash is not None or not self._needs_head)

    def _load(self) -> Capture:
        """Load the model unless it is in memory, check it against the record, and return its capture."""
        if self._job is not None:
            return self._job
        assert self._source is not None and self._while_active is not None
        plan, record, fingerprint = self._plan, self._record, self._fingerprint
        checkpoint, tokenizer = self._source.load()
        # The whole corpus is planned for, since the shared sample replaces it below.
        inputs = plan.inputs.updated(tokenizer=tokenizer, max_tokens=0, context=None, sites=(BLOCK, *plan.inputs.sites))
        poolings = POOLINGS if plan.pooled else ()
        job = self._while_active.enter_context(
            planned_capture(checkpoint, self._sample.corpus, inputs, poolings, among_others=len(plan.labels) > 1)
        )
        job = replace(
            job,
            corpus=self._sample.take(job, self.label),
            workers=self._workers(),
            thinning=self._choose_thin_states if plan.can_thin else None,
            prefers_full=not plan.thin,
        )
        stored = self._saved.manifest()
        if stored and not stored.get("thin"):  # A call with fewer layers or sites keeps the others.
            job = _including(job, stored)
        record.check(self.label, job.identity, job.signature)
        earlier = None
        if plan.earlier_states and (not stored.get("complete") or changed_keys(stored["identity"], job.identity)):
            earlier = plan.earlier_states.find(self.label, job.identity, job.signature, job.layers)
            job = _including(job, plan.earlier_states.manifests[earlier]) if earlier else job

        record.begin()
        record.content["sample"] = self._sample.entry
        store = None
        if stored or earlier or not self.is_described:  # This also checks a store that has no signature.
            store = job.write_tables(self._saved.prepare(job.identity, earlier), overwrite=False)
        record.admit(self.label, job.identity, job.signature, **self._describe_head(job), fingerprint=fingerprint)
        if store:
            record.describe(self.label, store)
        self._job = job
        return job

    def _describe_head(self, job: Capture) -> dict[str, Any]:
        """Return the record's entries for the head: a hash of its files, or for a live model, of its output."""
        assert self._source is not None
        if not self._needs_head:
            return {"head": None, "output": None}
        known = self._record.source(self.label)
        if isinstance(self._source.model, str | os.PathLike):
            is_known = known.get("head") and known.get("fingerprint") == self._fingerprint
            return {} if is_known else {"head": head_fingerprint(self._source.model), "output": None}
        output = output_signature(job.network, job.probe)
        if known.get("output") and not behaves_differently(known["output"], output):
            return {}
        return {"head": digest(output), "output": output}

    def _holds_selection(self, manifest: Mapping[str, Any]) -> bool:
        """Return whether a store is meant to hold the needed layers and sites, as token or pooled states."""
        if not (identity := manifest.get("identity")):
            return False
        has_sites = set(self.inner_kinds) <= set(identity.get("sites", ()))
        return has_sites and has_layers(identity["layers"], self.layers) and bool(identity["pooling"]) == self.pooled

    def _finished_store(self) -> Store | None:
        """Open the model's store in the run if it is whole and has all the states that this call may read."""
        return self._saved.open_if_finished() if self._holds_selection(self._saved.manifest()) else None

    def _require_sites(self, store: Store) -> None:
        """Raise an error unless a store that the user gave holds the blocks' outputs and the chosen kinds of site."""
        wanted = list(dict.fromkeys((BLOCK, *self._plan.inputs.sites)))
        stored = {kind for stack in store.stacks for kind in store.stack(stack).sites}
        if missing := [kind for kind in wanted if kind not in stored]:
            raise RepanaError(
                f"{store.path}: holds no {missing[0]} site.",
                hint=f"Capture with {option('sites', ','.join(wanted))}, or analyse the checkpoint itself.",
            )

    def _choose_layers(self, available: dict[str, list[Layer]]) -> dict[str, list[Layer]]:
        """Return the requested layers of each stack, out of those that are available."""
        owner = str(self._given_store.path) if self._given_store else self.label
        return choose_layers(self._plan.inputs.layers, available, owner, among_others=len(self._plan.labels) > 1)

    def _subjects_on(self, store: Store) -> list[Subject]:
        """Return one subject for each stack of `store`."""
        settings, device = asdict(self._plan.settings), self._plan.inputs.device
        return [
            Subject(
                self.label,
                store,
                store.stack(stack),
                self.layers[stack],
                settings,
                self._workers(),
                device,
                self._plan.budget,
                inner_kinds=self.inner_kinds,
            )
            for stack in store.stacks
        ]

    def _choose_thin_states(self, store: Store) -> dict[str, Kept]:
        """Return which states of each stack a thin store must keep for the planned studies."""
        return self._thinning(self, self._subjects_on(store))
