"""Each kind of real corpus file, loaded by its path after being saved again in the ways that users save files."""

import gzip
import os
import re
from itertools import islice
from pathlib import Path

import pytest

from repana import RepanaError
from repana.corpus.load import load_corpus
from tests.corpus.test_readers import SAVINGS
from tests.support import needs_data, write

_ROOT = Path(os.environ.get("REPANA_DATA", "nowhere"))
_KINDS = {
    (path.relative_to(_ROOT).parts[0], path.name.removesuffix(".gz").rpartition(".")[2]): path
    for path in sorted(_ROOT.glob("*/**/*.*"))
    if "ubyte" not in path.name and ".tar" not in path.name
}


def outcome(path):
    try:
        return load_corpus(path).sha256
    except RepanaError as error:
        return str(error).replace(str(path), "")


@needs_data
@pytest.mark.parametrize("path", _KINDS.values(), ids=lambda path: f"{path.parent.name}/{path.name}")
def test_saving_a_file_differently_changes_neither_its_sentences_nor_its_error(path, tmp_path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig", errors="ignore") as file:
        text = "".join(islice(file, 400)).encode("cp1252", "ignore").decode("cp1252")
    text, name = text.rpartition("\n\n")[0] or text, path.name.removesuffix(".gz")
    found = {how: outcome(write(tmp_path / f"é {name.upper()}", save(text))) for how, save in SAVINGS.items()}
    assert found == dict.fromkeys(SAVINGS, outcome(write(tmp_path / name, text)))
    if Path(name).suffix in (".conllu", ".conllulex", ".conll", ".txt", ".en", ".de"):
        assert load_corpus(tmp_path / name).size


@needs_data
@pytest.mark.parametrize(
    ("name", "understood"),
    [
        ("emerging.dev.conll", "CoNLL columns.*ner: 13 classes"),
        ("banking77.csv.gz", "The text column is 'text'.*category: 77 classes"),
        ("nlupp_fold0.json", "The text column is 'text'.*intents: lists drawn from"),
        ("jsts_v1.0.json.gz", "JSON Lines.*'sentence1'.*label: numbers from 0 to 5"),
        ("sharegpt.json.gz", "It holds conversations"),
    ],
)
def test_files_that_users_bring_are_understood(name, understood):
    assert re.search(understood, " ".join(load_corpus(_ROOT / "user-files" / name).notes))
