"""Turning what the scheduler has learned about a metric into a result."""

import math
import statistics
from collections.abc import Sequence

import msgspec

from stepwatch.comparing import remarks
from stepwatch.config.settings import Settings
from stepwatch.measure.jobs import Job
from stepwatch.measure.metric import MeasuredMetric
from stepwatch.measure.side import BASE, HEAD, Problem
from stepwatch.results.comparison import Interval, Result
from stepwatch.stats.paired.estimate import Estimate
from stepwatch.stats.paired.luck import Timed
from stepwatch.stats.paired.verdict import (
    Criteria,
    Judgement,
    Status,
    Verdict,
    judge,
    judge_statuses,
)

_LARGE = 3  # times the threshold
_PAIRS_TO_LEAN = 6


class Judge:
    """Shares one false-alarm rate among the metrics of a comparison."""

    def __init__(self, jobs: Sequence[Job], settings: Settings, parts: int = 1) -> None:
        self._parts = parts
        self._settings = settings
        self._jobs = {metric: job for job in jobs for metric in job.metrics}
        self._rules = {m: settings.rule_for(m.name, m.cell.description.entry) for m in self._jobs}

    def criteria(self, metric: MeasuredMetric) -> Criteria:
        rule = self._rules[metric]
        description = metric.cell.description
        timed: Timed | None = None
        if description.is_time or description.is_rate:
            apart = self._jobs[metric].strategy.one_at_a_time or description.costly
            timed = "apart" if apart else "in turns"
        limits = (rule.threshold, rule.tolerance)
        return Criteria(rule.better, *limits, description.deterministic, timed, description.costly)

    def judgement(self, metric: MeasuredMetric) -> Judgement:
        # A metric that a side cannot give is never tested, and needs no share.
        tested = sum(not other.problems for other in self._rules)
        return judge(metric.pairs, self.criteria(metric), tested * self._parts)

    def need(self, metric: MeasuredMetric) -> float:
        judgement = self.judgement(metric)
        # More pairs would only sharpen the ratio.
        return 0.0 if judgement.by_size and self._jobs[metric].is_costly else judgement.need

    def may_be_worse(self, metric: MeasuredMetric) -> bool:
        """On a few noisy pairs, even a large regression has an interval too wide to look worse."""
        judgement = self.judgement(metric)
        is_early = judgement.suspect and judgement.estimate.pairs < _PAIRS_TO_LEAN
        worse = judgement.looks_worse or (is_early and _is_large(judgement))
        return worse and not self._rules[metric].report_only

    def stands_out(self, metric: MeasuredMetric) -> bool:
        """After one pair, a good part of any large suite looks a little worse."""
        if not self.may_be_worse(metric):
            return False
        judgement = self.judgement(metric)
        return _is_large(judgement) or judgement.estimate.pairs > 1

    def result(self, metric: MeasuredMetric, hidden: str | None = None) -> Result:
        """`hidden` is a sign of a slowdown that the samples could not show."""
        rule, settings = self._rules[metric], self._settings
        found = (
            self._incomplete(metric)
            if metric.problems or not metric.pairs
            else self._paired(metric, hidden)
        )
        gating = {
            Verdict.REGRESSED: True,
            Verdict.BROKEN: settings.fail_on_broken or not _base_is_broken_too(metric),
            Verdict.INCONCLUSIVE: settings.fail_on_inconclusive
            or (settings.fail_on_looks_worse and found.looks_worse),
        }
        return msgspec.structs.replace(
            found,
            unit=metric.cell.description.unit,
            better=rule.better,
            threshold=rule.threshold,
            tolerance=rule.tolerance,
            report_only=rule.report_only,
            fails_gate=gating.get(found.verdict, False) and not (rule.report_only or metric.source),
            derived_from=metric.source.name if metric.source else None,
            base_suite=self._jobs[metric].strategy.base_suite,
        )

    def _paired(self, metric: MeasuredMetric, hidden: str | None) -> Result:
        judgement = self.judgement(metric)
        estimate = judgement.estimate
        ratio, interval, difference_interval = _ratio_and_intervals(estimate)
        job, verdict = self._jobs[metric], judgement.verdict
        withheld = doubt = None
        if verdict is not Verdict.REGRESSED:
            withheld = hidden or remarks.doubt(job, metric)
            doubt = withheld or remarks.open_stalls(metric)
        undecided = remarks.undecided(job, judgement) if verdict is Verdict.INCONCLUSIVE else None
        return Result(
            name=metric.name,
            verdict=Verdict.INCONCLUSIVE if doubt else verdict,
            ratio=ratio,
            interval=interval,
            base=estimate.base,
            head=estimate.head,
            difference_interval=difference_interval,
            pairs=estimate.pairs,
            looks_worse=judgement.looks_worse or bool(doubt and hidden),
            withheld=bool(withheld),
            reason="; ".join(filter(None, (doubt, undecided, *remarks.method(job, metric))))
            or None,
        )

    def _incomplete(self, metric: MeasuredMetric) -> Result:
        base, head = metric.problems.get(BASE), metric.problems.get(HEAD)
        verdict = judge_statuses(_status(base), _status(head))
        shown = head or base
        # A skip on head means nothing until base has been heard; a failure there is enough.
        unheard = metric.lacks(HEAD) or (metric.lacks(BASE) and _status(head) is Status.SKIP)
        if verdict is None or shown is None or unheard:
            verdict, shown = Verdict.INCONCLUSIVE, None
            reason = remarks.unmeasured(self._jobs[metric])
        elif verdict is Verdict.SKIPPED:
            reason = shown.reason
        elif verdict is Verdict.NO_BASELINE:
            reason = f"base {'skipped' if shown.skipped else 'failed'}: {shown.reason}"
        elif shown.skipped:
            reason = f"skipped on head, though base gave a value: {shown.reason}"
        else:
            also = " (base is broken too)" if _base_is_broken_too(metric) else ""
            reason = shown.reason + also
        values = {
            label: statistics.median(values)
            for label, values in metric.values.items()
            if values and label not in metric.problems
        }
        return Result(
            name=metric.name,
            verdict=verdict,
            base=values.get(BASE),
            head=values.get(HEAD),
            reason=reason,
            output=(shown and shown.output) or None,
            fixed=verdict is Verdict.NO_BASELINE and not (metric.new or (base and base.skipped)),
        )


