"""How far apart two traces are. These are pure functions."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from stepwatch.numerics.records import Trace, TracedStep, Weight

_SAME_START = 1e-6
_SMALLEST_SHARE = 1e-6  # of the largest update or output: anything less may be rounding alone

Vector = list[float]


class Twins(NamedTuple):
    """The places of tensors that began with the same values: one of each side, or the rest."""

    base: Sequence[int]
    head: Sequence[int]


class Alignment(NamedTuple):
    twins: Sequence[Twins]
    only_base: Sequence[int]
    only_head: Sequence[int]


class Gaps(NamedTuple):
    """The relative distances in one step. Where there is no optimizer, all are the outputs'."""

    learned: float  # the updates, or the buffers
    gradients: float
    updates: float


def align(base: Trace, head: Trace) -> Alignment:
    """By values and not by names. What was fused or split makes one group."""
    waiting = dict(enumerate(base.weights))
    by_name = {weight.name: place for place, weight in waiting.items()}
    found: dict[int, int] = {}
    for is_by_name in (True, False):
        for place, weight in enumerate(head.weights):
            named = [by_name[weight.name]] if by_name.get(weight.name) in waiting else []
            others = () if place in found else named if is_by_name else waiting
            twin = next((at for at in others if _began_alike([waiting[at]], [weight])), None)
            if twin is not None:
                found[place] = twin
                del waiting[twin]
    twins = [Twins([twin], [place]) for place, twin in found.items()]
    rest = Twins(list(waiting), [at for at in range(len(head.weights)) if at not in found])
    trained = Twins(_trained(base, rest.base), _trained(head, rest.head))
    for group in (rest, trained):
        if group.base and _began_alike(*weights_in(group, base, head)):
            only_base, only_head = (sorted({*a} - {*b}) for a, b in zip(rest, group, strict=True))
            return Alignment([*twins, group], only_base, only_head)
    return Alignment(twins, *rest)


def weights_in(twins: Twins, base: Trace, head: Trace) -> tuple[list[Weight], list[Weight]]:
    return [base.weights[at] for at in twins.base], [head.weights[at] for at in twins.head]


def gaps_by_step(base: Trace, head: Trace) -> list[Gaps]:
    """Over the steps that both took, until neither side's numbers are finite."""
    alignment = align(base, head)
    if _trained(base, alignment.only_base) or _trained(head, alignment.only_head):
        return [Gaps(math.inf, math.inf, math.inf)]
    groups = {}
    for is_parameter in (True, False):
        own = [t for t in alignment.twins if base.weights[t.base[0]].is_parameter == is_parameter]
        groups[is_parameter] = [twins.base for twins in own], [twins.head for twins in own]
    gaps, largest = [], [0.0, 0.0]
    for at, (old, new) in enumerate(zip(base.steps, head.steps, strict=False)):
        if not (_is_finite(old) or _is_finite(new)):
            break
        if old.outputs or new.outputs:
            gaps.append(Gaps(*[_outputs_apart(old.outputs, new.outputs)] * 3))
            continue
        changes = []
        for kind, (olds, news) in enumerate(groups.values()):
            first, second = _update(base, at, olds), _update(head, at, news)
            largest[kind] = max(largest[kind], math.hypot(*first))
            changes.append(apart(first, second, _SMALLEST_SHARE * largest[kind]))
        olds, news = groups[True]
        gradients = apart(gathered(old.gradients, olds), gathered(new.gradients, news))
        gaps.append(Gaps(max(changes), gradients, changes[0]))
    if not largest[0]:  # nothing was learned, as at a rate of 0
        return [each._replace(learned=max(each)) for each in gaps]
    return gaps


def apart(first: Sequence[float], second: Sequence[float], floor: float = 0.0) -> float:
    """Relative to the smaller of the two, and infinite where one is not finite."""
    if len(first) != len(second) or not math.isfinite(distance := math.dist(first, second)):
        return math.inf
    size = max(min(math.hypot(*first), math.hypot(*second)), floor)
    return distance / size if size else math.inf if distance else 0.0


def gathered(sketches: Sequence[Sequence[float]], groups: Iterable[Sequence[int]]) -> Vector:
    """One sketch for each group, end to end."""
    vector = []
    for group in groups:
        own = [sketches[at] for at in group if at < len(sketches) and sketches[at]]
        vector += [sum(each[part] for each in own) for part in (0, 1)]
    return vector


def rounding_errors(own: Trace, exact: Trace) -> dict[str, list[float]]:
    """For each step that has samples: of the gradients and the updates, or of the outputs."""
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


def _began_alike(old: Sequence[Weight], new: Sequence[Weight]) -> bool:
    if sum(each.moments[0] for each in old) != sum(each.moments[0] for each in new):
        return False
    first, second = (gathered([w.start for w in own], [range(len(own))]) for own in (old, new))
    size = math.hypot(*(each.start[2] for each in old))
    return math.dist(first, second) <= _SAME_START * size


def _trained(trace: Trace, places: Sequence[int]) -> list[int]:
    def has_gradient(at: int) -> bool:
        return any(at < len(step.gradients) and any(step.gradients[at]) for step in trace.steps)

    return list(filter(has_gradient, places))


def _update(trace: Trace, step: int, groups: Sequence[Sequence[int]]) -> Vector:
    now = gathered(trace.steps[step].moved, groups)
    before = gathered(trace.steps[step - 1].moved if step else (), groups)
    return [new - old for new, old in zip(now, before, strict=True)]


def _outputs_apart(old: Sequence[Sequence[float]], new: Sequence[Sequence[float]]) -> float:
    if len(old) != len(new):
        return math.inf
    floor = _SMALLEST_SHARE * max(sketch[0] for sketch in old)
    return max(apart(first, second, floor) for first, second in zip(old, new, strict=True))


def _is_finite(step: TracedStep) -> bool:
    return math.isfinite(sum(map(sum, (*step.moved, *step.outputs))))
