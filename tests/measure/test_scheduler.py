"""The scheduler, on a simulated pool and clock."""

import itertools
import random
from pathlib import Path

import pytest

from stepwatch.comparing.gate import Gate
from stepwatch.comparing.judging import Judge
from stepwatch.config.settings import Settings
from stepwatch.measure.budget import Budget
from stepwatch.measure.processes.replies import Finished, Prepared
from stepwatch.measure.sampling.jobs import Job
from stepwatch.measure.sampling.lanes import Lanes
from stepwatch.measure.sampling.metric import MeasuredMetric
from stepwatch.measure.sampling.outcomes import NeedsSpawn
from stepwatch.measure.sampling.scheduler import Goal
from stepwatch.measure.sampling.strategy import Strategy
from stepwatch.measure.side import Problem, SideError
from stepwatch.measure.suite.description import Description
from stepwatch.measure.suite.discovery import Cell
from stepwatch.stats.paired.estimate import Pair
from tests.measure.simulated import Program, World

ENDLESS = Goal(lambda metric: 1.0)


def slower(ratio, call_s=0.01, **more):
    return Program(lambda worker: call_s * (ratio if worker.is_head else 1), **more)


def failing(when, reason="ValueError: no", **how):
    return Program(problem=lambda worker: Problem(reason, **how) if when(worker) else None)


def test_it_stops_when_every_verdict_is_in():
    world = World(same=Program(), worse=slower(1.1), better=slower(0.9))
    results = world.run()
    assert {name: result.verdict for name, result in results.items()} == {
        "same": "unchanged",
        "worse": "regressed",
        "better": "improved",
    }
    assert results["worse"].ratio == pytest.approx(1.1)
    assert world.now < 20


def test_it_uses_the_budget_and_no_more():
    world = World(a=Program(), b=Program(set_up_s=0.3))
    world.run(30, ENDLESS)
    assert 29 < world.now <= 30


def test_jobs_get_time_in_proportion_to_their_need():
    world = World(urgent=Program(), calm=Program(set_up_s=0.2))
    world.run(100, Goal(lambda metric: 4.0 if metric.name == "urgent" else 1.0))
    assert world.jobs["urgent"].spent_s == pytest.approx(80, abs=2)
    assert world.jobs["calm"].spent_s == pytest.approx(20, abs=2)


def test_time_that_is_wanted_afterwards_is_left_over():
    world = World(a=Program())
    world.run(30, Goal(ENDLESS.need, wants_afterwards_s=lambda metric: 10.0))
    assert 19 < world.now <= 20.01  # a call that has begun is not cut short


def test_a_hang_does_not_cost_the_others_their_budget():
    world = World(hangs=failing(lambda w: w.is_head, "timed out", timed_out=True), worse=slower(2))
    results = world.run(10)
    assert (results["hangs"].verdict, results["hangs"].fails_gate) == ("broken", True)
    assert results["worse"].verdict == "regressed"


def test_both_sides_make_the_same_calls_and_either_may_lead():
    world = World(a=slower(3, call_s=1e-4))
    world.run(20, ENDLESS)
    pairs = list(zip(world.workers[0::2], world.workers[1::2], strict=True))[:-1]
    assert all(first.calls == second.calls > 0 for first, second in pairs)
    assert {first.side.label for first, _ in pairs} == {"base", "head"}


@pytest.mark.parametrize(
    ("program", "remark"),
    [
        (failing(lambda w: w.together and w.is_head), "one side at a time; beside the other"),
        (Program(fits_twice=False), "two do not fit in memory"),
        (failing(lambda w: w.forked, "Cannot re-initialize in forked"), "spawned; when forked"),
        (Program(prepared=Prepared(late_settings=("X",))), "spawned, because it sets X"),
    ],
)
def test_a_side_is_not_blamed_for_the_way_in_which_it_was_run(program, remark):
    result = World(a=program).run()["a"]
    assert result.verdict == "unchanged"
    assert remark in f"{result.reason} {result.method}"


@pytest.mark.parametrize("failing_runs", [{0}, {0, 1}, {1}, {0, 2}, {0, 4, 8}])
def test_another_try_does_not_erase_a_crash_of_heads(failing_runs):
    runs = itertools.count()
    result = World(a=failing(lambda w: w.is_head and next(runs) in failing_runs)).run()["a"]
    assert (result.verdict, result.fails_gate) == ("broken", True)
    assert "ValueError" in result.reason


