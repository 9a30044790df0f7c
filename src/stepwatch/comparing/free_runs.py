"""A check on timings taken in turns: each side also runs on by itself, as it would in a plain loop.

Turns are short, early and without the garbage collector, and a side that waits for its turn gets
its I/O for free. A free run has none of that, but it is unpaired and noisy, so it can only withhold
a timing's verdict, and only if it says the same in one pair after another. A script that fails in
it is broken.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from stepwatch.comparing.judging import Judge
from stepwatch.config.settings import Settings
from stepwatch.measure.budget import Budget
from stepwatch.measure.jobs import Job
from stepwatch.measure.metric import MeasuredMetric
from stepwatch.measure.replies import FreeRun
from stepwatch.measure.requests import Worker
from stepwatch.measure.side import BASE, HEAD, Problem, SideError
from stepwatch.results.comparison import Result
from stepwatch.stats.paired.verdict import Verdict

_SLOWER, _LEAST_GAP_S = 1.2, 0.05
_FEWEST_RUNS, _MOST_RUNS = 2, 4
_SCRIPT_SHARE, _MOST_SCRIPT_S, _PLAIN_S = 0.04, 30.0, 0.5
_SECOND_GLANCE_S = 0.05
_COLLECTING_SHARE = 0.02
_MUCH_MEMORY_BYTES = 8 * 2**20
_LOOK_UP_S, _REAL_WORK_S = 2e-5, 1e-3


class FreeRuns:
    """Stands in front of the judge."""

    def __init__(
        self, jobs: Sequence[Job], judge: Judge, budget: Budget, settings: Settings
    ) -> None:
        self._jobs = {metric: job for job in jobs for metric in job.metrics}
        self._judge = judge
        self._budget = budget
        self._script_s = min(_SCRIPT_SHARE * settings.budget_s, _MOST_SCRIPT_S)
        self._runs: defaultdict[Job, dict[str, FreeRun]] = defaultdict(dict)  # of one pair
        self._findings: defaultdict[Job, list[str]] = defaultdict(list)
        self._cleared: set[Job] = set()
        self._failed: dict[Job, FreeRun] = {}  # head's run, which base has yet to get as far as
        self._problems: dict[Job, dict[str, Problem]] = {}

    def inspect(self, job: Job, workers: Sequence[Worker]) -> bool:
        """False if that left a worker unusable."""
        if not self._wants_run(job):
            return True
        runs = self._runs[job]
        try:
            runs |= self._run(job, workers)
        except SideError:
            self._cleared.add(job)
            return False
        if len(runs) == 2:
            self._conclude(job, self._runs.pop(job))
        return True

    def note_failures(self) -> None:
        """Once sampling is over, so that a failure costs the script's other metrics nothing."""
        for job, problems in self._problems.items():
            for metric in filter(_is_checked, job.metrics):
                has_regressed = self._judge.judgement(metric).verdict is Verdict.REGRESSED
                if not (has_regressed and BASE in problems):  # which would pass the gate
                    metric.problems |= problems

    def need(self, metric: MeasuredMetric) -> float:
        if self._hidden(metric, _MOST_RUNS) and not self._judge.judgement(metric).suspect:
            return 0.0  # more pairs would only sharpen a verdict that is withheld
        is_open = _is_checked(metric) and self._wants_run(self._jobs[metric])
        return max(self._judge.need(metric), is_open)

    def result(self, metric: MeasuredMetric) -> Result:
        return self._judge.result(metric, self._hidden(metric, _FEWEST_RUNS))

    def _conclude(self, job: Job, runs: Mapping[str, FreeRun]) -> None:
        base, head = runs[BASE], self._failed.pop(job, None)
        has_tried_again = head is not None
        head = head or runs[HEAD]
        if head.error:
            failed = {HEAD: head, BASE: base} if base.error else {HEAD: head}
            self._problems[job] = {
                label: Problem(run.error or "", run.output) for label, run in failed.items()
            }
            is_behind = base.steps < head.steps and not base.error and base.ending != "ended"
            if is_behind and not has_tried_again:  # it may fail there too
                self._failed[job] = head
            else:
                self._cleared.add(job)
        elif finding := what_turns_hid(runs):
            self._findings[job].append(finding)
        else:
            self._cleared.add(job)

    def _hidden(self, metric: MeasuredMetric, runs: int) -> str | None:
        """What turns hid, if at least so many free runs showed it and none cleared it."""
        job = self._jobs[metric]
        findings = self._findings[job]
        stands = job not in self._cleared and len(findings) >= runs
        return findings[-1] if stands and _is_checked(metric) else None

    def _is_worse(self, metric: MeasuredMetric) -> bool:
        """Then the samples have hidden nothing that matters, and there is time to save."""
        judgement = self._judge.judgement(metric)
        return judgement.verdict is Verdict.REGRESSED or judgement.suspect or judgement.looks_worse

    def _wants_run(self, job: Job) -> bool:
        if job in self._cleared or len(self._findings[job]) >= _MOST_RUNS or not job.pace:
            return False
        affordable = self._budget.left_s > 4 * (self._seconds(job) + job.pace.sample_s)
        checked = [metric for metric in job.metrics if _is_checked(metric) and metric.pairs]
        return affordable and bool(checked) and not any(map(self._is_worse, checked))

    def _seconds(self, job: Job) -> float:
        return self._script_s if job.cell.description.is_script else _PLAIN_S

    def _run(self, job: Job, workers: Sequence[Worker]) -> dict[str, FreeRun]:
        calls = job.pace.calls if job.pace else 1
        if job.cell.description.is_script:
            calls = self._failed[job].steps if job in self._failed else 0

        def run(seconds: float) -> dict[str, FreeRun]:
            return {
                w.side.label: w.run_freely(calls, seconds, self._budget.left_s) for w in workers
            }

        if len(workers) == 2 and not job.cell.description.is_script:  # most have no need
            glance = run(0.0)
            if not any(map(_may_differ_from_turns, glance.values())):
                return glance
            # Garbage piles up in the samples, where the collector is off. Does it keep coming?
            glance = run(_SECOND_GLANCE_S)
            if not any(each.has_helpers or each.collecting_s for each in glance.values()):
                return glance
        return run(self._seconds(job))


