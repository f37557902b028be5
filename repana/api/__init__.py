"""The function behind each command, with its full signature and documentation.

Each function imports its implementation when it is called, so that `import repana` does not wait for torch.
"""

from repana.api.runs import analyze, capture, compare, norms, redraw, restyle
from repana.api.tools import advise, annotate, collocations, related, senses, train_supertagger
from repana.api.training import export, rank_or_train_norms, train, train_norms, translate

__all__ = [
    "advise",
    "analyze",
    "annotate",
    "capture",
    "collocations",
    "compare",
    "export",
    "norms",
    "rank_or_train_norms",
    "redraw",
    "related",
    "restyle",
    "senses",
    "train",
    "train_norms",
    "train_supertagger",
    "translate",
]
