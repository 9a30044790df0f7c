"""In which part of a step, and in which module, two sides' numbers first differ."""

from collections.abc import Sequence
from typing import NamedTuple

from stepwatch.numerics.distances import Alignment, Gaps, Sketches, sketches_apart
from stepwatch.numerics.layers import are_alike, first_layer_apart
from stepwatch.numerics.records import LayerCall, Phase, StepDetail, Weight

_SHARPER = 1e-3  # a sum of squares moves less than its elements do


class Divergence(NamedTuple):
    phase: Phase
    module: str = ""
    layer: LayerCall | None = None


def first_step_apart(gaps: Sequence[Gaps], parted_at: int, tolerance: float) -> int:
    """The step from which the gradients differ. At a rate of 0, that is before any update does."""
    step = parted_at
    while step > 1 and gaps[step - 2].gradients > tolerance < gaps[step - 1].gradients:
        step -= 1
    return step


def divergence(alignment: Alignment, tolerance: float) -> Divergence:
    """Where the last steps differ, both of which were traced in detail."""
    base, head, gaps = alignment.base, alignment.head, alignment.gaps[-1]
    old, new = base.steps[-1].detail, head.steps[-1].detail
    assert old and new
    fine = max(tolerance * _SHARPER, base.finest * _SHARPER)
    if gaps.gradients <= tolerance:
        is_update = gaps.updates > tolerance
        moved = _differing(alignment, base.steps[-1].moved, head.steps[-1].moved, tolerance)
        own = [weight for weight in moved if weight.is_parameter == is_update]
        if is_update and 2 * len(own) > len(head.weights):
            return Divergence("update")  # everywhere, and so in no one module
        return Divergence("update" if is_update else "forward", _module(own))
    if not _have_same_data(old, new, fine):
        return Divergence("data")
    if layer := first_layer_apart(old.layers, new.layers, fine):
        return Divergence("forward", layer.path, layer)
    if base.steps[-1].outputs or not are_alike([old.loss or 0], [new.loss or 0], fine):
        return Divergence("forward")
    is_raw = any(old.raw_gradients) and any(new.raw_gradients)
    sketches = (old.raw_gradients, new.raw_gradients)
    gradients = sketches if is_raw else (base.steps[-1].gradients, head.steps[-1].gradients)
    if not (differing := _differing(alignment, *gradients, tolerance)):
        return Divergence("update")  # as by clipping
    return Divergence("backward", _module(differing[::-1]))


def _have_same_data(old: StepDetail, new: StepDetail, tolerance: float) -> bool:
    first = ([call.inputs for call in own.layers if call.parent is None][:1] for own in (old, new))
    inputs = [own[0] for own in first if own]
    targets = [[own.targets] for own in (old, new) if own.targets is not None]
    return all(are_alike(own[0], own[1], tolerance) for own in (inputs, targets) if len(own) == 2)


def _differing(
    alignment: Alignment, old: Sketches, new: Sketches, tolerance: float
) -> list[Weight]:
    """Head's tensors whose sketches differ, in the order of their first use."""
    floor = tolerance * max((abs(number) for sketch in old for number in sketch), default=0)
    differing = [
        alignment.head.weights[match.head[0]]
        for match in alignment.matches
        if sketches_apart(old, new, [match], 1e3 * floor) > tolerance
    ]
    return sorted(differing, key=lambda weight: weight.first_use)


def _module(weights: Sequence[Weight]) -> str:
    return weights[0].name.rpartition(".")[0] if weights else ""
