"""A script's graph breaks, recompilations, compile time and collectives."""

import contextlib
import sys
from typing import Any

from stepwatch.guard.import_hook import after_import
from stepwatch.workloads.base import Sample
from stepwatch.workloads.compiling.meter import COMPILE_NAMES, CompileMeter
from stepwatch.workloads.ranks.figures import collective_figures
from stepwatch.workloads.script.protocol import Launch, Order


class Counts:
    def __init__(self, launch: Launch) -> None:
        self._meter = meter = CompileMeter(*launch.compile_window, cold=launch.compiles_cold)
        after_import("torch._dynamo", lambda _: meter.listen())
        self._recording = contextlib.ExitStack()
        self._collectives: list[Any] | None = None
        self._reported = False

    @property
    def steps_left(self) -> int:
        """The steps until the figures of compiling are complete. Eager code needs none."""
        return self._meter.steps_left if self._meter.has_compiled else 0

    def begin(self, order: Order) -> None:
        if order.counts_collectives and "torch" in sys.modules:
            from stepwatch.counting import recording_collectives

            self._collectives = self._recording.enter_context(recording_collectives())

    def stepped(self) -> None:
        self._meter.stepped()

    def figures(self) -> Sample:
        """The figures that have changed since they were last asked for."""
        self._recording.close()
        seen, self._collectives = self._collectives, None
        found = {} if seen is None else collective_figures(seen)
        if not self._reported:
            found |= self._meter.figures(COMPILE_NAMES)
        self._reported = not self._meter.steps_left
        return found
