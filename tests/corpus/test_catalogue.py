import csv
import gzip
import hashlib
import io
import os
import tarfile
import threading
import zipfile
from collections import Counter
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from repana import RepanaError
from repana.corpus.catalogue import Entry, catalogue
from repana.corpus.load import load_corpus
from tests.support import needs_data, write

TEXT = b"One sentence.\nAnother.\n"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves the catalogue entry `toy` on loopback, and counts its requests."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.requests += 1
            self.send_response(200 if httpd.body else 404)
            self.end_headers()
            self.wfile.write(httpd.body)

        def log_message(self, *_):
            pass

    httpd = HTTPServer(("127.0.0.1", 0), Handler)
    httpd.body, httpd.requests, httpd.url = TEXT, 0, f"http://127.0.0.1:{httpd.server_port}/"
    files = {"toy.txt": [httpd.url + "toy.txt", hashlib.sha256(TEXT).hexdigest()]}
    monkeypatch.setitem(catalogue(), "toy", Entry("a toy", "nobody", "lines", "toy", {"all": ["toy.txt"]}, files))
    monkeypatch.setenv("REPANA_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("REPANA_DATA", raising=False)
    threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
    yield httpd
    httpd.shutdown()
    httpd.server_close()


def test_a_corpus_is_downloaded_once(server):
    assert load_corpus("toy").size == load_corpus("toy:all").size == 2
    assert server.requests == 1


@pytest.mark.parametrize(("body", "message"), [(TEXT[:5], "checksum"), (b"", "404")])
def test_a_bad_download_is_not_kept(server, body, message):
    server.body = body
    with pytest.raises(RepanaError, match=message):
        load_corpus("toy")
    server.body = TEXT
    assert load_corpus("toy").size == 2


def test_one_member_is_taken_from_a_zip(server, tmp_path):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as members:
        members.writestr("toy.txt", TEXT)
        members.writestr("../../escaped.txt", TEXT)
    server.body = archive.getvalue()
    files = {"toy.txt": [server.url + "toy.zip", hashlib.sha256(server.body).hexdigest(), "toy.txt"]}
    catalogue()["toy"] = replace(catalogue()["toy"], files=files)
    assert load_corpus("toy").size == 2
    assert {path.name for path in tmp_path.rglob("*.*")} == {"toy.zip", "toy.txt"}


def test_without_a_network_the_message_says_where_a_copy_goes(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(RepanaError, match=r"download failed .*\$REPANA_DATA/toy/toy.txt"):
        load_corpus("toy")


def test_a_local_copy_comes_before_any_download(server, tmp_path, monkeypatch):
    (tmp_path / "toy").mkdir()
    write(tmp_path / "toy" / "toy.txt.gz", gzip.compress(b"Only one.\n"))
    monkeypatch.setenv("REPANA_DATA", str(tmp_path))
    assert (load_corpus("toy").size, server.requests) == (1, 0)


def test_an_unknown_split_lists_the_known_ones():
    with pytest.raises(RepanaError, match="train, dev, test"):
        load_corpus("ud-ewt:valid")


def spoken_digits():
    """Return the content of each recording in the local archive, by file name."""
    with tarfile.open(Path(os.environ["REPANA_DATA"]) / "spoken-digits" / "recordings-0-9.tar.gz") as archive:
        return {Path(member.name).name: archive.extractfile(member).read() for member in archive if member.isfile()}


@needs_data
def test_spoken_digits_are_the_same_from_the_archive_and_from_single_files(tmp_path, monkeypatch):
    corpus = load_corpus("spoken-digits")
    counts = Counter((clip.fields["digit"], clip.fields["speaker"]) for clip in corpus.read())
    assert (corpus.label, len(counts), set(counts.values())) == ("digit", 60, {10})
    (tmp_path / "spoken-digits").mkdir()
    for name, content in spoken_digits().items():
        (tmp_path / "spoken-digits" / name).write_bytes(content)
    monkeypatch.setenv("REPANA_DATA", str(tmp_path))
    assert load_corpus("spoken-digits").sha256 == corpus.sha256


@needs_data
def test_addresses_and_checksums_are_the_published_ones():
    with (Path(os.environ["REPANA_DATA"]) / "SOURCES.tsv").open() as sources:
        published = {row["url"]: row["sha256"] for row in csv.DictReader(sources, delimiter="\t")}
    with (Path(os.environ["REPANA_DATA"]) / "semcor" / "MEMBERS.tsv").open() as members:
        published |= {row["url"]: row["sha256"] for row in csv.DictReader(members, delimiter="\t")}
    for name, content in spoken_digits().items():  # the archive holds the upstream files unchanged
        published[catalogue()["spoken-digits"].files[name][0]] = hashlib.sha256(content).hexdigest()
    for entry in catalogue().values():
        for file in [file for group in entry.splits.values() for file in group] or entry.files:
            url, sha256, *_ = entry.files[file]
            assert published[url] == sha256


@needs_data
@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("ud-ewt:dev", 2001),
        ("ud-pud", 1000),
        ("ud-pud-de", 1000),
        ("pmb-ccg", 9972),
        ("streusle", 554 + 535),
        ("multi30k:train", 29_000),
        ("wmt-newstest", 32_241),
        ("tatoeba-challenge", 17_565),
        ("tatoeba-manythings", 169_197),
        ("stsb:dev", 1500),
        ("sick", 4500 + 500 + 4927),
        ("sts12-16", 2358 + 1500 + 3750 + 3000 + 1186),
        ("fashion-mnist", 20_000),
        ("moleculenet:bbbp", 2050),
        ("moleculenet:hiv", 41_127),
        ("zinc:test", 5000),
    ],
)
def test_real_corpora_have_their_published_sizes(name, size):
    assert load_corpus(name).size == size


@needs_data
def test_real_prose_is_split_into_sentences():
    for name in ("books:11", "wikitext-2:valid"):
        texts = [sentence.text for sentence in load_corpus(name).read()]
        assert 10 < sum(len(text.split()) for text in texts) / len(texts) < 30
        assert not any("@-@" in text or (text.startswith("= ") and text.endswith(" =")) for text in texts)
