"""Imports go down the list in docs/architecture.md."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src/stepwatch"


def documented_layers():
    """Each package or module, with the number of its row."""
    section = (ROOT / "docs/architecture.md").read_text().split("\n## ")[1]
    rows = re.findall(r"(?m)^\| (`.*?) \|", section)
    return {name: place for place, row in enumerate(rows) for name in re.findall(r"`(\w+)", row)}


def imports():
    """(importer, imported), by their names directly under `stepwatch`."""
    for path in PACKAGE.rglob("*.py"):
        importer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and not importer.startswith("__"):
                names = (f"{node.module}.{alias.name}".split(".") for alias in node.names)
                yield from ((importer, name[1]) for name in names if name[0] == "stepwatch")


def test_imports_go_down():
    layers, found = documented_layers(), set(imports())
    assert {name for pair in found for name in pair} - set(layers) == set(), "add it to the list"
    upward = {(user, used) for user, used in found if layers[used] < layers[user]}
    assert upward == set()
    assert ("measure", "history") not in found
