"""The studies: one file for each question that repana answers about a model.

A study samples rows of a store, calls functions from `repana.measures`, and returns result rows with descriptions of
their charts. It declares itself as a `Study` in its own file, where `registry` finds it.
"""

from repana.studies.base import Findings, Skip, Study
from repana.studies.budget import Budget, default_budget
from repana.studies.registry import STUDIES, can_pool, register_study, run_order, suite
from repana.studies.requirements import CONDITIONS, Cost, Need, Pooling, Preview

__all__ = [
    "CONDITIONS",
    "STUDIES",
    "Budget",
    "Cost",
    "Findings",
    "Need",
    "Pooling",
    "Preview",
    "Skip",
    "Study",
    "can_pool",
    "default_budget",
    "register_study",
    "run_order",
    "suite",
]
