"""Turning what the scheduler has learned about a metric into a result."""

import functools
import math
import statistics
from collections.abc import Sequence

import msgspec

from stepwatch.comparing import remarks
from stepwatch.comparing.gate import Gate
from stepwatch.measure.sampling.jobs import Job
from stepwatch.measure.sampling.metric import MeasuredMetric
from stepwatch.measure.side import BASE, HEAD, Problem
from stepwatch.results.comparison import Interval, Result
from stepwatch.stats.paired.claims import bounds_of, ruled_out_by
from stepwatch.stats.paired.luck import Timed
from stepwatch.stats.paired.verdict import (
    Criteria,
    Judgement,
    Status,
    Verdict,
    judge,
    judge_statuses,
)
from stepwatch.stats.paired.window import WindowVerdict
from stepwatch.text import some_of
from stepwatch.workloads.compiling.meter import COMPILE_NAMES, NO_COMPILING

_LARGE = 3  # times the threshold
_PAIRS_TO_LEAN = 6
_MLX_JITTER_BYTES = 2.0**18  # it frees a buffer late now and then, even in two pairs running
_MOST_OVERTIME_PAIRS = 200  # what has not ruled enough out by then gets no overtime for it
_UNPROVEN_NEED = 4.0  # between that of a suspect and that of a result that is merely undecided