def _is_large(judgement: Judgement) -> bool:
    return abs(judgement.estimate.change) >= _LARGE * judgement.margin


def _ratio_and_intervals(
    estimate: Estimate,
) -> tuple[float | None, Interval | None, Interval | None]:
    """The intervals are those of the ratio and of the difference, each where it exists."""
    base = estimate.base
    ratio = estimate.head / base if base and math.isfinite(estimate.head / base) else None
    if estimate.pairs < 2:
        return ratio, None, None
    low, high = map(estimate.head_after, estimate.bounds())
    if estimate.constant:
        low = high = estimate.head
    interval = _finite_interval(low / base, high / base) if base else None
    return ratio, interval, _finite_interval(low - base, high - base)


def _base_is_broken_too(metric: MeasuredMetric) -> bool:
    """A new benchmark that fails on base only for want of the new code is no excuse for head."""
    base, head = metric.problems.get(BASE), metric.problems.get(HEAD)
    if base is None or head is None or base.skipped:
        return False
    return not metric.new or base.kind == head.kind


def _finite_interval(*ends: float) -> Interval | None:
    return (min(ends), max(ends)) if all(map(math.isfinite, ends)) else None


def _status(problem: Problem | None) -> Status:
    if problem is None:
        return Status.VALUE
    return Status.SKIP if problem.skipped else Status.FAILURE