@pytest.mark.parametrize(("base_fails", "fails_gate"), [(False, True), (True, False)])
@pytest.mark.parametrize("call", [2, 100])
def test_a_late_crash_is_heads_only_if_base_gets_past_that_call(call, base_fails, fails_gate):
    def call_s(worker):
        if worker.calls == call and (worker.is_head or base_fails):
            raise SideError(worker.side, Problem("ValueError: late"))
        return 0.01

    result = World(a=Program(call_s)).run()["a"]
    assert (result.verdict, result.fails_gate) == ("broken", fails_gate)
    assert result.incomplete == base_fails


@pytest.mark.parametrize("heads_run", [0, 1])
def test_a_seldom_failure_that_both_sides_have_is_not_heads(heads_run):
    runs = {True: itertools.count(-heads_run), False: itertools.count(1)}
    result = World(a=failing(lambda w: next(runs[w.is_head]) % 15 == 0)).run()["a"]
    assert (result.verdict, result.fails_gate, result.incomplete) == ("broken", False, True)


@pytest.mark.parametrize(
    ("base", "head", "is_incomplete"),
    [
        (Problem("timed out after 60 s", timed_out=True),) * 2 + (True,),
        (Problem("ModuleNotFoundError: No module named 'a'"),) * 2 + (False,),
        (*(Problem(f"ModuleNotFoundError: No module named '{name}'") for name in "ab"), True),
    ],
)
def test_only_a_fault_that_both_sides_are_seen_to_have_is_excused(base, head, is_incomplete):
    result = World(a=Program(problem=lambda w: head if w.is_head else base)).run()["a"]
    assert (result.fails_gate, result.incomplete) == (False, is_incomplete)


def test_a_failure_in_a_reused_process_is_excused_only_by_many_good_pairs(monkeypatch):
    monkeypatch.setattr(World, "has_idle_workers_for", lambda self, job: True)
    runs = itertools.count()
    result = World(a=failing(lambda w: w.is_head and not next(runs))).run()["a"]
    assert (result.verdict, result.pairs) == ("unchanged", 20)


def test_a_failure_in_a_lane_that_never_returns_is_no_pass(monkeypatch):
    monkeypatch.setattr(World, "core", 0)
    runs = itertools.count()
    result = World(a=failing(lambda w: w.is_head and not next(runs))).run()["a"]
    assert (result.verdict, result.incomplete) == ("inconclusive", True)
    assert "ValueError" in result.reason and "--jobs 1" in result.reason


def test_a_benchmark_that_only_head_has_can_be_spawned():
    program = failing(lambda worker: not worker.is_head)
    program.prepared = Prepared(late_settings=("X",))
    world = World(a=program)
    world.jobs["a"].blame("base", Problem("it is new"))
    assert world.run()["a"].verdict == "no-baseline"


def test_no_value_of_a_forked_pair_outlives_the_move_to_spawning():
    world = World(a=Program(lambda worker: 0.01 if worker.forked else 0.02))
    world.run(goal=Goal(lambda metric: float(len(metric.pairs) < 2)))
    world.jobs["a"].note_unfinished(NeedsSpawn("only one side imports a library"))
    world.run()
    assert min(world.jobs["a"].metrics[0].values["head"]) == pytest.approx(0.02)


def test_a_side_that_fails_in_every_way_is_blamed():
    results = World(
        head=failing(lambda w: w.is_head),
        base=failing(lambda w: not w.is_head),
        both=failing(lambda w: True),
    ).run()
    assert {name: (result.verdict, result.fails_gate) for name, result in results.items()} == {
        "head": ("broken", True),
        "base": ("no-baseline", False),
        "both": ("broken", False),
    }


def test_a_base_that_fails_now_and_then_gets_another_try():
    failures = [True, True]
    program = slower(1.1)
    program.problem = lambda w: (
        Problem("flaky") if not w.is_head and w.pair == 2 and failures and failures.pop() else None
    )
    assert World(a=program).run()["a"].verdict == "regressed"
    assert not failures


def test_base_falls_back_on_its_own_suite():
    program = failing(lambda w: not w.is_head and not w.own_suite)
    result = World(a=program, base_has_its_own=True).run()["a"]
    assert (result.verdict, result.base_suite, result.reason) == ("unchanged", True, None)


