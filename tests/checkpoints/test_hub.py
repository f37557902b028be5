"""Failures of the hub, against a mock on loopback. Every request of the hub client is sent to the mock."""

import os
import socket
import threading
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
import transformers as hf
from huggingface_hub import constants
from huggingface_hub.utils import _http

import repana
from repana import RepanaError
from repana.cli import main
from tests import support

NAME, COMMIT = "someone/model", "1" * 40


class Handler(BaseHTTPRequestHandler):
    """Serves `server.files`, and answers with `server.failure` for any path that ends in `server.failing`."""

    def do_HEAD(self):
        server, path = self.server, self.path.partition("?")[0]
        status, headers, body = 404, {"X-Error-Code": "EntryNotFound"}, b""
        if server.failure and path.endswith(server.failing):
            status, headers = server.failure
        elif "/resolve/" in path and (file := path.rpartition("/")[2]) in server.files:
            status, body = 200, server.files[file]
            headers = {"ETag": sha256(body).hexdigest()}
        self.send_response(status)
        for key, value in {**headers, "X-Repo-Commit": COMMIT, "Content-Length": len(body)}.items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_GET = do_HEAD

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, checkpoint, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.files = {path.name: path.read_bytes() for path in checkpoint.iterdir()}
    server.failure, server.failing, server.port = None, "", server.server_port
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def to_loopback(request):
        request.url = request.url.copy_with(scheme="http", host="127.0.0.1", port=server.port)

    client = type(huggingface_hub.get_session())
    huggingface_hub.set_client_factory(lambda: client(event_hooks={"request": [to_loopback]}, trust_env=False))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(_http, "time", SimpleNamespace(**vars(_http.time) | {"sleep": lambda _: None}))  # no backoff
    yield server
    huggingface_hub.set_client_factory(_http.default_client_factory)
    server.shutdown()
    server.server_close()


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:  # bound but not listening, so connections are refused
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def capture(folder, name=NAME, **options):
    return repana.capture(name, ["a fox"], folder / "states", **options)


FAILURES = [
    (403, {"X-Error-Code": "GatedRepo"}, "gated, and you have no access.*Request access"),
    (401, {"X-Error-Code": "GatedRepo"}, "gated, and you are not logged in.*hf auth login"),
    (401, {"X-Error-Message": "Invalid credentials in Authorization header"}, "needs a valid access token"),
    (403, {}, "forbidden.*token"),
    (429, {}, "rate limit.*Wait"),
    (503, {}, "server error.*503.*later"),
]


@pytest.mark.parametrize("failing", ["", "model.safetensors", "tokenizer.json"], ids=["all", "weights", "tokenizer"])
@pytest.mark.parametrize(("status", "headers", "message"), FAILURES)
def test_a_failed_request_names_its_cause(hub, tmp_path, failing, status, headers, message):
    hub.failure, hub.failing = (status, headers), failing
    with pytest.raises(RepanaError, match=f"^{NAME}: .*{message}") as raised:
        capture(tmp_path)
    assert "spelling" not in str(raised.value) and "pickle" not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "failure", "message"),
    [
        (NAME, (404, {"X-Error-Code": "RepoNotFound"}), "no model of that name.*spelling"),
        (NAME, (401, {"X-Error-Code": "RepoNotFound"}), "no model of that name.*private"),
        (f"{NAME}@v9", (404, {"X-Error-Code": "RevisionNotFound"}), "no revision v9"),
        (NAME, (404, {"X-Error-Code": "EntryNotFound"}), "no config.json"),
        ("./not/a/folder", None, "no such folder, and it is not a valid name"),
    ],
)
def test_a_wrong_name_is_told_apart_from_a_wrong_revision(hub, tmp_path, name, failure, message):
    hub.failure = failure
    with pytest.raises(RepanaError, match=message):
        capture(tmp_path, name)


def test_without_a_network_only_a_cached_model_loads(hub, tmp_path, closed_port):
    online = capture(tmp_path / "online")
    assert online.manifest["model"]["commit"] == COMMIT
    hub.port = closed_port
    assert torch.equal(capture(tmp_path / "offline").layer(1), online.layer(1))
    with pytest.raises(RepanaError, match=r"cannot be reached.*network"):
        capture(tmp_path, "someone/other")


def test_the_command_line_ends_with_the_cause(hub, tmp_path, treebank, capsys):
    hub.failure = (429, {})
    assert main(["analyze", NAME, "--corpus", str(treebank), "--out", str(tmp_path / "run")]) == 1
    assert "rate limit" in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "run").exists()


def test_pickled_weights_start_no_conversion_on_the_hub(hub, tmp_path, monkeypatch):
    conversions = []
    monkeypatch.setattr("transformers.modeling_utils.auto_conversion", lambda name, **_: conversions.append(name))
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    torch.save(support.model("gpt2").state_dict(), tmp_path / "weights")
    del hub.files["model.safetensors"]
    hub.files["pytorch_model.bin"] = (tmp_path / "weights").read_bytes()

    def conversions_after(load):
        load()
        for thread in threading.enumerate():
            if "auto_conversion" in thread.name:
                thread.join()
        return conversions

    with pytest.raises(RepanaError, match="allow_pickle"):
        capture(tmp_path)
    assert conversions_after(lambda: capture(tmp_path, allow_pickle=True)) == []
    assert "DISABLE_SAFETENSORS_CONVERSION" not in os.environ
    # The control: against the same mock, transformers on its own does start one.
    assert conversions_after(lambda: hf.AutoModel.from_pretrained(NAME)) == [NAME]
