from dataclasses import dataclass, field

import pytest

from repana.extraction import shard_writer
from repana.pipeline import capture
from repana.report.figures import drawing
from repana.studies import Study


@dataclass
class Work:
    """The models that were loaded, the stores written, the (study, model) pairs computed and the figures drawn."""

    loaded: list = field(default_factory=list)
    captured: list = field(default_factory=list)
    computed: list = field(default_factory=list)
    drawn: list = field(default_factory=list)

    def forget(self):
        for done in vars(self).values():
            done.clear()

    @property
    def studies(self):
        return {study for study, _ in self.computed}


@pytest.fixture
def work(monkeypatch):
    """Watches the expensive steps, and lets them run."""
    work = Work()

    def watch(owner, name, done, describe):
        function = getattr(owner, name)

        def watched(*args, **options):
            done.append(describe(*args))
            return function(*args, **options)

        monkeypatch.setattr(owner, name, watched)

    watch(capture, "load_checkpoint", work.loaded, lambda source, *_: getattr(source, "name", "live"))
    watch(shard_writer, "write_shard", work.captured, lambda path, *_: path.parent.name)
    watch(Study, "run", work.computed, lambda study, subject: (study.name, subject.label))
    watch(drawing, "save", work.drawn, lambda figure, folder, name: name)
    return work
