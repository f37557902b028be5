"""The package declares what it imports, and its version."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from repana import __version__

ROOT = Path(__file__).parents[1]


def normalized(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def imported(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_every_imported_package_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    declared = {normalized(requirement) for group in groups for requirement in group}
    folders, providers = {"repana", "analyses", "data_prep", "tests"}, packages_distributions()
    modules = {module for folder in folders for module in imported(folder)} - folders - sys.stdlib_module_names
    assert {module for module in modules if declared.isdisjoint(map(normalized, providers.get(module, [])))} == set()


def test_both_citations_give_the_current_version():
    assert f"\nversion: {__version__}\n" in (ROOT / "CITATION.cff").read_text()
    assert f"version {__version__}}}" in (ROOT / "repana" / "report" / "paper" / "library.bib").read_text()
