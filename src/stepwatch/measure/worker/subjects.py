"""One benchmark, ready to give samples on request. Each kind keeps asv's meaning."""

from __future__ import annotations

import functools
import gc
import importlib
import math
import numbers
import os
import pickle
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .devices import (
    WALL_CLOCKS,
    device_in_use,
    finish,
    gpus_in_use,
    helpers,
    may_use_a_device,
    waiting_for_devices,
)
from .linux import written_bytes
from .observer import stop_watching
from .wire import Message, Refusal

if TYPE_CHECKING:
    from stepwatch.workloads.script.workload import Script
    from stepwatch.workloads.tracing import TracedWorkload

_CACHE_FILE = Path("cache.pickle")  # asv's name for it


class Subject:
    """A `track_`, `mem_` or `peakmem_` benchmark: one value for each process."""

    def __init__(self, benchmark: Any) -> None:
        self.benchmark = benchmark
        self.written_before = written_bytes()

    def write_cache(self) -> None:
        _CACHE_FILE.write_bytes(pickle.dumps(self.benchmark.do_setup_cache()))

    def read_cache(self) -> None:
        if self.benchmark.setup_cache_key is not None:
            self.benchmark.set_cache(pickle.loads(_CACHE_FILE.read_bytes()))

    def prepare(self, metrics: list[str]) -> None:
        """Run the set-ups. Raises Refusal where asv would skip."""
        reasons: list[str] = []
        setups = self.benchmark._setups
        self.benchmark._setups = [_noting_skips(setup, reasons) for setup in setups]
        try:
            if self.benchmark.do_setup():
                raise Refusal(skip=reasons[0] if reasons else "listed in skip_params")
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

    def pace(self) -> Message:
        """What the benchmark says about how it is to be called, as fields of `Prepared`."""
        periods = (getattr(each, "longest_period", None) for each in self.benchmark._attr_sources)
        return {"longest_period": int(next(filter(None, periods), 0))}

    def whereabouts(self) -> Message:
        """Where its code has run, and what was seen of it there, as fields of `Finished`."""
        return {"device": device_in_use(), "gpus": gpus_in_use()}

    def describe_usage(self, usage: list[float]) -> Message:
        """Fields of `Sampled`, given the `usage` of this process."""
        return {"usage": [*usage, helpers()]}

    def allowed_calls(self, wanted: int) -> int:
        """How many calls the benchmark may make within one request."""
        return wanted

    def own_profile(self, request: Message) -> Message | None:
        """The profile of one call, where its code does not run inside `next_call`."""
        return None

    def next_call(self, metrics: list[str]) -> Callable[[], object]:
        """The benchmark's own work, once, with everything around it already done."""
        self.benchmark.redo_setup()
        return functools.partial(self.benchmark.func, *self.benchmark._build_params())


class TimingSubject(Subject):
    """A `time_` or `timeraw_` benchmark. One of our samples is the mean of `repeat` of asv's."""

    def __init__(self, benchmark: Any) -> None:
        super().__init__(benchmark)
        self._timers: dict[bool, Any] = {}  # kept, because making one compiles code
        self._waits = False
        self._function = benchmark.func
        self._keeps_set_up = False
        self._finishes = False  # it has returned work that was not done yet
        self._collects = False
        self._asvs_redo_setup, benchmark.redo_setup = benchmark.redo_setup, self._redo_setup
        if benchmark._setup_isolates_timed_calls:  # `timeraw_` returns code, to be run elsewhere
            benchmark.func = self._call_to_the_end

    def prepare(self, metrics: list[str]) -> None:
        super().prepare(metrics)
        # asv reads it anew after each set-up. `timeraw_` has none.
        self._clock: Any = getattr(self.benchmark, "timer", None)

    def pace(self) -> Message:
        benchmark = self.benchmark
        return super().pace() | {
            "number": int(benchmark.number or self._isolated()),
            "by_wall_clock": self._clock in WALL_CLOCKS,
            "warmup_s": float(benchmark.warmup_time),
            "cold": benchmark.warmup_time == 0 and benchmark.repeat == 1,
            # With a `number` of its own, a benchmark has said how often it may be called.
            "may_keep_set_up": self._isolated() and not benchmark.number,
        }

    def set_up_again(self) -> None:
        self.benchmark._redo_setup_next = True
        self.benchmark.redo_setup()
        self.benchmark._redo_setup_next = False

    def sample(self, request: Message) -> dict[str, Message]:
        number = request["number"]
        timer = self._timer(self._isolated() and number > 1)
        self._keeps_set_up = request["keeps_set_up"]
        times = []
        for _ in range(request["repeat"]):
            self.benchmark._redo_setup_next &= not self._keeps_set_up
            self._collects = gc.isenabled()
            times.append(timer.timeit(number) / number)
        self._collects = False
        if not self._finishes and self.benchmark.func is not self._function:
            self.benchmark.func = self._function  # so that no later call pays for looking
            self._timers.clear()
        return {"": reading(statistics.fmean(times))}

    def next_call(self, metrics: list[str]) -> Callable[[], object]:
        self.benchmark._redo_setup_next &= not self._keeps_set_up
        return super().next_call(metrics)

    def _call_to_the_end(self, *arguments: object) -> object:
        result = self._function(*arguments)
        self._finishes |= finish(result)
        return result

    def _redo_setup(self) -> None:
        """asv's timers turn the collector off and then call this, but the program pays for it."""
        if self._collects:
            gc.enable()
        self._asvs_redo_setup()

    def _timer(self, interleaved: bool) -> Any:
        benchmark = self.benchmark
        # Looking for a device takes a moment, which only code that may use one should pay.
        if not self._waits and may_use_a_device():
            self._waits = True
            self._timers.clear()
        if interleaved not in self._timers:
            benchmark.timer = waiting_for_devices(self._clock) if self._waits else self._clock
            make = benchmark._get_interleaved_timer if interleaved else benchmark._get_timer
            self._timers[interleaved] = make(*benchmark._build_params())
        return self._timers[interleaved]

    def _isolated(self) -> bool:
        return bool(self.benchmark._setups and self.benchmark._setup_isolates_timed_calls)


