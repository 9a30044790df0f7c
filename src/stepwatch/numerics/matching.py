"""Which of base's weights are which of head's, and whether both were drawn in the same way."""

import itertools
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from stepwatch.numerics.distances import Alignment
from stepwatch.numerics.records import Span, Trace, Weight, WeightOrigin

Origins = dict[str, WeightOrigin]

_MOST_PIECES = 3  # of a fused tensor, for every order of them to be tried
_SURE_DEVIATIONS = 6.5
_FEWEST_FOR_STATISTICS = 24
_ROUNDING = 1e-6


def have_same_weights(alignment: Alignment) -> bool:
    pairs = map(alignment.weights, alignment.matches)
    names_agree = all(len(a) == 1 == len(b) and a[0].name == b[0].name for a, b in pairs)
    return names_agree and not any(alignment.unmatched)


def drawn(trace: Trace, redrawn: Trace) -> list[str]:
    """The tensors that depend on the seed. Those that are computed or loaded stay each side's."""
    others = {weight.name: weight for weight in redrawn.weights}
    return [w.name for w in trace.weights if w.moments != others.get(w.name, w).moments]


def constant(trace: Trace) -> list[str]:
    """The tensors that were constant, until they were given noise."""
    constants = (weight for weight in trace.weights if weight.is_constant)
    return [w.name for w in constants if not math.isclose(w.start[2] ** 2, w.moments[2])]


def lacks_a_norm(one: Trace, other: Trace) -> bool:
    """Whether a normalisation may have been folded into its neighbour."""
    counts = (sum("norm" in w.owner.lower() for w in trace.weights) for trace in (one, other))
    return len(set(counts)) > 1


def by_name(base: Sequence[Weight], head: Sequence[Weight]) -> Origins:
    old = {weight.name: weight for weight in base}
    pairs = [(old[weight.name], weight) for weight in head if weight.name in old]
    # Such as transformers' Conv1D and Linear, of which a square one would not show it.
    transposing = {
        (a.owner, b.owner)
        for a, b in pairs
        if list(a.shape) == list(b.shape)[::-1] != list(b.shape)
    }
    origins = {}
    for a, b in pairs:
        is_transposed = len(a.shape) == 2 and (a.owner, b.owner) in transposing
        if _squeezed(a)[:: -1 if is_transposed else 1] == _squeezed(b):
            origins[b.name] = WeightOrigin([(a.name, 0, _count(a))], is_transposed)
    return origins


def ways_to_match(base: Trace, head: Trace, movable: Collection[str]) -> Iterator[Origins | None]:
    """Ways to load base's weights into head, the likeliest first. None is `load_state_dict`."""
    old = [weight for weight in base.weights if weight.name in movable]
    fixed = {weight.name for weight in base.weights} - set(movable)
    new = [weight for weight in head.weights if weight.name not in fixed]
    named = by_name(old, new)
    if len(named) == len(old) == len(new):
        yield named
        return
    tried: list[Origins] = []
    # A layer that was put into a Sequential gives the names of the later ones to others.
    for kept, is_by_use in itertools.product((named, {}), (True, False)):
        rest = [[w for w in own if w.name not in kept] for own in (old, new)]
        if is_by_use:
            rest = [sorted(own, key=lambda weight: weight.first_use) for own in rest]
        for origins in _by_order(*rest):
            if (origins := kept | origins) not in tried:
                tried.append(origins)
                yield origins
                if len(tried) == 1:
                    yield None


def drawn_otherwise(alignment: Alignment, random: Collection[str]) -> list[str]:
    """Head's tensors whose own values came from another distribution than base's did."""
    matched = list(map(alignment.weights, alignment.matches))
    return _copied_otherwise(matched, random) + [
        weight.name
        for old, new in matched
        if not _are_drawn_alike(old, new, any(each.name in random for each in old))
        for weight in new
    ]


def _copied_otherwise(
    matched: Sequence[tuple[Sequence[Weight], Sequence[Weight]]], random: Collection[str]
) -> list[str]:
    """Tensors that are copies of another on one side only, as a target network's should be."""
    pairs = [(old[0], new[0]) for old, new in matched if len(old) == len(new) == 1]
    pairs = [(old, new) for old, new in pairs if old.name in random and not new.is_constant]
    values = [[(*each.moments, *each.first_values) for each in pair] for pair in pairs]
    in_base, in_head = (Counter(both[side] for both in values) for side in (0, 1))
    return [
        weight.name
        for (_, weight), (old, new) in zip(pairs, values, strict=True)
        if in_base[old] != in_head[new]
    ]


