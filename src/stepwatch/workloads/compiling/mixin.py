"""Gives a workload the metrics of compiled code."""

from collections.abc import Callable, Collection
from typing import TypeVar

from stepwatch.backends import Unknown
from stepwatch.workloads.base import Metric, Sample, Workload
from stepwatch.workloads.compiling.meter import (
    COMPILE_METRICS,
    COMPILE_NAMES,
    COMPILING_TIMEOUT_S,
    CompileMeter,
    calls_compile,
)

T = TypeVar("T")


class Compiling(Workload):
    """A subclass lists `COMPILE_METRICS`, calls `_watch_compiling` before it makes its model, and
    calls `_note_step` after each step.
    """

    compiles_itself = False  # the project's own code calls torch.compile

    _meter: CompileMeter | None = None

    def teardown(self, *params: object) -> None:
        super().teardown(*params)
        self._stop_watching()

    @classmethod
    def _offers(cls, metric: Metric) -> bool:
        if any(metric is each for each in COMPILE_METRICS):
            return cls._may_compile()
        return super()._offers(metric)

    @classmethod
    def _may_compile(cls) -> bool:
        settings = (name for name in ("compile", "compiles_itself") if hasattr(cls, name))
        return any(map(cls._may_set, settings)) or calls_compile(cls)

    def _default_timeout_s(self) -> float:
        return COMPILING_TIMEOUT_S if self._may_compile() else super()._default_timeout_s()

    def _compiles(self) -> bool:
        asked = getattr(self, "compile", False) or self.compiles_itself
        return bool(asked) or calls_compile(type(self))

    def _repeatably(self, run: Callable[[], T]) -> T:
        # Other kernels would mean compiling again, and judging a graph that nobody runs.
        return run() if self._compiles() else self.runtime.repeatably(run)

    def _watch_compiling(self, cold: bool = False) -> None:
        self._stop_watching()
        if self._compiles() and self.runtime.name != "mlx":
            import torch

            torch.compiler.reset()  # or an earlier cell's graphs would serve, and go uncounted
            self._meter = CompileMeter(self.warmup_steps, getattr(self, "longest_period", 0), cold)
            self._meter.listen()

    def _stop_watching(self) -> None:
        if meter := vars(self).pop("_meter", None):
            meter.close()

    def _note_step(self) -> None:
        if self._meter:
            self._meter.stepped()

    def _compile_figures(
        self, wanted: Collection[str], step: Callable[[], object], rebuild: Callable[[], object]
    ) -> Sample:
        """Ask for these before any other work, which might compile something else."""
        if not (wanted := COMPILE_NAMES.intersection(wanted)):
            return {}
        if not self._meter:
            return dict.fromkeys(wanted, Unknown("this cell does not use torch.compile"))
        self._go_cold_for(wanted, rebuild)
        for _ in range(self._meter.steps_left):
            step()
        return self._meter.figures(wanted)

    def _go_cold_for(self, wanted: Collection[str], rebuild: Callable[[], object]) -> None:
        if "compile_time" in wanted and self._meter and not self._meter.cold:
            too_late = self._meter.has_compiled
            self._watch_compiling(cold=True)
            if too_late:
                rebuild()
