"""The metrics that come from traced runs: the float64 fingerprints, and the rounding error."""

import statistics
from collections.abc import Collection

from stepwatch.backends import Unknown
from stepwatch.numerics import distances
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
NOTHING_TO_FOLLOW = "no optimizer changes its weights, and it has no outputs but zeros"

_TRACED_NAMES = frozenset(each.name for each in (FLOAT64_UPDATE, FLOAT64_OUTPUT, ROUNDING_ERROR))


class TracedWorkload(Workload):
    """A workload whose steps can be traced. Its subclasses supply all the other metrics."""

    def sample(self, wanted: Collection[str]) -> Sample:
        traced: Sample = {n: self._traced_figure(n) for n in _TRACED_NAMES.intersection(wanted)}
        if _are_all_traced(wanted):
            return traced
        if traced:  # a trace leaves a model that is of no use for any other metric
            self._once("rebuilt", self._rebuild)
        return traced | self._sample_untraced(frozenset(wanted) - _TRACED_NAMES)

    def _trace(self, plan: TracePlan) -> Trace:
        """Follows the steps of a new model."""
        raise NotImplementedError

    def _sample_untraced(self, wanted: frozenset[str]) -> Sample:
        raise NotImplementedError

    def _warm_up_untraced(self, wanted: frozenset[str]) -> None:
        raise NotImplementedError

    @property
    def _is_only_traced(self) -> bool:
        """Whether `build` can do without a model, since each trace makes its own."""
        return _are_all_traced(self._expected_metrics)

    def _warm_up_for(self, wanted: Collection[str]) -> None:
        if not _are_all_traced(wanted):
            self._warm_up_untraced(frozenset(wanted))

    def _rebuild(self) -> None:
        self.build()
        self.warm_up()

    def _traced_figure(self, name: str) -> float | Unknown | CheckFailed:
        """One side's own value, for stock asv and the history. `compare` uses whole traces."""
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
            plan = TracePlan(arithmetic, FEWEST_STEPS, is_frozen=True, compiles=arithmetic == "own")
            return self._trace(plan)

        return self._once(arithmetic, run)


def _are_all_traced(names: Collection[str]) -> bool:
    return bool(names) and _TRACED_NAMES.issuperset(names)
