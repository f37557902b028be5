"""SIGKILL at random moments. The same command must then end with the files of an unbroken run."""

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
    """The model that `train` makes is the one that the others read."""
    with tempfile.TemporaryDirectory() as scratch:
        model, rng = str(Path(scratch, "train")), np.random.default_rng(0)
        flags = {
            "train": _TRAIN.split(),
            "capture": [model],
            "analyze": [model, "--only", studies, "--max-tokens", "4000"],
        }
        for command, own in flags.items():
            arguments, broken = [command, *own, "--corpus", str(corpus)], Path(scratch, "broken")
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
    """The exit status, and the seconds from the first write to the end. A kill before that would prove nothing."""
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
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    manifest.SHARD_BYTES = _SHARD_BYTES
    raise SystemExit(main(arguments))


def _outputs(folder: Path, command: str) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for pattern in _OUTPUTS[command] for path in folder.glob(pattern)}
