"""The search, on simulated commits."""

import numpy as np
import pytest

from stepwatch.find.bisection import Bisection, BudgetSpent, Unrunnable
from stepwatch.stats.paired.estimate import estimate_change
from stepwatch.stats.paired.verdict import Criteria

CHAIN = [f"c{index}" for index in range(33)]


class Simulation:
    def __init__(self, seed, steps, broken=(), noise=0.015, lie_at=None, most_pairs=10**6):
        self.rng = np.random.default_rng(seed)
        jumps = [steps.get(commit, 0) for commit in CHAIN]
        # Every commit is also a little lucky or unlucky with its memory layout.
        levels = np.cumsum(jumps) + self.rng.normal(0, noise / 8, len(CHAIN))
        self.levels = dict(zip(CHAIN, levels, strict=True))
        self.broken, self.noise, self.lie_at, self.pairs_left = broken, noise, lie_at, most_pairs
        self.measurements = 0

    def measure(self, old, new, purpose, enough):
        if new in self.broken:
            raise Unrunnable
        self.measurements += 1
        change = self.levels[new] - self.levels[old]
        if self.measurements == self.lie_at:
            change = self.levels[CHAIN[-1]] - change
        pairs = []
        while not pairs or not enough(pairs):
            self.pairs_left -= 1
            if self.pairs_left < 0:
                raise BudgetSpent
            pairs.append((1.0, float(np.exp(change + self.rng.normal(0, self.noise)))))
        return pairs

    def merged_branches(self, parent, merge):
        return []

    def search(self, whole=None, odds=None):
        whole = whole or self.levels[CHAIN[-1]] - self.levels[CHAIN[0]]
        ends = estimate_change([(1.0, float(np.exp(whole)))] * 2)
        return Bisection(self, ends, np.log1p(0.02), Criteria(), odds).run(CHAIN)


def named(found):
    return sorted(step.suspects for step in found.steps)


@pytest.mark.parametrize("size", [0.05, -0.05])
def test_one_culprit_is_named_wherever_it_is_and_never_wrongly(size):
    hits = 0
    for seed in range(96):
        culprit = CHAIN[1 + seed % 32]
        found = named(Simulation(seed, {culprit: size}).search())
        assert found in ([(culprit,)], [])
        hits += bool(found)
    assert hits >= 94


@pytest.mark.parametrize("lead", ["c7", "c20"])
def test_a_lead_saves_probes_if_it_is_right_and_is_not_believed_if_it_is_wrong(lead):
    plain, led = (Simulation(0, {"c7": 0.2}, noise=0.001) for _ in range(2))
    odds = dict.fromkeys(CHAIN, 0.001) | {lead: 1.0}
    assert named(plain.search()) == named(led.search(odds=odds)) == [("c7",)]
    assert (led.measurements <= plain.measurements - 3) == (lead == "c7")


@pytest.mark.parametrize("lie_at", [1, 2, 3, 4, 5])
def test_it_recovers_from_one_wrong_turn(lie_at):
    for seed, culprit in enumerate(CHAIN[1:]):
        found = Simulation(seed, {culprit: 0.1}, lie_at=lie_at).search()
        assert named(found) == [(culprit,)]


def test_a_change_that_the_ends_only_seemed_to_have_is_blamed_on_nobody():
    for seed in range(30):
        assert not Simulation(seed, {}).search(whole=0.03).steps


def test_it_steps_around_broken_commits():
    found = Simulation(0, {"c20": 0.05}, broken={"c16", "c15", "c24", "c18"}).search()
    assert named(found) == [("c20",)]
    assert "c16" in found.unrunnable


def test_a_culprit_among_broken_commits_leaves_them_all_as_suspects():
    found = Simulation(0, {"c20": 0.05}, broken={"c19", "c20"}).search()
    assert named(found) == [("c19", "c20", "c21")]


@pytest.mark.parametrize("sizes", [(0.05, 0.05), (0.03, 0.08), (0.08, 0.03)])
def test_two_commits_that_share_the_change_are_both_named(sizes):
    hits = 0
    for seed in range(40):
        culprits = np.random.default_rng(seed).choice(CHAIN[1:], 2, replace=False).tolist()
        found = Simulation(seed, dict(zip(culprits, sizes, strict=True))).search()
        assert {step.suspects[0] for step in found.steps} <= set(culprits)
        hits += len(found.steps) == 2
    assert hits >= 36


def test_a_change_spread_over_many_commits_is_called_that():
    for seed in range(10):
        found = Simulation(seed, dict.fromkeys(CHAIN[1:], 0.005)).search()
        assert not found.steps
        assert len(found.spread) > 8


def test_when_the_budget_ends_the_suspects_hold_the_culprit():
    found = Simulation(0, {"c20": 0.05}, noise=0.005, most_pairs=10).search()
    assert found.out_of_time
    assert "c20" in found.unresolved
    assert len(found.unresolved) <= 16
