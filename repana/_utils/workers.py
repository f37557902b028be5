"""Where independent pieces of work run: in this process, or on a Dask cluster."""

import logging
import os
import pickle
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, chdir, contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

import torch

from repana._utils.errors import RepanaError, command_line, first_line, on_command_line
from repana.version import __version__

T = TypeVar("T")
R = TypeVar("R")
_LOOPBACK = "127.0.0.1"
_SETTINGS = {
    "distributed.admin.large-graph-warning-threshold": "100 GB",
    "distributed.deploy.lost-worker-timeout": "1 hour",  # a worker that is slow to start again is not given up
}
_ONE_AT_A_TIME = threading.Lock()  # a worker's threads would share one model and its hooks


@dataclass(frozen=True)
class Workers:
    client: Any = None
    """Without one, this process does the work."""

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> Generator[R, None, None]:
        """The results, in order. A worker unpacks `function` once, so whatever that caches serves its later items."""
        if self.client is None:
            yield from map(function, items)
            return
        import cloudpickle
        from distributed import KilledWorker

        # A task rather than scattered data, which would be lost with the worker that held it. The number keeps an
        # equal function of an earlier call, with what it has cached, from standing in for this one.
        packed = self.client.submit(bytes, cloudpickle.dumps((uuid4(), function)), pure=False)
        caller = __version__, str(Path.cwd()), on_command_line()
        calls = [self.client.submit(_call, *caller, packed, item, pure=False) for item in items]
        try:
            yield from (call.result() for call in calls)
        except KilledWorker:
            raise RepanaError(
                "One piece of work stopped several workers in turn, most likely for lack of memory. "
                "Give each more, or use fewer --workers, and repeat the command."
            ) from None
        finally:
            self.client.cancel(calls)


def _call(version: str, folder: str, from_cli: bool, packed: bytes, item: Any) -> Any:
    """On a worker, from the user's folder, so that relative paths mean the same."""
    if version != __version__:
        raise RepanaError(f"A worker has repana {__version__}, and this is {version}. Install the same on all.")
    in_folder = chdir(folder) if Path(folder).is_dir() else nullcontext()
    with _ONE_AT_A_TIME, in_folder, command_line(from_cli), torch.no_grad():
        return _unpacked(packed)(item)


@lru_cache(maxsize=1)
def _unpacked(packed: bytes) -> Callable[[Any], Any]:
    return pickle.loads(packed)[1]


def check_cluster(count: int | None, scheduler: str | None) -> None:
    if count and scheduler:
        raise RepanaError("--workers starts a cluster here, and --scheduler names your own. Drop one of them.")
    if (count or scheduler) and not find_spec("distributed"):
        raise RepanaError(f"--{'workers' if count else 'scheduler'}: needs Dask. Run: pip install distributed")


@contextmanager
def started(count: int | None, scheduler: str | None) -> Iterator[Workers]:
    """`count` processes on this machine, or the workers of a scheduler, or neither."""
    if not (count or scheduler):
        yield Workers()
        return
    import dask
    from distributed import Client

    with dask.config.set(_SETTINGS), ExitStack() as held:
        cluster = held.enter_context(_local_cluster(count)) if count else scheduler
        try:
            client = held.enter_context(Client(cluster, set_as_default=False))
        except (OSError, ValueError) as error:
            raise RepanaError(
                f"--scheduler {scheduler}: no Dask scheduler answers ({first_line(error)[:80]}). "
                "Give the address that `dask scheduler` printed."
            ) from None
        yield Workers(client)


def _local_cluster(count: int) -> Any:
    """Every server in it listens on loopback alone. By Dask's defaults, a dashboard would be open to the network."""
    from distributed import Nanny, Scheduler, SpecCluster

    private = {"host": _LOOPBACK, "dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"}
    own = private | {"nthreads": 1, "memory_limit": 0, "silence_logs": logging.CRITICAL}
    workers = {name: {"cls": Nanny, "options": own | {"env": env}} for name, env in enumerate(environments(count))}
    try:
        return SpecCluster(workers, {"cls": Scheduler, "options": private}, silence_logs=logging.CRITICAL)
    except RuntimeError as error:
        raise RepanaError(
            f"--workers {count}: they did not start ({first_line(error)[:80]}). "
            "In a script, put the call under if __name__ == '__main__'."
        ) from None


def environments(count: int) -> list[dict[str, str]]:
    """Each local worker's share of the threads, and its GPU if there are any."""
    threads = str(max(1, torch.get_num_threads() // count))
    shared = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), threads)
    if not (gpus := torch.cuda.device_count()):
        return [shared] * count
    names = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")
    return [shared | {"CUDA_VISIBLE_DEVICES": names[number % gpus]} for number in range(count)]
