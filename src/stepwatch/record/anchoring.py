"""Choosing the commit that each benchmark is measured against."""

from collections.abc import Iterable, Sequence

from stepwatch.git import Repository
from stepwatch.history.anchors import AnchorRecord, LineKey, anchored_lines
from stepwatch.measure.discovery import Cell

_MOVES_TRIED = 2


class Anchors:
    def __init__(
        self,
        repository: Repository,
        records: Iterable[AnchorRecord],
        place: tuple[str, str],
        pinned: str | None,
    ) -> None:
        """`place` is the machine and the environment."""
        self._repository = repository
        self._place = place
        self._pinned = pinned
        self._current: dict[LineKey, str] = {}
        self._rated: dict[LineKey, set[str]] = {}
        self._versions: dict[str, set[str | None]] = {}
        self._unable: set[tuple[str, str]] = set()
        self._present: dict[str, bool] = {}
        self._newest_first: list[str] | None = None
        for record in records:
            self.add(record)

    def add(self, record: AnchorRecord) -> None:
        for key, line in anchored_lines([record]).items():
            self._current[key] = line.anchor
            if (key.machine, key.environment) == self._place:
                self._versions.setdefault(key.name, set()).add(key.version)
            self._rated.setdefault(key, set()).update(line.commits)

    def was_edited(self, cell: Cell) -> bool:
        """Whether the benchmark has a line, but only for other versions of it."""
        versions = self._versions.get(cell.name, set())
        return bool(versions) and cell.description.version not in versions

    def rule_out(self, anchor: str, cell: Cell) -> None:
        self._unable.add((anchor, cell.name))

    def anchor_for(self, cell: Cell, commit: str) -> str:
        """The commit itself where nothing else can run the benchmark, which starts a new line."""
        key = LineKey(cell.name, cell.description.version, *self._place)
        usual = filter(None, [self._pinned, self._current.get(key)])
        if anchor := self._first_able(cell, list(usual)):
            return anchor
        # Move to a commit that already has a ratio, so that the line stays in one piece.
        rated = self._rated.get(key, set()) - {commit, self._current.get(key)}
        newest = (
            [other for other in self._history() if other in rated][:_MOVES_TRIED] if rated else []
        )
        return self._first_able(cell, newest) or commit

    def _first_able(self, cell: Cell, candidates: Sequence[str]) -> str | None:
        able = (c for c in candidates if (c, cell.name) not in self._unable and self._exists(c))
        return next(able, None)

    def _exists(self, commit: str) -> bool:
        """A force push or a shallow clone may have taken it away."""
        if commit not in self._present:
            self._present[commit] = self._repository.find(commit) is not None
        return self._present[commit]

    def _history(self) -> list[str]:
        if self._newest_first is None:
            self._newest_first = self._repository.run("rev-list", "--all", "--date-order").split()
        return self._newest_first