def test_a_benchmark_that_both_sides_skip_costs_one_pair():
    world = World(a=failing(lambda w: True, "no GPU", skipped=True))
    assert world.run()["a"].verdict == "skipped"
    assert len(world.workers) == 2


def test_what_is_excused_counts_against_no_part_of_a_budget():
    world = World()
    whole = Budget(100, clock=lambda: world.now)
    world.now += 10
    part, greedy = whole.part(20), whole.part(500)
    world.now += 15
    part.excuse(12)
    assert (whole.spent_s, whole.left_s) == (13, 87)
    assert (part.spent_s, part.left_s, greedy.left_s) == (3, 17, 87)


def on_devices(device_of):
    return Program(finished=lambda worker: Finished(device=device_of(worker)))


def test_a_side_that_found_the_card_taken_gets_it_when_they_run_one_at_a_time():
    program = on_devices(lambda worker: "cpu" if worker.together and worker.is_head else "cuda")
    result = World(a=program).run()["a"]
    assert result.verdict == "unchanged"
    assert "one side at a time" in result.reason


def test_sides_on_different_devices_are_never_unchanged():
    result = World(a=on_devices(lambda worker: "cpu" if worker.is_head else "cuda")).run()["a"]
    assert result.verdict == "inconclusive"
    assert "base ran on cuda, and head on cpu" in result.reason


def crowd(**named):
    world = World(**{f"calm{n}": Program() for n in range(100)}, **named)
    return world, lambda job: 2 * (job.cell.name in named)


def test_what_runs_changed_code_goes_first_and_is_decided_in_a_short_budget():
    world, priority = crowd(edited=slower(1.1))
    results = world.run(30, Goal(world.judge.need, priority=priority))
    assert world.workers[0].name == "edited"
    assert results["edited"].verdict == "regressed"


class SlowModule(World):
    """An import takes 30 s, and gives each benchmark one pair."""

    served = None

    def head_start_s(self, job):
        return 30.0 * (self.served is not None and job not in self.served)

    def lease(self, job, sides, timeouts):
        if not self.head_start_s(job):
            self.now, self.served = self.now + 30, set()
        self.served.add(job)
        return super().lease(job, sides, timeouts)


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_suspect_has_a_slow_import_repeated_at_once_only_if_it_runs_an_edit(is_edited):
    world = SlowModule(suspect=slower(1.1), **{f"calm{n}": Program() for n in range(30)})
    goal = Goal(
        world.judge.need,
        earns_overtime=world.judge.earns_overtime,
        priority=lambda job: 1 + (job.cell.name == "suspect"),
        runs_an_edit=lambda job: is_edited and job.cell.name == "suspect",
    )
    assert world.run(120, goal, overtime_s=600)["suspect"].verdict == "regressed"
    first_pairs = {worker.name for worker in world.workers[:8]}
    assert len(first_pairs) == (1 if is_edited else 4)


def test_what_cannot_be_decided_leaves_everything_else_a_first_look():
    world, priority = crowd(edited=Program())
    world.run(240, Goal(ENDLESS.need, priority=priority))
    assert all(job.pairs for job in world.jobs.values())
    assert world.jobs["edited"].spent_s > 120


def test_a_budget_too_short_for_ten_suspects_finishes_some():
    def noisy(seed):
        def call_s(worker):
            luck = random.Random(f"{seed} {worker.pair} {worker.is_head}").gauss(1, 0.02)
            return 0.01 * luck * (1.04 if worker.is_head else 1)

        return Program(call_s)

    results = World(**{f"op{n}": noisy(n) for n in range(10)}).run(50)
    assert sum(result.verdict == "regressed" for result in results.values()) >= 5  # evenly: 1


@pytest.mark.parametrize(
    ("overtime_s", "spent_s", "usual_s"),
    [(100, 10, 50), (100, 80, 20), (100, 150, 10), (0, 50, 10)],
)
def test_overtime_makes_up_for_what_learning_took(overtime_s, spent_s, usual_s):
    world = World()
    budget = Budget(60, overtime_s, clock=lambda: world.now)
    world.now = spent_s
    budget.top_up_from_overtime(20)
    assert budget.left_s - budget.overtime_s == usual_s


def test_a_large_suite_gets_quick_first_looks_which_rule_out_no_stalls():
    def periodic(worker):
        return 0.05 * (10 if worker.is_head and worker.calls % 20 == 19 else 1)

    programs = {f"op{n}": slower(1, call_s=0.05) for n in range(30)} | {"stalls": Program(periodic)}
    assert all(result.pairs for result in World(**programs).run(60).values())
    assert World(**programs).run(600)["stalls"].verdict == "regressed"


