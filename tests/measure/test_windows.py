"""Periodic costs count, and the machine's stalls do not. The pool and the clock are simulated."""

import random

import numpy as np
import pytest

from stepwatch.measure.processes.replies import Prepared, Sampled, Usage
from stepwatch.measure.sampling.blind_spots import Seen, draining_queue
from stepwatch.measure.side import Problem, SideError
from stepwatch.stats.paired.window import lasting_waits
from tests.measure.simulated import Program, World


def stalling(cost, call_s=0.005, seed=0, **more):
    """`cost` gives a call's extra time, in usual calls. The machine adds stalls of its own."""
    rng = random.Random(seed)

    def took_s(worker):
        noise = rng.lognormvariate(0, 0.02) + (rng.random() < 0.04) * rng.expovariate(2)
        return call_s * (noise + cost(worker))

    return Program(took_s, set_up_s=0.02, **more)


def every(period, base, head, phase=0):
    return lambda w: (w.calls % period == phase) * (head if w.is_head else base)


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("call_s", [0.0001, 0.0009, 0.005, 0.1])
@pytest.mark.parametrize(("period", "phase"), [(2, 1), (3, 0), (7, 2), (10, 0), (20, 0), (20, 11)])
def test_a_periodic_cost_counts_in_the_verdict_and_the_ratio(period, phase, call_s, apart):
    program = stalling(every(period, 0, period / 2, phase), call_s)
    result = World(apart, a=program).run(overtime_s=780)["a"]
    assert (result.verdict, result.ratio) == ("regressed", pytest.approx(1.49, rel=0.06))


@pytest.mark.parametrize(
    ("cost", "verdict", "ratio"),
    [
        (every(10, 0, 0.6), "regressed", 1.06),
        (every(10, 5, 0), "improved", 1 / 1.49),
        (every(10, 10, 13), "regressed", 1.15),
        (every(10, 10, 10), "unchanged", 1),
        (lambda w: every(10, 0, 6)(w) - 0.1 * w.is_head, "regressed", 1.49),
        (lambda w: every(10, 30, 30)(w) + 0.4 * w.is_head, "regressed", 1.1),
        (lambda w: every(20 - 15 * w.is_head, 4, 4)(w), "regressed", 1.49),
    ],
)
def test_the_ratio_is_that_of_the_whole_time(cost, verdict, ratio):
    result = World(a=stalling(cost)).run()["a"]
    assert (result.verdict, result.ratio) == (verdict, pytest.approx(ratio, rel=0.025))
    assert ratio == 1 or "the mean of a long run" in result.reason


def test_a_stall_that_wanders_counts_if_it_keeps_to_one_side():
    phases, rng = {}, random.Random(0)

    def cost(worker):
        return every(12, 0, 6, phases.setdefault(worker, rng.randrange(12)))(worker)

    assert World(a=stalling(cost)).run()["a"].ratio == pytest.approx(1.49, rel=0.03)


def test_a_longer_period_is_covered_where_the_benchmark_states_it():
    program = stalling(every(100, 0, 50), prepared=Prepared(longest_period=100))
    assert World(a=program).run()["a"].ratio == pytest.approx(1.49, rel=0.03)


@pytest.mark.parametrize("call_s", [0.005, 0.1, 0.17, 1.0])
@pytest.mark.parametrize("period", [10, 19])
def test_a_periodic_cost_counts_at_any_length_of_call(call_s, period):
    result = World(a=stalling(every(period, 0, period), call_s)).run(overtime_s=3000)["a"]
    assert (result.verdict, result.ratio) == ("regressed", pytest.approx(2, rel=0.08))


