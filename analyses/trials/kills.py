"""Kill commands with SIGKILL at random moments, and check that a rerun gives the files of an uninterrupted run."""

import os
import shutil
import signal
import tempfile
import time
from collections.abc import Iterator
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from repana.cli import main
from repana.store import manifest

_TRAIN = "--objective lm --vocabulary 500 --layers 2 --width 16 --batch-tokens 256 --steps 60 --save-every 15"
_STUDIES = "information,change,neighbours,geometry,influence,predictions"
_OUTPUTS = {
    "train": ("model.safetensors", "tokenizer.json"),
    "capture": ("*.safetensors", "*.parquet"),
    "analyze": ("results/*.csv", "figures/*.png"),
}
_SHARD_BYTES = 1 << 18  # so that a tiny model fills many


def trial(corpus: Path, kills: int, studies: str = _STUDIES) -> Iterator[dict[str, str]]:
    """Yield a table row for `train`, `capture` and `analyze`. The last two read the model that `train` wrote."""
    with tempfile.TemporaryDirectory() as scratch:
        model, rng = str(Path(scratch, "train")), np.random.default_rng(0)
        flags = {
            "train": _TRAIN.split(),
            "capture": [model],
            "analyze": [model, "--only", studies, "--max-tokens", "4000"],
        }
        for command, command_flags in flags.items():
            arguments, broken = [command, *command_flags, "--corpus", str(corpus)], Path(scratch, "broken")
            status, seconds = _run(arguments, whole := Path(scratch, command))
            if status or not (expected := _outputs(whole, command)):
                raise SystemExit(f"repana {' '.join(arguments)} fails even without a kill.")
            outcomes: list[tuple[bool, bool]] = []
            while len(outcomes) < kills:
                shutil.rmtree(broken, ignore_errors=True)
                if _run(arguments, broken, rng.uniform(0, seconds))[0] == -signal.SIGKILL:
                    outcomes.append((not _run(arguments, broken)[0], _outputs(broken, command) == expected))
            finished, equal = np.sum(outcomes, axis=0)
            yield {"Command": command, "Kills": str(kills), "Then finished": str(finished), "Same bytes": str(equal)}


def _run(arguments: list[str], out: Path, kill_after: float | None = None) -> tuple[int | None, float]:
    """Run a command, and return its exit status and the seconds since its first write.

    `kill_after` also counts from the first write, because an earlier kill would test nothing.
    """
    context = get_context("forkserver")
    context.set_forkserver_preload([__name__, "repana.pipeline.analyze", "repana.tools.train"])
    process = context.Process(target=_silently, args=([*arguments, "--out", str(out)],))
    process.start()
    while process.is_alive() and not out.exists():
        time.sleep(0.005)
    began = time.monotonic()
    process.join(kill_after)
    process.kill()
    process.join()
    return process.exitcode, time.monotonic() - began


def _silently(arguments: list[str]) -> None:
    """Run the command line with its output discarded, and with small shards."""
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    manifest.SHARD_BYTES = _SHARD_BYTES
    raise SystemExit(main(arguments))


def _outputs(folder: Path, command: str) -> dict[str, bytes]:
    """Return the contents of the files that a command's runs are compared on."""
    return {path.name: path.read_bytes() for pattern in _OUTPUTS[command] for path in folder.glob(pattern)}
