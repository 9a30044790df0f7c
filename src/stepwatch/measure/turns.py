"""Workers take their samples in turns, and only one is awake at any moment."""

import contextlib
import os
import random
import socket
import sys
from collections.abc import Callable, Iterator, Sequence

from stepwatch.measure.jobs import Job, Usage
from stepwatch.measure.processes import Worker
from stepwatch.measure.worker.wire import Message

Turn = dict[str, Message]  # side's label -> its reply


class Turns:
    """Always in the order of `workers`, so that each sample finds the caches equally cold."""

    def __init__(
        self,
        workers: Sequence[Worker],
        job: Job,
        metrics: Sequence[str],
        timeout_s: float,
        check_time: Callable[[], None],
    ) -> None:
        self._workers = workers
        self._job = job
        self._metrics = list(metrics)
        self._timeout_s = timeout_s
        self._check_time = check_time
        self._relays = False

    def take(self, count: int, number: int, repeat: int) -> list[Turn]:
        request = {"number": number, "repeat": repeat, "metrics": self._metrics}
        if self._relays and count:
            turns = self._relay(count, request)
        else:
            turns = [self._ask_each(request) for _ in range(count)]
        for turn in turns:
            for label, reply in turn.items():
                self._job.usage[label] += Usage(*reply["usage"])
        return turns

    @contextlib.contextmanager
    def on_one_core(self, rng: random.Random) -> Iterator[None]:
        """Cores differ in speed from moment to moment, so code that needs one shares one."""
        usages = [self._job.usage[worker.side.label] for worker in self._workers]
        if sys.platform != "linux" or not all(usage.fits_one_core for usage in usages):
            yield
            return
        allowed = os.sched_getaffinity(0)
        core = {rng.choice(sorted(allowed))}
        pids = [worker.pid for worker in self._workers]
        _set_affinity(pids, core)
        _set_affinity([0], allowed - core or core)  # this process stays out of their caches
        # In a relay this process reads one reply during the next sample, and needs its own core.
        self._relays = len(pids) == 2 and allowed != core
        try:
            yield
        finally:
            self._relays = False
            _set_affinity([0], allowed)
        _set_affinity(pids, allowed)

    def _ask_each(self, request: Message) -> Turn:
        turn = {}
        for worker in self._workers:
            self._check_time()
            turn[worker.side.label] = worker.ask("sample", self._timeout_s, **request)
        return turn

    def _relay(self, count: int, request: Message) -> list[Turn]:
        """Replies are read in the order of the turns, so the side that had a fault is blamed."""
        leader, follower = self._workers
        self._check_time()
        first, second = socket.socketpair()
        with first, second:
            follower.begin_relay(request, count, leader, second, leads=False)
            leader.begin_relay(request, count, follower, first, leads=True)
        turns: list[Turn] = [{} for _ in range(count)]
        for turn in turns:
            for worker, peer in ((leader, follower), (follower, leader)):
                self._check_time()
                turn[worker.side.label] = worker.reply(self._timeout_s, peer)
        follower.freeze()
        return turns


def _set_affinity(pids: Sequence[int], cores: set[int]) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.sched_setaffinity(pid, cores)