class WorkloadSubject(Subject):
    """A `stepwatch.workloads` class: built once, warmed once, and one sample feeds every metric."""

    def __init__(self, benchmark: Any) -> None:
        super().__init__(benchmark)
        self.workload: TracedWorkload = benchmark.func.__self__

    def prepare(self, metrics: list[str]) -> None:
        self._metrics = self.workload._expected_metrics = frozenset(metrics)
        super().prepare(metrics)
        self.workload._warm_up_for(self._metrics)

    def pace(self) -> Message:
        said = {"caveats": self.workload._caveats(), "left_out": self.workload._left_out()}
        return super().pace() | said

    def whereabouts(self) -> Message:
        own: Message = self.workload._whereabouts()
        return super().whereabouts() | own | {"gpus": sorted({*gpus_in_use(), *own["gpus"]})}

    def sample(self, request: Message) -> dict[str, Message]:
        take = self.workload._sample_in_window if request["in_window"] else self.workload.sample
        values = take(self._metrics)
        return {metric: reading(values.get(metric)) for metric in self._metrics}

    def next_call(self, metrics: list[str]) -> Callable[[], object]:
        return functools.partial(self.workload.sample, frozenset(metrics))

    def own_profile(self, request: Message) -> Message | None:
        # Under the name by which a rank in a new interpreter can import it.
        recording = importlib.import_module("stepwatch.measure.worker.recording")
        profile = self.workload._record_profile(request, recording)
        return None if profile is None else dict(profile)

    def follow_numbers(self, plan: list[Any]) -> Message:
        records = importlib.import_module("stepwatch.numerics.records")
        return {"trace": self.workload._trace(records.TracePlan(*plan))}


class ScriptSubject(WorkloadSubject):
    """A `Script`, whose code runs in a process of its own."""

    workload: Script

    def allow_forks(self) -> None:
        self.workload._may_fork = True
        os.register_at_fork(after_in_child=stop_watching)

    def pace(self) -> Message:
        return super().pace() | {"why_apart": self.workload._why_apart()}

    def describe_usage(self, usage: list[float]) -> Message:
        if self.workload._is_only_traced or self.workload._begins_late:
            return super().describe_usage(usage)
        return dict(self.workload._usage(usage[0]))

    def sample(self, request: Message) -> dict[str, Message]:
        self.workload._run_ahead(request["ahead"])
        return super().sample(request)


def make_subject(kind: str, benchmark: Any) -> Subject:
    if kind == "workload" and getattr(benchmark.func, "script", False):
        return ScriptSubject(benchmark)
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
    if sites := getattr(value, "sites", None):  # a workload's `Counted`
        return {"value": number, "sites": [[*site, count] for site, count in sites.items()]}
    return {"value": number}


def _noting_skips(setup: Callable[..., object], reasons: list[str]) -> Callable[..., None]:
    def run(*arguments: object) -> None:
        try:
            setup(*arguments)
        except NotImplementedError as error:
            reasons.append(str(error) or "setup raised NotImplementedError")
            raise

    return run
