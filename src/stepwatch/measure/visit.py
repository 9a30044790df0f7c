"""One visit to a job: a fresh process for each side, sampled in turns."""

import contextlib
import dataclasses
import math
import os
import random
import sys
import time
from collections.abc import Iterator, Mapping, Sequence

import psutil

from stepwatch.measure.crew import Crew
from stepwatch.measure.jobs import Job, Pace, Usage
from stepwatch.measure.processes import Worker
from stepwatch.measure.side import Side, SideError
from stepwatch.measure.worker.wire import Message
from stepwatch.stats.paired import FEWEST_TURNS_FOR_SCATTER

# Shorter turns cancel more of the machine's drift, but each starts with cold caches.
_SAMPLE_S = 0.004
_WARM_UP_S = 0.01
_QUICK_S, _SLOW_S = 0.1, 0.5
_LEAST_SAMPLING_S = 0.06
_SHARED_SHARE = 0.06  # of the time that it took to spawn, where it serves a whole module
_SAMPLING_SHARE = 0.7  # of the time that a pair took to get ready
_MOST_SAMPLES = 64  # more would only measure one pair's luck more precisely
_MOST_SETTLING_SAMPLES = 8
_MOST_REPEATS = 1000
_ONCE = Pace(number=1, repeat=1, sample_s=math.inf, warm_up_samples=0)

Readings = dict[str, list[dict[str, Message]]]  # side's label -> sample -> metric -> reading


class OutOfTime(Exception):
    """The budget ended during the visit."""


class Replan(Exception):
    """The job's settings have changed, and the visit must start over."""


