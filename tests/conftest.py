import pytest
from hypothesis import settings

from tests import support

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    return support.save_checkpoint(tmp_path_factory.mktemp("models") / "tiny-gpt", "gpt2", "bytes")


@pytest.fixture(scope="session")
def treebank(tmp_path_factory):
    return support.write(
        tmp_path_factory.mktemp("corpora") / "toy.conllu", support.conllu(support.tagged_sentences(500))
    )


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, checkpoint, treebank):
    """Shared by many tests, which copy it before they change it."""
    import repana

    return repana.analyze(checkpoint, treebank, tmp_path_factory.mktemp("runs") / "run")
