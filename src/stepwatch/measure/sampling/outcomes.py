"""How a pair of processes can end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

from stepwatch.measure.processes.replies import Prepared, Sampled, Usage
from stepwatch.measure.processes.timeouts import Delay
from stepwatch.measure.sampling.pace import Pace
from stepwatch.measure.side import Problem
from stepwatch.measure.suite.discovery import Cell
from stepwatch.numerics.verdict import Float64Verdict, RoundingVerdict


class Isolation(IntEnum):
    """Each level gives up a way of saving time. A failure moves a job to the next."""

    SHARED = 0  # it shares a process or an import with other jobs, or the machine with a set-up
    ALONE = 1  # one slow set-up still serves all its calls
    AS_IN_ASV = 2


@dataclass(frozen=True)
class Completed:
    samples: Mapping[str, Sequence[Sampled]]  # by side, the one that led first
    first_turn: int  # how many came before these
    pace: Pace
    usage: Mapping[str, Usage]
    prepared: Mapping[str, Prepared]
    took_s: float
    delay: Delay
    writes_files: bool  # where the other side can see them
    doubt: str | None  # why the samples cannot show that nothing got worse
    devices: frozenset[str]  # none if it was cut short
    calls: int  # the longest run of them that each side made
    first_s: Mapping[str, float]  # each side's first turn, if both were there
    reaches_out: bool = False  # see Observations
    written_bytes: int = 0  # anywhere
    window_calls: int = 0  # how long its window was meant to be, if it is a long pair
    opening: int = 0  # the first turns of that window
    unpaired: slice | None = None  # the turns that each side took in one go

    def has(self, cell: Cell) -> bool:
        return all(cell.description.sample_key in own[0].readings for own in self.samples.values())

    def lone_endings_s(self, label: str) -> list[float]:
        """By turn, what a script did after a last step that is not also the other side's last.

        That would only show how often each side was started again.
        """
        ends = ({s.steps for s in samples if s.ending_s} for samples in self.samples.values())
        common = set.intersection(*ends)
        return [0.0 if each.steps in common else each.ending_s for each in self.samples[label]]


@dataclass(frozen=True)
class Compared:
    """Both sides' numbers were followed."""

    float64: Float64Verdict | None  # None if it was not asked for
    rounding: RoundingVerdict | Problem
    took_s: float


@dataclass(frozen=True)
class Failed:
    """A side gave no answer. How it was run says whether that can be its own fault."""

    label: str
    problem: Problem
    together: bool = False  # the other side was in memory too
    forked: bool = False
    isolation: Isolation = Isolation.AS_IN_ASV
    is_repeatable: bool = True  # or else other benchmarks ran before it or beside it
    in_a_lane: bool = False
    calls: int = 0  # that it had made, with the one that failed


@dataclass(frozen=True)
class Declined:
    """These sides' set-ups skipped the benchmark."""

    problems: Mapping[str, Problem]


@dataclass(frozen=True)
class NeedsSpawn:
    why: str

    @classmethod
    def for_setting(cls, name: str) -> "NeedsSpawn":
        return cls(f"it sets {name} for its libraries")


@dataclass(frozen=True)
class NeedsRoom:
    """The sides cannot be alive together."""

    why: str


@dataclass(frozen=True)
class Abandoned:
    """The pair does not count: its time ran out, or its GPU was disturbed on one side only."""

    took_s: float
    delay: Delay


Unfinished = Failed | Declined | NeedsSpawn | NeedsRoom
PairOutcome = Completed | Compared | Unfinished | Abandoned
