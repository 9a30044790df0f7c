"""Choosing benchmarks with `--bench`."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence

from stepwatch.errors import UserError
from stepwatch.measure.side import Problem
from stepwatch.measure.suite.discovery import Cell, module_label
from stepwatch.patterns import NOT_A_PATTERN, Patterns

_ANCHORED = re.compile(r"\^((?:\w|\\?\.)*)(?![?*{])")  # its start, of one character at a time
_LITERALS = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]")
_INNER_GROUP = re.compile(r"\([^()]*\)")
_PASTED = re.compile(r"[\w.]+\(.*\)")  # a name with its parameters


class Selection:
    """A filter is a regular expression, as in asv, or a benchmark's name pasted whole."""

    def __init__(self, filters: Iterable[str] = ()) -> None:
        self._filters = [filters] if isinstance(filters, str) else list(filters)
        patterns = []
        for text in self._filters:
            try:
                patterns.append(re.compile(text).pattern)
            except NOT_A_PATTERN as error:
                if _PASTED.fullmatch(text):
                    continue
                raise UserError(
                    f"--bench {text!r} is not a regular expression: {error}. Escape brackets with "
                    "a backslash."
                ) from None
        self._patterns = Patterns(patterns, "--bench")

    @property
    def narrows(self) -> bool:
        return bool(self._filters)

    def matches(self, name: str) -> bool:
        if not self._filters or name in self._filters:
            return True
        return bool(self._patterns.found_in(name))

    def may_match_in(self, module: str) -> bool:
        """A name starts with its module's, so filters that start with ^ can rule a module out."""
        for text in self._filters:
            if not (anchored := _ANCHORED.match(text)) or _has_alternatives(text):
                return True
            start = re.findall(r"\\?.", anchored[1])
            if all(map(re.fullmatch, start, f"{module}.")):
                return True
        return not self._filters

    def choose(self, cells: Mapping[str, Cell]) -> list[Cell]:
        """The matching cells, and the sources of derived ones, since only a source can gate."""
        names = {name for name in cells if self.matches(name)}
        names.update(source for name in list(names) for source in cells[name].source_names)
        return [cell for name, cell in cells.items() if name in names]

    def nothing_matches(self, names: Sequence[str], failed: Mapping[str, Problem]) -> UserError:
        if not self._filters:
            message = "the suite has no benchmarks. Add a time_ function or a workload class to it."
        else:
            close = difflib.get_close_matches(self._filters[0], names, n=3, cutoff=0)
            hint = f" The nearest of {len(names)}: {', '.join(close)}." if close else ""
            asked = " or ".join(map(repr, self._filters))
            message = f"no benchmark matches {asked}. Change --bench.{hint}"
        for module, problem in list(failed.items())[:3]:
            message += f"\nSuite module {module_label(module)} failed: {problem.reason}"
        return UserError(message)


def _has_alternatives(pattern: str) -> bool:
    """Whether a bar lies outside all groups, where it would escape the ^."""
    rest, groups = _LITERALS.sub("", pattern), 1
    while groups:
        rest, groups = _INNER_GROUP.subn("", rest)
    return "|" in rest
