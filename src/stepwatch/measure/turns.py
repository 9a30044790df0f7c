"""Workers take their samples in turns, and only one is awake at any moment."""

import contextlib
import os
import random
import socket
import sys
import time
from collections.abc import Iterator, MutableMapping, Sequence

from stepwatch.measure.budget import Budget
from stepwatch.measure.gpu_monitor import Span
from stepwatch.measure.pace import Took
from stepwatch.measure.patience import GaveUp
from stepwatch.measure.replies import Sampled, Usage
from stepwatch.measure.requests import SampleRequest, Worker

Turn = dict[str, Sampled]  # by side


class Turns:
    """Always in the order of `workers`, so that each sample finds the caches equally cold."""

    def __init__(
        self,
        workers: Sequence[Worker],
        timeout_s: float,
        budget: Budget,
        usage: MutableMapping[str, Usage],
    ) -> None:
        self.cut_short = False  # the budget ended, and no more turns can be taken
        self.calls = 0  # that each worker has made
        self.workers = workers
        self.spans: dict[str, list[Span]] = {worker.side.label: [] for worker in workers}
        self._timeout_s = timeout_s
        self._budget = budget
        self._usage = usage
        self._relays = False

    def take(self, count: int, request: SampleRequest) -> list[Turn]:
        """Fewer than `count` only if it was cut short."""
        relaying = self._relays and count > 0 and not self.cut_short
        if relaying:
            self._begin_relay(count, request)
        turns: list[Turn] = []
        try:
            while len(turns) < count:
                turns.append(self._next_turn(request, relaying))
        except GaveUp:
            self.cut_short = True
        self.calls += len(turns) * request.number * request.repeat
        if relaying:
            self.workers[-1].freeze()
        return turns

    def time(self, request: SampleRequest) -> Took:
        """Take one turn."""
        if not (turns := self.take(1, request)):
            raise GaveUp
        samples = turns[0].values()
        return Took(
            max(sample.usage.wall_s for sample in samples),
            max(_calls_s(sample, request) for sample in samples),
        )

    @contextlib.contextmanager
    def on_one_core(self, rng: random.Random, own: int | None = None) -> Iterator[None]:
        """Cores differ in speed from moment to moment, so code that needs one shares one.

        With a core of its `own`, it leaves all others alone.
        """
        usages = [self._usage[worker.side.label] for worker in self.workers]
        if sys.platform != "linux" or not all(usage.fits_one_core for usage in usages):
            yield
            return
        allowed = os.sched_getaffinity(0)
        core = {rng.choice(sorted(allowed)) if own is None else own}
        spare = allowed - core if own is None else set()
        for worker in self.workers:
            worker.pin(core)
        os.sched_setaffinity(0, spare or core)  # this process stays out of their caches
        # In a relay this process reads one reply during the next sample, and needs its own core.
        self._relays = len(self.workers) == 2 and bool(spare)
        try:
            yield
        finally:
            self._relays = False
            os.sched_setaffinity(0, allowed)
        for worker in self.workers:
            worker.pin(allowed if own is None else core)

    def _begin_relay(self, count: int, request: SampleRequest) -> None:
        leader, follower = self.workers
        first, second = socket.socketpair()
        with first, second:
            follower.begin_relay(request, count, leader, second, leads=False)
            leader.begin_relay(request, count, follower, first, leads=True)

    def _next_turn(self, request: SampleRequest, relaying: bool) -> Turn:
        """Replies are read in the order of the turns, so the side that had a fault is blamed."""
        turn = {}
        for worker, peer in zip(self.workers, reversed(self.workers), strict=True):
            if self.cut_short or self._budget.is_spent:
                raise GaveUp
            if relaying:
                sample = worker.relayed_sample(self._timeout_s, peer)
            else:
                sample = worker.sample(request, self._timeout_s)
            turn[worker.side.label], now = sample, time.monotonic()
            self.spans[worker.side.label].append((now - sample.usage.wall_s, now))
            self._usage[worker.side.label] += sample.usage
        return turn


def _calls_s(sample: Sampled, request: SampleRequest) -> float:
    """A `time_` benchmark's reading is the mean of its calls, by a timer that may be its own."""
    reading = sample.readings.get("")
    calls_s = ((reading and reading.value) or 0.0) * request.number * request.repeat
    return calls_s if 0 < calls_s < sample.usage.wall_s else sample.usage.wall_s
