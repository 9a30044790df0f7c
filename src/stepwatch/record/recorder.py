"""Measuring one commit against its anchors, and storing what was found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from stepwatch.environments.revisions import Revision
from stepwatch.history.anchors import AnchorRecord, AnchorRow, write_anchor_record
from stepwatch.history.commits import first_parent
from stepwatch.history.failures import FailureReason, FailureRecord, write_failure_record
from stepwatch.history.storage.write import Measured, NoValue, ResultStore, Samples
from stepwatch.measure.budget import Budget
from stepwatch.measure.own_packages import SideLacksPackages, own_packages
from stepwatch.measure.pairing import Pairing
from stepwatch.measure.sampling.jobs import Job
from stepwatch.measure.sampling.metric import MeasuredMetric
from stepwatch.measure.sampling.scheduler import Goal
from stepwatch.measure.session import Session
from stepwatch.measure.side import BASE, HEAD, Problem, Side
from stepwatch.measure.suite.discovery import Cell
from stepwatch.record.anchoring import Anchors
from stepwatch.record.backlog import descriptions_of
from stepwatch.record.set_up import set_up_of
from stepwatch.stats.paired.estimate import estimate_change
from stepwatch.stats.paired.precision import FEWEST_PAIRS, is_vague, need_for_precision
from stepwatch.text import clip

_NEW_SKIP = "skipped, though the anchor gives a value"
_MOST_REASON_CHARACTERS = 300
_CHECK = "CheckFailed"  # the exception of `stepwatch.workloads`, as a worker names it


@dataclass(frozen=True)
class Recorded:
    commit: str
    built: bool
    names: frozenset[str]  # of the benchmarks that were tried, with their parameters
    measured: int = 0
    skipped: int = 0
    failures: Mapping[str, str] = field(default_factory=dict)  # name -> reason
    restarted: int = 0  # lines that begin anew, because their benchmark was edited
    left_out: int = 0  # since only an edit of the suite makes them fail here
    vague: tuple[AnchorRow, ...] = ()  # the ratios that missed the precision


class Recorder:
    def __init__(self, session: Session, store: ResultStore, anchors: Anchors) -> None:
        self._session = session
        self._store = store
        self._anchors = anchors
        # The installed packages are taken to be those of the commit that is checked out.
        self._newest = session.repository.find("HEAD")

    def record(self, commit: str, cells: Sequence[Cell], budget: Budget) -> Recorded | None:
        """Stores nothing, and returns None, if the budget was too short for a fair result."""
        session = self._session
        date_s = session.repository.author_date_s(commit)
        names = frozenset(cell.name for cell in cells)
        if problem := self._why_unusable(commit):
            self._write_ratios(commit, commit, [], {})
            self._write_reasons(commit, dict.fromkeys(names, _reason_for(problem, of_build=True)))
            self._store.write_build_failure(commit, date_s, list(descriptions_of(cells).values()))
            return Recorded(commit, built=False, names=names, failures={"build": problem.output})

        restarted = sum(map(self._anchors.was_edited, cells))
        cut_short = budget.left_s < session.config.settings.budget_s
        versions = set_up_of(session, self._installed(commit))
        jobs = self._measure(commit, cells, versions, budget)
        metrics = {m: job for group in jobs.values() for job in group for m in job.metrics}
        if any(self._is_thin(metric, FEWEST_PAIRS if cut_short else 2) for metric in metrics):
            return None

        # The asv file marks the commit as done, so it is written last.
        rows = self._store_ratios(commit, jobs, versions)
        unfit = self._unfit_for_the_edited_suite(commit, jobs)
        outcomes = {m: _outcome(m, job) for m, job in metrics.items() if m not in unfit}
        failures = {m.name: m.problems[HEAD] for m in outcomes if outcomes[m] is NoValue.FAILED}
        self._write_reasons(commit, {name: _reason_for(each) for name, each in failures.items()})
        self._store.write(commit, date_s, _by_benchmark(outcomes))
        found = list(outcomes.values())
        return Recorded(
            commit,
            built=True,
            names=names,
            measured=sum(isinstance(outcome, Samples) for outcome in found),
            skipped=found.count(NoValue.SKIPPED),
            failures={name: problem.reason for name, problem in failures.items()},
            restarted=restarted,
            left_out=len(unfit),
            vague=tuple(row for metric, row in rows.items() if self._is_vague(metric, row)),
        )

    def measure_again(self, commit: str, cells: Sequence[Cell], budget: Budget) -> bool:
        """Add ratios to a commit that has results. False if the budget was too short for that."""
        rated = set()
        if not self._why_unusable(commit):
            jobs = self._measure(commit, cells, {}, budget)
            metrics = [metric for group in jobs.values() for job in group for metric in job.metrics]
            if any(self._is_thin(metric, 2) for metric in metrics):
                return False
            # Today's versions are not those that its stored values were measured with.
            rated = {metric.name for metric in self._store_ratios(commit, jobs, {})}
        # An empty row says that it was tried, or else every run would try again.
        if tried := [cell for cell in cells if cell.name not in rated]:
            rows = [AnchorRow(cell.name, cell.description.version, None) for cell in tried]
            self._write_ratios(commit, commit, rows, {})
        return True

    def _unfit_for_the_edited_suite(
        self, commit: str, jobs: Mapping[str, Sequence[Job]]
    ) -> set[MeasuredMetric]:
        """Failures that say nothing of the commit, whose own suite has the benchmark otherwise.

        Where an older commit runs the edited benchmark, the edit is not what makes it fail.
        """
        session, side = self._session, self._installed(commit)
        failed = [
            metric
            for anchor, group in jobs.items()
            for metric in (metric for job in group for metric in job.metrics)
            if HEAD in metric.problems
            and not metric.problems[HEAD].skipped
            and not (metric.values[BASE] and session.repository.is_ancestor(anchor, commit))
        ]
        suite = session.own_suite(side) if failed else None
        if suite is None:
            return set()
        own, unloadable = session.catalog(side, suite).cells, session.catalog(side).failed_modules
        return {
            metric
            for metric in failed
            if (cell := own.get(metric.name))
            and (
                cell.module in unloadable
                or cell.description.version != metric.cell.description.version
            )
        }

    def _why_unusable(self, commit: str) -> Problem | None:
        try:
            return self._installed(commit).build_problem
        except SideLacksPackages as error:
            return Problem("the commit's packages cannot be installed", str(error), unrun=True)

    def _installed(self, commit: str) -> Side:
        side = self._session.install(HEAD, Revision(commit))
        laid = own_packages(self._session, {BASE: side, HEAD: side}, (), self._newest)
        return self._session.with_packages(side, laid[HEAD])

    def _measure(
        self, commit: str, cells: Sequence[Cell], versions: Mapping[str, str], budget: Budget
    ) -> dict[str, list[Job]]:
        """The jobs, by their anchor. Beyond the usual time, only what has no ratio is measured."""
        usual = budget.part(self._session.config.settings.budget_s)
        done: dict[str, list[Job]] = {}
        waiting = list(cells)
        while waiting:
            choices = self._choose_anchors(commit, waiting, versions)
            anchor = choices[waiting[0].group]
            group = [cell for cell in waiting if choices[cell.group] == anchor]
            waiting = [cell for cell in waiting if choices[cell.group] != anchor]
            base = None if anchor == commit else Revision(anchor)
            try:
                pairing = Pairing(self._session, base, Revision(commit), newest=self._newest)
            except SideLacksPackages as error:
                if not (base and error.label == BASE):
                    raise
                for cell in group:
                    self._anchors.rule_out(anchor, cell)
                waiting += group
                continue
            jobs = pairing.jobs(group, one_suite=True)
            share = len(group) / (len(group) + len(waiting))
            alone = not self._anchors.enabled  # only a ratio cancels what a neighbour costs
            pairing.sample(jobs, Goal(self._need), usual.part(usual.left_s * share), alone=alone)
            least = Goal(lambda metric: float(len(metric.pairs) < 2), is_thorough=False)
            pairing.sample(jobs, least, budget, alone=alone)
            follows_anchor = self._session.repository.is_ancestor(anchor, commit)
            for job in jobs:
                for metric in job.metrics if follows_anchor else ():
                    _count_new_skip_as_failure(metric)
                lost = any(set(metric.problems) == {BASE} for metric in job.metrics)
                if base and lost:
                    for metric in job.metrics:
                        self._anchors.rule_out(anchor, metric.cell)
                        waiting.append(metric.cell)
                else:
                    done.setdefault(anchor, []).append(job)
        return done

    def _choose_anchors(
        self, commit: str, cells: Sequence[Cell], versions: Mapping[str, str]
    ) -> dict[str, str]:
        """An anchor for each group, since a workload's metrics come from the same processes."""
        groups: dict[str, list[Cell]] = {}
        for cell in cells:
            groups.setdefault(cell.group, []).append(cell)
        return {
            group: self._anchors.anchor_for(members, commit, versions)
            for group, members in groups.items()
        }

    def _need(self, metric: MeasuredMetric) -> float:
        if metric.cell.description.costly:  # it gets the two pairs that every metric does
            return 0.0
        return need_for_precision(metric.pairs, *self._precision_and_tolerance(metric))

    def _is_thin(self, metric: MeasuredMetric, fewest_pairs: int) -> bool:
        if metric.problems or metric.source:
            return metric.lacks(HEAD)
        return not metric.pairs or (len(metric.pairs) < fewest_pairs and bool(self._need(metric)))

    def _is_vague(self, metric: MeasuredMetric, row: AnchorRow) -> bool:
        if (
            metric.cell.description.costly
            or metric.source
            or not (row.log_error and row.commit_value)
        ):
            return False
        limits = self._precision_and_tolerance(metric)
        return is_vague(row.log_error, row.pairs, row.commit_value, *limits)

    def _precision_and_tolerance(self, metric: MeasuredMetric) -> tuple[float, float]:
        settings = self._session.config.settings
        rule = settings.rule_for(metric.name, metric.cell.description.entry)
        return settings.precision, rule.tolerance

    def _store_ratios(
        self, commit: str, jobs: Mapping[str, Sequence[Job]], versions: dict[str, str]
    ) -> dict[MeasuredMetric, AnchorRow]:
        stored: dict[MeasuredMetric, AnchorRow] = {}
        for anchor, group in jobs.items():
            metrics = [metric for job in group for metric in job.metrics if _has_ratio(metric)]
            rows = {metric: _row(metric, anchor == commit) for metric in metrics}
            is_addition = bool(versions) and self._store.has(commit)
            added = [metric.name for job in group for metric in job.metrics if is_addition]
            self._write_ratios(commit, anchor, list(rows.values()), versions, added)
            stored |= rows
        return stored

    def _write_ratios(
        self,
        commit: str,
        anchor: str,
        rows: Sequence[AnchorRow],
        versions: dict[str, str],
        added: Sequence[str] = (),
    ) -> None:
        record = AnchorRecord(
            commit=commit,
            anchor=anchor,
            machine=self._store.machine.name,
            environment=self._store.environment.name,
            versions=versions,
            gpus=tuple(gpu.uuid for gpu in self._session.gpus.used()),
            rows=tuple(rows) if self._anchors.enabled else (),
            parent=first_parent(self._session.repository, commit),
            added=tuple(added),
        )
        write_anchor_record(self._store.results_dir, record)
        self._anchors.add(record)

    def _write_reasons(self, commit: str, reasons: dict[str, FailureReason]) -> None:
        if reasons:
            store = self._store
            record = FailureRecord(
                commit=commit,
                machine=store.machine.name,
                environment=store.environment.name,
                reasons=reasons,
            )
            write_failure_record(store.results_dir, record)


