"""The changed line that feeds a call stack without being on it, such as a larger batch size.

Assignments are followed by name alone, so what is found is a lead and not a proof.
"""

import ast
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import PurePosixPath

from stepwatch.explain.line_diff import SourceFile

Line = tuple[str, int]

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_MODULE = 0  # in place of a function's line


class _Names:
    """What each line reads, and where each name is assigned. An attribute begins with a dot."""

    def __init__(self, source: SourceFile) -> None:
        self.source = source
        self.reads: defaultdict[int, list[tuple[int, str]]] = defaultdict(list)
        self.assigned: defaultdict[tuple[int, str], list[int]] = defaultdict(list)
        self.imports: list[str] = []
        # A long chain of operators nests deeper than a recursion may.
        pending: list[tuple[ast.AST, int]] = [(source.tree, _MODULE)]
        while pending:
            node, scope = pending.pop()
            scope = node.lineno if isinstance(node, _FUNCTIONS) else scope
            self._note(node, scope)
            pending += [(child, scope) for child in ast.iter_child_nodes(node)]

    def _note(self, node: ast.AST, scope: int) -> None:
        if isinstance(node, ast.Name | ast.Attribute):
            key = (scope, node.id) if isinstance(node, ast.Name) else (_MODULE, f".{node.attr}")
            if isinstance(node.ctx, ast.Load):
                self.reads[node.lineno].append(key)
            else:
                self.assigned[key].append(node.lineno)
        elif isinstance(node, ast.arg):
            self.assigned[scope, node.arg].append(node.lineno)
        elif isinstance(node, ast.Import):
            self.imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            prefix = f"{node.module}." if node.module else ""
            self.imports += [*filter(None, [node.module]), *(prefix + a.name for a in node.names)]


class Feeding:
    def __init__(self, files: Iterable[str], source_of: Callable[[str], SourceFile]) -> None:
        """`files` are those that ran. What they import is read too, for a module of settings."""
        self._files = {file: _Names(source_of(file)) for file in sorted(files)}
        for file, names in list(self._files.items()):
            for other in _candidates(file, names.imports):
                if other not in self._files and source_of(other).lines:
                    self._files[other] = _Names(source_of(other))

    def changed_line(self, stack: Sequence[Line]) -> Line | None:
        """The changed line that is fewest assignments away, from the innermost frame outwards."""
        queue, seen = deque(reversed(stack)), set(stack)
        while queue:
            for file, line in self._inputs(*queue.popleft()):
                if touched := self._files[file].source.touched_statement(line):
                    return file, touched
                if (file, line) not in seen:
                    seen.add((file, line))
                    queue.append((file, line))
        return None

    def _inputs(self, file: str, line: int) -> Iterator[Line]:
        """The lines that assign what this one, or a header around it, reads."""
        if (names := self._files.get(file)) is None:
            return
        for each in names.source.deciding_lines(line):
            for scope, name in names.reads.get(each, ()):
                if scope != _MODULE and (own := names.assigned.get((scope, name))):
                    yield from ((file, at) for at in sorted(own, reverse=True) if at < line)
                elif not name.startswith(".") and (own := names.assigned.get((_MODULE, name))):
                    yield from ((file, at) for at in own)
                else:  # an attribute may be a class's field or a module's constant
                    yield from self._anywhere(dict.fromkeys([name, name.removeprefix(".")]))

    def _anywhere(self, spellings: Iterable[str]) -> Iterator[Line]:
        for name in spellings:
            for file, names in self._files.items():
                yield from ((file, at) for at in names.assigned.get((_MODULE, name), ()))


def _candidates(file: str, modules: Iterable[str]) -> Iterator[str]:
    """The files that these imports may mean, as any folder above may be on the path."""
    for module in modules:
        for folder in PurePosixPath(file).parents:
            stem = folder.joinpath(*module.split("."))
            yield from (f"{stem}.py", f"{stem}/__init__.py")
