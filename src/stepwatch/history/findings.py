"""The changes of a whole history, grouped by the commit at which they show."""

import math
import shlex
from collections import defaultdict
from dataclasses import dataclass
from typing import get_args

from stepwatch.history.changes import changes_of
from stepwatch.history.commits import Commit
from stepwatch.history.series import History
from stepwatch.history.series_change import Kind, SeriesChange, Status
from stepwatch.patterns import bench_pattern
from stepwatch.results.comparison import size_of

_HASH_LENGTH = 12


@dataclass(frozen=True)
class Finding:
    """All that one commit changed, or all that the environment changed at that commit."""

    changes: tuple[SeriesChange, ...]  # The gravest first.

    @property
    def headline(self) -> SeriesChange:
        return self.changes[0]

    @property
    def commit(self) -> Commit:
        return self.headline.commit

    @property
    def kind(self) -> Kind:
        return self.headline.kind

    @property
    def status(self) -> Status:
        return self.headline.status

    @property
    def id(self) -> str:
        """The same from one publish to the next, while the change stays at this commit."""
        return f"{self.commit.hash}-environment" if self.kind == "environment" else self.commit.hash

    @property
    def machines(self) -> list[str]:
        return sorted({change.series.machine for change in self.changes})

    @property
    def worse_now(self) -> list[SeriesChange]:
        """What is still worse because of this commit, accepted or not."""
        return [change for change in self.changes if change.is_worse_now]


def find_findings(history: History) -> list[Finding]:
    """Newest first."""
    groups: defaultdict[tuple[int, bool], list[SeriesChange]] = defaultdict(list)
    for series in history.series:
        for change in changes_of(series, history):
            groups[series.positions[change.entry], change.kind != "environment"].append(change)
    return [Finding(_arrange(groups[key])) for key in sorted(groups, reverse=True)]


def _arrange(changes: list[SeriesChange]) -> tuple[SeriesChange, ...]:
    """Of the machines that saw the gravest change, the one with the fewest suspects leads."""
    changes = sorted(changes, key=gravity)
    name, rank = changes[0].series.name, gravity(changes[0])[:-1]
    alike = [c for c in changes if c.series.name == name and gravity(c)[:-1] == rank]
    lead = min(alike, key=lambda change: len(change.suspects) if change.suspects else math.inf)
    return (lead, *(change for change in changes if change is not lead))


def gravity(change: SeriesChange) -> tuple[object, ...]:
    """A sort key: what needs attention comes first."""
    size = size_of(change.ratio)
    return (
        not change.is_worse_now,
        not change.worse,
        change.accepted is not None,
        get_args(Kind).index(change.kind),
        -size,
    )


def find_command(change: SeriesChange) -> str:
    """The command that narrows a change to its commit, quoted for a POSIX shell."""
    span = f"{change.previous.hash[:_HASH_LENGTH]}..{change.commit.hash[:_HASH_LENGTH]}"
    return shlex.join(["stepwatch", "find", span, "--bench", bench_pattern(change.series.name)])
