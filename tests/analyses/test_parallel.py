import os
import time
from functools import partial

import pytest

from analyses.parallel import run_jobs
from repana._utils.errors import RepanaError
from repana.options.averages import parse_averages


@pytest.fixture(autouse=True)
def restored_environment():
    before = dict(os.environ)
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.mark.parametrize("workers", [1, 2])
def test_every_job_runs(workers, tmp_path):
    run_jobs([(tmp_path / name).touch for name in "abc"], workers)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "c"]


def test_an_error_keeps_its_hint_and_stops_the_other_jobs(tmp_path):
    jobs = [partial(time.sleep, 3600), partial(parse_averages, "1+1")]
    with pytest.raises(RepanaError, match="not an average") as caught:
        run_jobs(jobs, 2)
    assert caught.value.hint.startswith("Join two or more")
