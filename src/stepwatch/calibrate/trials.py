"""Comparing a revision with itself, again and again, and keeping what that shows."""

import functools
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from stepwatch.comparing.gate import Gate
from stepwatch.comparing.judging import Judge
from stepwatch.config.project import Config
from stepwatch.environments.revisions import Revision
from stepwatch.errors import UserError
from stepwatch.git import Repository
from stepwatch.measure.budget import Budget
from stepwatch.measure.pairing import Pairing
from stepwatch.measure.sampling.jobs import Job
from stepwatch.measure.sampling.lanes import why_alone
from stepwatch.measure.sampling.metric import MeasuredMetric
from stepwatch.measure.sampling.scheduler import Goal
from stepwatch.measure.session import SessionOptions, open_session
from stepwatch.measure.side import HEAD, Problem
from stepwatch.measure.suite.discovery import Cell, module_label
from stepwatch.measure.suite.selection import Selection
from stepwatch.progress import Progress
from stepwatch.results.calibration import Trial
from stepwatch.results.comparison import GpuUse
from stepwatch.stats.paired.estimate import Pair
from stepwatch.stats.paired.verdict import Criteria, Verdict

_WANTED_PAIRS = 30  # they give a standard deviation to within about 13%
_WANTED_EXACT_PAIRS = 6


@dataclass
class Observed:
    """All that was seen of one benchmark."""

    cell: Cell
    criteria: Criteria
    derived_from: str | None
    pairs: list[Pair] = field(default_factory=list)
    problem: Problem | None = None


@dataclass(frozen=True)
class Spending:
    """What one comparison spent on one job."""

    pairs: int
    total_s: float
    first_s: float  # the first visit, which also pays for `setup_cache` and compilation


