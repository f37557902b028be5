"""The one sample of the corpus that all models of a run read."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from repana._utils.files import existing
from repana.corpus.running_text import documents_hash
from repana.corpus.sentence import Corpus, Draw
from repana.extraction.capture import Capture
from repana.extraction.sampling import sample, take_sample
from repana.pipeline.plan import Plan
from repana.pipeline.reuse.fingerprints import folder_fingerprint
from repana.results.study_files import digest


class SharedSample:
    """The first model's tokenizer draws the sample. Later calls rebuild it from the record, whichever model loads.

    Attributes:
        entry: The entry `sample` of `run.json`, or None if no sample has been drawn with this call's options.
    """

    def __init__(self, plan: Plan, recorded: Iterable[Mapping[str, Any] | None]) -> None:
        self._plan = plan
        self._sample: Corpus | None = None
        candidates = (entry for entry in recorded if entry and plan.corpus)
        self.entry = next((entry for entry in candidates if entry["inputs"] == self._inputs_hash), None)

    @property
    def corpus(self) -> Corpus:
        """The sample once it has been taken, and until then the whole corpus."""
        assert self._plan.corpus is not None
        return self._sample or self._plan.corpus

    @cached_property
    def fingerprint(self) -> str:
        """A hash of everything that the sample and its predicted tags depend on, apart from the tokenizer."""
        corpus, tagging = self._plan.corpus, self._plan.tagging
        assert corpus is not None
        taggers = None
        if tagging:
            folders = [existing(name) for name in (tagging.stanza_dir, tagging.supertagger) if name]
            taggers = [repr(tagging), *(folder_fingerprint(folder) for folder in folders if folder and folder.is_dir())]
        trees = [corpus.trees] if corpus.trees else []
        return digest([self._inputs_hash, corpus.domain, corpus.label, corpus.languages, taggers, *trees])

    def take(self, job: Capture, label: str) -> Corpus:
        """Return the sample, with any predicted tags, for a capture that was planned on `corpus`."""
        if self._sample is not None:
            return job.corpus
        inputs = self._plan.inputs
        if self.entry is None:
            drawn = sample(job.corpus, job.encoder, inputs.max_tokens, inputs.seed, inputs.context)
            self.entry = {"drawn_by": label, "inputs": self._inputs_hash, "draw": None}
            if drawn.draw and drawn.sample != job.corpus.sample:
                # One string, since indented JSON would give each position a line.
                self.entry["draw"] = [" ".join(map(str, drawn.draw.positions)), *drawn.draw[1:]]
        elif self.entry["draw"]:
            positions, *counts = self.entry["draw"]
            draw = Draw(list(map(int, positions.split())), *counts)
            drawn = take_sample(job.corpus, draw, inputs.max_tokens, inputs.context)
        else:
            drawn = job.corpus
        if self._plan.tagging:
            drawn = replace(self._plan.tagging.tag(drawn, inputs.device), languages=drawn.languages)
        self._sample = drawn
        return drawn

    @cached_property
    def _inputs_hash(self) -> str:
        """A hash of the corpus and the options that determine the sample."""
        corpus, inputs = self._plan.corpus, self._plan.inputs
        assert corpus is not None
        # The corpus's own hash does not cover where its documents start.
        windows = [inputs.context, documents_hash(corpus)] if inputs.context else []
        return digest([corpus.sha256, corpus.sample, inputs.max_tokens, inputs.seed, inputs.max_length, *windows])