class Judge:
    """Shares one false-alarm rate among the metrics of a comparison."""

    def __init__(
        self, jobs: Sequence[Job], gate: Gate, parts: int = 1, sides_differ: bool = False
    ) -> None:
        """`sides_differ` in more than their commits, so a failure on base may not be its code's."""
        self.is_interrupted = False
        self._sides_differ = sides_differ
        self._parts = parts
        self._gate = gate
        self.must_decide = gate.fails_on("inconclusive")
        self._judge = functools.lru_cache(judge)  # each pair raises several questions
        self._jobs = {metric: job for job in jobs for metric in job.metrics}
        self._rules = {metric: gate.rule(metric.cell) for metric in self._jobs}
        for metric in self._jobs:
            if not gate.lets_restate(metric.cell):
                metric.source = None
        by_name = {metric.name: metric for metric in self._jobs}
        self._exact = {  # the float64 metric that each may yield to
            metric: by_name[name]
            for metric in self._jobs
            if (name := gate.yielding_to(metric.cell)) in by_name
            and not self._rules[by_name[name]].report_only
        }

    def tolerance(self, job: Job) -> float:
        return min(self._rules[metric].threshold for metric in job.metrics)

    def source(self, metric: MeasuredMetric) -> MeasuredMetric | None:
        """The metric under which it is shown, and which gates in its place."""
        if metric.source and _fails_on_head(metric) and HEAD not in metric.source.problems:
            return None
        exact = self._exact.get(metric)
        has_verdict = (
            exact and exact.float64 and (exact.float64.parting or not exact.float64.wanders)
        )
        return metric.source or (exact if has_verdict and not metric.problems else None)

    def criteria(self, metric: MeasuredMetric) -> Criteria:
        rule = self._rules[metric]
        description = metric.cell.description
        timed: Timed | None = None
        if description.is_time or description.is_rate:
            apart = self._jobs[metric].strategy.one_at_a_time or description.costly
            timed = "apart" if apart else "in turns"
        limits = (rule.threshold, self._tolerance(metric))
        return Criteria(rule.better, *limits, description.deterministic, timed, description.costly)

    def judgement(self, metric: MeasuredMetric) -> Judgement:
        # A metric that a side cannot give is never tested, and needs no share.
        tested = sum(not other.problems for other in self._rules)
        return self._judge(tuple(metric.pairs), self.criteria(metric), tested * self._parts)

    def need(self, metric: MeasuredMetric) -> float:
        judgement = self.judgement(metric)
        if metric in self._exact and self.source(metric):
            return float(judgement.estimate.pairs < 2)
        if self._is_unproven(metric, judgement):
            return max(judgement.need, _UNPROVEN_NEED)
        # More pairs would only sharpen the ratio.
        is_decided = judgement.by_size or judgement.verdict is Verdict.UNCHANGED
        return 0.0 if is_decided and self._jobs[metric].is_costly else judgement.need

    def earns_overtime(self, metric: MeasuredMetric) -> bool:
        judgement = self.judgement(metric)
        is_unproven = (
            self._is_unproven(metric, judgement) and len(metric.pairs) < _MOST_OVERTIME_PAIRS
        )
        return is_unproven or self._may_be_worse(metric, judgement)

    def stands_out(self, metric: MeasuredMetric) -> bool:
        """Whether a metric looks clearly worse. After one pair, many look a little worse."""
        judgement = self.judgement(metric)
        is_clear = _is_large(judgement) or judgement.estimate.pairs > 1
        return is_clear and self._may_be_worse(metric, judgement)

    def result(self, metric: MeasuredMetric) -> Result:
        rule, job = self._rules[metric], self._jobs[metric]
        is_paired = metric.pairs and not metric.problems
        found = self._paired(metric) if is_paired else self._unpaired(metric)
        if is_paired and metric.remarks:
            found = _as_traced(found, metric)
        if is_paired:
            found = _as_far_as_counted(found, job, metric)
        if metric.is_hidden_by_head:
            found = _as_hidden_by_head(found, "Undo that for the measured command")
        fails = {
            Verdict.REGRESSED: True,
            Verdict.BROKEN: self._gate.fails_on("broken") or not _base_is_broken_too(metric),
            Verdict.INCONCLUSIVE: self._gate.fails_on("inconclusive")
            or (self._gate.fails_on("looks_worse") and found.looks_worse),
        }
        return msgspec.structs.replace(
            found,
            unit=metric.cell.description.unit,
            better=rule.better,
            threshold=rule.threshold,
            tolerance=self._tolerance(metric),
            report_only=rule.report_only,
            fails_gate=fails.get(found.verdict, False) and self._gates(metric),
            incomplete=found.incomplete and self._gates(metric),
            derived_from=source.name if (source := self.source(metric)) else None,
            per=metric.amounts[0].removesuffix("s") if metric.amounts else None,
            base_suite=job.strategy.base_suite,
            method=job.strategy.why_spawned,
        )

    def _tolerance(self, metric: MeasuredMetric) -> float:
        is_peak = metric.cell.description.sample_key == "peak_memory"
        is_on_mlx = any(device.startswith("mlx") for device in self._jobs[metric].devices)
        least = _MLX_JITTER_BYTES if is_peak and is_on_mlx else 0.0
        return max(self._rules[metric].tolerance, least)

    def _gates(self, metric: MeasuredMetric) -> bool:
        return not (self._rules[metric].report_only or self.source(metric))

    def _may_be_worse(self, metric: MeasuredMetric, judgement: Judgement) -> bool:
        """On a few noisy pairs, even a large regression has an interval too wide to look worse."""
        is_early = judgement.suspect and judgement.estimate.pairs < _PAIRS_TO_LEAN
        worse = judgement.looks_worse or (is_early and _is_large(judgement))
        return self._gates(metric) and (worse or self._is_in_doubt(metric, judgement))

    def _is_in_doubt(self, metric: MeasuredMetric, judgement: Judgement) -> bool:
        """Whether its window has shown what could overturn the verdict of its typical calls."""
        if metric.view != "doubtful":
            return False
        gap = (metric.source or metric).windows.gap
        if judgement.verdict is Verdict.REGRESSED:
            return gap < 0
        return gap >= math.log1p(self._rules[metric].threshold) / 2

    def _ruled_out(self, metric: MeasuredMetric, judgement: Judgement) -> float:
        beyond = WindowVerdict() if metric.view == "first call" else metric.windows
        return ruled_out_by(metric.pairs, judgement.estimate, self.criteria(metric), beyond)

    def _is_unproven(self, metric: MeasuredMetric, judgement: Judgement) -> bool:
        """Whether it stands in the way of a pass, and more pairs could change that."""
        if judgement.verdict is Verdict.REGRESSED or self._jobs[metric].doubt:
            return False
        if metric.remarks:  # it was traced, and another try would give the same
            return False
        is_short = self._ruled_out(metric, judgement) > self._rules[metric].rule_out
        return is_short and self._gates(metric)

    def _paired(self, metric: MeasuredMetric) -> Result:
        job, judgement = self._jobs[metric], self.judgement(metric)
        estimate, verdict, rule = judgement.estimate, judgement.verdict, self._rules[metric]
        is_in_doubt = self._is_in_doubt(metric, judgement)
        withheld = None if verdict is Verdict.REGRESSED else remarks.doubt(job)
        if withheld or is_in_doubt:
            verdict = Verdict.INCONCLUSIVE
        ruled_out = math.inf if withheld else self._ruled_out(metric, judgement)
        incomplete = verdict is not Verdict.REGRESSED and ruled_out > rule.rule_out
        said = (
            withheld,
            remarks.open_window(metric) if is_in_doubt else None,
            remarks.unproven(ruled_out, rule) if incomplete and self._gates(metric) else None,
            remarks.undecided(job, judgement) if verdict is Verdict.INCONCLUSIVE else None,
            *remarks.method(job, metric),
        )
        ratio = estimate.head / estimate.base if estimate.base else math.inf
        interval, difference_interval = self._intervals(metric, judgement)
        is_nothing = verdict is Verdict.UNCHANGED and not (estimate.base or estimate.head)
        return Result(
            name=metric.name,
            verdict=verdict,
            ratio=ratio if math.isfinite(ratio) else None,
            interval=interval,
            base=estimate.base,
            head=estimate.head,
            difference_interval=difference_interval,
            pairs=len(metric.pairs),
            calls_seen=metric.calls_seen or None,
            ruled_out=ruled_out if math.isfinite(ruled_out) else None,
            incomplete=incomplete,
            looks_worse=judgement.looks_worse or is_in_doubt,
            withheld=bool(withheld),
            silent=is_nothing and metric.cell.description.sample_key in COMPILE_NAMES,
            reason="; ".join(filter(None, said)) or None,
        )

    def _intervals(
        self, metric: MeasuredMetric, judgement: Judgement
    ) -> tuple[Interval | None, Interval | None]:
        """The intervals of the ratio and of the difference, each where it exists."""
        estimate, base = judgement.estimate, judgement.estimate.base
        if estimate.pairs < 2:
            return None, None
        bounds = bounds_of(metric.pairs, estimate, self.criteria(metric))
        low, high = (estimate.head,) * 2 if estimate.constant else map(estimate.head_after, bounds)
        of_ratio = _finite_interval(low / base, high / base) if base else None
        return of_ratio, _finite_interval(low - base, high - base)

    def _unpaired(self, metric: MeasuredMetric) -> Result:
        job, base, head = self._jobs[metric], metric.problems.get(BASE), metric.problems.get(HEAD)
        verdict = judge_statuses(_status(base), _status(head))
        shown = head or base
        # A skip on head means nothing until base has been heard; a failure there is enough.
        unheard = metric.lacks(HEAD) or (metric.lacks(BASE) and _status(head) is Status.SKIP)
        if verdict is None or shown is None or unheard:
            verdict, shown = Verdict.INCONCLUSIVE, None
            reason = "it was not measured yet" if self.is_interrupted else remarks.unmeasured(job)
        elif verdict is Verdict.SKIPPED:
            reason = shown.reason
        elif verdict is Verdict.NO_BASELINE:
            reason = f"base {'skipped' if shown.skipped else 'failed'}: {shown.reason}"
        elif shown.skipped:
            reason = f"skipped on head, though base gave a value: {shown.reason}"
        else:
            reason = shown.reason + (" (base is broken too)" if _base_is_broken_too(metric) else "")
        values = {
            label: statistics.median(values)
            for label, values in metric.values.items()
            if values and label not in metric.problems
        }
        base_failed = verdict is Verdict.NO_BASELINE and base and not (metric.new or base.skipped)
        may_be_sound = self._sides_differ or (base and base.says_nothing_of_the_code)
        is_unrun = bool(base_failed and may_be_sound)
        is_run_time = metric.cell.description.is_scripts("run_time")
        return Result(
            name=metric.name,
            verdict=verdict,
            base=values.get(BASE),
            head=values.get(HEAD),
            reason=reason,
            output=(shown and shown.output) or None,
            fixed=bool(base_failed) and not is_unrun,
            silent=verdict is Verdict.SKIPPED and (is_run_time or reason == NO_COMPILING.reason),
            incomplete=verdict is Verdict.INCONCLUSIVE or is_unrun or _is_poorly_excused(metric),
        )


