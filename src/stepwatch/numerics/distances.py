"""How far apart two traces are. These are pure functions."""

import functools
import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from stepwatch.numerics.records import Trace, TracedStep, Weight

_SAME_START = 1e-6
_SMALLEST_SHARE = 1e-6  # of the largest update or output: anything less may be rounding alone
_LEAST_MOVE = 1e-8  # of the tensors' size, since averaging a constant with itself rounds it

Vector = list[float]
Sketches = Sequence[Sequence[float]]


class Match(NamedTuple):
    """The places of tensors that began with the same values: one of each side, or the rest."""

    base: Sequence[int]
    head: Sequence[int]


class Gaps(NamedTuple):
    """The relative distances in one step. Where there is no optimizer, all are the outputs'."""

    learned: float  # the updates, or the buffers
    gradients: float
    updates: float


@dataclass(frozen=True)
class Alignment:
    """Two traces, and which tensors of the one are which of the other."""

    base: Trace
    head: Trace
    matches: Sequence[Match]
    unmatched: Match

    def weights(self, match: Match) -> tuple[list[Weight], list[Weight]]:
        return _weights(self.base, match.base), _weights(self.head, match.head)

    @property
    def unmatched_parameters(self) -> list[str]:
        old, new = self.weights(self.unmatched)
        return list(dict.fromkeys(each.name for each in (*new, *old) if each.is_parameter))

    @functools.cached_property
    def gaps(self) -> list[Gaps]:
        """The distances in each step that both took, until neither side's numbers are finite."""
        base, head = self.base, self.head
        if _trained(base, self.unmatched.base) or _trained(head, self.unmatched.head):
            return [Gaps(math.inf, math.inf, math.inf)]
        parameters = [each for each in self.matches if base.weights[each.base[0]].is_parameter]
        buffers = [each for each in self.matches if not base.weights[each.base[0]].is_parameter]
        sizes = [self._moving_size(matches) for matches in (parameters, buffers)]
        gaps, largest = [], [0.0, 0.0]
        for at, (old, new) in enumerate(zip(base.steps, head.steps, strict=False)):
            if not (_is_finite(old) or _is_finite(new)):
                break
            if old.outputs or new.outputs:
                gaps.append(Gaps(*[_outputs_apart(old.outputs, new.outputs)] * 3))
                continue
            changes = []
            for kind, matches in enumerate((parameters, buffers)):
                first = _update(base, at, [each.base for each in matches])
                second = _update(head, at, [each.head for each in matches])
                largest[kind] = max(largest[kind], math.hypot(*first))
                floor = max(_SMALLEST_SHARE * largest[kind], _LEAST_MOVE * sizes[kind])
                changes.append(apart(first, second, floor))
            gradients = sketches_apart(old.gradients, new.gradients, parameters)
            gaps.append(Gaps(max(changes), gradients, changes[0]))
        if not largest[0]:  # nothing was learned, as at a rate of 0
            return [each._replace(learned=max(each)) for each in gaps]
        return gaps

    def _moving_size(self, matches: Sequence[Match]) -> float:
        """The norm of the tensors that move on either side. A constant mask would drown them."""
        moving = (m for m in matches if _moves(self.base, m.base) or _moves(self.head, m.head))
        return math.hypot(*(self.base.weights[at].start[2] for each in moving for at in each.base))


def align(base: Trace, head: Trace) -> Alignment:
    """Matches tensors by their first values. What was fused or split makes one group."""
    waiting = dict(enumerate(base.weights))
    by_name = {weight.name: place for place, weight in waiting.items()}
    found: dict[int, int] = {}

    def match(place: int, candidates: Iterable[int | None]) -> None:
        for at in candidates:
            if at in waiting and _began_alike([waiting[at]], [head.weights[place]]):
                found[place] = at
                del waiting[at]
                return

    for place, weight in enumerate(head.weights):  # by name first, since some tensors are equal
        match(place, [by_name.get(weight.name)])
    for place in sorted({*range(len(head.weights))} - found.keys()):
        match(place, waiting)
    matches = [Match([at], [place]) for place, at in found.items()]
    rest = Match(list(waiting), [at for at in range(len(head.weights)) if at not in found])
    for group in (rest, Match(_trained(base, rest.base), _trained(head, rest.head))):
        if group.base and _began_alike(_weights(base, group.base), _weights(head, group.head)):
            left = (sorted({*a} - {*b}) for a, b in zip(rest, group, strict=True))
            return Alignment(base, head, [*matches, group], Match(*left))
    return Alignment(base, head, matches, rest)


