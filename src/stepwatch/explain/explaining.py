"""Why a benchmark got worse: both sides are profiled and counted, outside the timed samples."""

import contextlib
import math
import shutil
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from stepwatch.environments.build_detection import source_roots
from stepwatch.errors import UserError
from stepwatch.explain.blame import Blame, Roots
from stepwatch.explain.causes import SECONDS, rank_causes
from stepwatch.explain.flame import flame_graph
from stepwatch.explain.numbers import NumbersExplainer
from stepwatch.explain.overhead import without_overhead
from stepwatch.explain.site_causes import site_causes
from stepwatch.explain.traces import keep_traces
from stepwatch.measure.budget import Budget
from stepwatch.measure.pairing import Pairing
from stepwatch.measure.processes.replies import Profiled
from stepwatch.measure.processes.requests import ProfileRequest, SampleRequest, Worker
from stepwatch.measure.processes.timeouts import PairTimeouts, WaitTimedOut
from stepwatch.measure.sampling import policy
from stepwatch.measure.sampling.jobs import Job
from stepwatch.measure.sampling.lanes import own_cores, why_alone
from stepwatch.measure.sampling.metric import MeasuredMetric
from stepwatch.measure.sampling.pool import Pool
from stepwatch.measure.sampling.set_up import gain_by_overlapping
from stepwatch.measure.side import BASE, HEAD, Side, SideError
from stepwatch.measure.worker.sites import ProjectFiles
from stepwatch.results.comparison import Cause, Result, Sides, size_of
from stepwatch.stats.direction import default_better
from stepwatch.stats.paired.verdict import Verdict

Profiles = dict[str, list[Profiled]]

MOST_EXPLAINING_S = 60.0
_SUBTLE = 0.05  # a change of this size gets all that time, and a larger one shows in fewer profiles
_ALIVE_S = 3.0  # to spend on a costly pair that is still alive
_TIMED_PROFILES, _MOST_PROFILED_CALLS = 15, 60
_LEAST_PROFILING_S = 2.0  # one stall can reorder the causes in a single profile of a short call
_OUT_OF_TIME = "the time ran out before it was profiled for a cause"
_WORK = ("flops", "bytes_moved", "operator_calls", "host_syncs")
# For a workload's metric that is not timed: the kind of profile, and which of its amounts.
_EXPLAINED_BY = {
    **{name: ("count", name) for name in (*_WORK, "collective_bytes", "memory_growth")},
    "roofline_time": ("count", "bytes_moved"),
}


class _Need(NamedTuple):
    """Profiles that several metrics of a job can share."""

    job: Job
    kind: str
    keys: tuple[str, ...]
    calls: int  # in one profile, which has to cover a period


def is_explainable(metric: MeasuredMetric) -> bool:
    if metric.source or metric.cell.description.is_raw:
        return False
    is_no_step = any(map(metric.cell.description.is_scripts, ("startup_time", "run_time")))
    if metric.cell.description.costly or is_no_step:  # it is over before a profile could begin
        return False
    if metric.cell.description.is_traced:
        return True
    unit = metric.cell.description.unit
    timed = unit in ("seconds", "s", "ms") or default_better(unit) == "higher"
    return timed or _method(metric)[0] != "time"


def is_timed(metric: MeasuredMetric) -> bool:
    is_profiled = is_explainable(metric) and not metric.cell.description.is_traced
    return is_profiled and _method(metric)[0] == "time"


