"""Where output goes when the user does not say."""

import os
import re
from collections.abc import Sequence
from pathlib import Path


def output_folder(out: str | os.PathLike[str] | None, root: str, labels: Sequence[str], corpus: str) -> Path:
    if out is not None:
        return Path(out).expanduser()
    return Path(root) / slug("-".join([*labels, Path(corpus).name.split(".")[0]]))


def slug(text: str) -> str:
    """Safe as a file name on any system."""
    return re.sub(r"[^\w.]+", "-", text).strip("-.")[:100] or "model"