def what_turns_hid(runs: Mapping[str, FreeRun]) -> str | None:
    base, head = runs[BASE], runs[HEAD]
    # Where base stopped early, or was stopped, head has done more in its last stretch.
    both_last = base.ending == "ended" and head.ending and len(head.marks_s) == len(base.marks_s)
    count = min(len(base.marks_s) - bool(base.ending and not both_last), len(head.marks_s))
    if count < 1:
        return None
    old_s, new_s = base.marks_s[count - 1], head.marks_s[count - 1]
    ran_on = not head.calls or _may_differ_from_turns(base) or _may_differ_from_turns(head)
    if ran_on and new_s > max(_SLOWER * old_s, old_s + _LEAST_GAP_S):
        return (
            f"left to run on without turns, head took {new_s:.2g} s where base took {old_s:.2g} s. "
            f"{_where_to_look(head)}"
        )
    is_cached = 0 < head.marks_s[0] < _LOOK_UP_S * head.calls
    if is_cached and head.first_call_s > _SLOWER * base.first_call_s + _REAL_WORK_S:
        return (
            f"head's repeated calls seem to come from a cache, and its first took "
            f"{1e3 * head.first_call_s:.1f} ms where base's took {1e3 * base.first_call_s:.1f} ms. "
            "Clear the cache in `setup`"
        )
    extra_bytes = head.new_memory_bytes - 1.5 * base.new_memory_bytes
    if extra_bytes > _MUCH_MEMORY_BYTES and head.new_memory_s > _SLOWER * base.new_memory_s > 0:
        return (
            f"each of head's calls takes and frees {head.new_memory_bytes / 2**20:.0f} MiB. In a "
            "process that gives freed memory back to the system, that makes it "
            f"{head.new_memory_s / base.new_memory_s:.1f} times as slow as base's"
        )
    return None


def _where_to_look(head: FreeRun) -> str:
    if _collects_much(head):
        share = head.collecting_s / head.marks_s[-1]
        return f"It spent {share:.0%} of that in the garbage collector, which is off in samples"
    if head.calls:
        return "Look at what its other threads or processes wait for"
    return "Look for a cost that grows, comes late, seldom or at the end, or is in a data loader"


def _may_differ_from_turns(run: FreeRun) -> bool:
    return run.has_helpers or _collects_much(run)


def _collects_much(run: FreeRun) -> bool:
    return run.collecting_s > _COLLECTING_SHARE * sum(run.marks_s[-1:])


def _is_checked(metric: MeasuredMetric) -> bool:
    description = metric.cell.description
    if description.is_script:
        return description.sample_key == "step_time"
    is_plain = description.kind == "timing" and not description.is_test
    return is_plain and not metric.cell.cold
