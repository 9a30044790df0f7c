"""Real measurements for the bisection, of one benchmark on any two commits."""

from collections.abc import Sequence
from dataclasses import dataclass

from stepwatch.find.bisection import BudgetSpent, Enough, Unrunnable
from stepwatch.find.lines import SearchLine
from stepwatch.find.resume import SavedSearch
from stepwatch.measure.budget import Budget
from stepwatch.measure.own_packages import SideLacksPackages
from stepwatch.measure.pairing import Pairing
from stepwatch.measure.sampling.jobs import Job
from stepwatch.measure.sampling.metric import MeasuredMetric
from stepwatch.measure.sampling.scheduler import Goal
from stepwatch.measure.session import Session
from stepwatch.measure.side import BASE, HEAD, Problem
from stepwatch.measure.suite.discovery import Cell
from stepwatch.stats.paired.estimate import Pair


def kind_of_failure(problem: Problem | None) -> str:
    return problem.kind if problem else ""


@dataclass(frozen=True)
class ValueProbes:
    """The oracle that measures the benchmark's value."""

    line: SearchLine
    session: Session
    cell: Cell
    saved: SavedSearch
    budget: Budget

    def merged_branches(self, parent: str, merge: str) -> list[list[str]]:
        return self.line.merged_branches(parent, merge)

    def measure(self, old: str, new: str, purpose: str, enough: Enough) -> Sequence[Pair]:
        notes = self.saved.notes
        if notes.states.get(old) or notes.states.get(new):
            raise Unrunnable
        pairs = notes.pairs.setdefault(f"{old} {new} {purpose}", [])
        if pairs and enough(pairs):
            return pairs
        metric = self._sample(old, new, pairs, enough)
        if metric.problems:
            for label, problem in metric.problems.items():
                self._note_failure({BASE: old, HEAD: new}[label], problem)
            raise Unrunnable
        if not pairs or not enough(pairs):
            raise BudgetSpent
        return pairs

    def job(self, old: str | None, new: str) -> tuple[Pairing, Job]:
        pairing = self.line.pairing(old, new)
        return pairing, pairing.jobs([self.cell], one_suite=True)[0]

    def _sample(
        self, old: str | None, new: str, pairs: list[Pair], enough: Enough
    ) -> MeasuredMetric:
        if self.budget.is_spent:
            raise BudgetSpent
        short, subject = self.line.short, self.line.subject(new)
        against = f" against {short(old)}" if old else ""
        self.session.progress.say(f"Measuring {short(new)}{against}: {subject}")
        try:
            pairing, job = self.job(old, new)
        except SideLacksPackages as error:
            point = old if old and error.label == BASE else new
            self._note_failure(point, Problem(f"not installed: {error}", unrun=True))
            raise Unrunnable from None
        metric = job.metrics[0]
        metric.pairs = pairs
        job.window_calls = self.saved.notes.window_calls
        rule = self.session.config.settings.rule_for(metric.name, metric.cell.description.entry)
        goal = Goal(lambda m: float(not enough(m.pairs)), tolerance=lambda _: rule.threshold)
        try:
            pairing.sample([job], goal, self.budget)
        finally:
            self.saved.save()
        return metric

    def _note_failure(self, commit: str, problem: Problem) -> None:
        self.session.progress.say(f"  {self.line.short(commit)} gives no value: {problem.reason}")
        self.saved.notes.states[commit] = kind_of_failure(problem)
        self.saved.save()


@dataclass(frozen=True)
class FailureProbes(ValueProbes):
    """The oracle for whether the benchmark runs: 0 for a commit like GOOD, 1 for one like BAD."""

    end_states: tuple[str, str]  # how GOOD and BAD fail

    def measure(self, old: str, new: str, purpose: str, enough: Enough) -> Sequence[Pair]:
        return [Pair(self._level(old), self._level(new))] * 2

    def _level(self, commit: str) -> float:
        states = self.saved.notes.states
        if commit not in states:
            # Beside GOOD, so that it gets the packages that it pins otherwise.
            metric = self._sample(self.line.chain[0], commit, [], bool)
            if problem := metric.problems.get(HEAD):
                self._note_failure(commit, problem)
            elif metric.values[HEAD]:
                states[commit] = ""
            else:
                raise BudgetSpent
        if states[commit] not in self.end_states:
            raise Unrunnable  # it fails for a reason of its own
        return self.end_states.index(states[commit])
