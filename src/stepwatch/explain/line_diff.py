"""Which lines of a file the change touched, and where base's lines went."""

import ast
import contextlib
import difflib
import io
import tokenize
import warnings
from collections.abc import Sequence
from pathlib import Path

from stepwatch.text import clip

_BRANCHES = (ast.For, ast.AsyncFor, ast.While, ast.If, ast.With, ast.AsyncWith)
_MOST_SOURCE_CHARACTERS = 160


class SourceFile:
    """One side's copy of a file. Lines count from 1."""

    def __init__(self, path: Path | None) -> None:
        text = ""
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            if path:
                with tokenize.open(path) as file:
                    text = file.read()
        self.lines = text.split("\n") if text else []
        self.code = _without_comments(self.lines)
        self.hunks: dict[int, int] = {}  # each touched line, with the line where head's hunk begins
        self._statements: dict[int, range] = {}
        self._headers: dict[int, list[range]] = {}  # of the blocks around it, outermost first
        self.tree = ast.Module([], [])
        with (
            contextlib.suppress(SyntaxError, ValueError, RecursionError),
            warnings.catch_warnings(action="ignore"),
        ):
            self.tree = ast.parse(text)
            self._index(self.tree, [])

    def text(self, line: int) -> str:
        return self.lines[line - 1].strip() if 0 < line <= len(self.lines) else ""

    def touched_statement(self, line: int) -> int | None:
        """A changed line of its statement, such as an argument of the call that Python reports."""
        return self._first_touched([line, *self._statements.get(line, ())])

    def touched_header(self, line: int) -> int | None:
        """The `for`, `while`, `if` or `with` that decides how this line runs."""
        headers = reversed(self._headers.get(line, []))
        return self._first_touched([each for header in headers for each in header])

    def deciding_lines(self, line: int) -> list[int]:
        """The lines of its statement, and then of the headers around it."""
        parts = (self._statements.get(line, [line]), *reversed(self._headers.get(line, [])))
        return [each for part in parts for each in part]

    def _first_touched(self, lines: Sequence[int]) -> int | None:
        return next((line for line in lines if line in self.hunks), None)

    def _index(self, node: ast.AST, around: list[range]) -> None:
        for child in ast.iter_child_nodes(node):
            inner = around
            if isinstance(child, ast.stmt):
                cases = [case.pattern for case in getattr(child, "cases", ())]
                body = getattr(child, "body", cases)
                end = body[0].lineno if body else (child.end_lineno or child.lineno) + 1
                own = range(child.lineno, max(end, child.lineno + 1))
                self._statements |= dict.fromkeys(own, own)
                self._headers |= dict.fromkeys(own, around)
                inner = [*around, own] if isinstance(child, _BRANCHES) else around
            if not isinstance(child, ast.expr):
                self._index(child, inner)


class LineDiff:
    """Both copies of a file, with their hunks. Comments and blank lines are in none."""

    def __init__(self, base: Path | None, head: Path | None) -> None:
        self.base, self.head = SourceFile(base), SourceFile(head)
        self.in_head: dict[int, int] = {}  # for the lines of base that stay
        matcher = difflib.SequenceMatcher(None, self.base.code, self.head.code, autojunk=False)
        for tag, old, old_end, new, new_end in matcher.get_opcodes():
            olds, news = range(old + 1, old_end + 1), range(new + 1, new_end + 1)
            if tag == "equal":
                self.in_head.update(zip(olds, news, strict=True))
                continue
            for source, lines in ((self.base, olds), (self.head, news)):
                source.hunks |= {line: new + 1 for line in lines if source.code[line - 1]}


def shown_source(line: str) -> str:
    return clip(line, _MOST_SOURCE_CHARACTERS)


def likeness(first: str, second: str) -> float:
    return difflib.SequenceMatcher(None, first, second, autojunk=False).ratio()


def _without_comments(lines: Sequence[str]) -> list[str]:
    code = list(lines)
    with contextlib.suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO("\n".join(lines)).readline):
            if token.type == tokenize.COMMENT:
                row, column = token.start
                code[row - 1] = code[row - 1][:column]
    return [line.rstrip() for line in code]
