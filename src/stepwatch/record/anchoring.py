"""Choosing the commit that each benchmark is measured against."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

from stepwatch.git import Repository
from stepwatch.history.anchors import AnchorRecord, AnchorRow
from stepwatch.measure.suite.discovery import Cell

_MOVES_TRIED = 2

_Key = tuple[str, str | None]  # a benchmark with its parameters, and its version


class Anchors:
    """The anchors of one machine and environment. With no ratios, each commit is its own."""

    def __init__(
        self, repository: Repository, pinned: str | None = None, enabled: bool = True
    ) -> None:
        self.enabled = enabled  # whether ratios are stored
        self._repository = repository
        self._pinned = pinned
        self._records: defaultdict[str, list[AnchorRecord]] = defaultdict(list)
        self._current: dict[_Key, str] = {}
        self._libraries: dict[_Key, Mapping[str, str]] = {}  # of its latest ratio
        self._rated: defaultdict[_Key, set[str]] = defaultdict(set)
        self._versions: defaultdict[str, set[str | None]] = defaultdict(set)
        self._unable: set[tuple[str, str]] = set()
        self._exists = functools.cache(repository.has)  # a force push may have dropped one

    def add(self, record: AnchorRecord) -> None:
        self._records[record.commit].append(record)
        for row in record.rows:
            # A value of 0 has no ratio, but it had an anchor all the same.
            if row.is_usable or (row.ratio is None and row.pairs):
                self._current[row.name, row.version] = record.anchor
                if record.versions:
                    self._libraries[row.name, row.version] = record.versions
                self._rated[row.name, row.version].update((record.commit, record.anchor))
                self._versions[row.name].add(row.version)

    def rows_of(self, commit: str) -> list[AnchorRow]:
        """A row for each time that a benchmark was measured on the commit, or that was tried."""
        return [row for record in self._records.get(commit, ()) for row in record.rows]

    def was_edited(self, cell: Cell) -> bool:
        """Whether the benchmark has a line, but only for other versions of it."""
        versions = self._versions.get(cell.name)
        return bool(versions and cell.description.version not in versions)

    @property
    def are_out_of_reach(self) -> bool:
        """Whether there are ratios, and the repository has none of their commits."""
        rated = self._rated_commits(self._rated)
        return bool(rated) and rated.isdisjoint(self._newest_first)

    def rule_out(self, anchor: str, cell: Cell) -> None:
        self._unable.add((anchor, cell.name))

    def anchor_for(
        self, cells: Sequence[Cell], commit: str, libraries: Mapping[str, str] | None = None
    ) -> str:
        """The anchor for cells that are measured together. Some may be new, and have no line.

        It is the commit itself where nothing else can run them, which starts a new line.
        `libraries` are the versions that the commit is about to be measured with.
        """
        keys = [(cell.name, cell.description.version) for cell in cells]
        candidates = self._candidates(keys, commit)
        if libraries and not self._pinned:
            candidates = chain(self._neighbour_after_upgrade(keys, commit, libraries), candidates)
        return next((each for each in candidates if self._can_run(each, cells)), commit)

    def _neighbour_after_upgrade(
        self, keys: Sequence[_Key], commit: str, libraries: Mapping[str, str]
    ) -> list[str]:
        """The nearest commit with a ratio, if the libraries have changed since the latest ratio.

        An upgrade may slow only code that is newer than the anchor. Against the old anchor, that
        would look like the work of the first commit that is measured after the upgrade.
        """
        if all(self._libraries.get(key, libraries) == libraries for key in keys):
            return []
        rated = self._rated_commits(keys) - {commit}
        nearest_first = chain(self._repository.first_parents(commit), reversed(self._newest_first))
        return _first_among(rated, nearest_first)

    def _rated_commits(self, keys: Iterable[_Key]) -> set[str]:
        return {each for key in keys for each in self._rated.get(key, ())}

    def _candidates(self, keys: Sequence[_Key], commit: str) -> Iterator[str]:
        current = [self._current[key] for key in keys if key in self._current]
        yield from filter(None, [self._pinned, *current])
        # Move to a commit that already has a ratio, so that the line stays in one piece.
        if rated := self._rated_commits(keys) - {commit, *current}:
            yield from _first_among(rated, self._newest_first, _MOVES_TRIED)
        # An edited benchmark starts from its last result, so that no commit escapes between them.
        former = ((name, version) for name, _ in keys for version in self._versions.get(name, ()))
        if not current and (rated := self._rated_commits(former) - {commit}):
            yield from _first_among(rated, self._repository.first_parents(commit))

    def _can_run(self, commit: str, cells: Sequence[Cell]) -> bool:
        return not any((commit, c.name) in self._unable for c in cells) and self._exists(commit)

    @functools.cached_property
    def _newest_first(self) -> list[str]:
        return self._repository.run("rev-list", "--all", "--date-order").split()


def _first_among(wanted: set[str], commits: Iterable[str], count: int = 1) -> list[str]:
    return [commit for commit in commits if commit in wanted][:count]
