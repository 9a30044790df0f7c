"""What a row has to say about how it was measured, and why it is undecided."""

import math
from collections.abc import Iterator

from stepwatch.config.settings import MetricRule
from stepwatch.measure.sampling.jobs import Job
from stepwatch.measure.sampling.metric import MeasuredMetric
from stepwatch.measure.side import BASE, HEAD
from stepwatch.stats.paired.verdict import Judgement
from stepwatch.text import count

_PAIRS_FOR_A_VERDICT = 6
_VIEWS = {
    "whole": "some calls cost much more than others, so this is the mean of a long run of them",
    "first call": "a cache seems to answer its repeated calls, so this is the first call",
}


def method(job: Job, metric: MeasuredMetric) -> Iterator[str]:
    if metric.amounts:
        unit, amounts = metric.amounts
        yield (
            f"a step holds {amounts[BASE]:,} {unit} on base and {amounts[HEAD]:,} on head, so both "
            f"times are for {amounts[BASE]:,}"
        )
    if job.lone_ends and metric.cell.description.is_scripts("step_time"):
        label, steps = min(job.lone_ends.items(), key=lambda end: end[1])
        yield f"only {label} ends after {count(steps, 'step')}, so no ending is timed"
    if job.strategy.why_crowded:
        yield job.strategy.why_crowded
    if job.pace and job.pace.keeps_set_up:
        yield "its set-up is slow, so one served all calls; `number = 1` repeats it for each"
    if metric.view in _VIEWS and not metric.cell.description.is_running_peak:
        yield _VIEWS[metric.view]


def doubt(job: Job) -> str | None:
    """Why it cannot be called unchanged or improved, whatever its samples say."""
    if failure := job.unexplained_failure:
        return (
            f"head failed once ({failure.reason}), and the time ran out before that was explained"
        )
    return job.doubt


def open_window(metric: MeasuredMetric) -> str:
    change = math.expm1((metric.source or metric).windows.gap)
    return (
        f"over a long run of calls, head cost {abs(change):.0%} {'more' if change > 0 else 'less'} "
        "than this says, and the time ran out before that was confirmed"
    )


def unproven(ruled_out: float, rule: MetricRule) -> str | None:
    if math.isinf(ruled_out):
        return None
    return f"it may be {ruled_out:.1%} worse, and a pass has to rule out {100 * rule.rule_out:g}%"


def undecided(job: Job, judgement: Judgement) -> str | None:
    pairs = judgement.estimate.pairs
    worse = f"it looks worse, but cannot be called so on {count(pairs, 'pair')}"
    said = [worse] if judgement.looks_worse else []
    if job.is_costly and pairs < _PAIRS_FOR_A_VERDICT:
        said.append(_cost(job))
    return "; ".join(said) or None


def unmeasured(job: Job) -> str:
    said = "the budget ran out before it was measured"
    if failure := job.unexplained_failure:
        return f"{said}; head's first try failed ({failure.reason})"
    if job.cell.description.is_script and not job.delay.ended:
        return (
            f"{said}; after {job.delay.seconds:.0f} s the script had not taken its first steps. "
            "Raise --budget, or, if it has no optimizer, name the line that ends a step with "
            "--step-line or `step_line`"
        )
    return f"{said}; {_cost(job)}" if job.is_costly else said


def _cost(job: Job) -> str:
    delay = job.delay
    pair_s = max(job.durations_s[-1], delay.seconds) if job.pairs else 2.5 * delay.seconds
    minutes = math.ceil(_PAIRS_FOR_A_VERDICT * pair_s / 60)
    over, least = ("", "about") if delay.ended else ("over ", "at least")
    return (
        f"{delay.step} takes {over}{delay.seconds:.0f} s, so it needs {least} "
        f"{count(minutes, 'minute')} of --budget or --overtime"
    )
