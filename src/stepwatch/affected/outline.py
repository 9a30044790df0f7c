"""A Python file, reduced to what tells whether an edit can matter to those who import it."""

import ast
import hashlib
import re
import warnings
from collections.abc import Iterator

import msgspec

Definition = ast.FunctionDef | ast.AsyncFunctionDef

_FILE_NAME = re.compile(r"[\w.-]+\.\w+$|[A-Z]+$")


class FunctionOutline(msgspec.Struct, frozen=True, array_like=True):
    """A function or a method, with all that is nested in it."""

    name: str  # with its classes
    first_line: int
    last_line: int
    digest: str  # with its signature and decorators
    mentions: frozenset[str]


class Outline(msgspec.Struct, frozen=True, array_like=True):
    """Comments and layout leave no mark on the digests."""

    skeleton: str  # a digest of all that runs on import: decorators and defaults too
    functions: tuple[FunctionOutline, ...]
    file_names: frozenset[str]  # strings that look like one

    def function_at(self, line: int) -> str | None:
        return next((f.name for f in self.functions if f.first_line <= line <= f.last_line), None)

    def edited_in(self, newer: "Outline") -> set[str]:
        """The functions that differ. A name may be defined several times."""
        old, new = self._bodies(), newer._bodies()
        return {name for name, bodies in old.items() if new.get(name) != bodies}

    def _bodies(self) -> dict[str, list[str]]:
        bodies: dict[str, list[str]] = {}
        for function in self.functions:
            bodies.setdefault(function.name, []).append(function.digest)
        return bodies


def import_of(module: str) -> str:
    """How an import inside a function stands among its mentions."""
    return f"import {module}"


def outline_of(source: bytes) -> Outline | None:
    """None if this Python cannot parse it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return _outline(ast.parse(source))
    except (SyntaxError, ValueError, RecursionError):
        return None


def _outline(tree: ast.Module) -> Outline:
    aliases, file_names = {}, set()
    for node in ast.walk(tree):
        if isinstance(node, ast.alias) and node.asname:
            aliases[node.asname] = node.name
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            file_names.update(_FILE_NAME.findall(node.value[-100:]))
    functions = []
    for name, definition in list(_definitions(tree, "")):
        first = min(each.lineno for each in (definition, *definition.decorator_list))
        mentions = _mentions(definition)
        mentions |= {aliases[each] for each in mentions if each in aliases}
        digest, last = _digest(definition), definition.end_lineno or first
        functions.append(FunctionOutline(name, first, last, digest, frozenset(mentions)))
        definition.body = []
    return Outline(_digest(tree), tuple(functions), frozenset(file_names))


def _definitions(node: ast.AST, scope: str) -> Iterator[tuple[str, Definition]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, Definition):
            yield scope + child.name, child
        elif isinstance(child, ast.ClassDef):
            yield from _definitions(child, f"{scope}{child.name}.")
        elif not isinstance(child, ast.expr):
            yield from _definitions(child, scope)


def _mentions(definition: Definition) -> set[str]:
    """The names by which it may reach other code."""
    names, local, others = set[str](), set[str](), set[str]()
    for node in (inner for statement in definition.body for inner in ast.walk(statement)):
        if isinstance(node, ast.Name):
            (names if isinstance(node.ctx, ast.Load) else local).add(node.id)
        elif isinstance(node, ast.Attribute):
            others.add(node.attr)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            others.update([node.value] if node.value.isidentifier() else ())
        elif isinstance(node, ast.Import | ast.ImportFrom):
            dotted = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
            others.update(import_of(part) for each in dotted for part in each.split("."))
    local.update(node.arg for node in ast.walk(definition.args) if isinstance(node, ast.arg))
    return (names - local) | others


def _digest(node: ast.AST) -> str:
    return hashlib.sha256(ascii(ast.dump(node)).encode()).hexdigest()[:24]