def _as_traced(row: Result, metric: MeasuredMetric) -> Result:
    """The row of a float64 metric, which one comparison of whole runs has decided."""
    row = msgspec.structs.replace(
        row,
        pairs=1,
        incomplete=False,
        ruled_out=None if row.verdict is Verdict.REGRESSED else 0.0,
        reason="; ".join(filter(None, metric.remarks)) or None,
        traced=metric.float64 is not None,
    )
    parting = metric.float64 and metric.float64.parting
    if parting and parting.distance is None:
        return msgspec.structs.replace(row, ratio=None, interval=None, difference_interval=None)
    return row


def _as_far_as_counted(row: Result, job: Job, metric: MeasuredMetric) -> Result:
    """A count that misses an operator can show only a rise, and only if head still has those."""
    key = metric.cell.description.sample_key
    missing = {side: reply.left_out.get(key, frozenset()) for side, reply in job.prepared.items()}
    base, head = missing.get(BASE, frozenset()), missing.get(HEAD, frozenset())
    if not (base or head) or (row.verdict is Verdict.REGRESSED and base <= head):
        return row
    reason = f"it leaves out {some_of(sorted(base | head))}, so it could hide a change"
    row = Result(
        name=row.name, verdict=Verdict.SKIPPED, base=row.base, head=row.head, reason=reason
    )
    return row if base else _as_hidden_by_head(row, "Register a FLOP formula if it can have one")


