"""What a safety check costs a training loop, and what its cached form saves."""

from abc import abstractmethod
from collections.abc import Callable, Collection
from typing import Any

from stepwatch.backends import Unknown
from stepwatch.errors import UserError
from stepwatch.workloads.base import CheckFailed, Metric, Sample, Workload

Guard = Callable[..., Any]

_CACHED_METRICS = ("cached_guard_time", "cached_step_overhead", "reduction")
_PER_CALL_METRICS = {"guard_time", "cached_guard_time", "reduction"}
_TRIES_AT_THE_FLOOR = 5


class GuardCost(Workload):
    """Define `build`, `step` and `guard`, and `cached_guard` if the check has a cheaper form."""

    metrics = (
        Metric("guard_time", "seconds"),
        Metric("step_overhead", "of the step", derived_from="guard_time"),
        Metric("cached_guard_time", "seconds"),
        Metric("cached_step_overhead", "of the step", derived_from="cached_guard_time"),
        Metric("reduction", "times", better="higher", derived_from="cached_guard_time"),
    )

    minimum_reduction: float | None = None  # guard_time ÷ cached_guard_time; below it, fail
    guard_calls = 1  # timed together for one sample; raise them for a very short check
    cached_guard_calls = 20
    warmup_steps = 1

    @abstractmethod
    def step(self, guard: Guard) -> Any:
        """One whole training step, which calls `guard(...)` wherever the check belongs.

        On MLX, return the arrays that must be evaluated.
        """

    @abstractmethod
    def guard(self, *arguments: Any) -> Any:
        """The check. It is also called outside the step, with the arguments that it last had."""

    def cached_guard(self, *arguments: Any) -> Any:
        raise NotImplementedError

    def warm_up(self) -> None:
        self._require_positive("guard_calls", "cached_guard_calls")
        self._require_not_negative("minimum_reduction")
        for _ in range(max(self.warmup_steps, 1)):
            self.sample(["step_overhead"])
        if self.minimum_reduction:
            self._require_reduction(self.minimum_reduction)

    def sample(self, wanted: Collection[str]) -> Sample:
        """The metrics, and the whole step's time: bare, guarded and with the cached form."""
        sample: Sample = {}
        if "bare_step_time" in wanted:
            sample["bare_step_time"] = self.runtime.seconds(lambda: self.step(lambda *_: None))
        if not set(wanted) <= _PER_CALL_METRICS:
            sample["guarded_step_time"], sample["step_overhead"] = self._step_with(self.guard)
            if self._redefines("cached_guard"):
                cached = self._step_with(self.cached_guard)
                sample["cached_step_time"], sample["cached_step_overhead"] = cached
        sample["guard_time"] = guard_s = self._call_s(self.guard, self.guard_calls)
        if not self._redefines("cached_guard"):
            missing = Unknown(f"{type(self).__name__} does not define `cached_guard`")
            return sample | dict.fromkeys(_CACHED_METRICS, missing)
        cached_s = self._call_s(self.cached_guard, self.cached_guard_calls)
        return sample | {"cached_guard_time": cached_s, "reduction": guard_s / cached_s}

    @classmethod
    def _offers(cls, metric: Metric) -> bool:
        return metric.name not in _CACHED_METRICS or cls._redefines("cached_guard")

    def _step_with(self, guard: Guard) -> tuple[float, float]:
        """The step's seconds, and the guard's share of them.

        The share is timed in place. As the difference of two steps it would drown in their noise.
        """

        def timed(*arguments: Any) -> Any:
            self._arguments = arguments
            laps.lap("step", arguments)
            result = guard(*arguments)
            laps.lap("guard", result)
            return result

        laps = self.runtime.laps()
        step_s = laps.stop(self.step(timed))
        if "guard" not in laps.parts_s:
            raise UserError(f"{type(self).__name__}.step must call the `guard` that it is given.")
        return step_s, laps.parts_s["guard"] / step_s

    def _call_s(self, guard: Guard, calls: int) -> float:
        return self.runtime.seconds(lambda: [guard(*self._arguments) for _ in range(calls)]) / calls

    def _require_reduction(self, floor: float) -> None:
        """Fails on the fastest of a few tries only, so that one interruption cannot fail a run."""
        if not self._redefines("cached_guard"):
            raise UserError(f"{type(self).__name__} sets minimum_reduction but no `cached_guard`.")
        guard_s, cached_s = [], []
        for _ in range(_TRIES_AT_THE_FLOOR):
            guard_s.append(self._call_s(self.guard, self.guard_calls))
            cached_s.append(self._call_s(self.cached_guard, self.cached_guard_calls))
            if len(guard_s) > 1 and min(guard_s) >= floor * min(cached_s):
                return
        raise CheckFailed(below_the_floor(min(guard_s) / min(cached_s), floor))


def below_the_floor(reduction: float, floor: float) -> str:
    return f"the cached guard is {reduction:,.1f} times cheaper, below the floor of {floor:,.10g}"
