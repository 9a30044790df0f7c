"""The metrics of compiled code, which cover a fixed number of steps so that they repeat."""

import inspect
import sys
from collections.abc import Collection

from stepwatch.backends import Unknown
from stepwatch.workloads.base import Metric, Sample
from stepwatch.workloads.compiling.cold import ColdCache
from stepwatch.workloads.compiling.watch import CompileWatch
from stepwatch.workloads.sites import Counted

COMPILE_METRICS = (
    Metric("graph_breaks", "breaks", threshold=0, deterministic=True),
    Metric("recompiles", "recompiles", threshold=0, deterministic=True),
    Metric("compile_time", "seconds", threshold=0.25, tolerance=1.0, costly=True),
)
COMPILE_NAMES = frozenset(metric.name for metric in COMPILE_METRICS)
COMPILING_TIMEOUT_S = 900.0

_LEAST_WARM_UP = 2  # a size that varies is compiled twice: as a constant, and then as a symbol
_WINDOW = 10


class CompileMeter:
    """Have it `listen` before anything is compiled, and tell it of each step."""

    def __init__(self, warmup_steps: int, longest_period: int = 0, cold: bool = False) -> None:
        self._cache: ColdCache | None = None
        self._watch = CompileWatch(self._empty_the_caches)
        self._warm = max(warmup_steps, _LEAST_WARM_UP)
        self._end = self._warm + max(_WINDOW, longest_period)
        self._seconds = 0.0
        self.cold = cold

    def listen(self) -> None:
        """This imports torch."""
        self._watch.listen()

    @property
    def has_compiled(self) -> bool:
        return self._watch.has_compiled

    @property
    def steps_left(self) -> int:
        return max(self._end - self._watch.step, 0)

    def stepped(self) -> None:
        self._watch.step += 1
        if self._watch.step <= self._end:
            self._seconds = self._watch.seconds
        if self._cache and self._watch.step in (self._warm, self._end):
            self._cache.hand_on(finished=self._watch.step == self._end)

    def figures(self, wanted: Collection[str]) -> Sample:
        """Complete once no steps are left. `compile_time` is there only if the caches were cold."""
        watch, end = self._watch, self._end
        late = [site for site, step in watch.recompiles if self._warm <= step < end]
        # Code that reaches Dynamo's limit while it warms up is never compiled again.
        late += [site for site, step in watch.given_up.items() if step < self._warm]
        breaks = (site for site, step in watch.graph_breaks.items() if step < end)
        found: Sample = {"graph_breaks": Counted.of(breaks), "recompiles": Counted.of(late)}
        if self.cold:
            found["compile_time"] = self._seconds
        for name in watch.unheard & found.keys():
            version = sys.modules["torch"].__version__
            found[name] = Unknown(f"torch {version} has no hook for this, as 2.11 to 2.13 have")
        return {name: value for name, value in found.items() if name in wanted}

    def close(self) -> None:
        if self._cache:  # first, since its patch lies over the watch's
            self._cache.close()
        self._watch.close()

    def _empty_the_caches(self) -> None:
        if self.cold and self.steps_left:
            self._cache = ColdCache()


def calls_compile(workload: type) -> bool:
    """Whether a method of the user's names `compile`, as in `torch.compile(model)`."""
    return any(
        "compile" in member.__code__.co_names
        for owner in workload.__mro__
        for member in vars(owner).values()
        if inspect.isfunction(member) and not member.__module__.startswith("stepwatch.")
    )
