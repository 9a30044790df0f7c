"""Benchmarks that take long to set up, on a simulated pool and clock."""

import random
import re
from types import SimpleNamespace

import pytest

from stepwatch.measure.sampling.scheduler import Goal
from stepwatch.measure.side import Problem
from tests.measure.simulated import Program, World


def noisy(ratio=1.0, noise=0.03, luck=0.01, seed=0, **more):
    rng, lucks = random.Random(seed), {}

    def call_s(worker):
        own = lucks.setdefault(worker, rng.lognormvariate(0, luck))
        return 0.01 * own * rng.lognormvariate(0, noise) * (ratio if worker.is_head else 1)

    return Program(call_s, **more)


@pytest.mark.parametrize("redoes_set_up", [False, True])
@pytest.mark.parametrize(
    ("set_up_s", "ratio", "apart", "within_s"),
    [(15, 2, False, 85), (15, 1.1, False, 240), (60, 1.5, False, 450), (60, 1.5, True, 850)],
)
def test_a_slowdown_behind_a_slow_set_up_is_found(set_up_s, ratio, apart, within_s, redoes_set_up):
    world = World(apart, a=noisy(ratio, set_up_s=set_up_s, redoes_set_up=redoes_set_up))
    result = world.run(overtime_s=780)["a"]
    assert (result.verdict, result.ratio) == ("regressed", pytest.approx(ratio, rel=0.03))
    assert world.now < within_s
    assert ("one served all calls" in (result.reason or "")) == redoes_set_up


@pytest.mark.parametrize(("first_call_s", "set_ups_in_a_row"), [(0.01, 3), (0.1, 4)])
def test_a_slow_set_up_is_waited_for_as_seldom_as_can_be(first_call_s, set_ups_in_a_row):
    def call_s(worker):
        return first_call_s if worker.calls == 1 else 0.01

    world = World(a=Program(call_s, set_up_s=30, redoes_set_up=True))
    assert world.run(600)["a"].verdict == "unchanged"
    assert world.now // 30 <= set_ups_in_a_row


def test_first_set_ups_stop_overlapping_when_memory_runs_low(monkeypatch):
    world = World(a=Program(set_up_s=10))

    def memory():
        return SimpleNamespace(available=2**30 if 4 < world.now < 5 else 2**34)

    monkeypatch.setattr("psutil.virtual_memory", memory)
    result = world.run()["a"]
    assert (result.verdict, result.reason) == ("unchanged", None)
    assert not world.jobs["a"].may_overlap


@pytest.mark.parametrize("set_up_s", [2, 10])
def test_a_call_that_uses_up_its_set_up_gets_a_new_one_each_time(set_up_s):
    def sorts_in_place(worker):
        return (0.2 if worker.is_head else 0.1) if worker.calls_since_set_up == 1 else 0.001

    result = World(a=Program(sorts_in_place, set_up_s, redoes_set_up=True)).run(150 * set_up_s)["a"]
    assert (result.verdict, result.ratio, result.reason) == ("regressed", pytest.approx(2), None)


def test_sides_that_fail_when_set_up_at_once_are_set_up_in_turn():
    def clashes(worker):
        twin = next(w for w in world.workers[-2:] if w is not worker)
        return Problem("out of memory") if getattr(twin, "began", None) == worker.began else None

    world = World(a=noisy(1.1, set_up_s=1, problem=clashes))
    result = world.run()["a"]
    assert (result.verdict, result.reason) == ("regressed", None)
    assert not world.jobs["a"].may_overlap


def test_a_short_pair_is_as_long_as_its_noise_needs():
    def later_calls(**how):
        world = World(a=noisy(set_up_s=1, **how))
        world.run(60, Goal(lambda metric: float(len(metric.pairs) < 6)))
        return world.workers[-1].calls

    assert later_calls(noise=0.001) < 15
    assert later_calls(noise=0.05) > 45
    assert later_calls(noise=0.05, ratio=2) < 15  # no noise could hide that


def test_one_at_a_time_sets_up_no_process_just_to_find_the_pace():
    world = World(True, a=Program(lambda worker: 1e-4 * (3 if worker.is_head else 1)))
    result = world.run()["a"]
    calls = [worker.calls for worker in world.workers]
    assert len(calls) == 2 * result.pairs
    assert calls[0::2] == calls[1::2]


