"""Whole comparisons on a simulated machine that drifts, stalls, and favours some processes."""

import numpy as np
import pytest

from stepwatch.stats.paired.estimate import summarize_turns
from stepwatch.stats.paired.luck import CHANCES, LUCK, sure_ratio
from stepwatch.stats.paired.verdict import Criteria, Verdict, judge

TURNS = 8


def process_pair(rng, ratio, bad_state=0.1, bad_share=0.1):
    drift = np.cumsum(rng.normal(0.005, 0.03, 2 * TURNS))
    stalls = (rng.random(2 * TURNS) < 0.05) * rng.exponential(0.5, 2 * TURNS)
    jitter = rng.normal(0, 0.02 * rng.lognormal(0, 0.7), 2 * TURNS)  # calm and stormy spells
    times = (drift + stalls + jitter).reshape(TURNS, 2)
    bias = rng.normal(0, 0.02, 2) + (rng.random(2) < bad_share) * bad_state
    leader, follower = np.exp(times + bias).T
    if rng.random() < 0.5:
        return summarize_turns(leader, follower * ratio, base_leads=True)
    return summarize_turns(follower, leader * ratio, base_leads=False)


@pytest.fixture(scope="module")
def pairs_of_equal_code():
    rng = np.random.default_rng(0)
    return np.array([process_pair(rng, 1.0) for _ in range(20_000)])


def verdict_of(pairs, criteria, benchmarks):
    """As the scheduler does: look after every pair, and stop as soon as that is allowed."""
    for count in range(1, len(pairs) + 1):
        judgement = judge(pairs[:count], criteria, benchmarks)
        if judgement.settled:
            break
    return judgement.verdict


def could_raise_an_alarm(drawn):
    """For speed, leaves out the benchmarks whose t never passes 2.5, far below any alarm."""
    changes = np.log(drawn[..., 1] / drawn[..., 0])
    scatter = drawn[..., 2] / drawn[..., 0]
    possible = np.zeros(len(drawn), dtype=bool)
    for count in range(4, changes.shape[1] + 1):
        cut = count // 10
        usual = np.median(scatter[:, :count], axis=1, keepdims=True)
        weighed = changes[:, :count] / (1 + (scatter[:, :count] / usual) ** 2)
        kept = np.sort(weighed)[:, cut : count - cut]
        possible |= kept.mean(axis=1) * np.sqrt(kept.shape[1]) > 2.5 * kept.std(axis=1)
    return drawn[possible]


@pytest.mark.slow
@pytest.mark.parametrize(("benchmarks", "comparisons"), [(10, 500), (200, 100)])
def test_at_most_one_comparison_in_a_hundred_raises_a_false_alarm(
    pairs_of_equal_code, benchmarks, comparisons
):
    rng = np.random.default_rng(benchmarks)
    criteria = Criteria(threshold=0.005)  # so low that only the statistics hold an alarm back
    alarms = 0
    for _ in range(comparisons):
        drawn = rng.choice(pairs_of_equal_code, (benchmarks, 30))
        alarms += any(
            verdict_of(pairs, criteria, benchmarks) is Verdict.REGRESSED
            for pairs in could_raise_an_alarm(drawn)
        )
    assert alarms <= comparisons / 100


@pytest.fixture(scope="module")
def pairs_in_two_states():
    """The worst case: each process is a coin toss between states as far apart as is assumed."""
    rng = np.random.default_rng(3)
    return [process_pair(rng, 1.0, np.log(LUCK), 0.5) for _ in range(20_000)]


def test_processes_in_two_states_seldom_pass_for_a_large_change(pairs_in_two_states):
    slower = np.array([sure_ratio(p) if p.head > p.base else 1 for p in pairs_in_two_states])
    for ratio, chance in CHANCES["in turns"].items():
        assert np.mean(slower >= ratio) <= chance


@pytest.mark.parametrize("benchmarks", [1, 10])
def test_processes_in_two_states_raise_few_alarms_in_times(pairs_in_two_states, benchmarks):
    """Any verdict counts, though a cheap benchmark would go on to more pairs."""
    rng, criteria = np.random.default_rng(benchmarks), Criteria(timed="in turns")
    drawn = rng.choice(np.array(pairs_in_two_states), (20_000, 10))
    leaning = drawn[(drawn[:, :2, 1] > drawn[:, :2, 0]).all(axis=1)]  # only these are called early
    alarms = sum(
        any(judge(pairs[:n], criteria, benchmarks).verdict is Verdict.REGRESSED for n in (2, 3, 4))
        for pairs in leaning
    )
    assert alarms <= len(drawn) / 100 / benchmarks


def test_the_same_machine_still_shows_a_real_slowdown():
    rng = np.random.default_rng(1)
    trials = [[process_pair(rng, 1.05) for _ in range(60)] for _ in range(50)]
    assert sum(verdict_of(pairs, Criteria(), 10) is Verdict.REGRESSED for pairs in trials) >= 47


def test_a_value_that_is_a_coin_toss_in_each_process_raises_few_alarms():
    rng = np.random.default_rng(2)
    tosses = rng.integers(10, 12, (1500, 12, 2)).astype(float)
    alarms = sum(verdict_of(pairs, Criteria(), 1) is Verdict.REGRESSED for pairs in tosses)
    assert alarms <= 15
