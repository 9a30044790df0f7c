"""The metrics of compiled code, which cover a fixed number of steps so that they repeat."""

import inspect
import sys
from collections.abc import Callable, Collection
from time import perf_counter
from typing import Any

from stepwatch.backends import Unknown
from stepwatch.backends.patches import Patches
from stepwatch.workloads.base import Metric, Sample
from stepwatch.workloads.compiling.cold import ColdCache
from stepwatch.workloads.compiling.reasons import graph_break_site, recompile_site
from stepwatch.workloads.sites import Counted, CountSite

COMPILE_METRICS = (
    Metric("graph_breaks", "breaks", threshold=0, deterministic=True),
    Metric("recompiles", "recompiles", threshold=0, deterministic=True),
    Metric("compile_time", "seconds", threshold=0.25, tolerance=1.0, costly=True),
)
COMPILE_NAMES = frozenset(metric.name for metric in COMPILE_METRICS)
NO_COMPILING = Unknown("this cell does not use torch.compile")

_LEAST_WARM_UP = 2  # a size that varies is compiled twice: as a constant, and then as a symbol
_WINDOW = 10
# Each with its name before torch 2.7.
_ON_RECOMPILING = (
    "get_and_maybe_log_recompilation_reasons",
    "get_and_maybe_log_recompilation_reason",
)
_ON_THE_LIMIT = ("exceeds_recompile_limit", "exceeds_cache_size_limit")


class CompileMeter:
    """Hooks Dynamo. Call `listen` before anything is compiled, and `stepped` after each step.

    Dynamo's own counters will not do: they miss a branch on a tensor and a skipped frame, and
    count one break again for each function around it.
    """

    def __init__(self, warmup_steps: int, longest_period: int = 0, cold: bool = False) -> None:
        self.cold = cold  # it compiles into an empty cache, and so can give `compile_time`
        self.has_compiled = False
        self._warm = max(warmup_steps, _LEAST_WARM_UP)
        self._end = self._warm + max(_WINDOW, longest_period)
        self._step = 0
        self._breaks: dict[CountSite, None] = {}
        self._recompiles: list[CountSite] = []
        self._last_recompile: CountSite | None = None
        self._given_up: dict[CountSite, None] = {}
        self._without_hook: set[str] = set()  # the metrics that this torch cannot give
        self._seconds = 0.0
        self._began: float | None = None
        self._cache: ColdCache | None = None
        self._patches = Patches()

    def listen(self) -> None:
        from torch._dynamo import convert_frame, symbolic_convert
        from torch._dynamo.callback import callback_handler

        tracer = symbolic_convert.InstructionTranslatorBase
        log = getattr(tracer, "log_graph_break", None)
        if log and "exc" in inspect.signature(log).parameters:  # since 2.11
            self._after("graph_breaks", self._note_break, tracer, "log_graph_break")
        else:
            self._without_hook.add("graph_breaks")
        self._after("recompiles", self._note_recompile, convert_frame, *_ON_RECOMPILING)
        self._after("recompiles", self._note_limit, convert_frame, *_ON_THE_LIMIT)
        # Not as callbacks, which `torch._dynamo.reset()` would drop.
        self._after("compile_time", self._note_start, callback_handler, "run_start_callbacks")
        self._after("compile_time", self._note_end, callback_handler, "run_end_callbacks")

    @property
    def steps_left(self) -> int:
        return max(self._end - self._step, 0)

    def stepped(self) -> None:
        self._step += 1
        if self._cache and self._step in (self._warm, self._end):
            self._cache.merge_back(finished=self._step == self._end)

    def figures(self, wanted: Collection[str]) -> Sample:
        """The wanted metrics, which are complete once no steps are left."""
        found: Sample = {
            "graph_breaks": Counted.of([*self._breaks]),
            "recompiles": Counted.of([*self._recompiles, *self._given_up]),
        }
        if self.cold:
            found["compile_time"] = self._seconds
        for name in self._without_hook & found.keys():
            version = sys.modules["torch"].__version__
            found[name] = Unknown(f"torch {version} has no hook for this, as 2.11 to 2.13 have")
        return {name: value for name, value in found.items() if name in wanted}

    def close(self) -> None:
        self._patches.close()

    def _after(self, metric: str, note: Callable[..., None], owner: Any, *names: str) -> None:
        """Has `note` see the result and the arguments of the first of these functions to exist."""

        def noting(real: Any, *arguments: Any, **options: Any) -> Any:
            result = real(*arguments, **options)
            note(result, *arguments, **options)
            return result

        if name := next((name for name in names if hasattr(owner, name)), None):
            self._patches.wrap(owner, name, noting)
        else:
            self._without_hook.add(metric)

    def _note_break(self, _: None, *arguments: Any, **options: Any) -> None:
        for error in (*arguments, *options.values()):
            if isinstance(error, Exception) and self.steps_left:
                self._breaks[graph_break_site(error)] = None

    def _note_recompile(self, reasons: list[str], _: Any, frame: Any, *__: Any, **how: Any) -> None:
        if not how.get("skip_logging"):
            site = recompile_site(reasons[0] if reasons else "unknown", frame.f_code)
            self._last_recompile = site
            if self._warm <= self._step < self._end:
                self._recompiles.append(site)

    def _note_limit(self, verdict: tuple[bool, str], *_: Any, **__: Any) -> None:
        """Code that reaches Dynamo's limit while it warms up is never compiled again."""
        if verdict[0] and self._last_recompile and self._step < self._warm:
            self._given_up[self._last_recompile] = None

    def _note_start(self, *_: Any) -> None:
        if not self.has_compiled:
            from torch._inductor import codecache, cpu_vec_isa

            # A machine pays for these once, whatever it compiles, and they take many seconds.
            if hasattr(codecache, "_precompile_header"):
                self._patches.wrap(codecache, "_precompile_header", self._untimed)
            self._patches.wrap(cpu_vec_isa.VecISA, "check_build", self._untimed)
            if self.cold and self.steps_left:
                self._cache = ColdCache()
                self._patches.callback(self._cache.close)
        self.has_compiled = True
        self._began = perf_counter()

    def _note_end(self, *_: Any) -> None:
        if self._began is not None and self.steps_left:
            self._seconds += perf_counter() - self._began
        self._began = None

    def _untimed(self, real: Any, *arguments: Any, **options: Any) -> Any:
        began = perf_counter()
        try:
            return real(*arguments, **options)
        finally:
            if self._began is not None:
                self._began += perf_counter() - began
