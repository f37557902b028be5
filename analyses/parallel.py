"""Run an experiment's independent jobs in several processes. Small models use two cores better that way."""

import os
from collections.abc import Callable, Sequence
from multiprocessing import get_context
from typing import Any
from unittest.mock import patch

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
    with patch.dict(os.environ, _KEEP_FREED_MEMORY | threads), get_context("spawn").Pool(workers) as pool:
        for _ in pool.imap_unordered(_call, jobs):
            pass


def _call(job: Callable[[], Any]) -> None:
    """Call a job, and drop its result so that it is not sent back."""
    job()
