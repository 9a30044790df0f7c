"""Why a benchmark regressed: both sides are profiled, once the verdict is in."""

import contextlib
import math
import statistics
from collections.abc import Callable, Mapping, Sequence

from stepwatch.measure.budget import Budget
from stepwatch.measure.jobs import Job
from stepwatch.measure.metric import MeasuredMetric
from stepwatch.measure.patience import GaveUp, Patience
from stepwatch.measure.pool import Pool
from stepwatch.measure.requests import SampleRequest, Worker
from stepwatch.measure.side import BASE, HEAD, Side, SideError
from stepwatch.measure.worker.operators import WAITING
from stepwatch.results.comparison import Cause
from stepwatch.stats.direction import default_better

Costs = Mapping[str, Sequence[float]]  # name -> (calls, own seconds, bytes allocated)

MOST_EXPLAINING_S = 60.0
_ALIVE_S = 3.0  # to spend on a costly pair that is still alive
_MOST_CAUSES = 5
_PROFILES = 15
_SLIGHT = 0.05  # of the largest growth
_CALLS, _SECONDS, _BYTES = range(3)
_ROUNDING = 1e-6  # a call in every tenth step counts as one
_ABSENT = [0.0, 0.0, 0.0]


def is_explainable(metric: MeasuredMetric) -> bool:
    if metric.source or metric.cell.function.rpartition(".")[2].lower().startswith("timeraw"):
        return False
    unit = metric.cell.description.unit
    return unit in ("seconds", "s", "ms", "bytes") or default_better(unit) == "higher"


class LiveProfiles:
    """Profiles of costly pairs, taken while they are alive to save setting up another."""

    def __init__(self, suspect: Callable[[MeasuredMetric], bool], budget: Budget) -> None:
        self._suspect = suspect
        self._budget = budget
        self._profiles: dict[tuple[MeasuredMetric, int], dict[str, list[Costs]]] = {}

    def inspect(self, job: Job, workers: Sequence[Worker]) -> bool:
        for metric in job.metrics if job.is_costly else ():
            profiles = self._of(job, metric)
            lacking = [worker for worker in workers if not profiles[worker.side.label]]
            if lacking and metric.pairs and is_explainable(metric) and self._suspect(metric):
                budget = self._budget.part(MOST_EXPLAINING_S)
                try:
                    _profile(lacking, job, metric, budget.part(_ALIVE_S), budget, profiles)
                except SideError:
                    return False
        return True

    def causes(self, job: Job, metric: MeasuredMetric) -> tuple[Cause, ...]:
        profiles = self._of(job, metric)
        return rank_causes(profiles[BASE], profiles[HEAD], metric.cell.description.unit == "bytes")

    def _of(self, job: Job, metric: MeasuredMetric) -> dict[str, list[Costs]]:
        return self._profiles.setdefault((metric, _calls(job, metric)), {BASE: [], HEAD: []})


def find_causes(
    pool: Pool,
    sides: Mapping[str, Side],
    job: Job,
    metric: MeasuredMetric,
    aim_s: float,
    budget: Budget,
) -> tuple[Cause, ...]:
    """Aims to take `aim_s`, and gives up with the budget. A failure costs only the causes."""
    profiles: dict[str, list[Costs]] = {BASE: [], HEAD: []}
    both = list(sides.values())
    groups = [[side] for side in both] if job.strategy.one_at_a_time else [both]
    with contextlib.suppress(SideError, GaveUp):
        for group in groups:
            aim = budget.part(aim_s / len(groups))
            with pool.lease(job, group, Patience(budget)) as lease:
                for worker in lease.workers:
                    worker.begin_set_up([])
                    worker.wait_for_set_up(max(budget.left_s, 0.01))
                    if job.pace and job.pace.keeps_set_up:
                        worker.sample(SampleRequest(1, 1, True), max(budget.left_s, 0.01))
                _profile(lease.workers, job, metric, aim, budget, profiles)
                lease.finish()
    pool.dismiss()
    return rank_causes(profiles[BASE], profiles[HEAD], metric.cell.description.unit == "bytes")


def _profile(
    workers: Sequence[Worker],
    job: Job,
    metric: MeasuredMetric,
    aim: Budget,
    budget: Budget,
    profiles: dict[str, list[Costs]],
) -> None:
    memory = metric.cell.description.unit == "bytes"
    # A workload computes its memory figures once, so ask it for a plain step instead.
    keys = [] if memory else [metric.cell.description.sample_key]
    for turn in range(3 if memory else _PROFILES):
        if turn >= 2 and aim.is_spent:
            break
        for worker in workers:
            label = worker.side.label
            roots = [str(worker.side.checkout), str(job.strategy.cells[label].suite.parent)]
            reply = worker.profile(
                keys, memory, roots, _calls(job, metric), max(budget.left_s, 0.01)
            )
            if turn:  # the first call warms up both the benchmark and the profiler
                profiles[label].append(reply.costs)


def _calls(job: Job, metric: MeasuredMetric) -> int:
    """In one profile, which has to cover a period."""
    return max(job.pace.longest_period, 1) if job.pace and metric.stalls.counts_stalls else 1


def rank_causes(base: Sequence[Costs], head: Sequence[Costs], memory: bool) -> tuple[Cause, ...]:
    """What grew, largest first; then any new wait for the GPU, and an operator that is gone."""
    if not base or not head:
        return ()
    column = _BYTES if memory else _SECONDS
    grown: list[tuple[float, Cause]] = []
    waits: list[tuple[float, Cause]] = []
    gone: list[tuple[float, Cause]] = []
    for name in sorted({name for profile in (*base, *head) for name in profile}):
        before, after = ([p.get(name, _ABSENT) for p in side] for side in (base, head))
        old, new = ([statistics.median(c) for c in zip(*s, strict=True)] for s in (before, after))
        cause = Cause(
            name,
            math.ceil(old[_CALLS] - _ROUNDING),
            math.ceil(new[_CALLS] - _ROUNDING),
            old[_SECONDS],
            new[_SECONDS],
            *((round(old[_BYTES]), round(new[_BYTES])) if memory else ()),
        )
        growth = new[column] - old[column]
        wins = statistics.fmean(b[column] < a[column] for b in before for a in after)
        if name.startswith(WAITING):  # an old one grows with whatever it waits for
            if cause.head_calls > cause.base_calls and not memory:
                waits.append((growth, cause))
        elif growth > 0 and (cause.head_calls > cause.base_calls or wins >= 0.8):
            grown.append((growth, cause))
        elif cause.head_calls == 0 and name.startswith("aten::"):
            gone.append((-growth, cause))
    least = _SLIGHT * max((growth for growth, _ in grown), default=float("inf"))
    new_waits = [cause for _, cause in sorted(waits, key=lambda item: -item[0])[:1]]

    def largest(found: list[tuple[float, Cause]], count: int) -> list[Cause]:
        found.sort(key=lambda item: -item[0])
        return [cause for size, cause in found[:count] if size >= least]

    return (*largest(grown, _MOST_CAUSES), *new_waits, *largest(gone, 1))
