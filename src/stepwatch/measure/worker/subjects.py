"""One benchmark, ready to give samples on request. Each kind keeps asv's meaning."""

from __future__ import annotations

import functools
import math
import numbers
import statistics
import sys
from collections.abc import Callable
from typing import Any

from .devices import waiting_for_devices
from .wire import Message


class Subject:
    """A `track_`, `mem_` or `peakmem_` benchmark: one value for each process."""

    def __init__(self, benchmark: Any) -> None:
        self.benchmark = benchmark

    def prepare(self) -> None:
        """Run the set-ups. Raises Skipped where asv would skip."""
        reasons: list[str] = []
        setups = self.benchmark._setups
        self.benchmark._setups = [_noting_skips(setup, reasons) for setup in setups]
        try:
            if self.benchmark.do_setup():
                raise Skipped(reasons[0] if reasons else "listed in skip_params")
        finally:
            self.benchmark._setups = setups

    def sample(self, request: Message) -> dict[str, Message]:
        value = self.benchmark.do_run()
        if isinstance(value, dict) and value.get("samples"):
            readings = [reading(item) for item in value["samples"]]
            failed = [item for item in readings if "value" not in item]
            values = [item["value"] for item in readings if "value" in item]
            return {"": failed[0] if failed else reading(statistics.median(values))}
        return {"": reading(value)}

    def next_call(self, metrics: list[str]) -> Callable[[], object]:
        """The benchmark's own work, once, with everything around it already done."""
        self.benchmark.redo_setup()
        return functools.partial(self.benchmark.func, *self.benchmark._build_params())


class TimingSubject(Subject):
    """A `time_` or `timeraw_` benchmark. One of our samples is the median of `repeat` of asv's."""

    def __init__(self, benchmark: Any) -> None:
        super().__init__(benchmark)
        self._timers: dict[bool, Any] = {}  # kept, because making one compiles code
        self._waits = False

    def fixed_number(self) -> int:
        """The calls in one of asv's samples, or 0 where we are free to choose."""
        return int(self.benchmark.number or self._isolated())

    def sample(self, request: Message) -> dict[str, Message]:
        number = request["number"]
        timer = self._timer(self._isolated() and number > 1)
        times = [timer.timeit(number) / number for _ in range(request["repeat"])]
        return {"": reading(statistics.median(times))}

    def _timer(self, interleaved: bool) -> Any:
        benchmark = self.benchmark
        # Looking for a device takes a moment, which only code that may use one should pay.
        if not self._waits and "torch" in sys.modules:
            self._waits, benchmark.timer = True, waiting_for_devices(benchmark.timer)
            self._timers.clear()
        if interleaved not in self._timers:
            make = benchmark._get_interleaved_timer if interleaved else benchmark._get_timer
            self._timers[interleaved] = make(*benchmark._build_params())
        return self._timers[interleaved]

    def _isolated(self) -> bool:
        return bool(self.benchmark._setups and self.benchmark._setup_isolates_timed_calls)


class WorkloadSubject(Subject):
    """A `stepwatch.workloads` class: built once, warmed once, and one sample feeds every metric."""

    def prepare(self) -> None:
        super().prepare()
        self.benchmark.func.__self__.warm_up()

    def sample(self, request: Message) -> dict[str, Message]:
        values = self.benchmark.func.__self__.sample(frozenset(request["metrics"]))
        return {metric: reading(values.get(metric)) for metric in request["metrics"]}

    def next_call(self, metrics: list[str]) -> Callable[[], object]:
        return functools.partial(self.benchmark.func.__self__.sample, frozenset(metrics))


class Skipped(Exception):
    pass


def make_subject(kind: str, benchmark: Any) -> Subject:
    return {"timing": TimingSubject, "workload": WorkloadSubject}.get(kind, Subject)(benchmark)


def reading(value: Any) -> Message:
    """A finite number, or why there is none."""
    if isinstance(getattr(value, "reason", None), str):
        return {"skip": value.reason}
    if isinstance(value, AssertionError):
        return {"failure": str(value)}
    if not isinstance(value, numbers.Real) and not hasattr(value, "__float__"):
        return {"failure": f"gave {value!r:.80}, which is not a number"}
    number = float(value.detach() if hasattr(value, "detach") else value)
    if not math.isfinite(number):
        return {"failure": f"gave a value that is not finite: {number}".replace("nan", "NaN")}
    return {"value": number}


def _noting_skips(setup: Callable[..., object], reasons: list[str]) -> Callable[..., None]:
    def run(*arguments: object) -> None:
        try:
            setup(*arguments)
        except NotImplementedError as error:
            reasons.append(str(error) or "setup raised NotImplementedError")
            raise

    return run