class Visit:
    def __init__(
        self, crew: Crew, job: Job, metrics: Sequence[str], deadline: float, rng: random.Random
    ) -> None:
        self._crew = crew
        self._job = job
        self._metrics = list(metrics)
        self._deadline = deadline
        self._rng = rng
        self._timeout_s = crew.timeout_s(job.cell)
        self._began = time.monotonic()
        self._samples: int | None = None

    def run(self, sides: Sequence[Side]) -> Readings:
        job = self._job
        if job.cell.kind in ("value", "peak"):
            job.pace = _ONCE
        sides = self._rng.sample(sides, len(sides))
        teams = [[side] for side in sides] if job.one_at_a_time else [sides]
        if job.pace is None and len(teams) > 1:
            paces = []
            for team in teams:
                with self._ready(team) as (workers, prepared):
                    paces.append(self._find_pace(workers, prepared))
            self._began = time.monotonic()
            job.pace = max(paces, key=lambda pace: pace.sample_s / (pace.number * pace.repeat))
        readings: Readings = {}
        for team in teams:
            with self._ready(team) as (workers, prepared):
                readings |= self._measure(workers, prepared)
        return readings

    @contextlib.contextmanager
    def _ready(self, sides: Sequence[Side]) -> Iterator[tuple[list[Worker], Message]]:
        self._check_time()
        with self._crew.holding(self._job, sides) as workers:
            prepared = []
            for worker in workers:
                self._check_time()
                try:
                    prepared.append(worker.ask("prepare", self._timeout_s))
                except SideError as error:
                    if not error.problem.skipped or prepared or worker is workers[-1]:
                        raise
                    # The other side will most likely skip too, and is here to be asked.
                    self._job.fail(worker.side.label, error.problem)
                    workers[-1].ask("prepare", self._timeout_s)
                    raise Replan from None
                self._check_fork(worker, prepared[-1]["late_settings"])
                if len(prepared) < len(workers) and not self._job.visits:
                    self._check_room_for_twin(worker)
            yield workers, max(prepared, key=lambda reply: reply.get("number", 0))

    def _check_fork(self, worker: Worker, late_settings: Sequence[str]) -> None:
        if worker.forked and late_settings:
            self._job.unforkable = True
            self._job.explain(f"spawned, because it sets {late_settings[0]} for its libraries")
            raise Replan

    def _check_room_for_twin(self, worker: Worker) -> None:
        with contextlib.suppress(psutil.Error):
            if psutil.Process(worker.pid).memory_info().rss > psutil.virtual_memory().available:
                self._job.crowded = True
                self._job.explain("measured one side at a time, because two do not fit in memory")
                raise Replan

    def _measure(self, workers: Sequence[Worker], prepared: Message) -> Readings:
        job = self._job
        readings: Readings = {worker.side.label: [] for worker in workers}
        ready = time.monotonic()
        pace = job.pace = job.pace or self._find_pace(workers, prepared)
        self._began += time.monotonic() - ready  # later visits do not pay for this
        with self._on_one_core(workers):
            self._warm_up(workers, pace)
            for _ in range(self._sample_count(pace)):
                for label, reply in self._turn(workers, pace.number, pace.repeat).items():
                    readings[label].append(reply["readings"])
        return readings

    def _warm_up(self, workers: Sequence[Worker], pace: Pace) -> None:
        """A young heap grows for a few calls, in a different call for each process."""
        replies: dict[str, Message] = {}
        for _ in range(pace.warm_up_samples):
            replies = self._turn(workers, pace.number, pace.repeat)
        if not pace.settles:
            return
        # A side on its own cannot know how long the other needs, and must make the same calls.
        together = not self._job.one_at_a_time
        for _ in range(_MOST_SETTLING_SAMPLES):
            if together and not _touch_new_memory(replies):
                return
            replies = self._turn(workers, pace.number, pace.repeat)
        if together and _touch_new_memory(replies):  # they always will
            self._job.pace = dataclasses.replace(pace, settles=False)

    def _sample_count(self, pace: Pace) -> int:
        """Few: the evidence grows with each pair, and only with the logarithm of its precision."""
        if self._samples is None:
            shared_s = self._crew.shared_start_s
            own_s = time.monotonic() - self._began - (0 if self._crew.reused else shared_s)
            sampling_s = max(_LEAST_SAMPLING_S, _SAMPLING_SHARE * own_s, _SHARED_SHARE * shared_s)
            fitting = round(sampling_s / (2 * pace.sample_s))
            fewest = FEWEST_TURNS_FOR_SCATTER if pace.sample_s < _QUICK_S else 1
            self._samples = min(max(fitting, fewest), _MOST_SAMPLES)
        return self._samples

    def _turn(self, workers: Sequence[Worker], number: int, repeat: int) -> dict[str, Message]:
        """Always in the visit's own order, so that each sample finds the caches equally cold."""
        replies = {}
        for worker in workers:
            self._check_time()
            reply = replies[worker.side.label] = worker.ask(
                "sample", self._timeout_s, number=number, repeat=repeat, metrics=self._metrics
            )
            self._job.usage[worker.side.label] += Usage(*reply["usage"])
        return replies

    def _find_pace(self, workers: Sequence[Worker], prepared: Message) -> Pace:
        """Grow a sample until the slower side takes long enough. Both sides make the same calls."""
        workload = self._job.cell.kind == "workload"
        fixed = 1 if workload else prepared["number"]
        if prepared.get("cold"):
            return dataclasses.replace(_ONCE, number=fixed or 1)
        first_s = _longest_s(self._turn(workers, fixed or 1, 1))
        count = 1
        while True:
            number, repeat = (fixed, count) if fixed else (count, 1)
            sample_s = _longest_s(self._turn(workers, number, repeat))
            if workload:  # it warms itself up, and chooses the size of its own sample
                return Pace(1, 1, sample_s, 0)
            if sample_s >= _SAMPLE_S * 0.6 or repeat >= _MOST_REPEATS:
                break
            count = min(math.ceil(count * _SAMPLE_S / sample_s), count * 10)
        warm_up_s = prepared["warmup_s"] if prepared["warmup_s"] >= 0 else _WARM_UP_S
        warm_up_samples = math.ceil(warm_up_s / sample_s)
        if prepared["warmup_s"] < 0 and sample_s < _QUICK_S:  # a second call still allocates
            return Pace(number, repeat, sample_s, max(warm_up_samples, 2), settles=True)
        if prepared["warmup_s"] < 0 and sample_s > _SLOW_S and first_s < 1.1 * sample_s:
            warm_up_samples = 0  # it would double the cost, and the first call was no slower
        return Pace(number, repeat, sample_s, warm_up_samples)

    @contextlib.contextmanager
    def _on_one_core(self, workers: Sequence[Worker]) -> Iterator[None]:
        """Cores differ in speed from moment to moment, so code that needs one shares one."""
        usages = [self._job.usage[worker.side.label] for worker in workers]
        if sys.platform != "linux" or not all(usage.fits_one_core for usage in usages):
            yield
            return
        allowed = os.sched_getaffinity(0)
        core = {self._rng.choice(sorted(allowed))}
        pids = [worker.pid for worker in workers]
        _set_affinity(pids, core)
        _set_affinity([0], allowed - core or core)  # this process stays out of their caches
        try:
            yield
        finally:
            _set_affinity([0], allowed)
        _set_affinity(pids, allowed)

    def _check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise OutOfTime


def _longest_s(replies: Mapping[str, Message]) -> float:
    return max(Usage(*reply["usage"]).wall_s for reply in replies.values())


def _touch_new_memory(replies: Mapping[str, Message]) -> bool:
    return any(Usage(*reply["usage"]).touches_new_memory for reply in replies.values())


def _set_affinity(pids: Sequence[int], cores: set[int]) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.sched_setaffinity(pid, cores)
