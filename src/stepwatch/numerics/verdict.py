"""Whether two sides compute the same: which runs that takes, and what they show."""

import functools
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from stepwatch.numerics import distances, matching
from stepwatch.numerics.distances import Alignment, Gaps, align
from stepwatch.numerics.records import FEWEST_STEPS, Trace, TracePlan
from stepwatch.text import count, some_of

BASE, HEAD = 0, 1
# Runs each side that has a plan, in that order unless they may run at once.
RunSides = Callable[[TracePlan | None, TracePlan | None], Sequence[Trace]]

_MOST_WAYS_TO_MATCH, _CLEARLY_NEARER = 16, 3
_AS_IF_SCRAMBLED = 1e-2  # a distance of the gradients
_LARGEST_DISTANCE = 10.0
_LARGEST_TELLING_TOLERANCE = 1e-2  # agreement within more than this says nothing
# Training amplifies rounding. A difference counts once it is so many times what a nudge becomes.
_LEAST_NUDGE, _BEYOND_A_NUDGE = 3e-13, 30
_BEYOND_A_SPREAD, _LATER_BEYOND_A_SPREAD, _LEAST_OWN_NUDGE = 3, 10, 2e-6
_STEPS_FOR_A_SPREAD, _MOST_STEPS_FOR_A_SPREAD = 8, 32
_STEPS_FOR_ROUNDING, _WORTH_CONFIRMING = 4, 3


class RerunFailed(Exception):
    """A run that was to confirm a difference did not get as far as the first had."""


@dataclass(frozen=True)
class Runs:
    """One run of each side."""

    base_plan: TracePlan
    head_plan: TracePlan
    base: Trace
    head: Trace
    drawn: Sequence[str] | None = None  # base's random tensors, if head was given base's weights

    @functools.cached_property
    def alignment(self) -> Alignment:
        return align(self.base, self.head)

    def again(self, run: RunSides, **changes: Any) -> "Runs":
        plans = self.base_plan._replace(**changes), self.head_plan._replace(**changes)
        base, head = run(*plans)
        return Runs(*plans, base, head, self.drawn)

    def parting(self, tolerance: float) -> "Parting | None":
        alignment = self.alignment
        if self.drawn is not None and (other := matching.drawn_otherwise(alignment, self.drawn)):
            return Parting(0, None, other)
        tolerance = max(tolerance, self.base.finest)
        for step, gap in enumerate(alignment.gaps, 1):
            if gap.learned > tolerance:
                if step == 1 and (unmatched := alignment.unmatched_parameters):
                    return Parting(0, None, unmatched)
                return Parting(step, min(gap.learned, _LARGEST_DISTANCE), tolerance=tolerance)
        return None


@dataclass(frozen=True)
class Parting:
    """The first step in which the sides learn or output something else. 0 is before any."""

    step: int
    distance: float | None  # None where the weights have changed, and so a figure means nothing
    tensors: Sequence[str] = ()  # those weights
    tolerance: float = 0.0  # under which a difference means nothing


@dataclass(frozen=True)
class Float64Verdict:
    runs: Runs
    steps: int
    parting: Parting | None
    remarks: Sequence[str]
    wanders: bool = False  # base differs from itself, so little can be told


class RoundingVerdict(NamedTuple):
    base: float
    head: float
    remark: str = ""


