"""Gives a workload the float64 verdict, and its rounding error."""

import statistics
import time
from collections.abc import Collection, Iterator
from typing import Any

from stepwatch.backends import Absent, Unknown
from stepwatch.numerics import distances
from stepwatch.numerics.recording import NumericsRecording, should_go_on
from stepwatch.numerics.records import FEWEST_STEPS, Arithmetic, Trace, TracePlan
from stepwatch.workloads.base import CheckFailed, Metric, Sample, Workload

FLOAT64_UPDATE, FLOAT64_OUTPUT = (
    Metric(name, "fingerprint", "same", threshold=1e-6, deterministic=True, traced=True)
    for name in ("float64_update", "float64_output")
)
# Harmless edits move it by a factor of two or so, and freely where it is as small as float32's.
ROUNDING_ERROR = Metric(
    "rounding_error", "relative", threshold="300%", tolerance=1e-5, deterministic=True, traced=True
)
LOSS = Metric("loss", "loss", "same", 0.002, deterministic=True, yields_to=FLOAT64_UPDATE.name)
TRACED_NAMES = frozenset(each.name for each in (FLOAT64_UPDATE, FLOAT64_OUTPUT, ROUNDING_ERROR))


class Tracing(Workload):
    """A subclass lists those metrics, and defines `_traced_steps` or else `_trace`."""

    @property
    def _is_only_traced(self) -> bool:
        """Then `build` need not make a model, since each trace makes its own."""
        return bool(self._expected_metrics) and self._expected_metrics <= TRACED_NAMES

    def _traced_steps(self, recording: NumericsRecording) -> Iterator[object]:
        """Makes a new model, and then yields after each step."""
        raise NotImplementedError

    def _trace(self, plan: TracePlan) -> Trace:
        try:
            self._trace_on_each_rank(plan)
        except Absent:
            raise
        except Exception as error:
            return self._recording.take()._replace(error=summary_of(error))
        return self._recording.take()

    def _trace_on_each_rank(self, plan: TracePlan) -> None:
        self._trace_here(plan)

    def _trace_here(self, plan: TracePlan) -> None:
        recording = self._recording = _recording_for(self.runtime.name, plan)
        with recording.patches:
            began = time.monotonic()
            for steps, _ in enumerate(self._traced_steps(recording), 1):
                recording.end_step()
                if self._on_any_rank(not should_go_on(plan, steps, began, self._steps_of_loss())):
                    break

    def _steps_of_loss(self) -> int:
        """A trace gates in place of `loss`, so it has to get as far."""
        return 0

    def _on_any_rank(self, holds: bool) -> bool:
        return holds

    def _traced_figures(self, wanted: Collection[str]) -> Sample:
        """A side's own values, for stock asv and the history. `compare` holds whole traces
        against each other instead.
        """
        if not (names := TRACED_NAMES.intersection(wanted)):
            return {}
        figures: dict[str, Any] = {name: self._traced_figure(name) for name in names}
        return figures

    def _sample_the_rest(self, wanted: Collection[str]) -> Sample:
        """A trace leaves a model that is of no use for any other metric."""
        if not (rest := set(wanted) - TRACED_NAMES):
            return {}
        self._once("rebuilt", self._rebuild)
        return self.sample(rest)

    def _rebuild(self) -> None:
        self.build()
        self.warm_up()

    def _traced_figure(self, name: str) -> float | Unknown | CheckFailed:
        exact = self._first_steps("float64")
        own = self._first_steps("own") if name == ROUNDING_ERROR.name else exact
        if error := exact.error or own.error:
            if failure := self._first_steps("untouched").error:
                return CheckFailed(failure)
            return Unknown(f"it does not run in float64, or cannot be followed: {error}")
        if name != ROUNDING_ERROR.name:
            return distances.fingerprint(exact) or Unknown(NOTHING_TO_FOLLOW)
        errors = distances.rounding_errors(own, exact)
        kind = distances.main_kind(errors)
        return statistics.median_low(errors[kind]) if kind else Unknown(NOTHING_TO_FOLLOW)

    def _first_steps(self, arithmetic: Arithmetic) -> Trace:
        def run() -> Trace:
            if arithmetic == "untouched":
                self.build()  # a failure may have ended its ranks
            compiles = arithmetic == "own"
            return self._trace(
                TracePlan(arithmetic, FEWEST_STEPS, is_frozen=True, compiles=compiles)
            )

        return self._once(arithmetic, run)


NOTHING_TO_FOLLOW = "no optimizer changes its weights, and it has no outputs but zeros"


def summary_of(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:400]


def _recording_for(backend: str, plan: TracePlan) -> NumericsRecording:
    if backend == "mlx":
        from stepwatch.numerics.mlx_recording import MlxRecording

        return MlxRecording(plan)
    from stepwatch.numerics.torch_recording import TorchRecording

    return TorchRecording(plan)
