"""Imports point one way, and what is public says so."""

import ast
import re
from graphlib import TopologicalSorter
from importlib import import_module
from itertools import zip_longest
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PUBLIC = re.findall(r"^::: (\S+)", (ROOT / "docs" / "api.md").read_text(), re.MULTILINE)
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
    TopologicalSorter(ours).prepare()


def test_below_the_harness_only_one_folder_imports_pyg():
    users = {module for module, names in IMPORTS.items() if any(name.startswith("torch_geometric") for name in names)}
    assert users and [module for module in users if not module.startswith(("sampler.pyg.", "harness."))] == []


def test_the_public_names_are_those_of_the_snapshot():
    """To add one, add it to `public.txt`. To drop or rename one, give the upgrade step in the changelog too."""
    snapshot = {path: names for path, *names in map(str.split, (ROOT / "tests/public.txt").read_text().splitlines())}
    assert {path: sorted(import_module(path).__all__) for path in PUBLIC} == snapshot


def is_described(name, source):
    """By the source, as the reference is: `__doc__` is made up for a dataclass, and is its type's for a constant."""
    statements = ast.parse(source).body
    for statement, following in zip_longest(statements, statements[1:]):
        match statement:
            case ast.ImportFrom(module=module, names=aliases) if name in [alias.name for alias in aliases]:
                return is_described(name, FILES[module.removeprefix("thanos_gnn.")].read_text())
            case ast.ClassDef() | ast.FunctionDef() if statement.name == name:
                return bool(ast.get_docstring(statement))
            case ast.Assign(targets=[target]) | ast.AnnAssign(target=target) if ast.unparse(target) == name:
                return isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
    raise LookupError(name)


@pytest.mark.parametrize("path", PUBLIC)
def test_the_reference_describes_every_public_name(path):
    source = FILES[path.removeprefix("thanos_gnn.")].read_text()
    assert [name for name in import_module(path).__all__ if not is_described(name, source)] == []


@pytest.mark.parametrize("source", ["@dataclass\nclass It:\n    size: int", "It = 1", "It: int = 1", "def It(): pass"])
def test_a_missing_description_is_noticed(source):
    assert not is_described("It", source)