def test_what_is_merely_undecided_ends_early_and_what_may_be_worse_does_not():
    def lucky(seed, ratio):
        def call_s(worker):
            luck = random.Random(f"{seed} {worker.pair} {worker.is_head}").gauss(1, 0.012)
            return 0.002 * luck * ratio**worker.is_head

        return Program(call_s, set_up_s=0.01)

    def run(**how):
        world = World(**{f"op{n}": lucky(n, 1.06 if n < 3 else 1) for n in range(100)})
        goal = Goal(world.judge.need, earns_overtime=world.judge.earns_overtime, **how)
        return world, list(world.run(120, goal, overtime_s=780).values())

    (hurried, rows), (patient, _) = run(undecided_s=10), run()
    assert hurried.now < 0.7 * patient.now
    assert [row.verdict == "regressed" for row in rows] == [True] * 3 + [False] * 97
    assert all(row.pairs >= 3 and row.calls_seen >= 25 and not row.incomplete for row in rows)


def test_a_first_look_that_takes_long_waits_for_the_others():
    heavy = {f"heavy{n}": slower(1, call_s=2.0) for n in range(8)}
    results = World(**heavy, **{f"op{n}": Program() for n in range(20)}).run(100)
    assert all(results[f"op{n}"].pairs for n in range(20))
    assert any(results[name].pairs for name in heavy)


def test_one_pair_makes_only_a_large_change_stand_out():
    world = World(slight=slower(1.03), large=slower(1.1), faster=slower(0.5))
    world.run(goal=Goal(lambda metric: 0.0))
    standing_out = [
        name for name, job in world.jobs.items() if world.judge.stands_out(*job.metrics)
    ]
    assert standing_out == ["large"]


def test_what_runs_changed_code_is_decided_before_the_others_get_a_look():
    def call_s(worker):
        luck = random.Random(f"{worker.pair} {worker.is_head}").gauss(1, 0.01)
        return 0.1 * luck * (1.15 if worker.is_head else 1)

    edited = {f"edited{n}": Program(call_s, set_up_s=1) for n in range(4)}
    world = World(**{f"near{n}": Program(set_up_s=1) for n in range(47)}, **edited)
    goal = Goal(
        world.judge.need,
        earns_overtime=world.judge.earns_overtime,
        priority=lambda job: 2 if job.cell.name in edited else 1,
    )
    results = world.run(240, goal)
    assert {results[name].verdict for name in edited} == {"regressed"}
    before = itertools.takewhile(lambda worker: worker.name in edited, world.workers)
    assert len(list(before)) >= 2 * len(edited) * 4


@pytest.mark.parametrize(
    ("device", "more_mib", "verdict"),
    [("mlx (M2)", 0.12, "unchanged"), ("mlx (M2)", 0.5, "regressed"), ("cpu", 0.12, "regressed")],
)
def test_mlxs_jitter_is_no_regression_of_a_small_peak(device, more_mib, verdict):
    entry = {"name": "peak", "workload_metric": "peak_memory", "unit": "bytes", "deterministic": 1}
    cell = Cell(Path(), "", Description(entry), None, "", False)
    metric = MeasuredMetric(cell, pairs=[Pair(2**20, (1 + more_mib) * 2**20)] * 2)
    job = Job([metric], Strategy({}))
    job.devices = frozenset([device])
    assert Judge([job], Gate(Settings())).result(metric).verdict == verdict


def test_a_window_that_comes_second_is_still_a_first_try_and_no_guide_to_the_next(monkeypatch):
    def call_s(worker):
        if worker.together and worker.is_head and worker.calls == 100:
            raise SideError(worker.side, Problem("OSError: Address already in use"))
        return 0.01

    monkeypatch.setattr(Lanes, "would_gain", lambda self, job: True)
    monkeypatch.setattr(Lanes, "may_take", lambda self, job: False)
    result = World(a=Program(call_s)).run()["a"]
    assert result.verdict == "unchanged" and "one side at a time" in result.reason
    long = Program(lambda w: 0.055 if w.is_head else 0.05, prepared=Prepared(longest_period=300))
    assert World(a=long).run(120)["a"].verdict == "regressed"
