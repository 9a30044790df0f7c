"""Two configurations: what tells them apart, and how much data each takes in a step."""

import contextlib
import difflib
import shlex
from collections.abc import Sequence

from stepwatch.measure.pairing import Pairing
from stepwatch.measure.processes.timeouts import WaitTimedOut
from stepwatch.measure.sampling.jobs import Job
from stepwatch.measure.sampling.pool import Pool
from stepwatch.measure.sampling.traced_pair import TraceRunner
from stepwatch.measure.side import BASE, HEAD, SideError, Variant
from stepwatch.numerics.records import EVERY_STEP, FEWEST_STEPS, Trace, TracePlan
from stepwatch.text import without_secrets
from stepwatch.workloads.tracing import FLOAT64_UPDATE


def labels_of(base: Variant, head: Variant) -> tuple[str | None, str | None]:
    """What each has that the other has not."""
    old, new = (shlex.split(each.command or "") for each in (base, head))
    words = (_words_beyond(old, new), _words_beyond(new, old))
    labels = []
    for own, other, differing in ((base, head, words[0]), (head, base, words[1])):
        variables = [f"{k}={v}" for k, v in own.variables.items() if other.variables.get(k) != v]
        packages = [f"with {each}" for each in own.requirements if each not in other.requirements]
        parts = [shlex.join([*variables, *differing]), *packages]
        labels.append(without_secrets(", ".join(filter(None, parts))) or None)
    return labels[0], labels[1]


def _words_beyond(own: list[str], other: list[str]) -> list[str]:
    """A value keeps its flag."""
    words = []
    for tag, start, stop, _, _ in difflib.SequenceMatcher(None, own, other, False).get_opcodes():
        if tag != "equal" and start < stop:
            is_value = start and own[start - 1].startswith("-") and not own[start].startswith("-")
            words += own[start - 1 if is_value else start : stop]
    return words


def weigh_steps(pairing: Pairing, jobs: Sequence[Job], pool: Pool) -> None:
    """Tell each training job how much more data head's steps hold than base's."""
    for job in jobs:
        timed = (m for m in job.metrics if m.cell.description.sample_key == "step_time")
        step_time = next(timed, None)
        if step_time is None or len(job.strategy.cells) < 2:
            continue
        scope = job.cell.function.rpartition(".")[0]
        if f"{scope}.track_{FLOAT64_UPDATE.name}{job.cell.arguments}" not in pairing.cells:
            continue
        run = TraceRunner(pool, job, pairing.sides, pairing.session.budget, [FLOAT64_UPDATE.name])
        plan = TracePlan("own", FEWEST_STEPS, detailed_step=EVERY_STEP)
        with contextlib.suppress(WaitTimedOut, SideError):
            base, head = map(_amounts, run(plan, plan))
            unit = next((unit for unit in ("tokens", "samples") if unit in base.keys() & head), "")
            if unit and base[unit] != head[unit]:
                for metric in job.metrics:
                    if step_time in (metric, metric.source) and metric.cell.description.is_time:
                        metric.amounts = unit, {BASE: base[unit], HEAD: head[unit]}


def _amounts(trace: Trace) -> dict[str, int]:
    """The size of the model's input, in each unit in which all steps hold the same."""
    calls = (
        next((call for call in step.detail.layers if call.parent is None), None)
        for step in trace.steps
        if step.detail
    )
    sizes = [call.sizes for call in calls if call]
    counts = zip(("samples", "tokens"), map(set, zip(*sizes, strict=True)), strict=False)
    return {unit: int(max(own)) for unit, own in counts if len(own) == 1 and max(own)}
