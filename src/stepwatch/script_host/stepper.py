"""Where one step ends and the next begins. The script waits there for its next turn."""

import contextlib
import itertools
import math
import os
import re
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable
from multiprocessing.connection import Connection
from time import perf_counter, process_time, thread_time
from typing import Any, NoReturn

from stepwatch.measure.worker import recording  # now, so that it gets the real clock
from stepwatch.measure.worker.devices import device_in_use, drain_devices, gpus_in_use, helpers
from stepwatch.measure.worker.observer import Observer
from stepwatch.measure.worker.preloading import Inherited
from stepwatch.numerics.records import TracePlan
from stepwatch.numerics.watching import checksum
from stepwatch.script_host import memory
from stepwatch.script_host.clocks import PausingClocks
from stepwatch.script_host.counts import Counts
from stepwatch.script_host.ending import Ending
from stepwatch.script_host.queues import Queues
from stepwatch.script_host.tracing import ScriptTracing
from stepwatch.workloads.script.output import figures_in
from stepwatch.workloads.script.protocol import HOOK_VARIABLE, Ended, Launch, Order, Stepped

_MOST_LOSSES = 256  # that are kept until the next report
# Gives the channel at the first step, which an optimizer has ended or not. None: just run on.
CallIn = Callable[[bool], Connection | None]


class StepEnds:
    """Chooses the optimizer or line that ends steps, unless and until another is more frequent."""

    def __init__(self) -> None:
        self._chosen: Hashable | None = None
        self._since: set[Hashable] = set()

    @property
    def has_chosen(self) -> bool:
        return self._chosen is not None

    def ends_step(self, source: Hashable, is_last: bool = True) -> bool:
        """The first choice is the one that `is_last` to be heard from, so that a step is whole."""
        is_chosen = self._chosen == source if self.has_chosen else is_last
        if not is_chosen and source not in self._since:
            self._since.add(source)
            return False
        self._chosen = source
        self._since.clear()
        return True