class Explainer:
    """Adds causes to results. A failure to profile costs only the explanation."""

    def __init__(self, pairing: Pairing, traces: Path | None = None) -> None:
        self._pairing = pairing
        self._traces = traces or pairing.session.config.work_dir / "profiles"
        self._keeps_older_traces = traces is not None
        self._profiles: defaultdict[_Need, Profiles] = defaultdict(lambda: {BASE: [], HEAD: []})
        self._tried: set[tuple[_Need, str]] = set()

    def inspect(
        self, suspect: Callable[[MeasuredMetric], bool], job: Job, workers: Sequence[Worker]
    ) -> bool:
        """Profile a costly pair while it is alive, to save setting up another."""
        for metric in job.metrics if job.is_costly else ():
            if metric.pairs and is_explainable(metric) and suspect(metric):
                budget = self._pairing.session.budget.part(MOST_EXPLAINING_S)
                try:
                    for need in _needs(job, metric):
                        self._take(need, workers, budget.part(_ALIVE_S), budget)
                except SideError:
                    return False
        return True

    def explain(
        self,
        pool: Pool,
        job: Job,
        metric: MeasuredMetric,
        result: Result,
        aim_s: float,
        budget: Budget,
    ) -> Result:
        """Adds causes, in about `aim_s`. What only looks worse gets its counted work alone."""
        if metric.cell.description.is_traced:
            causes = NumbersExplainer(self._pairing, pool, job, budget).causes(metric)
            return replace(result, causes=causes)
        needs = _needs(job, metric)
        regressed = result.verdict is Verdict.REGRESSED
        wanted = needs if regressed else needs[1:]
        if 0 < (size := size_of(result.ratio)) < math.inf:
            aim_s = min(aim_s, MOST_EXPLAINING_S * _SUBTLE / size)
        if aim_s > 0 and (lacking := [n for n in wanted if not all(self._profiles[n].values())]):
            self._take_afresh(pool, job, lacking, aim_s, budget)
        if len(needs) > 1:
            result = _with_work(result, self._profiles[needs[1]])
        if not regressed:
            return result
        if budget.is_spent and not all(self._profiles[needs[0]].values()):
            reason = "; ".join(filter(None, (result.reason, _OUT_OF_TIME)))
            return replace(result, reason=reason)
        return self._with_causes(job, metric, result, needs[0])

    def with_sites(self, job: Job, metric: MeasuredMetric, result: Result) -> Result:
        """Adds the new sites of a count. A time gets those of its job's counts."""
        found: dict[tuple[object, ...], Cause] = {}
        for each in job.metrics if metric.cell.description.is_time else [metric]:
            if each.sites.get(HEAD) and BASE in each.sites:
                roots = {side: self._roots(job, side) for side in (BASE, HEAD)}
                files = {
                    side: ProjectFiles({"roots": own, "sources": self._sources(side)})
                    for side, own in roots.items()
                }
                for cause in site_causes(each.sites, roots, files):
                    found.setdefault((cause.name, cause.file, cause.line), cause)
        return replace(result, causes=(*found.values(), *result.causes))

    def _with_causes(self, job: Job, metric: MeasuredMetric, result: Result, need: _Need) -> Result:
        profiles, column = self._profiles[need], _method(metric)[1]
        if not all(profiles.values()):
            return result
        files = {
            side: {frame[0] for profile in own for cost in profile.costs for frame in cost.stack}
            for side, own in profiles.items()
        }
        blame = Blame({side: self._roots(job, side) for side in profiles}, files)
        unit = SECONDS if column == SECONDS else "bytes" if "bytes" in column else result.unit
        change = (result.head or 0) - (result.base or 0) if unit == result.unit else None
        real = without_overhead(profiles, change) if change and unit == SECONDS else profiles
        return replace(
            result,
            causes=(*result.causes, *rank_causes(real, blame, column, unit, change)),
            flame=flame_graph(real, blame, column, unit),
            profiles=self._keep(metric.name, profiles),
        )

    def _keep(self, name: str, profiles: Profiles) -> dict[str, str] | None:
        if not self._keeps_older_traces:
            self._keeps_older_traces = True
            shutil.rmtree(self._traces, ignore_errors=True)
        with contextlib.suppress(UserError):
            return keep_traces(self._traces, name, profiles)
        return None

    def _take_afresh(
        self, pool: Pool, job: Job, needs: Sequence[_Need], aim_s: float, budget: Budget
    ) -> None:
        both = list(self._pairing.sides.values())
        groups = [[side] for side in both] if job.strategy.one_at_a_time else [both]
        self._tried -= {(need, side.label) for need in needs for side in both}
        for group in groups:
            aim = budget.part(aim_s / len(groups))
            with (
                contextlib.suppress(SideError, WaitTimedOut),
                pool.lease(job, group, PairTimeouts(budget)) as lease,
            ):
                for worker in lease.workers:
                    worker.begin_set_up([])
                    worker.wait_for_set_up(_left_s(budget))
                    if job.pace and job.pace.keeps_set_up:
                        worker.sample(SampleRequest(1, 1, True), _left_s(budget))
                for need in needs:
                    self._take(need, lease.workers, aim.part(aim.left_s / len(needs)), budget)
                lease.finish()
        pool.dismiss()

    def _take(self, need: _Need, workers: Sequence[Worker], aim: Budget, budget: Budget) -> None:
        profiles = self._profiles[need]
        workers = [
            worker
            for worker in workers
            if not profiles[worker.side.label] and (need, worker.side.label) not in self._tried
        ]
        self._tried |= {(need, worker.side.label) for worker in workers}
        for worker in workers:  # it takes seconds, which both may spend at once
            worker.begin_importing_profiler()
        for worker in workers:
            worker.wait(_left_s(budget))
        aim = budget.part(max(aim.left_s, _LEAST_PROFILING_S))  # the import may have used it up
        # The first call warms up both the benchmark and the profiler. A workload is warm already.
        warm = need.kind != "time" and need.job.cell.description.kind == "workload"
        at_once = _may_count_at_once(need.job) if warm else _may_time_at_once(need.job)
        groups = [workers] if at_once else [[worker] for worker in workers]
        for turn in range(1 if warm else 0, _TIMED_PROFILES if need.kind == "time" else 2):
            if turn >= 2 and aim.is_spent:
                break
            for group in groups:
                for worker in group:
                    worker.begin_profiling(self._request(need, worker.side, turn))
                for worker in group:
                    reply = worker.wait_for_profile(_left_s(budget))
                    if turn:
                        profiles[worker.side.label].append(reply)

    def _request(self, need: _Need, side: Side, turn: int) -> ProfileRequest:
        roots = [(str(folder), name) for folder, name in self._roots(need.job, side.label)]
        sources = self._sources(side.label)
        return ProfileRequest(
            need.kind, need.keys, roots, sources, need.calls, timeline=turn == 1, warms_up=turn == 0
        )

    def _roots(self, job: Job, label: str) -> Roots:
        """A side's project folders. Both run the working tree's suite, unless base cannot."""
        checkout, suite = self._pairing.sides[label].checkout, job.strategy.cells[label].suite
        repository = self._pairing.session.repository.path
        if suite.is_relative_to(checkout):
            return [(checkout, ".")]
        if job.cell.description.is_test:  # its folder mirrors the whole repository
            return [(suite, "."), (checkout, ".")]
        name = suite.relative_to(repository if suite.is_relative_to(repository) else suite.parent)
        return [(suite, str(name)), (checkout, ".")]

    def _sources(self, label: str) -> list[str]:
        project = self._pairing.sides[label].checkout / self._pairing.session.config.asv.repo_subdir
        return list(map(str, source_roots(project)))


