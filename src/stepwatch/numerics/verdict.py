"""Whether two sides compute the same: which runs that takes, and what they show."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from stepwatch.numerics import distances, matching
from stepwatch.numerics.distances import Gaps, gaps_by_step
from stepwatch.numerics.records import FEWEST_STEPS, Apart, Trace, TracePlan
from stepwatch.text import count, some_of

BASE, HEAD = 0, 1
# Runs each side that has a plan, in that order unless they may run at once.
RunSides = Callable[[TracePlan | None, TracePlan | None], Sequence[Trace]]

_MOST_WAYS_TO_MATCH, _CLEARLY_NEARER = 16, 3
_AS_IF_SCRAMBLED = 1e-2  # a distance of the gradients
_LARGEST_DISTANCE = 10.0
# Training amplifies rounding. A difference counts once it is so many times what a nudge becomes.
_LEAST_NUDGE, _BEYOND_A_NUDGE = 3e-13, 30
_BEYOND_A_SPREAD, _LATER_BEYOND_A_SPREAD, _LEAST_OWN_NUDGE = 3, 10, 2e-6
_STEPS_FOR_A_SPREAD, _MOST_STEPS_FOR_A_SPREAD = 8, 32
_STEPS_FOR_ROUNDING, _WORTH_CONFIRMING = 4, 3


class RerunFailed(Exception):
    """A run that was to confirm a difference did not get as far as the first had."""


class Runs(NamedTuple):
    """One run of each side."""

    base_plan: TracePlan
    head_plan: TracePlan
    base: Trace
    head: Trace
    drawn: Sequence[str] | None = None  # base's random tensors, if head was given base's weights

    def with_plans(self, **changes: object) -> tuple[TracePlan, TracePlan]:
        return self.base_plan._replace(**changes), self.head_plan._replace(**changes)  # type: ignore[arg-type]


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
        """`first` has each side's own weights. Agreement under any alignment is proof enough."""
        runs = first
        if self.parting(runs) and not matching.have_same_weights(runs.base, runs.head):
            runs = self._from_same_weights(runs)
        ways: tuple[Apart, ...] = ("weights and evaluation", "nothing")
        for apart in ways if self._draws_differ(runs) else ():
            if (other := self._again(runs, apart=apart)) and not self.parting(other):
                runs = other
                break
        parting, spread = self.parting(runs), 0.0
        steps = len(gaps_by_step(runs.base, runs.head))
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

    def parting(self, runs: Runs, tolerance: float = 0.0) -> Parting | None:
        base, head = runs.base, runs.head
        if runs.drawn is not None and (other := matching.drawn_otherwise(base, head, runs.drawn)):
            return Parting(0, None, other)
        tolerance = max(tolerance, self._tolerance, base.finest)
        gaps = enumerate(gaps_by_step(base, head), 1)
        step, distance = next(((n, g.learned) for n, g in gaps if g.learned > tolerance), (0, 0))
        if not step:
            return None
        if step == 1 and (unmatched := _unmatched(runs)):
            return Parting(0, None, unmatched)
        return Parting(step, min(distance, _LARGEST_DISTANCE), tolerance=tolerance)

    def rounding(self, own: Sequence[Trace], first: Runs, is_same: bool) -> RoundingVerdict | None:
        """One step gives a first look. A ReLU that rounds across zero can spoil any one step, so
        a change has to hold for the best step of one side against the worst of the other.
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
        return RoundingVerdict(*found[kind], "this is the error of the updates" * (kind != main))

    def _again(self, runs: Runs, **changes: object) -> Runs | None:
        plans = runs.with_plans(**changes)
        base, head = self._run(*plans)
        return (
            Runs(*plans, base, head, runs.drawn)
            if gaps_by_step(base, head) and head.steps
            else None
        )

    def _from_same_weights(self, first: Runs) -> Runs:
        if matching.lacks_a_norm(first.base, first.head):
            folded = self._again(first, perturbs=False)
            if folded and not self.parting(folded):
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
            if head.steps and (gaps := gaps_by_step(base, head)):
                gap = min(gaps[0].gradients, gaps[0].learned or math.inf)
                if best is None or (bool(_unmatched(tried)), _CLEARLY_NEARER * gap) < least:
                    best, least = tried, (bool(_unmatched(tried)), gap)
                if gap <= self._tolerance:
                    break
        if best is None:
            return first
        is_settled = (parting := self.parting(best)) and parting.distance is None
        if (whole := best if is_settled else self._again(best)) is None:
            raise RerunFailed("it failed when both sides were given the same weights")
        return whole

    def _draws_differ(self, runs: Runs) -> bool:
        """Whether one side has drawn more random numbers, and so may have got other batches."""
        if not (parting := self.parting(runs)) or not parting.step:
            return False
        steps = zip(runs.base.steps[: parting.step], runs.head.steps, strict=False)
        return any(old.draws != new.draws for old, new in steps)

    def _beyond_rounding(self, runs: Runs, parting: Parting) -> tuple[Parting | None, float, int]:
        """What is left once base has been run against itself, its spread, and the steps that
        could be told apart.
        """
        gaps = gaps_by_step(runs.base, runs.head)
        if runs.base_plan.arithmetic == "own":
            nudge = max(runs.base.coarsest / 2, _LEAST_OWN_NUDGE)
            return self._beyond_spread(runs, gaps, nudge)
        # A constant that was rounded to float32 sets the sides apart by as much from the start.
        offset = gaps[0].gradients if gaps[0].gradients < runs.base.finest else 0.0
        nudged = self._base_again(runs, parting.step, max(offset, _LEAST_NUDGE))
        if nudged[0].gradients > runs.base.finest * _BEYOND_A_NUDGE:
            return self._beyond_spread(runs, gaps, 0.0)
        if gaps[parting.step - 1].learned <= _BEYOND_A_NUDGE * max(g.learned for g in nudged):
            nudged = self._base_again(runs, len(gaps), max(offset, _LEAST_NUDGE))
        tolerance, told_apart = parting.tolerance, 0
        for step, (gap, own) in enumerate(zip(gaps, nudged, strict=False), 1):
            tolerance = max(tolerance, _BEYOND_A_NUDGE * own.learned)
            if gap.learned > tolerance:
                found = Parting(step, min(gap.learned, _LARGEST_DISTANCE), (), parting.tolerance)
                return found, 0.0, step
            told_apart += tolerance < 1e-2
        if told_apart < min(FEWEST_STEPS, len(gaps)):  # as where an update is a gradient's sign
            return self._beyond_spread(runs, gaps, max(offset, _LEAST_NUDGE))
        return None, 0.0, told_apart

    def _beyond_spread(
        self, runs: Runs, gaps: Sequence[Gaps], nudge: float
    ) -> tuple[Parting | None, float, int]:
        """For a base that wanders, or that has no float64: a few steps are taken at a time."""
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
                    step = next(
                        n for n in range(start, steps) if getattr(gaps[n], part) > tolerance
                    )
                    found = Parting(step + 1, min(own, _LARGEST_DISTANCE), (), tolerance)
                    return found, spreads[part], step + 1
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
        return gaps_by_step(runs.base, again)


def _unmatched(runs: Runs) -> list[str]:
    """The parameters that have no twin on the other side."""
    alignment = distances.align(runs.base, runs.head)
    sides = distances.weights_in(distances.Twins(*alignment[1:]), runs.base, runs.head)
    return list(dict.fromkeys(w.name for own in reversed(sides) for w in own if w.is_parameter))


def _has_other_architecture(runs: Runs, tensors: Sequence[str]) -> bool:
    """Or else those tensors only begin with other values."""
    old, new = ({w.name: list(w.shape) for w in trace.weights} for trace in (runs.base, runs.head))
    return tensors == _unmatched(runs) and any(old.get(name) != new.get(name) for name in tensors)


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
    is_far = gaps_by_step(runs.base, runs.head)[0].gradients > _AS_IF_SCRAMBLED
    if is_far and any(name != origin.spans[0][0] for name, origin in origins):
        said += "; some weights were matched by their order, so another layout would look like this"
    return said


def _apart(old: Sequence[float], new: Sequence[float]) -> tuple[float, float]:
    """The two that are nearest to each other."""
    if min(new) > max(old):
        return max(old), min(new)
    return (min(old), max(new)) if max(new) < min(old) else (statistics.median(old),) * 2


def _growth(old: float, new: float) -> float:
    floor = 2e-6  # float32's own errors move freely
    return max(new, floor) / max(old, floor)