def _as_hidden_by_head(row: Result, fix: str) -> Result:
    """A metric that only base lets us measure gets no pass, or head could loosen its own gate."""
    reason = f"on head, {row.reason}. {fix}, or merge `report_only` for it first"
    return msgspec.structs.replace(
        row, verdict=Verdict.INCONCLUSIVE, withheld=True, incomplete=True, reason=reason
    )


def _fails_on_head(metric: MeasuredMetric) -> bool:
    return _status(metric.problems.get(HEAD)) is Status.FAILURE


def _is_large(judgement: Judgement) -> bool:
    return abs(judgement.estimate.change) >= _LARGE * judgement.margin


def _base_is_broken_too(metric: MeasuredMetric) -> bool:
    base, head = metric.problems.get(BASE), metric.problems.get(HEAD)
    return base is not None and head is not None and base.excuses(head, metric.new)


def _is_poorly_excused(metric: MeasuredMetric) -> bool:
    """Whether both sides fail, and that does not show that the benchmark was broken anyway."""
    if not _base_is_broken_too(metric):
        return False
    base, head = metric.problems[BASE], metric.problems[HEAD]
    # A script's first steps are part of its set-up, and a figure may be printed later than we look.
    return base.excuses_poorly(head) or metric.cell.description.is_script


def _finite_interval(*ends: float) -> Interval | None:
    return (min(ends), max(ends)) if all(map(math.isfinite, ends)) else None


def _status(problem: Problem | None) -> Status:
    if problem is None:
        return Status.VALUE
    return Status.SKIP if problem.skipped else Status.FAILURE
