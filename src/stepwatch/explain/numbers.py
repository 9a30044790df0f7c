"""Why the numbers changed: where the two sides part, and the line of the diff that does it."""

import ast
import contextlib
import dataclasses
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from stepwatch.explain.line_diff import SourceFile, shown_source
from stepwatch.explain.undoing import Edit, Effect, Undoing, edits_between
from stepwatch.measure.budget import Budget
from stepwatch.measure.pairing import Pairing
from stepwatch.measure.processes.timeouts import WaitTimedOut
from stepwatch.measure.sampling.jobs import Job
from stepwatch.measure.sampling.metric import MeasuredMetric
from stepwatch.measure.sampling.pool import Pool
from stepwatch.measure.sampling.traced_pair import TraceRunner
from stepwatch.measure.side import BASE, HEAD, SideError
from stepwatch.numerics import distances
from stepwatch.numerics.phases import Divergence, divergence, first_step_apart
from stepwatch.numerics.records import TracePlan
from stepwatch.numerics.verdict import Parting, Runs
from stepwatch.results.comparison import Cause

_MOST_CAUSES = 4
_WORDS = {
    "initialisation": "the weights differ before the first step",
    "data": "the data first differ in {}",
    "forward": "the forward pass first differs in {}",
    "backward": "the gradients first differ in {}",
    "update": "the update first differs in {}, from the same gradients",
}


class NumbersExplainer:
    def __init__(self, pairing: Pairing, pool: Pool, job: Job, budget: Budget) -> None:
        self._pairing = pairing
        self._run = TraceRunner(pool, job, pairing.sides, budget)

    def causes(self, metric: MeasuredMetric) -> tuple[Cause, ...]:
        """The causes, of which there are none if the time runs out before anything is known."""
        with contextlib.suppress(WaitTimedOut, SideError):
            if metric.float64 is None:
                return self._of_rounding(*metric.pairs[-1][:2])
            if parting := metric.float64.parting:
                return self._of_parting(metric.float64.runs, parting)
        return ()

    def _of_parting(self, runs: Runs, parting: Parting) -> tuple[Cause, ...]:
        step, tolerance = parting.step, parting.tolerance or 1e-6
        found = Divergence("initialisation", "".join(parting.tensors[:1]).rpartition(".")[0])
        if step:
            step = first_step_apart(runs.alignment.gaps, step, tolerance)
            detailed = runs.again(self._run, steps=step, seconds=1e9, detailed_step=step)
            if len(detailed.base.steps) < step or len(detailed.head.steps) < step:
                return ()
            found = divergence(detailed.alignment, tolerance)
        plan = runs.head_plan._replace(steps=max(parting.step, 1), seconds=1e9)

        def try_head() -> Effect:
            undone = self._run(None, plan)[1]
            if len(undone.steps) < plan.steps:
                return Effect.FAILS
            if not dataclasses.replace(runs, head=undone).parting(tolerance):
                return Effect.REPAIRS
            moved = Runs(plan, plan, runs.head, undone, runs.drawn).parting(tolerance)
            return Effect.CHANGES if moved else Effect.NONE

        call = "call" if runs.base.steps[0].outputs else "step"
        name = _WORDS[found.phase].format(f"{call} {step}")
        module = found.module or None
        cause = Cause(name, 0, 0, 0.0, 0.0, module=module, step=step, phase=found.phase)
        return self._placed(cause, found, try_head) or (cause,)

    def _of_rounding(self, base_error: float, head_error: float) -> tuple[Cause, ...]:
        def try_head() -> Effect:
            plans = (TracePlan("own", 1, compiles=True), TracePlan("float64", 1))
            errors = distances.rounding_errors(*(self._run(None, plan)[1] for plan in plans))
            if not errors:
                return Effect.FAILS
            is_as_large = any(1 / 2 < each[0] / head_error < 2 for each in errors.values())
            is_small = any(each[0] < math.sqrt(base_error * head_error) for each in errors.values())
            return Effect.REPAIRS if is_small and not is_as_large else Effect.NONE

        cause = Cause("the precision is lost here", 0, 0, 0.0, 0.0, step=1)
        return self._placed(cause, Divergence("forward"), try_head)

    def _placed(
        self, cause: Cause, found: Divergence, try_head: Callable[[], Effect]
    ) -> tuple[Cause, ...]:
        """The cause at each edit that brings it about, or else at the layer's own code."""
        base, head = (self._pairing.sides[label].checkout for label in (BASE, HEAD))
        changed = self._pairing.changed_files()
        edits = edits_between(base, head, changed)
        is_alone = len({*changed}) == 1 and not self._pairing.session.options.sides_differ
        file, lines = _place_of(found, head)
        edits.sort(key=lambda edit: _unlikeliness(edit, file, lines, found.module))
        undoing = Undoing(head, try_head)
        with self._pairing.session.environments[HEAD].editing(), contextlib.suppress(WaitTimedOut):
            undoing.search(edits, is_whole_change=is_alone and not self._pairing.moved_packages)
        blamed = undoing.culprits()
        # It may not be possible to undo it alone.
        near = [e for e in edits[:1] if not all(_unlikeliness(e, file, lines, found.module)[:2])]
        blamed = blamed or [edit for edit in near if edit not in undoing.harmless]

        def at(file: str, line: int, text: str, changed: bool) -> Cause:
            return replace(cause, file=file, line=line, changed=changed, source=shown_source(text))

        if not blamed and found.layer and file:
            line = found.layer.line
            return (at(file, line, SourceFile(head / file).text(line), changed=False),)
        return tuple(at(e.file, e.line, e.text, changed=True) for e in blamed[:_MOST_CAUSES])


def _place_of(found: Divergence, checkout: Path) -> tuple[str, range]:
    """The project's file that defines the layer's class, and that class's lines."""
    if not found.layer or "-packages" in found.layer.file:
        return "", range(0)
    parts = Path(found.layer.file).parts  # a script may have run in a copy of the checkout
    inner = (Path(*parts[start:]) for start in range(1, len(parts)))
    if (file := next((each for each in inner if (checkout / each).is_file()), None)) is None:
        return "", range(0)
    classes = (n for n in ast.walk(SourceFile(checkout / file).tree) if isinstance(n, ast.ClassDef))
    spans = (range(node.lineno, (node.end_lineno or 0) + 1) for node in classes)
    return str(file), next((span for span in spans if found.layer.line in span), range(0))


def _unlikeliness(edit: Edit, file: str, lines: Sequence[int], module: str) -> tuple[bool, ...]:
    attribute = module.rpartition(".")[2]
    names_it = attribute.isidentifier() and re.search(rf"\.{attribute}\b", edit.text)
    is_inside = edit.file == file and edit.line in lines
    return not is_inside, not names_it, edit.file != file, "test" in edit.file
