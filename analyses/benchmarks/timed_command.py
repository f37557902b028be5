"""A script that runs a command of any release of repana, and then prints its steps' times and peaks of memory."""

import json
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

_steps: dict[str, float] = defaultdict(float)
_peaks: dict[str, int] = defaultdict(int)


def _record_peak(step: str) -> None:
    """Note the highest memory use since the last call. getrusage would count that of the parent process too."""
    peak = 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    _peaks[step] = max(_peaks[step], peak)
    Path("/proc/self/clear_refs").write_text("5")  # this resets the peak


def _time_calls(owner: Any, name: str, step: Callable[[Any], str]) -> None:
    """Add the time and memory of a function's calls to a step, which is named after their first argument."""
    function = getattr(owner, name)

    def timed(first: Any, *args: Any, **kwargs: Any) -> Any:
        _record_peak("other")
        start = time.perf_counter()
        try:
            return function(first, *args, **kwargs)
        finally:
            _steps[step(first)] += time.perf_counter() - start
            _record_peak(step(first))

    setattr(owner, name, timed)


def main() -> int:
    """Run the command line, and print one line of JSON after its output."""
    start = time.perf_counter()
    # An editable install would find today's subpackages for any release, so look in the package's own folder.
    is_first_release = not Path(import_module("repana").__path__[0], "pipeline").exists()
    import_module("repana.workflows.analyze" if is_first_release else "repana.pipeline.analyze")
    _steps["start-up"] = time.perf_counter() - start
    if not is_first_release:
        _time_calls(import_module("repana.extraction.capture").Capture, "write", lambda _: "capture")
        _time_calls(import_module("repana.studies").Study, "run", lambda study: study.name)
        _time_calls(import_module("repana.report.html.page"), "write_figures", lambda _: "drawing")
    code: int = import_module("repana.cli").main()
    _record_peak("other")
    print(json.dumps({"steps": _steps, "peaks": _peaks}))
    return code


if __name__ == "__main__":
    sys.exit(main())
