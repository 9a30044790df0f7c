"""The samples of one pair: its pace, its warm-up, and how many turns it takes."""

import dataclasses
import functools
import math
import random
from collections.abc import Callable

from stepwatch.measure.budget import Budget
from stepwatch.measure.jobs import COSTLY_S, Job
from stepwatch.measure.pace import ONCE, QUICK_S, Pace, Took, find_pace, usual_s
from stepwatch.measure.pool import Lease
from stepwatch.measure.replies import Prepared
from stepwatch.measure.requests import SampleRequest
from stepwatch.measure.set_up import SetUp
from stepwatch.measure.turns import Turn, Turns
from stepwatch.stats.paired.estimate import FEWEST_TURNS_FOR_SCATTER

_LEAST_SAMPLING_S = 0.06
_SHARED_SHARE = 0.06  # of the time that it took to spawn, where it serves a whole module
_MOST_SAMPLES, _MOST_SAMPLING_S = 64, 6.0  # more would only measure one pair's luck more precisely
_COSTLY_SHARE, _MOST_COSTLY_SAMPLES, _MOST_COSTLY_S = 0.25, 600, 20.0
_YOUNG_TURNS = 8  # after the warm-up, in which a heap may still be growing
_SLOW_SET_UP_S = 1.0
_USED_UP = 4  # a call that gets this much faster or slower without its set-up needs it
_COLD_CACHES_S = 0.005  # what a call may lose because the other side has just been set up