class NumericsCheck:
    def __init__(self, run: RunSides, tolerance: float, weights_file: str) -> None:
        self._run = run
        self._tolerance = tolerance
        self._weights_file = weights_file

    def verdict(self, first: Runs, why_not_float64: str = "") -> Float64Verdict:
        """Judges runs from each side's own weights. Agreement in any one way is proof enough."""
        runs = first
        if runs.parting(self._tolerance) and not matching.have_same_weights(runs.alignment):
            runs = self._from_same_weights(runs)
        runs = self._with_same_draws(runs)
        parting, spread, steps = runs.parting(self._tolerance), 0.0, len(runs.alignment.gaps)
        if parting and parting.distance is not None:
            parting, spread, steps = self._beyond_rounding(runs, parting)
        remarks = [_remark(runs, parting, steps, is_exact=not spread)]
        if not parting and (error := runs.base.error or runs.head.error):
            remarks.append(f"the run got no further ({error})")
        if why_not_float64:
            remarks.append(f"it was compared in its own dtypes, since {why_not_float64}")
        if spread:
            cause = "rounding moves base" if why_not_float64 else "base differs from itself"
            remarks.append(f"{cause} by {spread:.0e}, so only larger changes show")
        return Float64Verdict(runs, steps, parting, remarks, bool(spread) and not why_not_float64)

    def rounding(self, own: Sequence[Trace], first: Runs, is_same: bool) -> RoundingVerdict | None:
        """Each side's rounding error, from one step unless it seems to have changed.

        A ReLU that rounds across zero can spoil any one step, so a change has to hold for the
        best step of one side against the worst of the other.
        """
        exact: Sequence[Trace] = (first.base, first.head)
        for is_confirming in (False, True):
            if is_confirming:
                plan = TracePlan("float64", _STEPS_FOR_ROUNDING, is_frozen=True)
                exact = self._run(plan, plan)
                own = self._run(*[plan._replace(arithmetic="own", compiles=True)] * 2)
                if failed := next((each for each in (*own, *exact) if not each.steps), None):
                    raise RerunFailed(failed.error)
            old, new = map(distances.rounding_errors, own, exact)
            if not (main := distances.main_kind(kinds := old.keys() & new.keys())):
                return None
            # Another rate or optimizer has other errors in its updates.
            found = {kind: _apart(old[kind], new[kind]) for kind in (kinds if is_same else [main])}
            worst = max(found, key=lambda kind: _growth(*found[kind]))
            kind = worst if _growth(*found[worst]) > _WORTH_CONFIRMING else main
            if 1 / _WORTH_CONFIRMING < _growth(*found[kind]) < _WORTH_CONFIRMING:
                break
        remark = "" if kind == main else "this is the error of the updates"
        return RoundingVerdict(*found[kind], remark)

    def _agreeing(self, runs: Runs, **changes: object) -> Runs | None:
        """The same runs with these changes to their plans, if the sides then agree."""
        other = runs.again(self._run, **changes)
        has_steps = other.head.steps and other.alignment.gaps
        return other if has_steps and not other.parting(self._tolerance) else None

    def _with_same_draws(self, runs: Runs) -> Runs:
        """Tries other generators where a side drew more numbers, and so may have other batches."""
        step = parting.step if (parting := runs.parting(self._tolerance)) else 0
        steps = zip(runs.base.steps[:step], runs.head.steps, strict=False)
        if all(old.draws == new.draws for old, new in steps):
            return runs
        tried = (self._agreeing(runs, apart=way) for way in ("weights and evaluation", "nothing"))
        return next(filter(None, tried), runs)

    def _from_same_weights(self, first: Runs) -> Runs:
        may_be_folded = matching.lacks_a_norm(first.base, first.head)
        if may_be_folded and (folded := self._agreeing(first, perturbs=False)):
            return folded
        plan = first.base_plan._replace(steps=1)
        drawn = matching.drawn(first.base, self._run(plan._replace(salt=1), None)[BASE])
        movable = [*drawn, *matching.constant(first.base)]
        saving = first.base_plan._replace(weights_file=self._weights_file, saves=movable)
        base = self._run(saving._replace(steps=1), None)[BASE]
        best, least = None, (True, math.inf)
        ways = matching.ways_to_match(base, first.head, movable)
        for _, origins in zip(range(_MOST_WAYS_TO_MATCH), ways, strict=False):
            loading = saving._replace(saves=(), loads=True, origins=origins)
            head = self._run(None, loading._replace(steps=1))[HEAD]
            tried = Runs(saving, loading, base, head, drawn)
            if head.steps and (gaps := tried.alignment.gaps):
                gap = min(gaps[0].gradients, gaps[0].learned or math.inf)
                is_partial = bool(tried.alignment.unmatched_parameters)
                if best is None or (is_partial, _CLEARLY_NEARER * gap) < least:
                    best, least = tried, (is_partial, gap)
                if gap <= self._tolerance:
                    break
        if best is None:
            return first
        if (parting := best.parting(self._tolerance)) and parting.distance is None:
            return best
        whole = best.again(self._run)
        if not (whole.head.steps and whole.alignment.gaps):
            raise RerunFailed("it failed when both sides were given the same weights")
        return whole

    def _beyond_rounding(self, runs: Runs, parting: Parting) -> tuple[Parting | None, float, int]:
        """What is left once base has been run against itself, its spread, and the steps that
        could be told apart.
        """
        gaps = runs.alignment.gaps
        if runs.base_plan.arithmetic == "own":
            nudge = max(runs.base.coarsest / 2, _LEAST_OWN_NUDGE)
            return self._beyond_spread(runs, nudge)
        # A constant that was rounded to float32 sets the sides apart by as much from the start.
        offset = gaps[0].gradients if gaps[0].gradients < runs.base.finest else 0.0
        nudge = max(offset, _LEAST_NUDGE)
        nudged = self._base_again(runs, parting.step, nudge)
        if nudged[0].gradients > runs.base.finest * _BEYOND_A_NUDGE:
            return self._beyond_spread(runs, 0.0)
        if gaps[parting.step - 1].learned <= _BEYOND_A_NUDGE * max(g.learned for g in nudged):
            nudged = self._base_again(runs, len(gaps), nudge)
        tolerance, told_apart = parting.tolerance, 0
        for step, (gap, own) in enumerate(zip(gaps, nudged, strict=False), 1):
            tolerance = max(tolerance, _BEYOND_A_NUDGE * own.learned)
            if gap.learned > tolerance:
                found = Parting(step, min(gap.learned, _LARGEST_DISTANCE), (), parting.tolerance)
                return found, 0.0, step
            if tolerance < _LARGEST_TELLING_TOLERANCE:
                told_apart = step
        if told_apart < min(FEWEST_STEPS, len(gaps)):  # as where an update is a gradient's sign
            return self._beyond_spread(runs, nudge)
        return None, 0.0, told_apart

    def _beyond_spread(self, runs: Runs, nudge: float) -> tuple[Parting | None, float, int]:
        """The same from medians of a few steps, for a base that varies or has no float64."""
        gaps = runs.alignment.gaps
        steps = min(len(gaps), _MOST_STEPS_FOR_A_SPREAD)
        others = [self._base_again(runs, steps, nudge * (1 + n / 100)) for n in range(2)]
        steps = min(steps, *map(len, others))
        width = min(FEWEST_STEPS if nudge else _STEPS_FOR_A_SPREAD, steps)
        spreads = dict.fromkeys(("gradients", "learned"), self._tolerance)
        least = 0.0
        for start in range(0, steps - width + 1, width):
            for part in spreads:
                own, *spread = (
                    statistics.median(getattr(gap, part) for gap in each[start : start + width])
                    for each in (gaps, *others)
                )
                spreads[part] = max(spreads[part], *spread)
                tolerance = spreads[part] * (_LATER_BEYOND_A_SPREAD if start else _BEYOND_A_SPREAD)
                if own > tolerance:
                    beyond = (n for n in range(start, steps) if getattr(gaps[n], part) > tolerance)
                    step = next(beyond) + 1
                    found = Parting(step, min(own, _LARGEST_DISTANCE), (), tolerance)
                    return found, spreads[part], step
            least = least or min(spreads.values())
        return None, least, steps

    def _base_again(self, runs: Runs, steps: int, jitter: float) -> list[Gaps]:
        plan = runs.base_plan._replace(steps=steps, seconds=1e9, jitter=jitter)
        if plan.saves:  # or else a seed of its own would give it other weights
            own = [weight for weight in runs.base.weights if weight.name in plan.saves]
            plan = plan._replace(saves=(), loads=True, origins=matching.by_name(own, own))
        again = self._run(plan, None)[BASE]
        if not again.steps or (again.error and len(again.steps) < steps):
            raise RerunFailed(again.error)
        return align(runs.base, again).gaps


