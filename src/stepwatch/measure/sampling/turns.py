"""Workers take their samples in turns, and only one is awake at any moment."""

import contextlib
import os
import random
import socket
import sys
import time
from collections.abc import Iterator, MutableMapping, Sequence
from dataclasses import dataclass

import msgspec

from stepwatch.measure.budget import Budget
from stepwatch.measure.gpu_monitor import Span
from stepwatch.measure.processes.replies import Reading, Sampled, Turn, Usage
from stepwatch.measure.processes.requests import SampleRequest, Worker
from stepwatch.measure.processes.timeouts import WaitTimedOut
from stepwatch.measure.sampling.pace import Took

_MANY_TIME_SLICES_S, _MOSTLY = 0.01, 0.8


@dataclass
class Turns:
    """Takes turns, always in the order of `workers`, so that all find the caches equally cold."""

    workers: Sequence[Worker]
    timeout_s: float
    budget: Budget
    usage: MutableMapping[str, Usage]  # by side, which each sample adds to
    rng: random.Random
    core: int | None = None  # the pair's own, while others run beside it
    by_wall_clock: bool = False  # its readings are times, which grow while others have its core

    def __post_init__(self) -> None:
        self.cut_short = False  # the budget ended, and no more turns can be taken
        self.calls = 0  # that each worker has made
        self.first_s: dict[str, float] = {}  # of each side's first turn
        self.spans: dict[str, list[Span]] = {worker.side.label: [] for worker in self.workers}
        self.timed: list[Turn] = []  # the turns that `time` took
        self._begun = 0  # the calls of turns that are not over
        self._shares_a_core = self._relays = False

    def take(self, count: int, request: SampleRequest) -> list[Turn]:
        """Take `count` turns, or fewer if the budget ends."""
        relaying = self._relays and count > 0 and not self.cut_short
        if relaying:
            self._begin_relay(count, request)
        turns: list[Turn] = []
        with contextlib.suppress(WaitTimedOut):
            while len(turns) < count:
                self._begun = request.calls
                turn = {w.side.label: self._sample(w, request, relaying) for w in self.workers}
                is_diluted = self._shares_a_core and self.by_wall_clock
                turns.append(_without_stolen_time(turn, request) if is_diluted else turn)
                self.calls, self._begun = self.calls + request.calls, 0
        self.cut_short |= len(turns) < count
        if relaying:
            self.workers[-1].freeze()
        return turns

    def run_on(self, count: int, request: SampleRequest, stops_at_end: bool) -> list[Turn]:
        """Each side takes all its samples in a row, so that a data loader cannot catch up."""
        own: dict[str, list[Sampled]] = {worker.side.label: [] for worker in self.workers}
        with contextlib.suppress(WaitTimedOut):
            for worker in self.workers:
                samples = own[worker.side.label]
                while len(samples) < count:
                    self._begun = (len(samples) + 1) * request.calls
                    asked = request._replace(ahead=count - len(samples))
                    samples.append(self._sample(worker, asked, relaying=False))
                    if stops_at_end and samples[-1].has_ended and worker is self.workers[0]:
                        count = len(samples)
        turns = [dict(zip(own, turn, strict=True)) for turn in zip(*own.values(), strict=False)]
        self.calls, self._begun = self.calls + len(turns) * request.calls, 0
        self.cut_short |= len(turns) < count
        return turns

    @property
    def calls_begun(self) -> int:
        return self.calls + self._begun

    @property
    def have_helpers(self) -> bool:
        return any(self.usage[worker.side.label].helpers for worker in self.workers)

    def time(self, request: SampleRequest) -> Took:
        """Take one turn."""
        if not (turns := self.take(1, request)):
            raise WaitTimedOut
        self.timed += turns
        samples = turns[0].values()
        return Took(
            max(sample.usage.own_s for sample in samples),
            max(min(_calls_s(sample, request), sample.usage.own_s) for sample in samples),
        )

    @contextlib.contextmanager
    def on_one_core(self) -> Iterator[None]:
        """Cores differ in speed from moment to moment, so code that needs one shares one."""
        usages = [self.usage[worker.side.label] for worker in self.workers]
        if sys.platform != "linux" or not all(usage.fits_one_core for usage in usages):
            yield
            return
        allowed = os.sched_getaffinity(0)
        usable = allowed if self.core is None else {self.core}
        core = {self.rng.choice(sorted(usable))}
        spare = usable - core
        for worker in self.workers:
            worker.pin(core)
        os.sched_setaffinity(0, spare or core)  # this process stays out of their caches
        # In a relay this process reads one reply during the next sample, and needs its own core.
        self._shares_a_core = len(self.workers) == 2
        self._relays = self._shares_a_core and bool(spare)
        try:
            yield
        finally:
            self._shares_a_core = self._relays = False
            os.sched_setaffinity(0, allowed)
        for worker in self.workers:
            worker.pin(usable)

    def _begin_relay(self, count: int, request: SampleRequest) -> None:
        leader, follower = self.workers
        first, second = socket.socketpair()
        with first, second:
            follower.begin_relay(request, count, leader, second, leads=False)
            leader.begin_relay(request, count, follower, first, leads=True)

    def _sample(self, worker: Worker, request: SampleRequest, relaying: bool) -> Sampled:
        """Replies are read in the order of the turns, so the side that had a fault is blamed."""
        if self.cut_short or self.budget.is_spent:
            raise WaitTimedOut
        if relaying:
            (peer,) = (other for other in self.workers if other is not worker)
            sample = worker.reply(Sampled, self.timeout_s, peer)
        else:
            sample = worker.sample(request, self.timeout_s)
        label, now = worker.side.label, time.monotonic()
        self.spans[label].append((now - sample.usage.wall_s, now))
        self.first_s.setdefault(label, _calls_s(sample, request))
        self.usage[label] += sample.usage
        return sample


def _without_stolen_time(turn: Turn, request: SampleRequest) -> Turn:
    """The timed calls are taken to have lost the same share as the set-ups between them.

    A short call beside a long set-up seldom loses any, and then neither side is corrected.
    """
    corrected = {}
    for label, sample in turn.items():
        time_s, usage = sample.readings[""].value, sample.usage
        if time_s is None:
            return turn
        own_s = time_s * usage.own_s / usage.wall_s
        if own_s < _MANY_TIME_SLICES_S and time_s * request.calls < _MOSTLY * usage.wall_s:
            return turn
        corrected[label] = msgspec.structs.replace(sample, readings={"": Reading(own_s)})
    return corrected


def _calls_s(sample: Sampled, request: SampleRequest) -> float:
    """A `time_` benchmark's reading is the mean of its calls, by a timer that may be its own."""
    reading = sample.readings.get("")
    calls_s = ((reading and reading.value) or 0.0) * request.calls
    return calls_s if 0 < calls_s < sample.usage.wall_s else sample.usage.wall_s
