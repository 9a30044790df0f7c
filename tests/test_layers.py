"""Imports go down the list in docs/contributing.md, and a name means one thing."""

import ast
import graphlib
import re
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src/stepwatch"


def documented_layers():
    """Each package or module, with the number of its row."""
    section = (ROOT / "docs/contributing.md").read_text().split("\n## Layers")[1].split("\n## ")[0]
    rows = re.findall(r"(?m)^\| (`.*?) \|", section)
    return {name: place for place, row in enumerate(rows) for name in re.findall(r"`(\w+)", row)}


def nodes():
    """Every node of the source, with its name directly under `stepwatch`."""
    for path in PACKAGE.rglob("*.py"):
        owner = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        yield from ((owner, node) for node in ast.walk(ast.parse(path.read_bytes())))


@pytest.fixture(scope="module")
def imports():
    """(importer, imported)."""
    found = set()
    for importer, node in nodes():
        if isinstance(node, ast.Import | ast.ImportFrom) and not importer.startswith("__"):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = (f"{prefix}{alias.name}.".split(".") for alias in node.names)
            found |= {(importer, name[1]) for name in names if name[0] == "stepwatch" and name[1]}
    return {(user, used) for user, used in found if user != used}


def test_imports_go_down(imports):
    layers = documented_layers()
    assert {name for pair in imports for name in pair} - set(layers) == set(), "add it to the list"
    assert {(user, used) for user, used in imports if layers[used] < layers[user]} == set()


def test_nothing_in_one_row_imports_in_a_circle(imports):
    graph = {user: {used for other, used in imports if other == user} for user, _ in imports}
    graphlib.TopologicalSorter(graph).prepare()


def test_measuring_and_reporting_know_nothing_of_the_history(imports):
    assert not imports & {("measure", "history"), ("report", "history")}


def test_no_two_classes_have_one_name():
    names = Counter(node.name for _, node in nodes() if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
