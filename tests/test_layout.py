"""Imports point one way, and what is public says so."""

import ast
import re
from graphlib import TopologicalSorter
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LEVELS = ["kernels", "sampler", "models", "harness"]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for level in LEVELS
    for path in (ROOT / level).rglob("*.py")
}


def imports(module):
    """Those inside functions count too."""
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.removeprefix("thanos_gnn.") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = node.module.removeprefix("thanos_gnn.")
            yield from (own if (own := f"{source}.{alias.name}") in FILES else source for alias in node.names)


IMPORTS = {module: set(imports(module)) - {module} for module in FILES}


def test_no_import_points_up_or_goes_round_in_a_circle():
    def level(module):
        return LEVELS.index(module.split(".")[0])

    ours = {module: {name for name in names if name.split(".")[0] in LEVELS} for module, names in IMPORTS.items()}
    assert [(module, name) for module in ours for name in ours[module] if name not in FILES] == []  # no old path
    assert [(module, name) for module in ours for name in ours[module] if level(name) > level(module)] == []
    del ours["harness.moved"]
    TopologicalSorter(ours).prepare()


def test_below_the_harness_only_one_folder_imports_pyg():
    users = {module for module, names in IMPORTS.items() if any(name.startswith("torch_geometric") for name in names)}
    assert users and [module for module in users if not module.startswith(("sampler.pyg.", "harness."))] == []


@pytest.mark.parametrize("path", re.findall(r"^::: (\S+)", (ROOT / "docs" / "api.md").read_text(), re.MULTILINE))
def test_the_reference_describes_every_public_name(path):
    module = import_module(path)
    assert module.__all__ and [name for name in module.__all__ if not getattr(module, name).__doc__] == []
