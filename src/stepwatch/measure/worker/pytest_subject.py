"""A pytest benchmark. Its samples are taken from inside the test, where it calls `benchmark`.

Whatever the test has put in force around that call, such as `torch.no_grad()`, then holds.
"""

from __future__ import annotations

import functools
import gc
import inspect
import statistics
from collections.abc import Callable
from typing import Any

from .devices import WALL_CLOCKS, finish, may_use_a_device, waiting_for_devices
from .linux import written_bytes
from .pytest_fixture import Target
from .subjects import Subject, reading
from .wire import Escape, Message, Refusal

Serve = Callable[[Callable[[Message], bool]], None]  # answers requests while they pass a test


class PytestCase:
    """Stands where an asv benchmark would. pytest does its set-up and its teardown."""

    func = setup_cache_key = None
    _attr_sources = ()

    def __init__(self, with_item: Callable[[Callable[[Any], None]], None]) -> None:
        self.with_item = with_item

    def do_teardown(self) -> None:
        pass


class PytestSubject(Subject):
    _target: Target

    def __init__(self, benchmark: PytestCase) -> None:
        super().__init__(benchmark)
        self.is_running = self._keeps_set_up = False
        self._finishes = True  # until a call has returned nothing unfinished

    def run(self, serve: Serve) -> None:
        """Run the test, as often as it takes, until the request to finish."""
        self._serve, self._finished, self.is_running = serve, False, True
        self._wants_fresh = True
        self.benchmark.with_item(self._run_item)

    def prepare(self, metrics: list[str]) -> None:
        """Being inside the test, it is set up."""

    def set_up_again(self) -> None:
        self._wants_fresh = True  # for the next such request

    def pace(self) -> Message:
        return {
            "number": self._target.iterations,
            "may_keep_set_up": bool(self._target.rounds),
            "by_wall_clock": self._target.clock in WALL_CLOCKS,
        }

    def allowed_calls(self, wanted: int) -> int:
        is_limited = self._target.rounds and not self._keeps_set_up
        return min(wanted, self._rounds_left) if is_limited else wanted

    def sample(self, request: Message) -> dict[str, Message]:
        count = self.allowed_calls(request["repeat"])
        try:
            times_s = [self._round(request["number"]) for _ in range(count)]
        except BaseException as error:  # it is the test's to see, and pytest's to judge
            raise Escape from error
        return {"": reading(statistics.fmean(times_s))}

    def next_call(self, metrics: list[str]) -> Callable[[], object]:
        target, self._departed = self._target, True  # a profile leaves out the teardown
        args, kwargs = target.arguments()

        def call() -> object:
            began = target.clock()
            target.result = target.function(*args, **kwargs)
            target.times_s.append(target.clock() - began)
            return target.result

        return call

    @property
    def _rounds_left(self) -> int:
        return (self._target.rounds or 0) - len(self._target.times_s)

    def _run_item(self, item: Any) -> None:
        from .pytest_plugin import run_test

        self.written_before = written_bytes()  # pytest's plugins have started, and run git
        while not self._finished:
            self._served = self._departed = False
            try:
                run_test(item, self._measure)
            except Refusal:
                if not self._departed:
                    raise
                run_test(item, self._run_as_written)  # it may have counted on its rounds
            if not self._served:
                raise Refusal(skip="the test passes without a call of `benchmark` that returns")

    def _measure(self, target: Target) -> None:
        __tracebackhide__ = True
        self._begin(target)
        try:
            self._serve(self._can_answer)
        except Escape as escape:
            error = escape.__cause__
        else:
            self._served = True
            self._departed |= self._rounds_left > 0
            if not target.times_s:  # the test needs a result
                self._round(target.iterations or 1)
            return
        assert error
        raise error

    def _run_as_written(self, target: Target) -> None:
        __tracebackhide__ = True
        self._begin(target)
        for _ in range(target.rounds or 1):
            self._round(target.iterations or 1)

    def _begin(self, target: Target) -> None:
        self._target = target
        for _ in range(target.warmup_rounds):
            self._round(target.iterations)
        target.times_s.clear()

    def _can_answer(self, request: Message) -> bool:
        """`pedantic` has said how often its function may be called after one set-up."""
        if request["do"] == "finish":
            self._finished = True
            return False
        if request["do"] == "set_up_again":
            answerable, self._wants_fresh = not self._wants_fresh, False
            return answerable
        self._keeps_set_up = request.get("keeps_set_up", self._keeps_set_up)
        return not self._target.rounds or self._rounds_left > 0 or self._keeps_set_up

    def _round(self, number: int) -> float:
        """The time of one call."""
        __tracebackhide__ = True
        target = self._target
        args, kwargs = target.arguments()
        call = functools.partial(target.function, *args, **kwargs)
        if self._finishes:
            call = functools.partial(self._call_to_the_end, call)
        clock = waiting_for_devices(target.clock) if may_use_a_device() else target.clock
        target.result, pauses_gc = None, target.disables_gc and gc.isenabled()
        if pauses_gc:
            gc.disable()
        try:
            began = clock()
            for _ in range(number - 1):
                call()
            target.result = call()
            call_s = (clock() - began) / number
        finally:
            if pauses_gc:
                gc.enable()
        if target.teardown:
            target.teardown(*args, **kwargs)
        target.times_s.append(call_s)
        return call_s

    def _call_to_the_end(self, call: Callable[[], object]) -> object:
        __tracebackhide__ = True
        result = call()
        if inspect.isawaitable(result):
            raise TypeError(
                "`benchmark` was given an async function, so its work would not be timed. Pass "
                "`lambda: asyncio.run(function())`."
            )
        self._finishes = finish(result)
        return result
