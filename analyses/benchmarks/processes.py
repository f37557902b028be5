"""Run `repana analyze` in a new process, and measure its time and peak memory. This works only on Linux."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import repana
from analyses.benchmarks.timing import require

ROOT = Path(__file__).parents[2]
_SCRIPT = Path(__file__).with_name("timed_command.py")


@dataclass(frozen=True)
class Cost:
    """What one command took."""

    seconds: float
    peaks: dict[str, int]
    """The most bytes in memory during each step."""
    steps: dict[str, float]
    """The seconds of start-up and, for today's code, of capture, each study and drawing."""

    @property
    def memory(self) -> str:
        """The peak memory, for a table."""
        return f"{max(self.peaks.values()) / 1e9:.2f} GB"


def analyze_in_process(arguments: Sequence[str], out: Path, package: Path = ROOT) -> Cost:
    """Run the command with the `repana` package in the folder `package`, and exit unless it gives results."""
    start, environment = time.perf_counter(), os.environ | {"PYTHONPATH": str(package)}
    command = [sys.executable, "-P", str(_SCRIPT), "analyze", *arguments, "--out", str(out)]
    done = subprocess.run(command, capture_output=True, text=True, check=False, env=environment)
    seconds = time.perf_counter() - start
    require(not done.returncode, "".join(done.stderr.splitlines()[-1:]) or "repana analyze was killed.")
    require(bool(repana.open_run(out).results), "repana analyze skipped every study.")
    measured = json.loads(done.stdout.splitlines()[-1])
    steps = measured["steps"] | {"other": seconds - sum(measured["steps"].values())}
    return Cost(seconds, measured["peaks"], steps)
