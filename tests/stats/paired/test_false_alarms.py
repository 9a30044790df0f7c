"""Whole comparisons on a simulated machine that drifts, stalls, and favours some processes."""

import numpy as np
import pytest

from stepwatch.stats.paired.estimate import summarize_turns
from stepwatch.stats.paired.verdict import Criteria, Verdict, judge

TURNS = 8


def process_pair(rng, ratio):
    drift = np.cumsum(rng.normal(0.005, 0.03, 2 * TURNS))
    stalls = (rng.random(2 * TURNS) < 0.05) * rng.exponential(0.5, 2 * TURNS)
    jitter = rng.normal(0, 0.02 * rng.lognormal(0, 0.7), 2 * TURNS)  # calm and stormy spells
    times = (drift + stalls + jitter).reshape(TURNS, 2)
    bias = rng.normal(0, 0.02, 2) + (rng.random(2) < 0.1) * 0.1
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


def test_the_same_machine_still_shows_a_real_slowdown():
    rng = np.random.default_rng(1)
    trials = [[process_pair(rng, 1.05) for _ in range(60)] for _ in range(50)]
    assert sum(verdict_of(pairs, Criteria(), 10) is Verdict.REGRESSED for pairs in trials) >= 47


def test_a_value_that_is_a_coin_toss_in_each_process_raises_few_alarms():
    rng = np.random.default_rng(2)
    tosses = rng.integers(10, 12, (1500, 12, 2)).astype(float)
    alarms = sum(verdict_of(pairs, Criteria(), 1) is Verdict.REGRESSED for pairs in tosses)
    assert alarms <= 15