@pytest.mark.parametrize(
    "cost",
    [
        every(50, 0, 20),
        every(110, 0, 30),
        every(100, 0, 100, phase=50),
        every(40, 60, 110, phase=1),  # a rollout between bursts of steps
        lambda w: 0.3 * (w.is_head and w.calls > 90),
        lambda w: 0.002 * w.calls * w.is_head,
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_seldom_late_and_growing_costs_are_regressions(cost, seed):
    result = World(a=stalling(cost, 0.02, seed)).run(overtime_s=780)["a"]
    assert result.verdict == "regressed"
    assert result.calls_seen >= 120


def test_a_short_period_is_confirmed_in_shorter_windows():
    world = World(a=stalling(every(5, 0, 5), 0.02))
    assert world.run()["a"].ratio == pytest.approx(2, rel=0.04)
    assert [worker.calls > 100 for worker in world.workers[:4]] == [True, True, False, False]


def test_a_larger_budget_sees_further_and_the_row_says_how_far():
    results = [World(a=stalling(every(300, 0, 100))).run(budget_s)["a"] for budget_s in (120, 400)]
    assert [result.verdict for result in results] == ["unchanged", "regressed"]
    assert 120 <= results[0].calls_seen < 300


def test_costs_that_both_sides_have_are_in_their_values():
    result = World(a=stalling(every(10, 10, 10))).run()["a"]
    assert (result.verdict, result.head) == ("unchanged", pytest.approx(0.01, rel=0.06))


@pytest.mark.parametrize("call", [3, 23, 70, 115])
def test_a_stall_that_never_returns_is_no_regression(call):
    result = World(a=stalling(lambda w: 40 * (w.is_head and w.calls == call))).run()["a"]
    assert (result.verdict, result.incomplete) == ("unchanged", False)


def test_work_that_was_only_spread_over_every_call_is_no_regression():
    program = stalling(lambda w: 0.5 if w.is_head else 10 * (w.calls % 20 == 0))
    assert not World(a=program).run()["a"].fails_gate


def test_a_cost_that_was_seen_and_not_confirmed_never_passes():
    results = [World(a=stalling(every(10, 0, 5))).run(tenths / 5)["a"] for tenths in range(5, 60)]
    assert all(result.fails_gate or result.incomplete for result in results)
    assert {result.verdict for result in results} == {"inconclusive", "regressed"}


def test_the_machines_stalls_raise_no_alarm_and_cost_few_windows():
    worlds = [World(a=stalling(lambda worker: 0, seed=seed)) for seed in range(200)]
    results = [world.run()["a"] for world in worlds]
    assert {(result.verdict, result.reason) for result in results} == {("unchanged", None)}
    windows = [sum(worker.calls > 100 for worker in world.workers) / 2 for world in worlds]
    assert min(windows) == 1
    assert sum(windows) < 2 * len(worlds)


def test_a_first_try_that_fails_does_not_cost_the_window():
    program = stalling(every(30, 0, 30), 0.15)

    def call_s(worker, usual=program.call_s):
        if worker.together:
            raise SideError(worker.side, Problem("CUDA out of memory"))
        return usual(worker)

    program.call_s = call_s
    assert World(a=program).run(overtime_s=780)["a"].verdict == "regressed"


@pytest.mark.parametrize("apart", [False, True])
def test_a_late_cost_is_not_taken_for_drift(apart):
    program = stalling(lambda w: 0.2 * (w.is_head and w.calls > 40), 0.02, helpers=1)
    assert World(apart, a=program).run()["a"].verdict == "regressed"


def test_a_loader_that_falls_behind_costs_what_it_will_once_its_queue_is_empty():
    waits, unpaired = np.zeros((2, 150)), slice(30, 120)
    waits[1, 80:120:4] = 12  # four workers, which deliver at once
    waits[0, 115] = 500  # a stall
    added = lasting_waits(waits, unpaired)
    assert not added[0].any() and not added[1, :30].any()
    assert (waits + added)[1, 30:].mean() == pytest.approx(3, rel=0.2)
    waits[1, 120:] = 12  # then it is a cost that starts late, and needs no help
    assert not lasting_waits(waits, unpaired).any()


@pytest.mark.parametrize(
    ("base", "head", "is_doubted"),
    [((32, 32), (32, 12), True), ((32, 20), (32, 12), False), ((8, 8), (8, 6), False)],
)
def test_no_pass_is_given_while_head_alone_lives_on_its_queue(base, head, is_doubted):
    def run(first, last):
        return [Sampled({}, Usage(), queued=size) for size in [first] * 10 + [last] * 100]

    seen = Seen(samples={"base": run(*base), "head": run(*head)})
    assert bool(draining_queue(seen, slice(10, 110))) == is_doubted


def test_drift_while_a_side_runs_on_is_not_taken_for_a_cost():
    program = stalling(lambda w: 0.2 * (w.is_head and 35 < w.calls <= 123), 0.02, helpers=1)
    result = World(a=program).run()["a"]
    assert (result.verdict, result.incomplete) == ("unchanged", False)


@pytest.mark.parametrize(
    ("base_s", "head_s", "verdict"),
    [(0.002, 0.004, "regressed"), (0.010, 0.0115, "regressed"), (0.002, 0.002, "unchanged")],
)
def test_work_behind_a_cache_is_judged_by_the_first_call(base_s, head_s, verdict):
    def call_s(worker):
        return 1e-5 if worker.calls > 1 else head_s if worker.is_head else base_s

    assert World(a=Program(call_s)).run()["a"].verdict == verdict


def test_a_script_whose_time_goes_into_rollouts_gets_its_verdict_within_the_budget():
    program = stalling(every(16, 200, 300), call_s=0.003, is_script=True)
    program.set_up_s = 4
    result = World(a=program).run()["a"]
    assert (result.verdict, result.ratio) == ("regressed", pytest.approx(1.46, rel=0.06))