class Sampling:
    """Sides that run one at a time go through it one after the other, and make the same calls."""

    def __init__(
        self, job: Job, set_up: SetUp, budget: Budget, rng: random.Random, hurried: bool
    ) -> None:
        self.pace = ONCE if job.cell.description.kind in ("value", "peak") else job.pace
        self.first_turn = 0  # of those that count
        self.keeps_set_up = bool(job.pace and job.pace.keeps_set_up)
        self._job = job
        self._set_up = set_up
        self._budget = budget
        self._rng = rng
        self._may_hurry = hurried
        self._ready_since = budget.clock()
        self._count = 0
        self._trials: list[Callable[[Turns], Took]] = []  # what was done to find the pace

    @property
    def hurried(self) -> bool:
        """Where the set-up is costly, there may be no other pair to make up for it."""
        return self._may_hurry and (self._set_up.longest_s or 0) < COSTLY_S

    def run(self, turns: Turns, lease: Lease) -> list[Turn]:
        if self.pace is None:
            self.pace = self._find_pace(turns, lease)
        elif self._trials:
            self.pace = self._catch_up(turns, self.pace)
        pace = self.pace
        request = self._request(pace.number, pace.repeat)
        # A side on its own cannot know how long the other needs, and must make the same calls.
        blind = pace.settles and self._job.strategy.one_at_a_time
        with turns.on_one_core(self._rng, lease.core):
            # A turn has to be the same calls in every pair, though the first also finds the pace.
            if out_of_step := -turns.calls % pace.calls:
                rest = (
                    (out_of_step, 1)
                    if pace.repeat == 1
                    else (pace.number, out_of_step // pace.number)
                )
                turns.take(1, self._request(*rest))
            turns.take(pace.warm_up_samples + _YOUNG_TURNS * blind, request)
            self._count = self._count or self._sample_count(pace, lease)
            if pace.settles and not blind:
                taken = self._take_settled(turns, pace, request)
            else:
                taken = turns.take(self._count, request)
        self.first_turn = turns.calls // pace.calls - len(taken)
        return taken

    def _request(self, number: int, repeat: int) -> SampleRequest:
        return SampleRequest(number, repeat, self.keeps_set_up)

    def _find_pace(self, turns: Turns, lease: Lease) -> Pace:
        def trial(act: Callable[[Turns], Took]) -> Took:
            self._trials.append(act)
            return act(turns)

        def time_turn(number: int, repeat: int) -> Took:
            return trial(functools.partial(Turns.time, request=self._request(number, repeat)))

        began = self._budget.clock()
        prepared = max(self._set_up.prepared.values(), key=lambda reply: reply.number)
        cold = None
        if self._might_keep_set_up(prepared):
            cold = time_turn(1, 1)  # a process's first call is slow for other reasons
            again = trial(lambda turns: Took(self._set_up.again(turns.workers), 0.0))
            if again.wall_s >= _SLOW_SET_UP_S:
                self._try_keeping_set_up(lambda: time_turn(1, 1).calls_s)
        pace = find_pace(self._job.cell.description.kind, prepared, time_turn, cold)
        self._ready_since += self._budget.clock() - began  # later pairs do not pay for this
        return dataclasses.replace(
            pace, keeps_set_up=self.keeps_set_up, stated_period=prepared.longest_period
        )

    def _try_keeping_set_up(self, time_call: Callable[[], float]) -> None:
        """The workers have just been set up again."""
        self.keeps_set_up = True
        fresh_s = time_call()
        later_s = min(time_call(), time_call())
        if _USED_UP * later_s <= fresh_s < _COLD_CACHES_S:
            self.keeps_set_up = False  # so that a call directly follows its own side's set-up
            fresh_s = time_call()
        self.keeps_set_up = 1 / _USED_UP < later_s / fresh_s < _USED_UP

    def _might_keep_set_up(self, prepared: Prepared) -> bool:
        slow = (self._set_up.longest_s or 0) >= _SLOW_SET_UP_S
        allowed = prepared.may_keep_set_up and self._job.strategy.may_keep_set_up
        return slow and allowed and not prepared.cold

    def _catch_up(self, turns: Turns, pace: Pace) -> Pace:
        """Repeat the first side's trials. A far slower side takes fewer samples."""
        *_, before, last = [act(turns) for act in self._trials]
        sample_s = usual_s(before, last) if pace.calls == 1 else last.wall_s
        if sample_s <= pace.sample_s:
            return pace
        fitting = math.ceil(3 * self._count * pace.sample_s / sample_s)
        self._count = min(self._count, max(fitting, FEWEST_TURNS_FOR_SCATTER))
        return dataclasses.replace(pace, sample_s=sample_s)

    def _take_settled(self, turns: Turns, pace: Pace, request: SampleRequest) -> list[Turn]:
        """A young heap grows in fits and starts, in different calls for each process.

        All that came before its last growth is warm-up. Leaving out only the turns in which it grew
        would hide code that takes new memory every few calls for good.
        """
        taken: list[Turn] = []
        settled = 0
        while (missing := self._count - (len(taken) - settled)) and not turns.cut_short:
            taken += turns.take(missing, request)
            young = enumerate(taken[:_YOUNG_TURNS], 1)
            settled = max((n for n, turn in young if _touches_new_memory(turn)), default=0)
        if sum(map(_touches_new_memory, taken[settled:])) > self._count / 4:  # it always will
            self.pace = dataclasses.replace(pace, settles=False)
        return taken[settled:]

    def _sample_count(self, pace: Pace, lease: Lease) -> int:
        """Few: the evidence grows with each pair, and only with the logarithm of its precision."""
        if all(metric.cell.description.deterministic for metric in self._job.metrics):
            return 1
        shared_s = lease.shared_start_s
        ready_s = self._budget.clock() - self._ready_since - (0 if lease.reused else shared_s)
        turn_s = 2 * pace.sample_s
        if self.hurried:
            fewest = FEWEST_TURNS_FOR_SCATTER if pace.sample_s < QUICK_S else 1
            return max(min(round(_LEAST_SAMPLING_S / turn_s), _MOST_SAMPLES), fewest)
        sampling_s = max(
            _LEAST_SAMPLING_S, min(ready_s, _MOST_SAMPLING_S), _SHARED_SHARE * shared_s
        )
        count = min(round(sampling_s / turn_s), _MOST_SAMPLES)
        if ready_s >= COSTLY_S:  # there will be few pairs, so each has to be precise
            ready_s *= 2 if self._job.strategy.one_at_a_time else 1
            costly_s = min(_COSTLY_SHARE * ready_s, _MOST_COSTLY_S)
            count = max(count, min(round(costly_s / turn_s), _MOST_COSTLY_SAMPLES))
        quick = pace.sample_s < QUICK_S or FEWEST_TURNS_FOR_SCATTER * turn_s <= ready_s
        for_stalls = max(metric.fewest_turns(pace) for metric in self._job.metrics)
        return max(count, FEWEST_TURNS_FOR_SCATTER if quick else 1, for_stalls)


def _touches_new_memory(turn: Turn) -> bool:
    return any(sample.usage.touches_new_memory for sample in turn.values())