def _has_other_architecture(runs: Runs, tensors: Sequence[str]) -> bool:
    """Whether those tensors have other names or shapes, and not only other first values."""
    old, new = ({w.name: list(w.shape) for w in trace.weights} for trace in (runs.base, runs.head))
    are_unmatched = tensors == runs.alignment.unmatched_parameters
    return are_unmatched and any(old.get(name) != new.get(name) for name in tensors)


def _remark(runs: Runs, parting: Parting | None, steps: int, is_exact: bool) -> str:
    what, call = ("outputs", "call") if runs.base.steps[0].outputs else ("updates", "step")
    if parting is None:
        return f"{'the same' if is_exact else 'similar'} {what} over {count(steps, call)}"
    names = some_of(list(parting.tensors), 3)
    if parting.distance is None and _has_other_architecture(runs, parting.tensors):
        return f"the architecture changed, so these weights cannot be matched: {names}"
    if parting.distance is None:
        return f"the initialisation of {names} changed"
    said = f"the {what} part at {call} {parting.step}"
    origins = (runs.head_plan.origins or {}).items()
    is_far = runs.alignment.gaps[0].gradients > _AS_IF_SCRAMBLED
    if is_far and any(name != origin.spans[0][0] for name, origin in origins):
        said += "; some weights were matched by their order, so another layout would look like this"
    return said


def _apart(old: Sequence[float], new: Sequence[float]) -> tuple[float, float]:
    """One error of each side: the two that are nearest to each other."""
    if min(new) > max(old):
        return max(old), min(new)
    return (min(old), max(new)) if max(new) < min(old) else (statistics.median(old),) * 2


def _growth(old: float, new: float) -> float:
    floor = 2e-6  # float32's own errors move freely
    return max(new, floor) / max(old, floor)
