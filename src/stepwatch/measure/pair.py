"""One visit to a job: a fresh process for each side, sampled in turns."""

import contextlib
import dataclasses
import math
import random
import time
from collections.abc import Iterator, Sequence

import psutil

from stepwatch.measure.jobs import Job, Pace, Usage
from stepwatch.measure.pool import Pool
from stepwatch.measure.processes import Worker
from stepwatch.measure.side import Side, SideError
from stepwatch.measure.turns import Turn, Turns
from stepwatch.measure.worker.wire import Message
from stepwatch.stats.paired.estimate import FEWEST_TURNS_FOR_SCATTER

# Shorter turns cancel more of the machine's drift, but each starts with cold caches.
_SAMPLE_S = 0.004
_WARM_UP_S = 0.005
_QUICK_S, _SLOW_S = 0.1, 0.5
_LEAST_SAMPLING_S = 0.06
_SHARED_SHARE = 0.06  # of the time that it took to spawn, where it serves a whole module
_SAMPLING_SHARE = 1.0  # of the time that a pair took to get ready
_MOST_SAMPLES = 64  # more would only measure one pair's luck more precisely
_YOUNG_TURNS = 8  # after the warm-up, in which a heap may still be growing
_MOST_REPEATS = 1000
_ONCE = Pace(number=1, repeat=1, sample_s=math.inf, warm_up_samples=0)

Readings = dict[str, list[dict[str, Message]]]  # side's label -> sample -> metric -> reading


class OutOfTime(Exception):
    """The budget ended during the visit."""


class Replan(Exception):
    """The job's settings have changed, and the visit must start over."""


class Visit:
    def __init__(
        self, pool: Pool, job: Job, metrics: Sequence[str], deadline: float, rng: random.Random
    ) -> None:
        self._pool = pool
        self._job = job
        self._metrics = metrics
        self._deadline = deadline
        self._rng = rng
        self._timeout_s = pool.timeout_s(job.cell)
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
                with self._ready(team) as (turns, prepared):
                    paces.append(self._find_pace(turns, prepared))
            self._began = time.monotonic()
            job.pace = max(paces, key=lambda pace: pace.sample_s / (pace.number * pace.repeat))
        readings: Readings = {}
        for team in teams:
            with self._ready(team) as (turns, prepared):
                readings |= self._measure(turns, prepared)
        return readings

    @contextlib.contextmanager
    def _ready(self, sides: Sequence[Side]) -> Iterator[tuple[Turns, Message]]:
        self._check_time()
        with self._pool.holding(self._job, sides) as workers:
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
            turns = Turns(workers, self._job, self._metrics, self._timeout_s, self._check_time)
            yield turns, max(prepared, key=lambda reply: reply.get("number", 0))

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

    def _measure(self, turns: Turns, prepared: Message) -> Readings:
        job = self._job
        ready = time.monotonic()
        pace = job.pace = job.pace or self._find_pace(turns, prepared)
        self._began += time.monotonic() - ready  # later visits do not pay for this
        # A side on its own cannot know how long the other needs, and must make the same calls.
        blind = pace.settles and job.one_at_a_time
        with turns.on_one_core(self._rng):
            turns.take(pace.warm_up_samples + _YOUNG_TURNS * blind, pace.number, pace.repeat)
            if pace.settles and not blind:
                taken = self._take_settled(turns, pace)
            else:
                taken = turns.take(self._sample_count(pace), pace.number, pace.repeat)
        return {label: [turn[label]["readings"] for turn in taken] for label in taken[0]}

    def _take_settled(self, turns: Turns, pace: Pace) -> list[Turn]:
        """A young heap grows in fits and starts, in different calls for each process.

        All that came before its last growth is warm-up. Leaving out only the turns in which it grew
        would hide code that takes new memory every few calls for good.
        """
        wanted = self._sample_count(pace)
        taken: list[Turn] = []
        settled = 0
        while missing := wanted - (len(taken) - settled):
            taken += turns.take(missing, pace.number, pace.repeat)
            young = enumerate(taken[:_YOUNG_TURNS], 1)
            settled = max((n for n, turn in young if _touches_new_memory(turn)), default=0)
        if sum(map(_touches_new_memory, taken[settled:])) > wanted / 4:  # it always will
            self._job.pace = dataclasses.replace(pace, settles=False)
        return taken[settled:]

    def _sample_count(self, pace: Pace) -> int:
        """Few: the evidence grows with each pair, and only with the logarithm of its precision."""
        if self._samples is None:
            shared_s = self._pool.shared_start_s
            own_s = time.monotonic() - self._began - (0 if self._pool.reused else shared_s)
            sampling_s = max(_LEAST_SAMPLING_S, _SAMPLING_SHARE * own_s, _SHARED_SHARE * shared_s)
            fitting = round(sampling_s / (2 * pace.sample_s))
            fewest = FEWEST_TURNS_FOR_SCATTER if pace.sample_s < _QUICK_S else 1
            self._samples = min(max(fitting, fewest), _MOST_SAMPLES)
        return self._samples

    def _find_pace(self, turns: Turns, prepared: Message) -> Pace:
        """Grow a sample until the slower side takes long enough. Both sides make the same calls."""
        workload = self._job.cell.kind == "workload"
        fixed = 1 if workload else prepared["number"]
        if prepared.get("cold"):
            return dataclasses.replace(_ONCE, number=fixed or 1)
        first_s = _longest_s(*turns.take(1, fixed or 1, 1))
        count = 1
        while True:
            number, repeat = (fixed, count) if fixed else (count, 1)
            sample_s = _longest_s(*turns.take(1, number, repeat))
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

    def _check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise OutOfTime


def _longest_s(turn: Turn) -> float:
    return max(Usage(*reply["usage"]).wall_s for reply in turn.values())


def _touches_new_memory(turn: Turn) -> bool:
    return any(Usage(*reply["usage"]).touches_new_memory for reply in turn.values())
