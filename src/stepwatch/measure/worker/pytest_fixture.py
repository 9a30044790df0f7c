"""The `benchmark` fixture that tests are given, with pytest-benchmark's interface."""

from __future__ import annotations

import functools
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .devices import Clock


@dataclass
class Target:
    """What a test has asked to have timed, and what came of it."""

    function: Callable[..., Any]
    args: Any
    kwargs: Any
    clock: Clock
    disables_gc: bool
    # The rest is `pedantic`'s.
    setup: Callable[[], Any] | None = None
    teardown: Callable[..., Any] | None = None
    rounds: int | None = None
    warmup_rounds: int = 0
    iterations: int = 0
    result: Any = None  # of the last call
    times_s: list[float] = field(default_factory=list)  # of one call, in each round

    def arguments(self) -> tuple[Any, Any]:
        made = self.setup() if self.setup else None
        if made and (self.args or self.kwargs):
            raise TypeError("`setup` returns the arguments, so leave out `args` and `kwargs`")
        return made or (self.args, self.kwargs)


Measure = Callable[[Target], None]


class BenchmarkFixture:
    enabled, disabled, has_error, skipped = True, False, False, False

    def __init__(self, item: Any, measure: Measure) -> None:
        marker = item.get_closest_marker("benchmark")
        options = marker.kwargs if marker else {}
        callspec = getattr(item, "callspec", None)
        self.name, self.fullname, self.group = item.name, item.nodeid, options.get("group")
        self.param, self.params = (getattr(callspec, name, None) for name in ("id", "params"))
        self.extra_info: dict[str, Any] = {}
        self.stats: _Stats | None = None
        self._measure = measure
        self._target = functools.partial(
            Target,
            clock=options.get("timer", time.perf_counter),
            disables_gc=options.get("disable_gc", item.config.getoption("benchmark_disable_gc", 0)),
        )

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """pytest-benchmark, where it is installed, refuses a fixture of any other class."""
        theirs = sys.modules.get("pytest_benchmark.fixture")
        return theirs.BenchmarkFixture if theirs else type(self)

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return self._run(self._target(function, args, kwargs))

    def pedantic(
        self,
        target: Callable[..., Any],
        args: Any = (),
        kwargs: Any = None,
        setup: Callable[[], Any] | None = None,
        teardown: Callable[..., Any] | None = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> Any:
        __tracebackhide__ = True
        if min(rounds, iterations) < 1 or warmup_rounds < 0 or (setup and iterations > 1):
            raise ValueError("`pedantic` needs a round and an iteration, and only one with `setup`")
        asked = self._target(target, args, kwargs or {}, setup=setup, teardown=teardown)
        asked.rounds, asked.warmup_rounds, asked.iterations = rounds, warmup_rounds, iterations
        return self._run(asked)

    def weave(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError("stepwatch has no `benchmark.weave`. Call `benchmark(function)`.")

    patch = weave

    def _run(self, target: Target) -> Any:
        __tracebackhide__ = True
        if self.stats is not None:
            raise RuntimeError("the `benchmark` fixture can be used only once in a test")
        self._measure(target)
        self.stats = _Stats(target.times_s, target.iterations or 1)
        return target.result


class _Stats:
    """Tests read these as `stats["mean"]`, `stats.get("mean")` or `stats.stats.mean`."""

    def __init__(self, times_s: list[float], iterations: int) -> None:
        self.stats, self.data, self.iterations = self, times_s, iterations
        self.rounds, self.total = len(times_s), sum(times_s)
        self.min, self.max = min(times_s), max(times_s)
        self.mean, self.median = statistics.fmean(times_s), statistics.median(times_s)
        several = times_s if len(times_s) > 1 else times_s * 2
        self.stddev = statistics.stdev(several)
        self.q1, _, self.q3 = statistics.quantiles(several)
        self.iqr, self.ops = self.q3 - self.q1, 1 / self.mean if self.mean else 0.0

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def get(self, name: str, default: Any = None) -> Any:
        return vars(self).get(name, default)
