"""Run independent pieces of work in this process or on a Dask cluster."""

import logging
import os
import pickle
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, chdir, contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

import torch

from repana._utils.errors import RepanaError, command_line, first_line, on_command_line, option
from repana._utils.progress import say
from repana.version import __version__

T = TypeVar("T")
R = TypeVar("R")
_LOOPBACK = "127.0.0.1"
_DASK_SETTINGS = {
    "distributed.admin.large-graph-warning-threshold": "100 GB",
    "distributed.deploy.lost-worker-timeout": "1 hour",  # do not give up on a worker that restarts slowly
}
_WORKER_LOCK = threading.Lock()  # a worker's threads share one model and its hooks, so they must take turns


@dataclass(frozen=True)
class Workers:
    """Maps functions over items, on a Dask cluster if there is one."""

    client: Any = None
    """A Dask client, or None to work in this process."""

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> Generator[R, None, None]:
        """Yield `function(item)` for each item, in order.

        Each worker unpickles `function` only once, so anything that it caches is reused for that worker's later items.
        """
        if self.client is None:
            yield from map(function, items)
            return
        import cloudpickle
        from distributed import KilledWorker
        from distributed.client import ClosedClientError
        from distributed.comm import CommClosedError

        # Submit the function as a task, because scattered data is lost if its worker dies. The UUID prevents a worker
        # from reusing an equal function from an earlier call, with its stale cache.
        caller, calls = (__version__, str(Path.cwd()), on_command_line()), []
        try:
            pickled = self.client.submit(bytes, cloudpickle.dumps((uuid4(), function)), pure=False)
            calls = [self.client.submit(_run_on_worker, *caller, pickled, item, pure=False) for item in items]
            yield from (call.result() for call in calls)
        except KilledWorker:
            raise RepanaError(
                "One task crashed several workers in a row, most likely because they ran out of memory.",
                hint=f"Give each worker more memory, or lower {option('workers')}, and repeat the command.",
            ) from None
        except (CancelledError, ClosedClientError, CommClosedError):
            calls = []
            raise RepanaError(
                "The connection to the Dask scheduler was lost.",
                hint="Start the scheduler again and repeat the command. Finished work is kept.",
            ) from None
        finally:
            if calls:
                self.client.cancel(calls)


def _run_on_worker(version: str, folder: str, from_cli: bool, pickled: bytes, item: Any) -> Any:
    """Apply a pickled function to one item, in the caller's working directory so that relative paths match."""
    if version != __version__:
        raise RepanaError(
            f"A worker has repana {__version__}, but the client has {version}.",
            hint="Install the same version everywhere.",
        )
    in_folder = chdir(folder) if Path(folder).is_dir() else nullcontext()
    with _WORKER_LOCK, in_folder, command_line(from_cli), torch.no_grad():
        return _load_function(pickled)(item)


@lru_cache(maxsize=1)
def _load_function(pickled: bytes) -> Callable[[Any], Any]:
    """Unpickle a function that `Workers.map` sent, and keep it for the next call."""
    return pickle.loads(pickled)[1]


def check_cluster(count: int | None, scheduler: str | None) -> None:
    """Raise an error if the `workers` and `scheduler` options conflict, or if Dask is missing."""
    if count and scheduler:
        raise RepanaError(
            f"{option('workers')} starts a local cluster, and {option('scheduler')} uses an existing one.",
            hint="Remove one of them.",
        )
    if (count or scheduler) and not find_spec("distributed"):
        raise RepanaError(
            f"{option('workers' if count else 'scheduler')}: needs Dask.", hint="Run: pip install distributed"
        )


@contextmanager
def started(count: int | None, scheduler: str | None) -> Iterator[Workers]:
    """Yield `count` new local workers, or the workers of `scheduler`, or if neither is given, this process."""
    if not (count or scheduler):
        yield Workers()
        return
    import dask
    from distributed import Client

    with dask.config.set(_DASK_SETTINGS), ExitStack() as cleanup:
        cluster = cleanup.enter_context(_local_cluster(count)) if count else scheduler
        try:
            client = cleanup.enter_context(Client(cluster, set_as_default=False))
        except (OSError, ValueError) as error:
            raise RepanaError(
                f"{option('scheduler', scheduler)}: no Dask scheduler answers ({first_line(error)[:80]}).",
                hint="Give the address that `dask scheduler` printed.",
            ) from None
        if not client.nthreads():
            say(f"The scheduler at {scheduler} has no workers yet. The run goes on when one joins.")
        yield Workers(client)


def _local_cluster(count: int) -> Any:
    """Start a local cluster that listens only on loopback. Dask's defaults would expose a dashboard to the network."""
    from distributed import Nanny, Scheduler, SpecCluster

    loopback_only = {"host": _LOOPBACK, "dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"}
    worker_options = loopback_only | {"nthreads": 1, "memory_limit": 0, "silence_logs": logging.CRITICAL}
    # A terminal sends Ctrl-C to the workers too, and each would print a traceback. This process stops them instead.
    worker_options["preload"] = ["import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"]
    workers = {
        name: {"cls": Nanny, "options": worker_options | {"env": env}} for name, env in enumerate(environments(count))
    }
    try:
        return SpecCluster(workers, {"cls": Scheduler, "options": loopback_only}, silence_logs=logging.CRITICAL)
    except RuntimeError as error:
        raise RepanaError(
            f"{option('workers', count)}: the workers did not start ({first_line(error)[:80]}).",
            hint="In a script, put the call under if __name__ == '__main__'.",
        ) from None


def environments(count: int) -> list[dict[str, str]]:
    """Return each local worker's environment variables: its share of the CPU threads, and its GPU if any."""
    threads = str(max(1, torch.get_num_threads() // max(1, count)))
    shared = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), threads)
    if not (gpus := torch.cuda.device_count()):
        return [shared] * count
    names = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")
    return [shared | {"CUDA_VISIBLE_DEVICES": names[number % gpus]} for number in range(count)]