def sketches_apart(
    old: Sketches, new: Sketches, matches: Sequence[Match], floor: float = 0.0
) -> float:
    first = _gathered(old, [each.base for each in matches])
    return apart(first, _gathered(new, [each.head for each in matches]), floor)


def apart(first: Sequence[float], second: Sequence[float], floor: float = 0.0) -> float:
    """The distance relative to the smaller of the two. Infinite where one is not finite."""
    if len(first) != len(second) or not math.isfinite(distance := math.dist(first, second)):
        return math.inf
    size = max(min(math.hypot(*first), math.hypot(*second)), floor)
    return distance / size if size else math.inf if distance else 0.0


def _gathered(sketches: Sketches, groups: Iterable[Sequence[int]]) -> Vector:
    """One sketch for each group, end to end."""
    vector = []
    for group in groups:
        own = [sketches[at] for at in group if at < len(sketches) and sketches[at]]
        vector += [sum(each[part] for each in own) for part in (0, 1)]
    return vector


def rounding_errors(own: Trace, exact: Trace) -> dict[str, list[float]]:
    """Each sampled step's error in the gradients and the updates, or in the outputs."""
    errors: dict[str, list[float]] = {}
    for rounded, wide in zip(own.steps, exact.steps, strict=False):
        for kind, truth in wide.samples.items():
            values = rounded.samples.get(kind, ())
            if len(values) != len(truth) or not any(truth):
                continue
            error = math.dist(values, truth) / math.hypot(*truth)
            if kind == "updates":  # Adam makes a whole step of a gradient that is only rounding
                pairs = zip(values, truth, strict=True)
                error = statistics.median(abs(a / b - 1) for a, b in pairs if b)
            errors.setdefault(kind, []).append(error if math.isfinite(error) else 1.0)
    return errors


def main_kind(errors: Iterable[str]) -> str | None:
    return next((kind for kind in ("outputs", "gradients", "updates") if kind in errors), None)


def fingerprint(trace: Trace) -> float:
    """A positive number that moves by about the share by which the run does. 0 for no numbers."""
    sizes = [
        math.hypot(*(number for sketch in sketches for number in sketch))
        for step in trace.steps
        for sketches in (step.gradients, step.moved)
    ]
    logs = [math.log(size) for size in sizes if size]
    # A norm alone would miss outputs that are permuted or negated.
    outputs = (sketch for step in trace.steps for sketch in step.outputs if sketch[0])
    logs += [math.log(norm) + sum(projections) / norm for norm, *projections in outputs]
    return math.exp(statistics.fmean(logs)) if logs else 0.0


def _weights(trace: Trace, places: Sequence[int]) -> list[Weight]:
    return [trace.weights[at] for at in places]


def _began_alike(old: Sequence[Weight], new: Sequence[Weight]) -> bool:
    if sum(each.moments[0] for each in old) != sum(each.moments[0] for each in new):
        return False
    first, second = (_gathered([w.start for w in own], [range(len(own))]) for own in (old, new))
    size = math.hypot(*(each.start[2] for each in old))
    return math.dist(first, second) <= _SAME_START * size


def _trained(trace: Trace, places: Sequence[int]) -> list[int]:
    def has_gradient(at: int) -> bool:
        return any(at < len(step.gradients) and any(step.gradients[at]) for step in trace.steps)

    return list(filter(has_gradient, places))


def _moves(trace: Trace, places: Sequence[int]) -> bool:
    return any(any(_gathered(step.moved, [places])) for step in trace.steps)


def _update(trace: Trace, step: int, groups: Sequence[Sequence[int]]) -> Vector:
    now = _gathered(trace.steps[step].moved, groups)
    before = _gathered(trace.steps[step - 1].moved if step else (), groups)
    return [new - old for new, old in zip(now, before, strict=True)]


def _outputs_apart(old: Sketches, new: Sketches) -> float:
    if len(old) != len(new):
        return math.inf
    floor = _SMALLEST_SHARE * max(sketch[0] for sketch in old)
    return max(apart(first, second, floor) for first, second in zip(old, new, strict=True))


def _is_finite(step: TracedStep) -> bool:
    return math.isfinite(sum(map(sum, (*step.moved, *step.outputs))))
