"""A pass says what it has ruled out. The pool and the clock are simulated."""

import math
import random

import pytest

from stepwatch.config.settings import read_settings
from stepwatch.measure.side import Problem
from stepwatch.report.headline import headline
from stepwatch.results.comparison import Result
from stepwatch.stats.paired.claims import ruled_out_by
from stepwatch.stats.paired.estimate import Pair, estimate_change
from stepwatch.stats.paired.verdict import Criteria, Verdict
from stepwatch.stats.paired.window import WindowVerdict
from tests.measure.simulated import Program, World


def lucky(luck, ratio=1.0, seed=0, **more):
    rng, lucks = random.Random(seed), {}

    def call_s(worker):
        own = lucks.setdefault(worker, rng.lognormvariate(0, luck))
        return 0.01 * own * rng.lognormvariate(0, 0.02) * ratio**worker.is_head

    return Program(call_s, **more)


def test_growth_from_nothing_that_only_a_window_shows_is_not_ruled_out():
    pairs, criteria = [Pair(0.0, 0.0)] * 4, Criteria(threshold=0.1, tolerance=100.0)
    estimate = estimate_change(pairs)
    assert ruled_out_by(pairs, estimate, criteria, WindowVerdict()) == 0
    assert ruled_out_by(pairs, estimate, criteria, WindowVerdict("typical", 0.01)) == 0
    assert ruled_out_by(pairs, estimate, criteria, WindowVerdict("doubtful", 12.0)) == math.inf


def test_overtime_lasts_until_enough_is_ruled_out_and_no_longer():
    short, whole = World(a=lucky(0.15)), World(a=lucky(0.15))
    hurried, patient = short.run(4)["a"], whole.run(4, overtime_s=780)["a"]
    assert hurried.incomplete
    assert "a pass has to rule out 10%" in hurried.reason
    assert (patient.incomplete, patient.verdict) == (False, "inconclusive")
    assert patient.ruled_out <= 0.1
    (metric,) = whole.jobs["a"].metrics
    metric.pairs.pop()
    assert whole.judge.result(metric).incomplete


@pytest.mark.parametrize(
    "settings",
    [{"rule_out": None}, {"rule_out": "200%"}, {"rules": [{"match": "a", "report_only": True}]}],
)
def test_a_pass_can_ask_for_less(settings):
    assert not World(a=lucky(0.15), settings=read_settings(settings)).run(4)["a"].incomplete


@pytest.mark.parametrize(
    ("settings", "own", "needed"),
    [
        ({}, None, 0.1),
        ({}, 0.2, 0.4),
        ({"threshold": "30%"}, None, 0.6),
        ({"rule_out": "3%"}, None, 0.03),
        ({"rule_out": "3%"}, 0.2, 0.4),
        ({"rule_out": None}, 0.2, math.inf),
    ],
)
def test_what_must_be_ruled_out_follows_the_threshold(settings, own, needed):
    assert read_settings(settings).rule_for("a", {"threshold": own}).rule_out == needed


def test_intervals_hold_the_truth_although_measuring_stops_when_it_looks_clear():
    ratios = [1.0, 1.015, 1.05] * 100
    results = [World(a=lucky(0.015, r, seed)).run(8)["a"] for seed, r in enumerate(ratios)]
    cases = list(zip(ratios, results, strict=True))
    assert sum(row.ruled_out < ratio - 1 for ratio, row in cases) <= 0.05 * len(cases)
    assert sum(row.interval[0] <= r <= row.interval[1] for r, row in cases) >= 0.93 * len(cases)


@pytest.mark.parametrize("seed", range(20))
def test_a_regression_never_stands_beside_an_interval_that_holds_no_change(seed):
    result = World(a=lucky(0.08, 2.2, seed, set_up_s=15)).run(overtime_s=780)["a"]
    assert result.verdict == "regressed"
    assert result.interval[0] > 1


@pytest.mark.parametrize(
    ("problem", "fixed"),
    [
        (Problem("ValueError: no"), True),
        (Problem("timed out after 3 s", timed_out=True), False),
        (Problem("ModuleNotFoundError: No module named 'torch'"), False),
    ],
)
def test_only_a_fault_of_bases_own_code_can_be_fixed(problem, fixed):
    result = World(a=Program(problem=lambda w: None if w.is_head else problem)).run()["a"]
    assert (result.verdict, result.fixed, result.incomplete) == ("no-baseline", fixed, not fixed)


def row(name="s.time_a", verdict=Verdict.UNCHANGED, **more):
    return Result(name=name, verdict=verdict, **{"pairs": 4, "ruled_out": 0.0, **more})


@pytest.mark.parametrize(
    ("results", "said"),
    [
        (
            [row("s.T.track_step_time", ruled_out=0.0301, calls_seen=120), row(calls_seen=1)],
            "Passed: nothing is more than 3.1% worse, over 120 steps; 2 unchanged",
        ),
        (
            [row(ruled_out=0.02, calls_seen=25), row(calls_seen=900), row(silent=True)],
            "Passed: nothing is more than 2% worse, over at least 25 calls; 2 unchanged",
        ),
        (
            [row(), row(ruled_out=0.5, report_only=True)],
            "Passed: nothing that gates is worse; 2 unchanged",
        ),
        (
            [row(), row(verdict=Verdict.INCONCLUSIVE, incomplete=True)],
            "Incomplete: 1 result could not support a pass; 1 inconclusive, 1 unchanged",
        ),
        (
            [row(verdict=Verdict.NO_BASELINE, pairs=0)],
            "Incomplete: nothing was compared; 1 no-baseline",
        ),
    ],
)
def test_the_headline_is_the_claim(results, said):
    assert headline(results) == said
