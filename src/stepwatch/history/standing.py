"""Where a series stands today, all its changes taken together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from stepwatch.history.commits import Commit
from stepwatch.history.failures import FailureReason
from stepwatch.history.series import Series
from stepwatch.history.series_change import SeriesChange

State = Literal["failing", "worse", "maybe-worse", "fine", "retired"]


@dataclass(frozen=True)
class Standing:
    """The states, of which the first that fits is given:

    - "retired": it is no longer measured, so nothing is claimed. `Series.retirement` says why.
    - "failing": it failed when it last ran. One that never gave a value has no `changes`.
    - "worse": its level today, `now`, is worse than its best, `before`, whatever brought that.
    - "maybe-worse": a regression was never undone, but lies behind an edit of the benchmark or
      another break. Only when no series is in these three states is nothing worse now.
    - "fine".
    """

    state: State
    since: Commit | None = None  # Where it began to fail, or first became worse.
    changes: tuple[SeriesChange, ...] = ()  # Those that put it in this state, oldest first.
    before: float | None = None
    now: float | None = None
    reason: FailureReason | None = None  # Of the latest failure.

    @property
    def is_worse(self) -> bool:
        return self.state in ("failing", "worse")


def standing_of(series: Series, changes: Sequence[SeriesChange]) -> Standing:
    """`changes` are those of this series, oldest first. A derived metric is left to its source."""
    if series.retired:
        return Standing("retired")
    if series.derived_from:
        return Standing("fine")
    failed = np.flatnonzero(series.faults)
    failed = failed[failed > series.measured.max(initial=-1)]
    if len(failed):
        since = series.commit_at(failed[0])
        failures = tuple(c for c in changes if c.kind == "failure" and c.is_worse_now)
        return Standing("failing", since, failures, reason=series.reason_at(int(failed[-1])))
    if worse := tuple(change for change in changes if change.is_worse_now):
        return Standing("worse", worse[0].commit, worse, worse[0].best, worse[0].today)
    if doubtful := tuple(change for change in changes if change.may_be_worse_now):
        return Standing("maybe-worse", doubtful[0].commit, doubtful)
    return Standing("fine")
