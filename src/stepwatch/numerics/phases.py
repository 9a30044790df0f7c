"""In which part of a step, and in which module, two sides' numbers first differ."""

from collections.abc import Sequence
from typing import NamedTuple

from stepwatch.numerics.distances import align, apart, gaps_by_step, gathered, weights_in
from stepwatch.numerics.layers import are_alike, first_layer_apart
from stepwatch.numerics.records import LayerCall, Phase, StepDetail, Trace, Weight

_SHARPER = 1e-3  # a sum of squares moves less than its elements do


class Divergence(NamedTuple):
    phase: Phase
    module: str = ""
    layer: LayerCall | None = None


def first_step_apart(base: Trace, head: Trace, parted_at: int, tolerance: float) -> int:
    """At a rate of 0, gradients differ before any update does."""
    gaps = gaps_by_step(base, head)[:parted_at]
    step = parted_at
    while step > 1 and gaps[step - 2].gradients > tolerance < gaps[step - 1].gradients:
        step -= 1
    return step


def divergence(base: Trace, head: Trace, tolerance: float) -> Divergence:
    """The last step of each has its detail."""
    old, new, gaps = base.steps[-1].detail, head.steps[-1].detail, gaps_by_step(base, head)[-1]
    assert old and new
    fine = max(tolerance * _SHARPER, base.finest * _SHARPER)
    if gaps.gradients <= tolerance:
        is_update = gaps.updates > tolerance
        moved = _differing(base, head, base.steps[-1].moved, head.steps[-1].moved, tolerance)
        own = [weight for weight in moved if weight.is_parameter == is_update]
        is_everywhere = 2 * len(own) > len(head.weights) and is_update
        return Divergence(
            "update" if is_update else "forward", "" if is_everywhere else _module(own)
        )
    if not _have_same_data(old, new, fine):
        return Divergence("data")
    if layer := first_layer_apart(old.layers, new.layers, fine):
        return Divergence("forward", layer.path, layer)
    if base.steps[-1].outputs or not are_alike([old.loss or 0], [new.loss or 0], fine):
        return Divergence("forward")
    is_raw = any(old.raw_gradients) and any(new.raw_gradients)
    sketches = (old.raw_gradients, new.raw_gradients)
    gradients = sketches if is_raw else (base.steps[-1].gradients, head.steps[-1].gradients)
    if not (differing := _differing(base, head, *gradients, tolerance)):
        return Divergence("update")  # as by clipping
    return Divergence("backward", _module(differing[::-1]))


def _have_same_data(old: StepDetail, new: StepDetail, tolerance: float) -> bool:
    first = ([call.inputs for call in own.layers if call.parent is None][:1] for own in (old, new))
    inputs = [own[0] for own in first if own]
    targets = [[own.targets] for own in (old, new) if own.targets is not None]
    return all(are_alike(own[0], own[1], tolerance) for own in (inputs, targets) if len(own) == 2)


def _differing(
    base: Trace,
    head: Trace,
    old: Sequence[Sequence[float]],
    new: Sequence[Sequence[float]],
    tolerance: float,
) -> list[Weight]:
    """Head's tensors whose sketches differ, in the order of their first use."""
    floor = tolerance * max((abs(number) for sketch in old for number in sketch), default=0)
    differing = [
        weights_in(twins, base, head)[1][0]
        for twins in align(base, head).twins
        if apart(gathered(old, [twins.base]), gathered(new, [twins.head]), 1e3 * floor) > tolerance
    ]
    return sorted(differing, key=lambda weight: weight.first_use)


def _module(weights: Sequence[Weight]) -> str:
    return weights[0].name.rpartition(".")[0] if weights else ""
