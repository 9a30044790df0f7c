"""A job of float64 metrics. It takes no samples: both sides' numbers are followed and compared."""

from collections.abc import Mapping, Sequence

import psutil

from stepwatch.measure.budget import Budget
from stepwatch.measure.processes.timeouts import PairTimeouts, WaitTimedOut
from stepwatch.measure.sampling import policy
from stepwatch.measure.sampling.jobs import Job
from stepwatch.measure.sampling.outcomes import Abandoned, Compared, Declined, Failed, PairOutcome
from stepwatch.measure.sampling.pool import Pool
from stepwatch.measure.side import BASE, HEAD, Problem, Side, SideError
from stepwatch.numerics.distances import fingerprint
from stepwatch.numerics.records import Trace, TracePlan
from stepwatch.numerics.verdict import NumericsCheck, RerunFailed, Runs
from stepwatch.process import core_count
from stepwatch.workloads.tracing import NOTHING_TO_FOLLOW, ROUNDING_ERROR


class _FailedInALane(Exception):
    """The pair beside it may be the cause."""


class TraceRunner:
    """Follows the numbers of each side, in new processes for each run."""

    def __init__(
        self,
        pool: Pool,
        job: Job,
        sides: Mapping[str, Side],
        budget: Budget,
        keys: Sequence[str] = (),
    ) -> None:
        self._keys = keys or [metric.cell.description.sample_key for metric in job.metrics]
        self.at_once = False
        self.timeouts = PairTimeouts(budget)
        self._pool = pool
        self._job = job
        self._sides = self._base, self._head = sides[BASE], sides[HEAD]

    def __call__(self, base: TracePlan | None, head: TracePlan | None) -> list[Trace]:
        plans = {s: plan for s, plan in zip(self._sides, (base, head), strict=True) if plan}
        is_together = self.at_once and base and head and not head.loads
        traces: dict[Side, Trace] = {}
        for group in [[*plans]] if is_together else [[side] for side in plans]:
            traces |= self._run({side: plans[side] for side in group})
        if is_together and any(trace.error and not trace.steps for trace in traces.values()):
            self.at_once = False  # one may have taken the other's memory, or its port
            return self(base, head)
        return [traces.get(side, Trace()) for side in self._sides]

    def _run(self, plans: Mapping[Side, TracePlan]) -> dict[Side, Trace]:
        self.timeouts.check_budget()
        pool, cell, traces = self._pool, self._job.cell, {}
        threads = max(core_count() // 2, 1) if self.at_once else 0
        if pool.core is not None:
            threads = 1
        try:
            with pool.lease(self._job, [*plans], self.timeouts) as lease:
                for worker in lease.workers:
                    worker.begin_numerics(self._keys, plans[worker.side]._replace(threads=threads))
                for worker in lease.workers:
                    traces[worker.side] = worker.wait_for_numerics(2 * pool.timeout_s(cell, None))
                lease.finish()
        except SideError as error:
            if pool.core is not None:
                raise _FailedInALane from None
            if error.problem.skipped or plans[error.side].arithmetic == "untouched":
                raise
            return {side: traces.get(side, Trace(error=error.problem.reason)) for side in plans}
        if pool.core is not None and any(trace.error for trace in traces.values()):
            raise _FailedInALane
        return traces


class TracedPair(TraceRunner):
    """Takes the runs that a verdict on the numbers needs."""

    def run(self, longest_run_s: float, tolerance: float) -> PairOutcome:
        check = NumericsCheck(self, tolerance, str(self._pool.new_file()))
        try:
            return self._compare(check, longest_run_s)
        except (WaitTimedOut, _FailedInALane):
            return Abandoned(self.timeouts.budget.spent_s, self.timeouts.delay)
        except RerunFailed as error:
            said = f"a difference could not be confirmed, since another run failed: {error}"
            return Failed(BASE, Problem(said, unrun=True))
        except SideError as error:
            if error.problem.skipped:
                return Declined({error.side.label: error.problem})
            return Failed(error.side.label, error.problem, forked=self._pool.forks(self._job))

    def _compare(self, check: NumericsCheck, longest_run_s: float) -> Compared | Declined:
        keys = set(self._keys)
        rounds = ROUNDING_ERROR.name in keys
        own = self._both(TracePlan("own", 1, compiles=rounds))
        if why := self._why_unusable(own):
            return _declined(f"its numbers cannot be followed: {why}")
        if not (own.base.steps[0].outputs or any(w.is_parameter for w in own.base.weights)):
            return _declined(NOTHING_TO_FOLLOW)
        peak_bytes = max(own.base.peak_bytes, own.head.peak_bytes)
        room = psutil.virtual_memory().available / max(peak_bytes, 1)
        is_apart = self._job.strategy.one_at_a_time or self._pool.core is not None
        self.at_once = room > 2 * policy.FLOAT64_GROWTH and not is_apart
        steps = policy.MOST_TRACED_STEPS if keys - {ROUNDING_ERROR.name} else 1
        plan, why = TracePlan("float64", steps, longest_run_s), "it would not fit in memory"
        if room > policy.FLOAT64_GROWTH:
            why = self._why_unusable(first := self._both(plan))
        if why and (
            worse := self._why_unusable(first := self._both(plan._replace(arithmetic="own")))
        ):
            return _declined(f"its numbers cannot be followed: {worse}")
        if not (fingerprint(first.base) or fingerprint(first.head)):
            return _declined(NOTHING_TO_FOLLOW)
        why = why and f"float64 fails ({why})"
        verdict = check.verdict(first, why) if steps > 1 else None
        rounding = None
        if rounds and not why:
            is_same = verdict is not None and not verdict.parting
            rounding = check.rounding((own.base, own.head), first, is_same)
        unknown = Problem(why or NOTHING_TO_FOLLOW, skipped=True)
        return Compared(verdict, rounding or unknown, self.timeouts.budget.spent_s)

    def _both(self, plan: TracePlan) -> Runs:
        base, head = self(plan, plan)
        return Runs(plan, plan, base, head)

    def _why_unusable(self, runs: Runs) -> str:
        """Raises SideError where the code fails without our changes too."""
        base, head = runs.base, runs.head
        if base.error and not base.steps and (problem := self._untouched(BASE, 1)):
            raise SideError(self._base, problem)
        reach = len(head.steps) + 1
        if head.error and (problem := self._untouched(HEAD, reach)):
            is_late_on_both = head.steps and self._untouched(BASE, reach)
            if not is_late_on_both:
                raise SideError(self._head, problem)
        if not (base.steps and head.steps):
            return base.error or head.error or "it has no torch or MLX optimizer"
        return "" if runs.alignment.gaps else "its first step is not finite"

    def _untouched(self, label: str, steps: int) -> Problem | None:
        plan = TracePlan("untouched", steps)
        try:
            trace = self(plan, None)[0] if label == BASE else self(None, plan)[1]
        except SideError as error:
            return error.problem
        return Problem(trace.error) if trace.error else None


def _declined(reason: str) -> Declined:
    return Declined(dict.fromkeys((BASE, HEAD), Problem(reason, skipped=True)))
