"""A file, reduced to its functions and to the words by which it may name other files."""

import ast
import re
import warnings
from collections.abc import Iterator

import msgspec

from stepwatch.text import digest

Definition = ast.FunctionDef | ast.AsyncFunctionDef

_WORD = re.compile(r"[\w-]+")
_END_OF_FILE_NAME = re.compile(r"(?<![\w.-])[\w.-]*\.\w+")
_PLACEHOLDER = re.compile(r"%\w")
_RUNNING_TEXT = frozenset(("exec", "eval"))  # only as plain names: a model has an `eval` too
_LOADERS = frozenset(
    (
        *("__import__", "import_module", "resolve_name", "entry_points", "run_module", "run_path"),
        *("exec_module", "load_module", "iter_modules", "walk_packages"),
    )
)


class FunctionOutline(msgspec.Struct, frozen=True, array_like=True):
    """A function or a method, with all that is nested in it."""

    name: str  # with its classes
    first_line: int
    last_line: int
    digest: str  # with its signature and decorators, but without comments and layout


class Outline(msgspec.Struct, frozen=True, array_like=True):
    words: frozenset[str]  # of its imports and strings, wherever they stand
    functions: tuple[FunctionOutline, ...] = ()
    loads_anything: bool = False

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


def outline_of_settings(source: bytes) -> Outline:
    """The words of a settings file, which may name a class, as Hydra's `_target_` does."""
    return Outline(frozenset(_words_in(source.decode(errors="replace"))))


def outline_of_python(source: bytes) -> Outline | None:
    """The outline of a module, or None if this Python cannot parse it."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return _outline(ast.parse(source))
    except (SyntaxError, ValueError, RecursionError):
        return None


def _outline(tree: ast.Module) -> Outline:
    words, loads_anything = set[str](), False
    docstrings = set[ast.AST]()
    for node in ast.walk(tree):
        match node:
            case ast.Expr(value=ast.Constant()):
                docstrings.add(node.value)
            case ast.Constant(value=str(text)) if node not in docstrings:
                words |= _words_in(text)
            case ast.alias(name=name) | ast.ImportFrom(module=str(name)):
                words.update(name.split("."))
                loads_anything |= name in _LOADERS
            case ast.Name(id=name):
                loads_anything |= name in _LOADERS or name in _RUNNING_TEXT
            case ast.Attribute(attr=name):
                loads_anything |= name in _LOADERS
    return Outline(frozenset(words), tuple(_functions(tree, "")), loads_anything)


def _words_in(text: str) -> set[str]:
    text = _PLACEHOLDER.sub(" ", text)
    return {*_WORD.findall(text), *_END_OF_FILE_NAME.findall(text)}


def _functions(node: ast.AST, scope: str) -> Iterator[FunctionOutline]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, Definition):
            first = min(each.lineno for each in (child, *child.decorator_list))
            last = child.end_lineno or first
            yield FunctionOutline(scope + child.name, first, last, digest(ast.dump(child)))
        elif isinstance(child, ast.ClassDef):
            yield from _functions(child, f"{scope}{child.name}.")
        elif not isinstance(child, ast.expr):
            yield from _functions(child, scope)