class SelfComparisons:
    """Runs the comparisons. Each has its own session, so no two share a process or its layout."""

    def __init__(
        self,
        config: Config,
        repository: Repository,
        revision: Revision,
        selection: Selection,
        options: SessionOptions,
        progress: Progress,
    ) -> None:
        self._open = functools.partial(
            open_session, config, repository, options, progress, selection
        )
        self._settings = config.settings
        self._revision = revision
        self._selection = selection
        self._valueless: set[str] = set()  # jobs that gave nothing but failures and skips
        self.trials: list[Trial] = []
        self.observations: dict[str, Observed] = {}
        self.failed_modules: dict[str, Problem] = {}
        self.spent_in_trials: dict[str, list[Spending]] = {}  # by job
        self.spent_on_noise: dict[str, Spending] = {}
        self.run_alone: dict[str, str] = {}  # by job: why it cannot share the machine
        self.startups_s: list[float] = []
        self.environment = ""
        self.forks = False
        self.gpus: dict[str, GpuUse] = {}  # by UUID, each from its most disturbed trial

    @property
    def can_go_on(self) -> bool:
        groups = (observed.cell.group for observed in self.observations.values())
        return not self.trials or any(group not in self._valueless for group in groups)

    @property
    def knows_the_noise(self) -> bool:
        return not any(self._lacks_pairs(name, ()) for name in self.observations)

    def run_trial(self) -> Trial:
        """A comparison like any other, but with no overtime, footprints or causes."""
        judge, spent, elapsed_s = self._compare(Judge.need)
        results = [
            judge.result(metric) for job in spent for metric in job.metrics if not metric.source
        ]

        def names(verdict: Verdict) -> tuple[str, ...]:
            return tuple(result.name for result in results if result.verdict is verdict)

        trial = Trial(
            compared=sum(result.pairs > 0 for result in results),
            regressed=names(Verdict.REGRESSED),
            improved=names(Verdict.IMPROVED),
            inconclusive=names(Verdict.INCONCLUSIVE),
            broken=names(Verdict.BROKEN),
            elapsed_s=round(elapsed_s, 1),
        )
        self.trials.append(trial)
        self.startups_s.append(elapsed_s - sum(spending.total_s for spending in spent.values()))
        for job, spending in spent.items():
            self.spent_in_trials.setdefault(job.cell.group, []).append(spending)
        return trial

    def top_up(self) -> None:
        """Trials stop when the noise happens to look low. These pairs are taken regardless."""
        _, spent, _ = self._compare(
            lambda _, metric: float(self._lacks_pairs(metric.name, metric.pairs)), topping_up=True
        )
        self.spent_on_noise = {job.cell.group: spending for job, spending in spent.items()}

    @property
    def startup_s(self) -> float:
        """What a comparison spends on anything but pairs: imports, discovery, failed visits."""
        return statistics.mean(self.startups_s)

    def _lacks_pairs(self, name: str, fresh: Sequence[Pair]) -> bool:
        observed = self.observations[name]
        pairs = [*observed.pairs, *fresh]
        if observed.derived_from or (observed.problem and not pairs):
            return False
        return len(pairs) < (_WANTED_EXACT_PAIRS if len(set(pairs)) == 1 else _WANTED_PAIRS)

    def _compare(
        self, rule: Callable[[Judge, MeasuredMetric], float], topping_up: bool = False
    ) -> tuple[Judge, dict[Job, Spending], float]:
        budget = Budget(self._settings.budget_s)
        with self._open(budget) as session:
            pairing = Pairing(session, self._revision, self._revision)
            jobs = self._jobs(pairing)
            judge = Judge(jobs, Gate(self._settings))
            for metric in (metric for job in jobs for metric in job.metrics):
                source = metric.source.name if metric.source else None
                self.observations.setdefault(
                    metric.name, Observed(metric.cell, judge.criteria(metric), source)
                )
            if topping_up:  # first those that the trials did not reach
                jobs = [j for j in jobs if any(self._lacks_pairs(t.name, ()) for t in j.metrics)]
                jobs.sort(key=lambda job: len(self.observations[job.cell.name].pairs))
            before_s = budget.spent_s
            pairing.sample(jobs, Goal(functools.partial(rule, judge)), budget)
            elapsed_s = budget.spent_s
            # Pairs that ran at once are charged only their part of the time.
            summed_s = sum(job.spent_s for job in jobs)
            part = min((elapsed_s - before_s) / summed_s, 1.0) if summed_s else 1.0
            uses = sorted([*self.gpus.values(), *session.gpus.used()], key=_disturbance)
            self.gpus = {use.uuid: use for use in uses}
            self.environment = session.environments[HEAD].spec.name
            self.forks = session.launcher.forks
        return judge, dict(self._keep(jobs, part)), elapsed_s

    def _jobs(self, pairing: Pairing) -> list[Job]:
        if problem := pairing.sides[HEAD].build_problem:
            raise UserError(
                f"{self._revision.commit[:8]} does not build. Fix the build, or name a commit "
                f"that does.\n{problem.output}"
            )
        failed = pairing.catalogs[HEAD].failed_modules
        for module, problem in failed.items():
            if self._selection.matches(name := module_label(module)):
                self.failed_modules[name] = problem
        jobs = pairing.jobs(self._selection.choose(pairing.cells), one_suite=True)
        if not jobs and not self.failed_modules:
            raise self._selection.nothing_matches(list(pairing.cells), failed)
        # A benchmark that hangs would cost its time-out in every trial.
        return [job for job in jobs if job.cell.group not in self._valueless]

    def _keep(self, jobs: Sequence[Job], part: float) -> Iterator[tuple[Job, Spending]]:
        for job in jobs:
            observations = [self.observations[metric.name] for metric in job.metrics]
            for metric, observed in zip(job.metrics, observations, strict=True):
                observed.pairs += metric.pairs
                for problem in metric.problems.values():
                    if observed.problem is None or observed.problem.skipped:
                        observed.problem = problem
            if all(observed.problem and not observed.pairs for observed in observations):
                self._valueless.add(job.cell.group)
            if job.pairs and (why := why_alone(job)):
                self.run_alone[job.cell.group] = why
            pairs = max(len(metric.pairs) for metric in job.metrics)
            total_s = job.spent_s if pairs else 0.0
            yield job, Spending(pairs, part * total_s, part * job.durations_s[0] if pairs else 0.0)


def _disturbance(use: GpuUse) -> tuple[int, float]:
    return use.other_processes or 0, use.throttled_share or 0.0
