"""Run an experiment's independent jobs in several processes. Small models use the cores better that way."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import active_children, get_context
from typing import Any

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
    os.environ.update(_KEEP_FREED_MEMORY | threads)  # read only by the processes that start from now on
    others = set(active_children())
    with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
        try:
            for finished in as_completed([pool.submit(_call, job) for job in jobs]):
                finished.result()
        except BaseException:
            for worker in set(active_children()) - others:  # Every job resumes, so nothing is gained by waiting.
                worker.terminate()
            raise


def _call(job: Callable[[], Any]) -> None:
    """Call a job, and drop its result so that it is not sent back."""
    job()
