"""Where output goes when the user does not say."""

import re
from pathlib import Path


def default_folder(root: str, *names: str) -> Path:
    *labels, corpus = names
    return Path(root) / slug("-".join([*labels, Path(corpus).name.split(".")[0]]))


def slug(text: str) -> str:
    """Safe as a file name on any system."""
    return re.sub(r"[^\w.]+", "-", text).strip("-.")[:100] or "model"
