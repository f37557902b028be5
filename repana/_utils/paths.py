"""Default output locations and safe file names."""

import os
import re
from collections.abc import Sequence
from pathlib import Path


def output_folder(out: str | os.PathLike[str] | None, root: str, labels: Sequence[str], corpus: str) -> Path:
    """Return `out`, or if it is None, a folder under `root` named after the models and the corpus."""
    if out is not None:
        return Path(out).expanduser()
    return Path(root) / slug("-".join([*labels, Path(corpus).name.split(".")[0]]))


def slug(text: str) -> str:
    """Turn text into a file name that is valid on every operating system."""
    return re.sub(r"[^\w.]+", "-", text).strip("-.")[:100] or "model"