class Stepper:
    def __init__(self, channel: Connection | CallIn, launch: Launch) -> None:
        self.has_optimizer = self.has_stepped = False
        self.replicas: weakref.WeakSet[Any] = weakref.WeakSet()  # models that all ranks have alike
        self.scales_loss = False  # it then expects some that are not finite
        self.error: str | None = None  # with which the script is ending
        self._channel: Connection | CallIn | None = channel
        self._ending = Ending()
        self._pid = os.getpid()  # a DataLoader's workers inherit our hooks
        self._lock = threading.RLock()
        self._patterns = {name: re.compile(pattern) for name, pattern in launch.printed.items()}
        self._step_line = None if launch.step_line is None else re.compile(launch.step_line)
        self._optimizers, self._lines = StepEnds(), StepEnds()
        self._figures: dict[str, str] = {}
        self._losses: list[Any] = []
        self._order = Order(warming_up=True)
        self._counts = Counts(launch)
        self._peak = memory.PeakMemory(launch.follows_peak)
        self._held = memory.HeldMemory()
        self._recording: recording.ProfileRecording | None = None
        self._tracing = launch.trace and ScriptTracing(TracePlan(*launch.trace))
        self._weights: dict[Hashable, Callable[[], Iterable[Any]]] = {}  # by optimizer
        self._queues = Queues()
        self._clocks = PausingClocks()
        self._observer, self._inherited = Observer(), Inherited()
        self._is_forked = launch.is_forked
        self._watching = contextlib.ExitStack()
        self._watching.enter_context(self._observer.watching(imports=launch.is_forked))
        self._begin_timing()

    @property
    def is_choosing_an_optimizer(self) -> bool:
        return self._step_line is None and not self._optimizers.has_chosen

    def optimizer_made(self) -> None:
        self.has_optimizer = True
        os.environ.pop(HOOK_VARIABLE, None)  # what it starts from here on is no script

    def loss_found(self, loss: Any) -> None:
        if self._channel is not None and len(self._losses) < _MOST_LOSSES:
            self._losses.append(loss)

    def optimizer_stepped(
        self,
        optimizer: Hashable,
        weights: Callable[[], Iterable[Any]],
        finish: Callable[[], None] | None = None,
        is_last: bool = True,
    ) -> None:
        """`finish` computes what a lazy library has only promised."""
        self.has_optimizer = True
        if self._channel is not None:
            self._weights[optimizer] = weights
        if self._step_line is None and self._optimizers.ends_step(optimizer, is_last):
            self._step_ended(by_optimizer=True, finish=finish)

    def line_printed(self, line: str) -> None:
        figures = figures_in(line, self._patterns)
        self._figures |= figures
        if self._step_line is not None:
            ends_step = bool(self._step_line.search(line))
        else:
            ends_step = bool(figures) and not self.has_optimizer
            ends_step = ends_step and self._lines.ends_step(min(figures))
        if ends_step:
            self._step_ended(by_optimizer=False)

    def script_ended(self, error: str | None) -> NoReturn:
        if os.getpid() != self._pid:
            os._exit(0)
        self.error = error
        self.report_ending()
        self._ending.exit()

    def report_ending(self, otherwise: Callable[[Ended], None] | None = None) -> None:
        """`otherwise` takes the report of a process that has not called in with a step."""
        channel = self._channel
        send = channel.send if isinstance(channel, Connection) else channel and otherwise
        if os.getpid() == self._pid and send:
            is_whole = not (self._ending.has_begun or self.has_stepped or self.error)
            if is_whole:
                drain_devices()
            took_s = perf_counter() - self._marks_s[-1][0]
            device = device_in_use()
            peak_bytes = 0 if self._ending.has_begun else self._peak.read(device, True)
            progress = (self.has_optimizer, self._steps, took_s, peak_bytes, self._laps_s())
            where = self._whereabouts(device) if is_whole else {}
            with contextlib.suppress(OSError):
                send(Ended(self._figures, self.error, *progress, where))
        self._peak.end()

    def _step_ended(self, by_optimizer: bool, finish: Callable[[], None] | None = None) -> None:
        if os.getpid() != self._pid or self._channel is None:
            return
        if self._ending.has_begun:
            self._ending.stop_again()
            return
        with self._lock:
            self.error = None  # it has caught its own exit
            self._steps += 1
            self.has_stepped = True
            self._counts.stepped()
            self._queues.look()
            self._marks_s.append((perf_counter(), thread_time()))
            if self._steps < self._order.steps:
                return
            if finish:
                finish()
            drain_devices()
            step_s = (perf_counter() - self._began) / self._steps
            with self._clocks.paused():
                self._await_order(self._report(step_s, by_optimizer))
            request = self._order.profile
            self._recording = recording.start(dict(request)) if request else None
            self._begin_timing()

    def _begin_timing(self) -> None:
        self._processor_before_s = thread_time(), process_time()
        self._steps = 0  # of this order
        self._began = perf_counter()
        self._marks_s = [(self._began, thread_time())]

    def _laps_s(self) -> list[tuple[float, float]]:
        return [(b[0] - a[0], b[1] - a[1]) for a, b in itertools.pairwise(self._marks_s)]

    def _processor_s(self) -> tuple[float, float]:
        own_before_s, all_before_s = self._processor_before_s
        own_s = thread_time() - own_before_s
        return own_s, process_time() - all_before_s - own_s

    def _report(self, step_s: float, by_optimizer: bool) -> Stepped:
        processor_s = self._processor_s()
        profile = self._recording.stop() if self._recording else None
        self._watching.close()
        losses, self._losses = [float(loss) for loss in self._losses], []
        trace = self._tracing.end_step() if self._tracing else None
        fault = None if trace else self._fault(losses)  # a trace shows those itself
        replicated = [parameter for model in self.replicas for parameter in model.parameters()]
        figures, self._figures = self._figures, {}
        device, order = device_in_use(), self._order
        return Stepped(
            step_s=step_s,
            by_optimizer=by_optimizer,
            figures=figures,
            loss=sum(losses) if losses else None,
            peak_bytes=self._peak.read(device, is_thorough=order.warming_up or order.weigh),
            held_bytes=self._held.read(device, order.warming_up) if order.weigh else None,
            device=device,
            observed=self._observed() if order.warming_up else {},
            counts=self._counts.figures(),
            steps_to_count=self._counts.steps_left,
            profile=profile,
            gpus=tuple(gpus_in_use()),
            processor_s=processor_s,
            laps_s=self._laps_s(),
            helpers=helpers(),
            queued=self._queues.longest(self._steps),
            trace=trace,
            fault=fault,
            replicated=checksum(replicated) if replicated and not trace else None,
        )

    def _fault(self, losses: list[float]) -> str | None:
        if not (self.scales_loss or math.isfinite(sum(losses))):
            return f"its loss is {sum(losses)}".replace("nan", "NaN")
        stepped, self._weights = self._weights.values(), {}
        is_sound = not any(math.isnan(checksum(weights())) for weights in stepped)
        return None if is_sound else "its weights are NaN"

    def _whereabouts(self, device: str) -> dict[str, Any]:
        self._watching.close()
        return {"device": device, "gpus": tuple(gpus_in_use()), "observed": self._observed()}

    def _observed(self) -> dict[str, Any]:
        """The observer's report, with the libraries that later forks need not import."""
        libraries = self._inherited.new_libraries() if self._is_forked else []
        return self._observer.report() | {"libraries": libraries}

    def _await_order(self, report: Stepped) -> None:
        try:
            if callable(self._channel):
                self._channel = self._channel(report.by_optimizer)
            if self._channel is None:
                self._peak.end()
                self._order = Order()
                return
            self._channel.send(report)
            order = self._channel.recv()
        except (EOFError, OSError):
            order = None
        if order is None:
            self._ending.stop()
        self._order = order
        self._counts.begin(order)
