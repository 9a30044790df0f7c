"""Periodic costs count, and the machine's stalls do not. The pool and the clock are simulated."""

import random

import pytest

from stepwatch.measure.replies import Prepared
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
    assert "mean of all" in result.reason


def test_a_stall_that_wanders_counts_if_it_keeps_to_one_side():
    phases, rng = {}, random.Random(0)

    def cost(worker):
        return every(12, 0, 6, phases.setdefault(worker, rng.randrange(12)))(worker)

    assert World(a=stalling(cost)).run()["a"].ratio == pytest.approx(1.49, rel=0.03)


def test_a_longer_period_is_covered_where_the_benchmark_states_it():
    program = stalling(every(100, 0, 50), prepared=Prepared(longest_period=100))
    assert World(a=program).run()["a"].ratio == pytest.approx(1.49, rel=0.03)


def test_a_stall_that_comes_once_is_named_and_is_no_regression():
    result = World(a=stalling(lambda w: 20 * (w.is_head and w.calls == 23))).run()["a"]
    assert (result.verdict, result.ratio) == ("inconclusive", pytest.approx(1, abs=0.02))
    assert "near call 23" in result.reason


def test_suspected_stalls_are_never_called_unchanged():
    results = [World(a=stalling(every(10, 0, 5))).run(tenths / 10)["a"] for tenths in range(5, 60)]
    assert {result.verdict for result in results} == {"inconclusive", "regressed"}


def test_the_machines_stalls_raise_no_alarm_and_cost_few_calls():
    worlds = [World(a=stalling(lambda worker: 0, seed=seed)) for seed in range(200)]
    results = [world.run()["a"] for world in worlds]
    assert {(result.verdict, result.reason) for result in results} == {("unchanged", None)}
    assert sum(world.workers[-1].calls < 20 for world in worlds) > 190


def test_one_pair_without_a_stall_ends_the_search():
    world = World(a=Program(lambda worker: 0.01, set_up_s=0.02))
    world.run()
    assert [worker.calls > 20 for worker in world.workers[:4]] == [True, True, False, False]
