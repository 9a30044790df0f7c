"""What each module takes and gives, and the first one at which two runs part."""

import inspect
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from stepwatch.backends import arrays
from stepwatch.backends.patches import Patches
from stepwatch.numerics.records import LayerCall

Signature = list[float]

_QUANTILES = 64


class LayerLog:
    def __init__(self, summarize: Callable[[Any], Signature]) -> None:
        """`summarize` gives as many numbers for any array. Those of several arrays are added."""
        self.paths: dict[int, str] = {}  # by the module's id
        self._summarize = summarize
        self._open: list[str] = []
        self._calls: dict[str, LayerCall] = {}

    def watch(self, patches: Patches, model: Any, prefix: str, is_on: Callable[[], bool]) -> None:
        """Logs the calls of a model's modules. It patches their classes, since MLX has no hooks."""

        def call(real: Any, module: Any, *arguments: Any, **options: Any) -> Any:
            if is_on():
                return self.call(real, module, arguments, options)
            return real(module, *arguments, **options)

        named = list(model.named_modules())
        self.paths |= {id(module): (prefix + path).rstrip(".") for path, module in named}
        for kind in {type(module) for _, module in named if callable(module)}:
            patches.wrap(kind, "__call__", call)

    def call(self, real: Any, module: Any, arguments: Any, options: Any) -> Any:
        if (path := self.paths.get(id(module))) is None:
            return real(module, *arguments, **options)
        given = _first_array((arguments, list(options.values())))
        inputs, sizes = self._signature(given), _sizes(given)
        self._open.append(path)
        try:
            output = real(module, *arguments, **options)
        finally:
            self._open.pop()
        parent = self._open[-1] if self._open else None
        if parent != path:  # or else it is a wrapper, or a parent class
            code = inspect.unwrap(getattr(type(module), "forward", type(module).__call__)).__code__
            place = (type(module).__name__, code.co_filename, code.co_firstlineno)
            call = self._calls.get(path) or LayerCall(path, parent, *place, [], [])
            self._calls[path] = call._replace(
                inputs=_sum(call.inputs, inputs),
                outputs=_sum(call.outputs, self._signature(output)),
                sizes=_sum(call.sizes, sizes),
            )
        return output

    def calls(self) -> list[LayerCall]:
        """The calls since this was last asked."""
        calls, self._calls = list(self._calls.values()), {}
        return calls

    def _signature(self, value: object) -> Signature:
        array = _first_array(value)
        return [] if array is None else self._summarize(array)


def _first_array(value: object) -> Any:
    """The only array that counts, since a rewrite may pass masks and caches in other ways."""
    found = filter(arrays.is_array, arrays.leaves(value))
    return next((array for array in found if math.prod(array.shape)), None)


def _sizes(array: Any) -> Signature:
    if array is None or not array.ndim:
        return []
    ranks = int(os.environ.get("WORLD_SIZE", 1))
    is_text = array.ndim == 2 and not arrays.is_floating(array)
    return [ranks * array.shape[0], ranks * math.prod(array.shape) if is_text else 0]


def quantiles(array: Any) -> Signature:
    """A signature that depends on no layout, and shows more than squares do in few bits."""
    values = sorted(arrays.without_mask(arrays.flat_floats(array))[0].tolist())
    if not math.isfinite(sum(values)):
        return [math.nan] * _QUANTILES
    return [values[len(values) * (2 * n + 1) // (2 * _QUANTILES)] for n in range(_QUANTILES)]


def first_layer_apart(
    base: Sequence[LayerCall], head: Sequence[LayerCall], tolerance: float
) -> LayerCall | None:
    """The first of head's that takes what base's does, and gives something else.

    A layer inside one that gives the same was only rewritten.
    """
    by_path = {call.path: call for call in head}
    in_base = {call.path: _counterpart(call, base, by_path, tolerance) for call in head}

    def gives_the_same(call: LayerCall) -> bool:
        other = in_base[call.path]
        return other is not None and are_alike(other.outputs, call.outputs, tolerance)

    for call in head:
        other = in_base[call.path]
        takes_the_same = other is not None and are_alike(other.inputs, call.inputs, tolerance)
        if takes_the_same and not any(map(gives_the_same, _with_callers(call, by_path))):
            return call
    return None


def are_alike(first: Sequence[float], second: Sequence[float], tolerance: float) -> bool:
    return len(first) == len(second) and math.dist(first, second) <= tolerance * math.hypot(*first)


def _counterpart(
    call: LayerCall, base: Sequence[LayerCall], head: Mapping[str, LayerCall], tolerance: float
) -> LayerCall | None:
    """Base's call of the same name, or else one of the same class that was given the same."""
    if named := next((other for other in base if other.path == call.path), None):
        return named
    renamed = [
        other
        for other in base
        if other.path not in head
        and other.kind == call.kind
        and are_alike(other.inputs, call.inputs, tolerance)
    ]
    is_alone = sum(o.kind == call.kind and o.inputs == call.inputs for o in head.values()) == 1
    return renamed[0] if len(renamed) == 1 and is_alone else None


def _with_callers(call: LayerCall, by_path: Mapping[str, LayerCall]) -> Iterator[LayerCall]:
    seen: set[str] = set()
    path: str | None = call.path
    while path is not None and path in by_path and path not in seen:
        seen.add(path)
        yield by_path[path]
        path = by_path[path].parent


def _sum(first: Sequence[float], second: Sequence[float]) -> Signature:
    return [a + b for a, b in zip(first, second, strict=True)] if first and second else [*second]
