"""The script's clocks stand still while it waits, or its own figures would time the other side."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from time import perf_counter_ns as real_ns

_CLOCKS = ("time", "perf_counter", "monotonic")
# torch imports these modules, so a fork has them already.
_KEPT_CLOCKS = (("tqdm.std", "time", "time"), ("timeit", "default_timer", "perf_counter"))


class PausingClocks:
    def __init__(self) -> None:
        self.paused_ns = 0
        for name in (*_CLOCKS, *(f"{clock}_ns" for clock in _CLOCKS)):
            setattr(time, name, _PausingClock(self, getattr(time, name)))
        for module, name, clock in _KEPT_CLOCKS:
            if module in sys.modules:
                setattr(sys.modules[module], name, getattr(time, clock))

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        began = real_ns()
        try:
            yield
        finally:
            self.paused_ns += real_ns() - began


class _PausingClock:
    """One clock. A plain function would be bound by a class that keeps it as an attribute."""

    def __init__(self, clocks: PausingClocks, real: Callable[[], float]) -> None:
        self._clocks, self._real = clocks, real
        self.__name__, self.__module__ = real.__name__, "time"
        self._per_ns = 1 if real.__name__.endswith("_ns") else 1e-9

    def __call__(self) -> float:
        return self._real() - self._clocks.paused_ns * self._per_ns

    def __reduce__(self) -> str:
        return self.__name__  # a checkpoint may hold one
