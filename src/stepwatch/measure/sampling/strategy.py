"""How a job is run, and what to try next when that fails."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from stepwatch.measure.sampling.outcomes import (
    Declined,
    Failed,
    Isolation,
    NeedsRoom,
    NeedsSpawn,
    Unfinished,
)
from stepwatch.measure.side import BASE, HEAD, Problem
from stepwatch.measure.suite.discovery import Cell

# CUDA says the latter two when a library other than torch started it before the fork.
_SPOILED_FORK = re.compile(r"fork|initialization error|driver initialization failed")


@dataclass(frozen=True)
class Strategy:
    cells: Mapping[str, Cell]  # what each side loads; a side that cannot run it is missing
    base_fallback: Cell | None = None  # base's own benchmark of this name, not yet tried
    base_suite: bool = False  # base runs that one
    always_one_at_a_time: bool = False
    isolation: Isolation = Isolation.SHARED
    base_retries: int = 3
    why_crowded: str | None = None  # it failed, or would not fit, beside the other side
    why_spawned: str | None = None

    @property
    def one_at_a_time(self) -> bool:
        return self.always_one_at_a_time or bool(self.why_crowded)

    @property
    def shares(self) -> bool:
        return self.isolation is Isolation.SHARED

    @property
    def may_keep_set_up(self) -> bool:
        return self.isolation < Isolation.AS_IN_ASV

    def after(self, unfinished: Unfinished, pairs: int) -> "Strategy | None":
        """Another way to try. None where our own arrangements cannot have caused the failure."""
        match unfinished:
            case NeedsSpawn(why):
                return replace(self, why_spawned=f"spawned, because {why}")
            case NeedsRoom(why):
                note = f"measured one side at a time, because {why}"
                return replace(self, why_crowded=note)
            case Declined():
                return None
            case Failed():
                return self._after_failure(unfinished, pairs)

    def without(self, label: str) -> "Strategy":
        return replace(self, cells={key: c for key, c in self.cells.items() if key != label})

    def on_base_suite(self) -> "Strategy | None":
        """A new start, in which base runs its own benchmark of the same name, if it has one."""
        if self.base_fallback is None:
            return None
        cells = {**self.cells, BASE: self.base_fallback}
        return Strategy(cells, base_suite=True, always_one_at_a_time=self.always_one_at_a_time)

    def _after_failure(self, failed: Failed, pairs: int) -> "Strategy | None":
        problem, label = failed.problem, failed.label
        first_try = not pairs and not problem.skipped and not problem.timed_out
        spoiled_fork = problem.killed or _SPOILED_FORK.search(problem.reason)
        said = f"{label}: {problem.reason}"
        if pairs and HEAD not in self.cells:  # base is being given its chance to fail as head did
            return None
        if failed.isolation < Isolation.AS_IN_ASV:
            return replace(self, isolation=Isolation(failed.isolation + 1))
        if failed.together and (first_try or _is_out_of_memory(problem)):
            note = f"measured one side at a time; beside the other, {said}"
            return replace(self, why_crowded=note)
        if first_try and failed.forked and spoiled_fork:
            return replace(self, why_spawned=f"spawned; when forked, {said}")
        if label == BASE and pairs and not problem.timed_out and self.base_retries:
            # A flaky base must not wipe out what is known about head.
            return replace(self, base_retries=self.base_retries - 1)
        return self.on_base_suite() if label == BASE and not problem.skipped else None


def is_explained(failed: Failed) -> bool:
    """Whether its own words say that it was run in the wrong way."""
    is_spoiled = failed.forked and bool(_SPOILED_FORK.search(failed.problem.reason))
    return is_spoiled or (failed.together and _is_out_of_memory(failed.problem))


def _is_out_of_memory(problem: Problem) -> bool:
    return "out of memory" in problem.reason.lower() or "MemoryError" in problem.reason
