"""The schedule: which job to visit next, and what to do when a visit fails."""

import random
import re
import statistics
import time
from collections.abc import Callable, Mapping, Sequence

from stepwatch.measure.jobs import Job, Metric
from stepwatch.measure.pair import OutOfTime, Readings, Replan, Visit
from stepwatch.measure.pool import Pool
from stepwatch.measure.side import BASE, HEAD, Problem, Side, SideError
from stepwatch.progress import Progress
from stepwatch.stats.paired.estimate import summarize_turns

# How much a metric that has pairs needs more of them: 0 when it has enough, and 1 as a rule.
StoppingRule = Callable[[Metric], float]

_FEW_VISITS = 4  # a job with fewer can hardly be decided, so it counts as urgent
_URGENT = 4.0
# CUDA says the latter two when a library other than torch started it before the fork.
_SPOILED_FORK = re.compile(r"fork|initialization error|driver initialization failed")


class Scheduler:
    """Visits jobs until the stopping rule is met for all of them, or the deadline passes."""

    def __init__(
        self, pool: Pool, sides: Mapping[str, Side], need: StoppingRule, deadline: float
    ) -> None:
        self.deadline = deadline
        self.timed_out_s = 0.0
        self._pool = pool
        self._sides = sides
        self._rule = need
        self._rng = random.Random()

    def run(self, jobs: Sequence[Job], progress: Progress) -> None:
        total = sum(len(job.metrics) for job in jobs)
        waiting = {job: needs for job in jobs if (needs := self._needs(job))}
        try:
            while job := self._choose(waiting):
                decided = total - sum(map(len, waiting.values()))
                progress.sampling(job.cell.group, decided, total, self.deadline - time.monotonic())
                self._visit(job, list(waiting.pop(job)))
                if needs := self._needs(job):
                    waiting[job] = needs
        except OutOfTime:
            pass
        finally:
            self._pool.dismiss()

    def _needs(self, job: Job) -> dict[Metric, float]:
        """The job's metrics that are still open."""
        needs: dict[Metric, float] = {}
        for metric in sorted(job.metrics, key=lambda metric: metric.source is not None):
            if metric.lacks(BASE) or metric.lacks(HEAD):
                needs[metric] = 1.0
            elif metric.problems:
                needs[metric] = 0.0
            elif metric.source in needs:  # it rides along, and never holds the comparison up
                needs[metric] = needs[metric.source]
            else:
                needs[metric] = self._rule(metric) if metric.pairs else 1.0
        return {metric: need for metric, need in needs.items() if need}

    def _choose(self, waiting: Mapping[Job, Mapping[Metric, float]]) -> Job | None:
        """Each job gets time in proportion to its need."""

        def rank(job: Job) -> tuple[bool, float]:
            need = max(*waiting[job].values(), _URGENT * (job.visits < _FEW_VISITS))
            return not self._pool.has_idle_workers_for(job), job.spent_s / need

        left_s = self.deadline - time.monotonic()
        return min((job for job in waiting if job.last_visit_s < left_s), key=rank, default=None)

    def _visit(self, job: Job, metrics: Sequence[Metric]) -> None:
        sides = [
            side
            for label, side in self._sides.items()
            if any(metric.lacks(label) or not metric.problems for metric in metrics)
        ]
        keys = [metric.cell.sample_key for metric in metrics]
        began = time.monotonic()
        try:
            readings = Visit(self._pool, job, keys, self.deadline, self._rng).run(sides)
        except Replan:
            return
        except SideError as error:
            if error.problem.timed_out:  # a hang must not cost the others their verdicts
                lost_s = time.monotonic() - began
                self.deadline += lost_s
                self.timed_out_s += lost_s
            self._recover(job, error, together=len(sides) == 2 and not job.one_at_a_time)
            return
        for metric in metrics:
            _record(metric, readings)
        failures = (metric.problems.get(BASE) for metric in metrics) if BASE in readings else ()
        if any(problem and not problem.skipped for problem in failures):
            job.use_base_suite()
        took_s = time.monotonic() - began
        job.spent_s += took_s
        job.visits += 1
        # A first visit also pays for `setup_cache`, compilation and calibration.
        job.last_visit_s = took_s if job.visits > 1 else 0.0

    def _recover(self, job: Job, error: SideError, together: bool) -> None:
        """Blame a side only for a failure that our own arrangements cannot have caused."""
        problem, label = error.problem, error.side.label
        first_try = not job.visits and not problem.skipped and not problem.timed_out
        out_of_memory = "out of memory" in problem.reason.lower() or "MemoryError" in problem.reason
        spoiled_fork = problem.killed or _SPOILED_FORK.search(problem.reason)
        if self._pool.reused and not problem.skipped:
            job.shares_process = False
        elif together and (first_try or out_of_memory):
            job.crowded = True
            job.explain(f"measured one side at a time; beside the other, {label}: {problem.reason}")
        elif first_try and self._pool.forks(job) and spoiled_fork:
            job.unforkable = True
            job.explain(f"spawned; when forked, {label}: {problem.reason}")
        elif label == BASE and job.visits and not problem.timed_out and job.base_retries:
            job.base_retries -= 1  # a flaky base must not wipe out what is known about head
        elif label == HEAD or problem.skipped or not job.use_base_suite():
            job.fail(label, problem)


def _record(metric: Metric, readings: Readings) -> None:
    values: dict[str, list[float]] = {}
    for label, samples in readings.items():
        own = [sample[metric.cell.sample_key] for sample in samples]
        if missing := next((reading for reading in own if "value" not in reading), None):
            reason = missing.get("failure") or missing["skip"]
            metric.problems.setdefault(label, Problem(reason, skipped="skip" in missing))
        else:
            values[label] = [reading["value"] for reading in own]
    if len(values) == 2:
        pair = summarize_turns(values[BASE], values[HEAD], base_leads=next(iter(values)) == BASE)
        metric.pairs.append(pair)
        summary = {BASE: pair.base, HEAD: pair.head}
    else:
        summary = {label: statistics.median(numbers) for label, numbers in values.items()}
    for label, value in summary.items():
        metric.values[label].append(value)
