"""pyproject.toml declares exactly the packages that hpcenv imports."""

import ast
import sys
import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
# Copied into the folder of a job, where node/probe_driver.py imports it.
FOR_NODES = {"nvidia-ml-py"}


def imported_modules():
    """The top-level modules that hpcenv imports, even late. Node programs import from the user's environment."""
    names = set()
    for path in (ROOT / "hpcenv").rglob("*.py"):
        if path.is_relative_to(ROOT / "hpcenv/node"):
            continue
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                names.add(node.module)
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names - {"hpcenv"}


def test_the_dependencies_are_the_imported_packages():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {canonicalize_name(Requirement(line).name) for line in project["dependencies"]}
    providers = metadata.packages_distributions()
    imported = {canonicalize_name(providers.get(module, [module])[0]) for module in imported_modules()}
    assert imported - declared == set(), "imported, but not declared"
    assert declared - imported - FOR_NODES == set(), "declared, but not imported"