def _count_new_skip_as_failure(metric: MeasuredMetric) -> None:
    """Fail a skip where the anchor gives a value, as a comparison does. The anchor is the older."""
    problem = metric.problems.get(HEAD)
    if problem and problem.skipped and metric.values[BASE] and BASE not in metric.problems:
        metric.problems[HEAD] = Problem(f"{_NEW_SKIP}: {problem.reason}")


def _reason_for(problem: Problem, *, of_build: bool = False) -> FailureReason:
    kind, message = "error", problem.reason
    if of_build:
        kind, message = "build", (problem.output.strip().splitlines() or [message])[-1]
    elif problem.timed_out:
        kind = "timeout"
    elif problem.kind == _CHECK:
        kind, message = "check", message.removeprefix(f"{_CHECK}: ")
    elif message.startswith(("gave ", _NEW_SKIP)):
        kind = "value"
    return FailureReason(kind, clip(message, _MOST_REASON_CHARACTERS))


def _has_ratio(metric: MeasuredMetric) -> bool:
    return len(metric.pairs) >= 2 and not metric.problems


def _row(metric: MeasuredMetric, against_itself: bool) -> AnchorRow:
    estimate = estimate_change(metric.pairs)
    ratio, error = None, None
    if estimate.relative:
        ratio, error = estimate.head / estimate.base, estimate.standard_error
        if against_itself:
            ratio, error = 1.0, 0.0
    version = metric.cell.description.version
    return AnchorRow(
        metric.name, version, ratio, error, estimate.pairs, estimate.base, estimate.head
    )


def _outcome(metric: MeasuredMetric, job: Job) -> Samples | NoValue:
    """What to store: one sample for each process, since its own are not independent."""
    if problem := metric.problems.get(HEAD):
        return NoValue.SKIPPED if problem.skipped else NoValue.FAILED
    return Samples(metric.values[HEAD], job.pace.number if job.pace else 1)


def _by_benchmark(outcomes: Mapping[MeasuredMetric, Samples | NoValue]) -> list[Measured]:
    grouped: dict[str, tuple[Cell, dict[int, Samples | NoValue]]] = {}
    for metric, outcome in outcomes.items():
        cell = metric.cell
        grouped.setdefault(cell.function, (cell, {}))[1][cell.index or 0] = outcome
    return [Measured(cell.description.entry, cells) for cell, cells in grouped.values()]