def _method(metric: MeasuredMetric) -> tuple[str, str]:
    description = metric.cell.description
    usual = ("count", "peak_memory") if description.unit == "bytes" else ("time", SECONDS)
    return _EXPLAINED_BY.get(description.sample_key, usual)


def _needs(job: Job, metric: MeasuredMetric) -> list[_Need]:
    """The profiles that give its causes, and for a timing then those that give its work."""
    calls = 1
    if job.pace and metric.view == "whole":  # its costs recur within half a window
        calls = job.pace.stated_period or min(job.calls_seen // 2, _MOST_PROFILED_CALLS)
    kind, key = _method(metric)[0], metric.cell.description.sample_key
    if kind != "time":  # a workload computes these once, so ask it for a plain step instead
        return [_Need(job, kind, (), calls)]
    return [_Need(job, "time", (key,), calls), _Need(job, "count", (key,), calls)]


def _may_count_at_once(job: Job) -> bool:
    """A step that is simulated needs neither a quiet machine nor a device."""
    exact = all(metric.cell.description.deterministic for metric in job.metrics)
    return exact and job.may_overlap and gain_by_overlapping(list(job.prepared.values()))


def _may_time_at_once(job: Job) -> bool:
    """A slow call takes seconds under the line timer, so turns would cancel no drift."""
    is_slow = job.pace is not None and job.pace.sample_s >= policy.QUICK_S
    return is_slow and not why_alone(job) and len(own_cores()) > 1


def _with_work(result: Result, profiles: Mapping[str, Sequence[Profiled]]) -> Result:
    if not all(profiles.values()):
        return result
    counts = [profiles[side][0] for side in (BASE, HEAD)]
    if not any("flops" in cost.amounts for count in counts for cost in count.costs):
        return result  # it ran no torch operator, or they cannot be counted there
    work = {
        name: Sides(*(round(sum(c.amounts.get(name, 0) for c in count.costs)) for count in counts))
        for name in _WORK
    }
    uncounted = tuple(sorted({name for count in counts for name in count.uncounted}))
    return replace(result, work=work, uncounted=uncounted)


def _left_s(budget: Budget) -> float:
    return max(budget.left_s, 0.01)
