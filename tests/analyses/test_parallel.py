import os
import time
from functools import partial

import pytest

from analyses.parallel import run_jobs
from repana._utils.errors import RepanaError
from repana.options.averages import parse_averages


@pytest.mark.parametrize("workers", [1, 2])
def test_every_job_runs(workers, tmp_path):
    environment = dict(os.environ)
    run_jobs([(tmp_path / name).touch for name in "abc"], workers)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "c"] and os.environ == environment


def test_a_killed_worker_gives_one_line():
    with pytest.raises(RepanaError, match="fewer --workers"):
        run_jobs([partial(os._exit, 9)], 2)


def test_an_error_keeps_its_hint_and_stops_the_other_jobs():
    jobs = [partial(time.sleep, 3600), partial(parse_averages, "1+1")]
    with pytest.raises(RepanaError, match=r"--average-layers .*not an average") as caught:
        run_jobs(jobs, 2)
    assert caught.value.hint.startswith("Join two or more")
