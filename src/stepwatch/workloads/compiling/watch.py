"""Listens to Dynamo, whoever calls `torch.compile`."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any
from unittest import mock

from stepwatch.workloads.compiling.reasons import graph_break_site, recompile_site
from stepwatch.workloads.sites import CountSite

# Each with its name before torch 2.7.
_ON_RECOMPILING = (
    "get_and_maybe_log_recompilation_reasons",
    "get_and_maybe_log_recompilation_reason",
)
_ON_THE_LIMIT = ("exceeds_recompile_limit", "exceeds_cache_size_limit")


class CompileWatch:
    """Its owner advances `step`, and each event is kept with the step in which it came.

    Dynamo's own counters will not do: they miss a branch on a tensor and a skipped frame, and
    count one break again for each function around it.
    """

    def __init__(self, before_compiling: Callable[[], object] = lambda: None) -> None:
        self._before_compiling = before_compiling
        self.step = 0
        self.graph_breaks: dict[CountSite, int] = {}
        self.recompiles: list[tuple[CountSite, int]] = []
        self.given_up: dict[CountSite, int] = {}  # recompiled so often that it now runs uncompiled
        self.unheard: set[str] = set()  # the metrics for which this torch has no hook
        self.seconds = 0.0
        self.has_compiled = False
        self._began: float | None = None
        self._patches = contextlib.ExitStack()

    def listen(self) -> None:
        from torch._dynamo import convert_frame, symbolic_convert
        from torch._dynamo.callback import callback_handler

        tracer = symbolic_convert.InstructionTranslatorBase
        log = getattr(tracer, "log_graph_break", None)
        if log and "exc" in inspect.signature(log).parameters:  # since 2.11
            self._after("graph_breaks", tracer, ["log_graph_break"], self._note_break)
        else:
            self.unheard.add("graph_breaks")
        self._after("recompiles", convert_frame, _ON_RECOMPILING, self._note_recompile)
        self._after("recompiles", convert_frame, _ON_THE_LIMIT, self._note_limit)
        # Not as callbacks, which `torch._dynamo.reset()` would drop.
        self._after("compile_time", callback_handler, ["run_start_callbacks"], self._note_start)
        self._after("compile_time", callback_handler, ["run_end_callbacks"], self._note_end)

    def close(self) -> None:
        self._patches.close()

    def _after(
        self, metric: str, owner: Any, names: Sequence[str], note: Callable[..., None]
    ) -> None:
        if not (name := next((name for name in names if hasattr(owner, name)), None)):
            self.unheard.add(metric)
            return
        real = getattr(owner, name)

        @functools.wraps(real)
        def noting(*arguments: Any, **options: Any) -> Any:
            result = real(*arguments, **options)
            note(result, *arguments, **options)
            return result

        self._patches.enter_context(mock.patch.object(owner, name, noting))

    def _leave_out(self, owner: Any, name: str) -> None:
        if not (real := getattr(owner, name, None)):
            return

        def untimed(*arguments: Any, **options: Any) -> Any:
            began = perf_counter()
            try:
                return real(*arguments, **options)
            finally:
                if self._began is not None:
                    self._began += perf_counter() - began

        self._patches.enter_context(mock.patch.object(owner, name, untimed))

    def _note_break(self, _: None, *arguments: Any, **options: Any) -> None:
        for error in (*arguments, *options.values()):
            if isinstance(error, Exception):
                self.graph_breaks.setdefault(graph_break_site(error), self.step)

    def _note_recompile(self, reasons: list[str], _: Any, frame: Any, *__: Any, **how: Any) -> None:
        if not how.get("skip_logging"):
            site = recompile_site(reasons[0] if reasons else "unknown", frame.f_code)
            self.recompiles.append((site, self.step))

    def _note_limit(self, verdict: tuple[bool, str], *_: Any, **__: Any) -> None:
        if verdict[0] and self.recompiles:
            self.given_up.setdefault(self.recompiles[-1][0], self.step)

    def _note_start(self, *_: Any) -> None:
        if not self.has_compiled:
            from torch._inductor import codecache, cpu_vec_isa

            # A machine pays for these once, whatever it compiles, and they take many seconds.
            self._leave_out(codecache, "_precompile_header")
            self._leave_out(cpu_vec_isa.VecISA, "check_build")
            self._before_compiling()
        self.has_compiled = True
        self._began = perf_counter()

    def _note_end(self, *_: Any) -> None:
        if self._began is not None:
            self.seconds += perf_counter() - self._began
        self._began = None