@pytest.mark.parametrize(
    ("set_up_s", "said"),
    [
        (30, "30 s, so it needs about"),
        *((s, r"over \d+ s, so it needs at least") for s in (50, 500)),
    ],
)
def test_a_set_budget_is_hard_and_a_slow_benchmark_starves_no_other(set_up_s, said):
    world = World(slow=noisy(set_up_s=set_up_s), worse=noisy(1.1), same=noisy(luck=0.001))
    results = world.run(60)
    assert world.now < 60.5
    assert [row.verdict for row in results.values()] == ["inconclusive", "regressed", "unchanged"]
    assert re.search(f"its set-up takes {said}", results["slow"].reason)


def test_the_budget_that_it_names_would_do():
    reason = World(a=noisy(1.1, set_up_s=20)).run(60)["a"].reason
    assert "its set-up takes 20 s" in reason
    minutes = int(reason.partition("needs about ")[2].split()[0])
    assert World(a=noisy(1.1, set_up_s=20)).run(60 * minutes)["a"].verdict == "regressed"


def test_a_pair_that_the_budget_ends_keeps_what_it_has_measured():
    result = World(a=noisy(2, set_up_s=10)).run(22)["a"]
    assert (result.pairs, result.looks_worse) == (1, True)


def test_a_hang_on_head_is_broken_even_if_the_budget_ends_first():
    def hangs(worker):
        return Problem("timed out", timed_out=True) if worker.is_head else None

    assert World(a=Program(problem=hangs)).run(5)["a"].verdict == "broken"


def test_overtime_goes_to_what_looks_worse_and_not_to_what_is_merely_undecided():
    world = World(worse=Program(), vague=Program())
    goal = Goal(lambda metric: 1.0, earns_overtime=lambda metric: metric.name == "worse")
    world.run(20, goal, overtime_s=50)
    assert world.jobs["vague"].spent_s == pytest.approx(10, abs=1)
    assert 69 < world.now <= 70.01  # a call that has begun is not cut short


@pytest.mark.parametrize("first_ratios", [(1.22, 1.6), (2.0, 0.98), (1.9, 1.0, 1.4)])
def test_a_large_regression_keeps_its_overtime_though_its_first_pairs_disagree(first_ratios):
    def call_s(worker):
        return 0.01 * dict(enumerate(first_ratios)).get(worker.pair, 1.4) ** worker.is_head

    assert World(a=Program(call_s)).run(0.1, overtime_s=300)["a"].verdict == "regressed"


@pytest.mark.parametrize(("looks_worse", "pairs"), [(False, 1), (True, 2)])
def test_what_was_barely_seen_gets_overtime_before_slow_benchmarks_that_look_fine(
    looks_worse, pairs
):
    slow = {f"slow{n}": Program(set_up_s=3) for n in range(16)}
    heavy = {f"heavy{n}": Program(lambda worker: 1.0) for n in range(2)}
    world = World(**slow, **heavy)
    goal = Goal(lambda m: 1.0, earns_overtime=lambda m: looks_worse and m.name in heavy)
    world.run(1, goal, overtime_s=200)
    assert min(world.jobs[name].pairs for name in heavy) >= pairs


def test_a_slow_set_up_leaves_no_result_short_of_a_pass():
    world = World(slow=noisy(set_up_s=20), quick=noisy())
    results = world.run(30, overtime_s=500)
    assert not any(result.incomplete for result in results.values())
    assert world.jobs["slow"].pairs <= 3


def test_many_slow_benchmarks_that_look_fine_leave_the_overtime_to_one_that_looks_worse():
    world = World(**{f"fine{n}": Program(set_up_s=3) for n in range(60)}, worse=Program())
    goal = Goal(
        lambda metric: float(len(metric.pairs) < 20),
        earns_overtime=lambda metric: metric.name == "worse",
    )
    world.run(1, goal, overtime_s=2000)
    assert world.jobs["worse"].pairs == 20
    assert {job.pairs for job in world.jobs.values()} == {1, 20}
    assert world.now < 600
