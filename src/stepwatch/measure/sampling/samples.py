"""The samples of one pair: its pace, its warm-up, and how many turns it takes."""

import dataclasses
import functools
import math
import statistics
from collections.abc import Callable

from stepwatch.measure.processes.replies import Prepared, Turn
from stepwatch.measure.processes.requests import SampleRequest
from stepwatch.measure.sampling import lengths, policy
from stepwatch.measure.sampling.jobs import Job
from stepwatch.measure.sampling.pace import ONCE, Pace, Took, find_pace, usual_s
from stepwatch.measure.sampling.pool import Lease
from stepwatch.measure.sampling.set_up import SetUp
from stepwatch.measure.sampling.turns import Turns
from stepwatch.stats.paired.estimate import FEWEST_TURNS_FOR_SCATTER


class Sampling:
    """Takes a pair's samples. Sides that run one at a time each `run`, and make the same calls."""

    def __init__(self, job: Job, set_up: SetUp, length: lengths.Length) -> None:
        self.pace = ONCE if job.cell.description.kind in ("value", "peak") else job.pace
        self.first_turn = 0  # of those that count
        self.keeps_set_up = bool(job.pace and job.pace.keeps_set_up)
        self.window_turns = self.opening = 0  # of a long pair
        self.unpaired: slice | None = None  # its turns that each side took in one go
        self._job = job
        # One side alone cannot, since the other has to make the same calls.
        is_early = (job.pace is None or length.first_window) and not job.strategy.one_at_a_time
        self._may_correct_pace = bool(is_early) and job.cell.description.is_script
        self._set_up = set_up
        self._length = length
        self._trials_s = 0.0
        self._fewest = self._most = 0  # of the turns that every pair has
        self._trials: list[Callable[[Turns], Took]] = []  # what was done to find the pace

    @property
    def is_first_look(self) -> bool:
        """Where the set-up is costly, there may be no other pair to make up for one."""
        return self._length.is_first_look and not self._is_costly

    @property
    def _is_costly(self) -> bool:
        return (self._set_up.longest_s or 0) >= policy.COSTLY_S

    def run(self, turns: Turns, lease: Lease) -> list[Turn]:
        if self.pace is None:
            self.pace = self._find_pace(turns)
        elif self._trials:
            self.pace = self._catch_up(turns, self.pace)
        pace = self.pace
        request = self._request(pace.number, pace.repeat)
        # A side on its own cannot know how long the other needs, and must make the same calls.
        is_alone = pace.settles and self._job.strategy.one_at_a_time
        with turns.on_one_core():
            if not turns.calls and pace.calls > 1:  # the first call is timed by itself
                stated = max(reply.number for reply in self._set_up.prepared.values())
                turns.take(1, self._request(stated or 1, 1))
            # A turn has to be the same calls in every pair, though the first also finds the pace.
            self._finish_turn(turns, pace)
            young = policy.FEWEST_YOUNG_TURNS if is_alone else 0
            turns.take(pace.warm_up_samples + young, request)
            if not self._most:
                self._plan(pace, lease)
            taken = self._take_planned(turns, request, 0 if is_alone else pace.young_turns)
        # Only now is it known whether a new job's sides can share a core.
        with turns.on_one_core():
            taken += self._rest_of_window(turns, request, taken)
        self.first_turn = turns.calls // pace.calls - len(taken)
        return taken

    def _plan(self, pace: Pace, lease: Lease) -> None:
        job = self._job
        # Later pairs pay neither for the trials nor for a start that a whole module shares.
        ready_s = self._set_up.elapsed_s - self._trials_s - lease.waited_s
        ready_s *= 2 if job.strategy.one_at_a_time else 1
        needed = math.ceil(job.calls_to_failure / pace.calls)
        if all(metric.cell.description.deterministic for metric in job.metrics):
            limits = 1, 1
        elif self.is_first_look:
            limits = lengths.short_turns(pace, 0.0, 0.0)
        else:
            limits = lengths.short_turns(pace, ready_s, lease.shared_start_s)
            needed = max(needed, *(metric.fewest_turns(pace) for metric in job.metrics))
        self._fewest, self._most = (max(limit, needed) for limit in limits)
        is_script = job.cell.description.is_script
        if turns := self._length.window_turns(pace, is_script, self._is_costly, self._most):
            self._set_window(max(turns, self._most))
        # One side alone cannot see the noise of a ratio.
        if turns or (job.strategy.one_at_a_time and len(job.strategy.cells) == 2):
            self._fewest = self._most

    def _set_window(self, turns: int) -> None:
        opening = max(round(policy.OPENING_SHARE * turns), FEWEST_TURNS_FOR_SCATTER)
        self.window_turns, self.opening = turns, min(opening, turns)

    def _take_planned(self, turns: Turns, request: SampleRequest, young: int) -> list[Turn]:
        """A heap grows in fits and starts in its `young` turns, in different ones for each process.

        All that came before its last growth is warm-up. Leaving out only the turns in which it grew
        would hide code that takes new memory every few calls for good.
        """
        # A workload has warmed itself up, so the last turn that found its pace is like any other.
        taken = turns.timed[-1:] if self._job.cell.description.kind == "workload" else []
        settled = 0
        while not turns.cut_short and (missing := self._missing(taken[settled:])) > 0:
            taken += turns.take(min(missing, policy.TURNS_FOR_A_MEAN), request)
            self._correct_pace(taken)
            grown = (n for n, turn in enumerate(taken[:young], 1) if _touches_new_memory(turn))
            settled = max(grown, default=0)
        kept = taken[settled:]
        if self.pace and young and sum(map(_touches_new_memory, kept)) > len(kept) / 4:
            self.pace = dataclasses.replace(self.pace, settles=False)  # it always will
        return kept

    def _missing(self, taken: list[Turn]) -> int:
        """A noisy pair goes on. It doubles at most, since more turns may trim a burst away."""
        count = len(taken)
        if not self._fewest <= count < self._most:
            return self._fewest - count
        enough = max(metric.enough_turns(taken) for metric in self._job.metrics)
        return math.ceil(min(enough, 2 * count, self._most)) - count

    def _shorten(self, share: float) -> None:
        most = max(math.ceil(share * self._most), FEWEST_TURNS_FOR_SCATTER)
        self._fewest, self._most = min(self._fewest, most), min(self._most, most)

    def _correct_pace(self, taken: list[Turn]) -> None:
        """A script's time may go into what it does every so often, such as a rollout."""
        if not (self.pace and self._may_correct_pace and len(taken) >= policy.TURNS_FOR_A_MEAN):
            return
        mean_s = statistics.fmean(max(s.usage.wall_s for s in turn.values()) for turn in taken)
        if mean_s > policy.MISLEADING_STEP * self.pace.sample_s:
            self._shorten(self.pace.sample_s / mean_s)
            self.pace = dataclasses.replace(self.pace, sample_s=mean_s)
            if share := self._length.first_window:
                self._set_window(max(share.turns(self.pace, True), len(taken)))

    def _rest_of_window(
        self, turns: Turns, request: SampleRequest, taken: list[Turn]
    ) -> list[Turn]:
        """A script's first window is over once it has run to its end."""
        more: list[Turn] = []
        is_first = self._length.first_window is not None
        while (done := len(taken) + len(more)) < self.window_turns and not turns.cut_short:
            may_run_on = len(turns.workers) == 2 and done >= self.opening and not self.unpaired
            if is_first and all(sample.has_ended for sample in (more or taken)[-1].values()):
                self._set_window(done)  # for the other side too
            elif may_run_on and turns.have_helpers:
                self.window_turns += self.opening if is_first else 0  # for turns at its end
                count = max(self.window_turns - self.opening - done, 1)
                more += turns.run_on(count, request, stops_at_end=is_first)
                self.unpaired = slice(done, len(taken) + len(more))
            else:
                stretch = max(done // 4, FEWEST_TURNS_FOR_SCATTER)
                more += turns.take(min(stretch, self.window_turns - done), request)
                self._correct_pace(taken + more)
        return more

    def _finish_turn(self, turns: Turns, pace: Pace) -> None:
        calls = -turns.calls % pace.calls
        if calls and pace.repeat == 1:
            turns.take(1, self._request(calls, 1))
        elif calls:
            turns.take(1, self._request(pace.number, calls // pace.number))

    def _request(self, number: int, repeat: int) -> SampleRequest:
        return SampleRequest(number, repeat, self.keeps_set_up, in_window=self._length.has_window)

    def _find_pace(self, turns: Turns) -> Pace:
        def trial(act: Callable[[Turns], Took]) -> Took:
            self._trials.append(act)
            return act(turns)

        def time_turn(number: int, repeat: int) -> Took:
            return trial(functools.partial(Turns.time, request=self._request(number, repeat)))

        began_s = self._set_up.elapsed_s
        prepared = max(self._set_up.prepared.values(), key=lambda reply: reply.number)
        cold = None
        if self._might_keep_set_up(prepared):
            cold = time_turn(1, 1)  # a process's first call is slow for other reasons
            if not self._is_reusable(cold.calls_s, lambda: time_turn(1, 1).calls_s):
                again = trial(lambda turns: Took(self._set_up.again(turns.workers), 0.0))
                if again.wall_s >= policy.SLOW_SET_UP_S:
                    self._try_keeping_set_up(lambda: time_turn(1, 1).calls_s)
        pace = find_pace(self._job.cell.description.kind, prepared, time_turn, cold)
        self._trials_s = self._set_up.elapsed_s - began_s
        return dataclasses.replace(
            pace, keeps_set_up=self.keeps_set_up, stated_period=prepared.longest_period
        )

    def _is_reusable(self, first_s: float, time_call: Callable[[], float]) -> bool:
        """Where later calls are like the first, finding that out takes no second set-up."""
        if (self._set_up.longest_s or 0) < policy.VERY_SLOW_SET_UP_S:
            return False  # it may only have been slow the first time, as an import is
        self.keeps_set_up = True
        self.keeps_set_up = _are_alike(first_s, min(time_call(), time_call()))
        return self.keeps_set_up

    def _try_keeping_set_up(self, time_call: Callable[[], float]) -> None:
        """The workers have just been set up again."""
        self.keeps_set_up = True
        fresh_s = time_call()
        later_s = min(time_call(), time_call())
        if policy.USED_UP * later_s <= fresh_s < policy.COLD_CACHES_S:
            self.keeps_set_up = False  # so that a call directly follows its own side's set-up
            fresh_s = time_call()
        self.keeps_set_up = _are_alike(fresh_s, later_s)

    def _might_keep_set_up(self, prepared: Prepared) -> bool:
        slow = (self._set_up.longest_s or 0) >= policy.SLOW_SET_UP_S
        allowed = prepared.may_keep_set_up and self._job.strategy.may_keep_set_up
        return slow and allowed and not prepared.cold

    def _catch_up(self, turns: Turns, pace: Pace) -> Pace:
        """Repeat the first side's trials. A far slower side takes fewer samples."""
        *_, before, last = [act(turns) for act in self._trials]
        sample_s = usual_s(before, last) if pace.calls == 1 else last.wall_s
        if sample_s <= pace.sample_s:
            return pace
        self._shorten(share := 3 * pace.sample_s / sample_s)
        self.window_turns = min(self.window_turns, math.ceil(share * self.window_turns))
        return dataclasses.replace(pace, sample_s=sample_s)


def _are_alike(fresh_s: float, later_s: float) -> bool:
    return 1 / policy.USED_UP < later_s / fresh_s < policy.USED_UP


def _touches_new_memory(turn: Turn) -> bool:
    return any(sample.usage.touches_new_memory for sample in turn.values())
