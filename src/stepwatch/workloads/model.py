"""What `TrainStep`, `Inference` and `Generation` share: a model that runs in this process."""

import inspect
import time
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeVar

from stepwatch.backends import Absent, Unknown
from stepwatch.numerics.recording import NumericsRecording, recording_for
from stepwatch.numerics.records import Trace, TracePlan
from stepwatch.workloads.base import Metric, Sample
from stepwatch.workloads.compiling.meter import (
    COMPILE_METRICS,
    COMPILE_NAMES,
    NO_COMPILING,
    CompileMeter,
)
from stepwatch.workloads.tracing import TracedWorkload

T = TypeVar("T")

_COMPILING_TIMEOUT_S = 900.0
_NOT_COMPILED = Unknown(
    "nothing was compiled, since `compile` covers `model(...)` and none of its other methods"
)


class ModelWorkload(TracedWorkload):
    """Takes a sample in three parts: what was compiled, what is found only once, and one step."""

    compiles_itself = False  # the project's own code calls torch.compile

    _meter: CompileMeter | None = None
    _follows_peak = False

    @abstractmethod
    def make_model(self) -> Any:
        """A new model. The random seed is set beforehand; it is moved and cast afterwards."""

    @abstractmethod
    def _start_afresh(self) -> None:
        """Replaces the model with a new one, ready for its first step."""

    @abstractmethod
    def _timed_step(self) -> object:
        """Does one unit of work, and then calls `_note_step`."""

    @abstractmethod
    def _fixed_figures(self, wanted: frozenset[str]) -> Sample:
        """The wanted metrics that are found only once, such as the peak memory."""

    @abstractmethod
    def _timed_figures(self, wanted: frozenset[str]) -> Sample:
        """The metrics of one more step."""

    @abstractmethod
    def _traced_steps(self, recording: NumericsRecording) -> Iterator[object]:
        """Makes a new model, and then yields after each step."""

    def teardown(self, *params: Any) -> None:
        super().teardown(*params)
        self._stop_watching()

    @classmethod
    def _offers(cls, metric: Metric) -> bool:
        return metric not in COMPILE_METRICS or cls._may_compile()

    def _default_timeout_s(self) -> float:
        return _COMPILING_TIMEOUT_S if self._may_compile() else super()._default_timeout_s()

    def _make_seeded_model(self) -> Any:
        self._discard()  # first, because two models may not fit
        self.runtime.release()  # or the old one's cache would count as reserved
        self.runtime.seed(self.seed)
        return self.make_model()

    def _warm_up_untraced(self, wanted: frozenset[str]) -> None:
        self._on_each_rank(self._before_warm_up, wanted)
        self.warm_up()

    def _before_warm_up(self, wanted: frozenset[str]) -> None:
        """Finds the figures that need a new model, or that would replace a warm one."""
        self._compile_figures(wanted)

    def _sample_untraced(self, wanted: frozenset[str]) -> Sample:
        return self._sample_here(wanted)

    def _sample_here(self, wanted: frozenset[str]) -> Sample:
        sample = self._compile_figures(wanted) | self._fixed_figures(wanted)
        if wanted and wanted <= sample.keys() and not self._follows_peak:
            return sample
        timed = self._timed_figures(wanted)
        return sample | timed | self._fixed_figures(wanted)  # the step may have raised the peak

    def _each_once(self, wanted: Collection[str], **compute: Callable[[], Any]) -> Sample:
        return {name: self._once(name, compute[name]) for name in compute if name in wanted}

    def _on_each_rank(self, method: Callable[..., T], *arguments: Any) -> list[T]:
        """Calls one of this object's methods on every rank, and returns the results by rank."""
        return [method(*arguments)]

    def _on_any_rank(self, holds: bool) -> bool:
        return holds

    # The peak memory, which any step of a window may raise.

    def _sample_in_window(self, wanted: Collection[str]) -> Sample:
        has_peak = "peak_memory" in wanted and isinstance(self._computed.get("peak_memory"), int)
        self._follows_peak = has_peak and self._may_follow_peak()
        try:
            return self.sample(wanted)
        finally:
            self._follows_peak = False

    def _may_follow_peak(self) -> bool:
        return self.runtime.has_exact_peak

    def _raising_peak(self, call: Callable[[], T]) -> T:
        if not self._follows_peak:
            return call()
        results: list[T] = []
        peak = self.runtime.later_peak_bytes(lambda: results.append(call()))
        if isinstance(peak, int):
            self._computed["peak_memory"] = max(self._computed["peak_memory"], peak)
        return results[0]

    # Traces.

    def _trace(self, plan: TracePlan) -> Trace:
        try:
            self._on_each_rank(self._trace_here, plan)
        except Absent:
            raise
        except Exception as error:
            summary = " ".join(f"{type(error).__name__}: {error}".split())[:400]
            return self._recording.take()._replace(error=summary)
        return self._recording.take()

    def _trace_here(self, plan: TracePlan) -> None:
        recording = self._recording = recording_for(self.runtime.name, plan)
        with recording.patches:
            began = time.monotonic()
            for steps, _ in enumerate(self._traced_steps(recording), 1):
                recording.end_step()
                if self._on_any_rank(plan.is_done(steps, began, self._steps_of_loss())):
                    break

    def _steps_of_loss(self) -> int:
        """How far a trace has to get, since it gates in place of `loss`."""
        return 0

    # torch.compile.

    @classmethod
    def _may_compile(cls) -> bool:
        settings = (name for name in ("compile", "compiles_itself") if hasattr(cls, name))
        return any(map(cls._may_set, settings)) or _calls_compile(cls)

    def _compiles(self) -> bool:
        asked = getattr(self, "compile", False) or self.compiles_itself
        return bool(asked) or _calls_compile(type(self))

    def _repeatably(self, run: Callable[[], T]) -> T:
        # Other kernels would mean compiling again, and judging a graph that nobody runs.
        return run() if self._compiles() else self.runtime.repeatably(run)

    def _watch_compiling(self, cold: bool = False) -> None:
        """Starts the count. `build` calls this before it makes a model."""
        self._stop_watching()
        if self._compiles() and self.runtime.name != "mlx":
            import torch

            torch.compiler.reset()  # or an earlier cell's graphs would serve, and go uncounted
            self._meter = CompileMeter(self.warmup_steps, self._longest_period, cold)
            self._meter.listen()

    def _stop_watching(self) -> None:
        if meter := vars(self).pop("_meter", None):
            meter.close()

    def _note_step(self) -> None:
        if self._meter:
            self._meter.stepped()

    def _compile_figures(self, wanted: frozenset[str]) -> Sample:
        """The wanted metrics of compiling. Any other work might compile something else first."""
        if not (wanted := wanted & COMPILE_NAMES):
            return {}
        if not self._meter:
            return dict.fromkeys(wanted, NO_COMPILING)
        self._go_cold_for(wanted)
        for _ in range(self._meter.steps_left):
            self._timed_step()
        if getattr(self, "compile", False) and not self._meter.has_compiled:
            return dict.fromkeys(wanted, _NOT_COMPILED)
        return self._meter.figures(wanted)

    def _go_cold_for(self, wanted: Collection[str]) -> None:
        if "compile_time" in wanted and self._meter and not self._meter.cold:
            too_late = self._meter.has_compiled
            self._watch_compiling(cold=True)
            if too_late:
                self._start_afresh()


def _calls_compile(workload: type) -> bool:
    """Whether a method of the user's names `compile`, as in `torch.compile(model)`."""
    return any(
        "compile" in member.__code__.co_names
        for owner in workload.__mro__
        for member in vars(owner).values()
        if inspect.isfunction(member) and not member.__module__.startswith("stepwatch.")
    )
