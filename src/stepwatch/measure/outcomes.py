"""How a pair of processes can end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from stepwatch.measure.pace import Pace
from stepwatch.measure.replies import Sampled, Usage
from stepwatch.measure.side import Problem


@dataclass(frozen=True)
class Completed:
    samples: Mapping[str, Sequence[Sampled]]  # by side, the one that led first
    pace: Pace
    usage: Mapping[str, Usage]
    took_s: float


@dataclass(frozen=True)
class Failed:
    """A side gave no answer. How it was run says whether that can be its own fault."""

    label: str
    problem: Problem
    together: bool = False  # the other side was in memory too
    forked: bool = False
    reused: bool = False  # its process had run another benchmark


@dataclass(frozen=True)
class Declined:
    """These sides' set-ups skipped the benchmark."""

    problems: Mapping[str, Problem]


@dataclass(frozen=True)
class NeedsSpawn:
    why: str


@dataclass(frozen=True)
class NeedsRoom:
    """A second side would not fit in memory."""


@dataclass(frozen=True)
class OutOfTime:
    """The budget ended first."""


Setback = Failed | Declined | NeedsSpawn | NeedsRoom
PairOutcome = Completed | Setback | OutOfTime
