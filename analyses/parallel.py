"""Run an experiment's independent jobs in several processes. Small models use the cores better that way."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from multiprocessing import active_children, get_context
from typing import Any

from repana._utils.errors import RepanaError, command_line

# By default, glibc returns every large tensor to the system, and then pays a page fault for each of its pages again.
_KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**31),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}


def run_jobs(jobs: Sequence[Callable[[], Any]], workers: int) -> None:
    """Call each job, `workers` at a time and in order. The cores are shared equally, and the first error stops all."""
    if workers == 1:
        for job in jobs:
            job()
        return
    threads = {"OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // workers))}
    others = set(active_children())
    with _default_environment(_KEEP_FREED_MEMORY | threads), ProcessPoolExecutor(workers, get_context("spawn")) as pool:
        try:
            for finished in as_completed([pool.submit(_call, job) for job in jobs]):
                finished.result()
        except BrokenProcessPool:
            raise RepanaError(
                "A worker was killed, perhaps for lack of memory.", hint="Repeat the command with fewer --workers."
            ) from None
        except BaseException:
            for worker in set(active_children()) - others:  # Every job resumes, so nothing is gained by waiting.
                worker.terminate()
            raise


@contextmanager
def _default_environment(defaults: Mapping[str, str]) -> Iterator[None]:
    """Set the variables that the user has not set, for the processes that start inside the block."""
    missing = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(missing)
    try:
        yield
    finally:
        for name in missing:
            del os.environ[name]


def _call(job: Callable[[], Any]) -> None:
    """Call a job, with errors that name flags, and drop its result so that it is not sent back."""
    with command_line():
        job()
