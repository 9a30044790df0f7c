"""Real measurements for the bisection, of one benchmark on any two commits."""

import time
from collections.abc import Sequence

from stepwatch.environments.revisions import Revision
from stepwatch.find import ancestry
from stepwatch.find.bisection import BudgetSpent, Enough, Unrunnable
from stepwatch.find.resume import Journal
from stepwatch.measure.discovery import Cell
from stepwatch.measure.jobs import Job, Track
from stepwatch.measure.pairing import Pairing
from stepwatch.measure.session import Rig
from stepwatch.measure.side import BASE, HEAD, Problem
from stepwatch.stats.paired.estimate import Pair


def kind_of_failure(problem: Problem | None) -> str:
    return problem.kind if problem else ""


class ValueProbes:
    """Follows the benchmark's value."""

    def __init__(self, rig: Rig, cell: Cell, journal: Journal, end: float) -> None:
        self._rig = rig
        self._cell = cell
        self._journal = journal
        self._end = end  # on the rig's clock

    def merged_branches(self, parent: str, merge: str) -> list[list[str]]:
        return ancestry.merged_branches(self._rig.repository, parent, merge)

    def measure(self, old: str, new: str, purpose: str, enough: Enough) -> Sequence[Pair]:
        notes = self._journal.notes
        if notes.states.get(old) or notes.states.get(new):
            raise Unrunnable
        pairs = notes.pairs.setdefault(f"{old} {new} {purpose}", [])
        if pairs and enough(pairs):
            return pairs
        track = self._sample(old, new, pairs, enough)
        if track.problems:
            for label, problem in track.problems.items():
                self._note_failure({BASE: old, HEAD: new}[label], problem)
            raise Unrunnable
        if not pairs or not enough(pairs):
            raise BudgetSpent
        return pairs

    def job(self, old: str | None, new: str) -> tuple[Pairing, Job]:
        pairing = Pairing(self._rig, Revision(old) if old else None, Revision(new))
        return pairing, pairing.jobs([self._cell], one_suite=True)[0]

    def _sample(self, old: str | None, new: str, pairs: list[Pair], enough: Enough) -> Track:
        if self._rig.clock() >= self._end:
            raise BudgetSpent
        subject = self._rig.repository.subject(new)
        self._rig.progress.say(
            f"Measuring {new[:8]}{f' against {old[:8]}' if old else ''}: {subject}"
        )
        pairing, job = self.job(old, new)
        track = job.tracks[0]
        track.pairs = pairs
        try:
            deadline = time.monotonic() + self._end - self._rig.clock()
            pairing.sample([job], lambda track: float(not enough(track.pairs)), deadline)
        finally:
            self._journal.save()
        return track

    def _note_failure(self, commit: str, problem: Problem) -> None:
        self._rig.progress.say(f"  {commit[:8]} gives no value: {problem.reason}")
        self._journal.notes.states[commit] = kind_of_failure(problem)
        self._journal.save()


class FailureProbes(ValueProbes):
    """Follows whether the benchmark runs: 0 for a commit that is like GOOD, 1 for one like BAD."""

    def __init__(
        self, rig: Rig, cell: Cell, journal: Journal, end: float, states: tuple[str, str]
    ) -> None:
        super().__init__(rig, cell, journal, end)
        self._states = states

    def measure(self, old: str, new: str, purpose: str, enough: Enough) -> Sequence[Pair]:
        return [Pair(self._level(old), self._level(new))] * 2

    def _level(self, commit: str) -> float:
        states = self._journal.notes.states
        if commit not in states:
            track = self._sample(None, commit, [], bool)
            if problem := next(iter(track.problems.values()), None):
                self._note_failure(commit, problem)
            elif track.pairs:
                states[commit] = ""
            else:
                raise BudgetSpent
        if states[commit] not in self._states:
            raise Unrunnable  # it fails for a reason of its own
        return self._states.index(states[commit])
