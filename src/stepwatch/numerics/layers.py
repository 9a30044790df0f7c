"""What each module takes and gives, and the first one at which two runs part."""

import contextlib
import inspect
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from stepwatch.backends import arrays
from stepwatch.numerics.patches import Patches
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
        self._note(path, module, inputs, sizes, output)
        return output

    def _note(
        self, path: str, module: Any, inputs: Signature, sizes: Signature, outputs: object
    ) -> None:
        parent = self._open[-1] if self._open else None
        if parent == path:  # a wrapper, or a parent class
            return
        code = inspect.unwrap(getattr(type(module), "forward", type(module).__call__)).__code__
        place = (type(module).__name__, code.co_filename, code.co_firstlineno)
        call = self._calls.get(path) or LayerCall(path, parent, *place, [], [])
        self._calls[path] = call._replace(
            inputs=_sum(call.inputs, inputs),
            outputs=_sum(call.outputs, self._signature(outputs)),
            sizes=_sum(call.sizes, sizes),
        )

    def calls(self) -> list[LayerCall]:
        """Those since the last time."""
        calls, self._calls = list(self._calls.values()), {}
        return calls

    def _signature(self, value: object) -> Signature:
        array = _first_array(value)
        return [] if array is None else self._summarize(array)


def _first_array(value: object) -> Any:
    """Only that one counts, since a rewrite may pass masks and caches in other ways."""
    return next(
        (a for a in arrays.leaves(value) if arrays.is_array(a) and math.prod(a.shape)), None
    )


def _sizes(array: Any) -> Signature:
    if array is None or not array.ndim:
        return []
    ranks = int(os.environ.get("WORLD_SIZE", 1))
    is_text = array.ndim == 2 and not arrays.is_floating(array)
    return [ranks * array.shape[0], ranks * math.prod(array.shape) if is_text else 0]


def log_calls(
    patches: Patches, log: LayerLog, model: Any, prefix: str, is_on: Callable[[], bool]
) -> None:
    """It changes the modules' classes, since MLX has no hooks."""

    def call(real: Any, module: Any, *arguments: Any, **options: Any) -> Any:
        return (
            log.call(real, module, arguments, options)
            if is_on()
            else real(module, *arguments, **options)
        )

    named = list(model.named_modules())
    log.paths |= {id(module): (prefix + path).rstrip(".") for path, module in named}
    for kind in {type(module) for _, module in named if callable(module)}:
        patches.wrap(kind, "__call__", call)


@contextlib.contextmanager
def logging_layers(model: Any, summarize: Callable[[Any], Signature]) -> Iterator[LayerLog]:
    with Patches() as patches:
        log_calls(patches, log := LayerLog(summarize), model, "", lambda: True)
        yield log


def quantiles(array: Any) -> Signature:
    """They depend on no layout, and show more than a sum of squares does in few bits."""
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
    twins = {call.path: _twin(call, base, by_path, tolerance) for call in head}

    def gives_the_same(call: LayerCall) -> bool:
        twin = twins[call.path]
        return twin is not None and are_alike(twin.outputs, call.outputs, tolerance)

    for call in head:
        twin = twins[call.path]
        takes_the_same = twin is not None and are_alike(twin.inputs, call.inputs, tolerance)
        if takes_the_same and not any(map(gives_the_same, _with_callers(call, by_path))):
            return call
    return None


def are_alike(first: Sequence[float], second: Sequence[float], tolerance: float) -> bool:
    return len(first) == len(second) and math.dist(first, second) <= tolerance * math.hypot(*first)


def _twin(
    call: LayerCall, base: Sequence[LayerCall], head: Mapping[str, LayerCall], tolerance: float
) -> LayerCall | None:
    """By name, or else one of the same class that was given the same."""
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
