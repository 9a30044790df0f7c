"""What a row has to say about how it was measured, and why it is undecided."""

import math
from collections.abc import Iterator

from stepwatch.measure.jobs import Job
from stepwatch.measure.metric import MeasuredMetric
from stepwatch.stats.paired.verdict import Judgement
from stepwatch.text import count

_PAIRS_FOR_A_VERDICT = 6


def method(job: Job, metric: MeasuredMetric) -> Iterator[str]:
    if job.strategy.note:
        yield job.strategy.note
    if job.pace and job.pace.keeps_set_up:
        yield "its set-up is slow, so one served all calls; `number = 1` repeats it for each"
    if metric.stalls.counts_stalls:
        yield "some calls are much slower than the rest, so this is the mean of all"


def doubt(job: Job, metric: MeasuredMetric) -> str | None:
    """Why no budget would get it called unchanged or improved."""
    if job.doubt:
        return job.doubt.why
    stall = metric.stalls.lone_stall
    if stall and job.pace and stall.head > 2 * stall.base + 1:
        return (
            f"head stalls once in every pair, near call {(stall.turn + 1) * job.pace.calls}. If "
            "that recurs, set `longest_period` to the calls between two stalls"
        )
    return None


def open_stalls(metric: MeasuredMetric) -> str | None:
    said = "some calls stall, and the budget ran out before their cost was measured"
    return said if metric.may_hide_stalls else None


def undecided(job: Job, judgement: Judgement) -> str | None:
    pairs = judgement.estimate.pairs
    worse = f"it looks worse, but cannot be called so on {count(pairs, 'pair')}"
    said = [worse] if judgement.looks_worse else []
    if job.is_costly and pairs < _PAIRS_FOR_A_VERDICT:
        said.append(_cost(job))
    return "; ".join(said) or None


def unmeasured(job: Job) -> str:
    said = "the budget ran out before it was measured"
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
