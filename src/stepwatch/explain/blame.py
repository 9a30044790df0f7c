"""The line to look at, for a call stack of either side."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from stepwatch.explain.feeding import Feeding
from stepwatch.explain.line_diff import LineDiff, SourceFile, likeness, shown_source
from stepwatch.measure.side import BASE, HEAD

Stack = Sequence[tuple[str, int, str]]
Roots = Sequence[tuple[Path, str]]  # folders, each with its path in the repository; the first wins

_RENAMED = 0.6  # the share of its lines that a file keeps


class Location(NamedTuple):
    file: str = ""  # none, for code that the project's own does not call
    line: int = 0  # in head, unless `only_in_base`
    hunk: int = 0  # where head's hunk begins, for a line that the diff touched
    only_in_base: bool = False


class Blame:
    def __init__(self, roots: Mapping[str, Roots], files: Mapping[str, Collection[str]]) -> None:
        """`files` are those that ran on each side."""
        self._roots, self._ran = roots, files[HEAD]
        self._diffs: dict[str, LineDiff] = {}  # by the name in head
        gone = [name for name in sorted(files[BASE]) if not self._path(HEAD, name)]
        new = [name for name in sorted(files[HEAD]) if not self._path(BASE, name)]
        self._renamed: dict[str, str] = {}
        for old, name in ((old, name) for old in gone for name in new):
            if old not in self._renamed and name not in self._diffs:
                diff = LineDiff(self._path(BASE, old), self._path(HEAD, name))
                if len(diff.in_head) > _RENAMED * len(diff.base.lines):
                    self._renamed[old], self._diffs[name] = name, diff

    def of(self, side: str, stack: Stack) -> Location:
        """The innermost line that the diff touched, or else the innermost."""
        frames = [(self._name(side, file), line) for file, line, _ in reversed(stack)]
        for touched in (SourceFile.touched_statement, SourceFile.touched_header):
            for file, line in frames:
                if found := touched(self._source(side, file), line):
                    return self._locate(side, file, found)
        return self._locate(side, *frames[0]) if frames else Location()

    def of_frame(self, side: str, file: str, line: int) -> Location:
        return self._locate(side, self._name(side, file), line)

    def feeding(self, stack: Stack) -> Location | None:
        """A line of the diff whose value reaches this stack of head."""
        feeding = Feeding(self._ran, lambda file: self._source(HEAD, file))
        found = feeding.changed_line([(file, line) for file, line, _ in stack])
        return self._locate(HEAD, *found) if found else None

    def text(self, location: Location) -> str:
        side = BASE if location.only_in_base else HEAD
        return self._source(side, location.file).text(location.line) if location.file else ""

    def cause_fields(self, location: Location) -> dict[str, Any]:
        """The fields of a `Cause` that say where it is, unless that is not in head."""
        if not location.file or location.only_in_base:
            return {}
        place = {"file": location.file, "line": location.line, "changed": bool(location.hunk)}
        return place | {"source": shown_source(self.text(location))}

    def successor(
        self, old: Location, candidates: Collection[Location], least_likeness: float = 0.0
    ) -> Location | None:
        """What became of a line of base: the most alike in its hunk, unless it only moved."""
        text = self.text(old)
        near = [new for new in candidates if (new.file, new.hunk) == (old.file, old.hunk)]
        moved = (new for new in (*near, *candidates) if new.hunk and self.text(new) == text)
        if same := next(moved, None):
            return same
        alike = {new: likeness(text, self.text(new)) for new in near}
        best = max(alike, key=alike.__getitem__, default=None)
        return best if best and alike[best] >= least_likeness else None

    def _locate(self, side: str, file: str, line: int) -> Location:
        if hunk := self._source(side, file).hunks.get(line):
            return Location(file, line, hunk, only_in_base=side == BASE)
        return Location(file, self._diffs[file].in_head.get(line, line) if side == BASE else line)

    def _name(self, side: str, file: str) -> str:
        return self._renamed.get(file, file) if side == BASE else file

    def _source(self, side: str, file: str) -> SourceFile:
        if file not in self._diffs:
            self._diffs[file] = LineDiff(self._path(BASE, file), self._path(HEAD, file))
        return self._diffs[file].base if side == BASE else self._diffs[file].head

    def _path(self, side: str, file: str) -> Path | None:
        for folder, name in self._roots[side]:
            inside = Path(file).is_relative_to(name)
            if inside and (path := folder / Path(file).relative_to(name)).is_file():
                return path
        return None
