"""Workers take their samples in turns, and only one is awake at any moment."""

import contextlib
import os
import random
import socket
import sys
from collections.abc import Iterator, MutableMapping, Sequence

from stepwatch.measure.budget import Budget
from stepwatch.measure.replies import Sampled, Usage
from stepwatch.measure.requests import SampleRequest, Worker

Turn = dict[str, Sampled]  # by side


class Turns:
    """Always in the order of `workers`, so that each sample finds the caches equally cold."""

    def __init__(
        self,
        workers: Sequence[Worker],
        keys: Sequence[str],
        timeout_s: float,
        budget: Budget,
        usage: MutableMapping[str, Usage],
    ) -> None:
        self.cut_short = False  # the budget ended, and no more turns can be taken
        self._workers = workers
        self._keys = list(keys)
        self._timeout_s = timeout_s
        self._budget = budget
        self._usage = usage
        self._relays = False

    def take(self, count: int, number: int, repeat: int) -> list[Turn]:
        """Fewer than `count` only if it was cut short."""
        request = SampleRequest(number, repeat, self._keys)
        relaying = self._relays and count > 0 and not self.cut_short
        if relaying:
            self._begin_relay(count, request)
        turns: list[Turn] = []
        while len(turns) < count and (turn := self._next_turn(request, relaying)):
            turns.append(turn)
        if relaying:
            self._workers[-1].freeze()
        return turns

    @contextlib.contextmanager
    def on_one_core(self, rng: random.Random) -> Iterator[None]:
        """Cores differ in speed from moment to moment, so code that needs one shares one."""
        usages = [self._usage[worker.side.label] for worker in self._workers]
        if sys.platform != "linux" or not all(usage.fits_one_core for usage in usages):
            yield
            return
        allowed = os.sched_getaffinity(0)
        core = {rng.choice(sorted(allowed))}
        for worker in self._workers:
            worker.pin(core)
        os.sched_setaffinity(0, allowed - core or core)  # this process stays out of their caches
        # In a relay this process reads one reply during the next sample, and needs its own core.
        self._relays = len(self._workers) == 2 and allowed != core
        try:
            yield
        finally:
            self._relays = False
            os.sched_setaffinity(0, allowed)
        for worker in self._workers:
            worker.pin(allowed)

    def _begin_relay(self, count: int, request: SampleRequest) -> None:
        leader, follower = self._workers
        first, second = socket.socketpair()
        with first, second:
            follower.begin_relay(request, count, leader, second, leads=False)
            leader.begin_relay(request, count, follower, first, leads=True)

    def _next_turn(self, request: SampleRequest, relaying: bool) -> Turn | None:
        """Replies are read in the order of the turns, so the side that had a fault is blamed."""
        turn = {}
        for worker, peer in zip(self._workers, reversed(self._workers), strict=True):
            self.cut_short |= self._budget.is_spent
            if self.cut_short:
                return None
            if relaying:
                sample = worker.relayed_sample(self._timeout_s, peer)
            else:
                sample = worker.sample(request, self._timeout_s)
            turn[worker.side.label] = sample
            self._usage[worker.side.label] += sample.usage
        return turn