def _by_order(base: Sequence[Weight], head: Sequence[Weight]) -> Iterator[Origins]:
    """Matches by order. Tensors of one width are laid end to end, so that three may be one."""
    streams: defaultdict[object, tuple[list[Weight], list[Weight]]] = defaultdict(lambda: ([], []))
    for side, own in enumerate((base, head)):
        for weight in own:
            shape = _squeezed(weight)
            width = shape[-1] if len(shape) > 1 else None
            streams[width, weight.is_parameter][side].append(weight)
    groups = [group for stream in streams.values() for group in _groups(*stream)]
    pieces = sorted({max(map(len, group)) for group in groups} & {*range(2, _MOST_PIECES + 1)})
    for orders in itertools.product(*(itertools.permutations(range(count)) for count in pieces)):
        origins: Origins = {}
        for group in groups:
            reordered = (
                [own[at] for at in orders[pieces.index(len(own))]] if len(own) in pieces else own
                for own in group
            )
            origins |= _cut(*reordered)
        yield origins


def _groups(
    base: Sequence[Weight], head: Sequence[Weight]
) -> Iterator[tuple[Sequence[Weight], Sequence[Weight]]]:
    """The shortest runs that have as many elements on both sides."""
    old_ends, new_ends = (list(itertools.accumulate(map(_count, own))) for own in (base, head))
    if old_ends[-1:] != new_ends[-1:]:
        return
    cuts = [
        (old_ends.index(end) + 1, new_ends.index(end) + 1) for end in old_ends if end in new_ends
    ]
    for (old_from, new_from), (old_to, new_to) in itertools.pairwise([(0, 0), *cuts]):
        yield base[old_from:old_to], head[new_from:new_to]


def _cut(base: Sequence[Weight], head: Sequence[Weight]) -> Origins:
    origins, begins = {}, 0
    for weight in head:
        spans: list[Span] = []
        offset, ends = 0, begins + _count(weight)
        for source in base:
            start, stop = max(begins - offset, 0), min(ends - offset, _count(source))
            spans += [(source.name, start, stop)] if start < stop else []
            offset += _count(source)
        origins[weight.name], begins = WeightOrigin(spans), ends
    return origins


def _are_drawn_alike(old: Sequence[Weight], new: Sequence[Weight], is_random: bool) -> bool:
    first, second = (
        [sum(w.moments[power] for w in own) for power in range(5)] for own in (old, new)
    )
    pairs = zip(first, second, strict=True)
    if all(math.isclose(a, b, rel_tol=_ROUNDING, abs_tol=1e-12) for a, b in pairs):
        return True
    if not is_random or (first[0] > 1 and all(weight.is_constant for weight in new)):
        return False
    if len(old) == len(new) == 1 and _are_scaled(old[0].first_values, new[0].first_values):
        return False  # the same draws, so no statistics are needed
    if (count := first[0]) < _FEWEST_FOR_STATISTICS:
        return True
    mean, variance, kurtosis = _shape(first)
    other_mean, other_variance, other_kurtosis = _shape(second)
    tails = max(kurtosis, other_kurtosis, 3.0)
    deviations = [
        (mean - other_mean) / math.sqrt((variance + other_variance) / count),
        math.log(variance / other_variance) / math.sqrt(2 * (tails - 1) / count),
        math.log(kurtosis / other_kurtosis) / (math.sqrt(2 * 24 / count) * tails / 6),
    ]
    return max(map(abs, deviations)) < _SURE_DEVIATIONS


def _are_scaled(first: Sequence[float], second: Sequence[float]) -> bool:
    if len(first) < 8 or first == second or min(len(set(first)), len(set(second))) < 8:
        return False
    return abs(statistics.correlation(first, second)) > 0.999999


def _shape(sums: Sequence[float]) -> tuple[float, float, float]:
    """The mean, the variance and the kurtosis."""
    _, mean, second, third, fourth = (each / sums[0] for each in sums)
    variance = max(second - mean**2, 1e-300)
    central = fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4
    is_resolved = variance > 1e-6 * second  # or else that sum is mostly rounding
    return mean, variance, max(central / variance**2, 1.0) if is_resolved else 3.0


def _squeezed(weight: Weight) -> list[int]:
    return [size for size in weight.shape if size != 1]


def _count(weight: Weight) -> int:
    return math.prod(weight.shape)
