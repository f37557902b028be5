"""Runs on a real cluster of two workers, which listens only on loopback."""

import os
import signal
import socket
import threading
import time

import pandas as pd
import psutil
import pytest
import torch

import repana
from repana import RepanaError
from repana._utils import errors, workers
from repana._utils.workers import Workers
from repana.extraction.shard_writer import ShardWriter
from tests import support

STUDIES = "information,change,neighbours,geometry,probes,uniformity"


@pytest.fixture(scope="module")
def cluster():
    with workers.started(2, None) as started:
        started.client.wait_for_workers(2)
        yield started


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    return support.save_checkpoint(tmp_path_factory.mktemp("models") / "bert", "bert", num_hidden_layers=2)


def test_the_cluster_listens_only_on_loopback(cluster):
    processes = [psutil.Process(), *map(psutil.Process, cluster.client.run(os.getpid).values())]
    hosts = [one.laddr.ip for own in processes for one in own.net_connections() if one.status == psutil.CONN_LISTEN]
    assert len(hosts) >= 5 and set(hosts) == {"127.0.0.1"}


def test_both_workers_work_and_each_unpacks_the_function_once(cluster):
    seen = []

    def count(item):
        time.sleep(0.2)
        seen.append(item)
        return item, os.getpid(), len(seen)

    list(cluster.map(abs, range(8)))  # each imports torch
    items, processes, counts = zip(*cluster.map(count, range(12)), strict=True)
    assert items == tuple(range(12)) and len(set(processes) - {os.getpid()}) == 2 and counts.count(1) == 2


def test_an_error_comes_back_as_it_was_raised(cluster):
    with pytest.raises(RepanaError, match="seed=-1"):
        list(cluster.map(lambda seed: errors.require_at_least(0, seed=seed), [0, -1]))


def test_the_tables_are_those_of_one_process_though_workers_are_killed(
    cluster, masked, treebank, tmp_path, monkeypatch, undrawn
):
    monkeypatch.setattr("repana.store.manifest.SHARD_BYTES", 200_000)
    monkeypatch.setattr("repana.extraction.capture.batch_tokens", lambda model: 1)
    monkeypatch.chdir(tmp_path)  # the workers started in another folder
    alone = repana.analyze(masked, treebank, "alone", only=STUDIES).results
    home, spread, kinds = os.getpid(), workers.Workers.map, []

    def deadly(self, function, items):
        """Kill the worker that captures the second shard, after the work and before it can reply."""
        kinds.append((type(function), self.client is not None))

        def call(numbered):
            result = function(numbered[1])
            if numbered[0] == 1 and isinstance(function, ShardWriter) and not (tmp_path / "killed").exists():
                assert os.getpid() != home
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return spread(self, call, list(enumerate(items)))

    monkeypatch.setattr(Workers, "map", deadly)
    shared = repana.analyze(
        masked, treebank, "shared", only=STUDIES, scheduler=cluster.client.scheduler.address
    ).results
    assert (tmp_path / "killed").exists() and len(kinds) > 6 and all(on_cluster for _, on_cluster in kinds)
    assert set(shared) == set(STUDIES.split(",")) and "original_token" in set(shared["information"]["measure"])
    for name, table in alone.items():
        pd.testing.assert_frame_equal(shared[name], table, rtol=1e-6)


def test_a_worker_keeps_nothing_of_an_earlier_corpus(cluster, masked, tmp_path):
    for texts in (["the cat", "a fox"], ["a dog", "the old cat"]):
        shared = repana.capture(
            masked, texts, tmp_path / "s", scheduler=cluster.client.scheduler.address, overwrite=True
        )
    torch.testing.assert_close(shared.layer(1), repana.capture(masked, texts, tmp_path / "alone").layer(1))


def test_a_worker_with_other_weights_is_refused(cluster, masked, treebank, tmp_path, monkeypatch):
    monkeypatch.setattr("repana.checkpoints.hashes.hash_weights", lambda model: "as on this machine")
    with pytest.raises(RepanaError, match="other weights"):
        repana.capture(masked, treebank, tmp_path, scheduler=cluster.client.scheduler.address)


def test_a_live_model_is_captured_locally_and_measured_on_workers(cluster, treebank, tmp_path, undrawn):
    options = {"tokenizer": support.tokenizer(), "only": "geometry", "layers": "1"}
    alone, shared = (
        repana.analyze(support.model("gpt2"), treebank, tmp_path / str(bool(own)), scheduler=own, **options).results
        for own in (None, cluster.client.scheduler.address)
    )
    pd.testing.assert_frame_equal(shared["geometry"], alone["geometry"], rtol=1e-6)


def test_senses_and_a_masked_autoencoders_patches_are_the_same_on_workers(cluster, masked, tmp_path, undrawn):
    address = cluster.client.scheduler.address
    corpus = support.write(tmp_path / "a.conllu", support.conllu_with_senses(support.tagged_sentences(300)))
    alone, shared = (
        repana.analyze(masked, corpus, tmp_path / str(bool(own)), only="senses", scheduler=own).results["senses"]
        for own in (None, address)
    )
    pd.testing.assert_frame_equal(shared, alone, rtol=1e-6)
    support.vision_model("vit_mae").save_pretrained(tmp_path / "mae")
    support.image_processor().save_pretrained(tmp_path / "mae")
    images = support.image_folder(tmp_path / "images", 7)
    alone, shared = (
        repana.capture(tmp_path / "mae", images, tmp_path / f"s{bool(own)}", scheduler=own) for own in (None, address)
    )
    torch.testing.assert_close(shared.layer(2), alone.layer(2))


def test_an_unreachable_scheduler_gives_a_one_line_error():
    import dask

    with socket.socket() as ours, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        ours.bind(("127.0.0.1", 0))  # bound but not listening
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(RepanaError, match="no Dask scheduler answers"), workers.started(None, address):
            pass


def test_a_scheduler_without_workers_is_announced_and_a_lost_one_gives_a_one_line_error(capsys):
    dask = pytest.importorskip("distributed.config").dask  # importing it adds its settings
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "0.5s"}),
        workers._local_cluster(0) as ours,
        workers.started(None, ours.scheduler_address) as started,
    ):
        assert "has no workers yet" in capsys.readouterr().err
        threading.Timer(0.3, ours.close).start()
        for _ in range(2):  # while it waits, and afterwards
            with pytest.raises(RepanaError, match="scheduler was lost"):
                list(started.map(abs, [1]))


def test_workers_leave_ctrl_c_to_the_main_process(cluster):
    assert set(cluster.client.run(signal.getsignal, signal.SIGINT).values()) == {signal.SIG_IGN}


def test_each_worker_gets_one_of_the_visible_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    assert [own["CUDA_VISIBLE_DEVICES"] for own in workers.environments(3)] == ["3", "5", "3"]


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setattr(workers, "find_spec", lambda name: None)
    with pytest.raises(RepanaError, match="pip install distributed"):
        repana.capture("any", ["a cat"], workers=2)
