"""Forecasts, checked against the judge looking after every pair of fresh noise."""

import math

import numpy as np
import pytest
from scipy.special import ndtri

from stepwatch.stats.paired.verdict import Criteria, Verdict, judge
from stepwatch.stats.power import forecast as forecasting
from stepwatch.stats.power.forecast import Case, forecast
from stepwatch.stats.power.simulation import Simulation, describe_noise

SUITE = 10


def errors(spread, count):
    return spread * ndtri((np.arange(count) + 0.5) / count)


def noise_of(spread, count=60, **criteria):
    pairs = [(1.0, math.exp(error)) for error in errors(spread, count)]
    return describe_noise(pairs, Criteria(**criteria), SUITE)


def share_called(verdict, spread, change, most, criteria):
    rng, calls = np.random.default_rng(7), 0
    for _ in range(100):
        pairs = [(1.0, math.exp(error)) for error in rng.normal(change, spread, most)]
        looks = (judge(pairs[:count], criteria, SUITE) for count in range(2, most + 1))
        last = next((look for look in looks if look.settled), judge(pairs, criteria, SUITE))
        calls += last.verdict is verdict and (last.settled or verdict is Verdict.REGRESSED)
    return calls / 100


@pytest.mark.parametrize(("better", "sign"), [("lower", 1), ("higher", -1)])
def test_the_smallest_regression_is_called_about_as_often_as_stated(better, sign):
    change = sign * Simulation(noise_of(0.03, better=better), SUITE).smallest_regression(16)
    criteria = Criteria(better)
    assert 0.68 <= share_called(Verdict.REGRESSED, 0.03, change, 16, criteria) <= 0.95
    assert share_called(Verdict.REGRESSED, 0.03, change * 0.6, 16, criteria) < 0.5


def test_the_finest_margin_clears_unchanged_code_and_half_of_it_does_not():
    margin = Simulation(noise_of(0.03), SUITE).finest_margin(16)
    assert share_called(Verdict.UNCHANGED, 0.03, 0, 16, Criteria(threshold=margin)) >= 0.75
    assert share_called(Verdict.UNCHANGED, 0.03, 0, 16, Criteria(threshold=margin / 2)) < 0.4


def test_the_pairs_needed_clear_unchanged_code_and_call_twice_the_margin_unless_no_number_would():
    needed = Simulation(noise_of(0.015), SUITE).pairs_needed()

    def worse_share(pairs):
        aims = ((Verdict.UNCHANGED, 0), (Verdict.REGRESSED, 2 * math.log(1.02)))
        return min(share_called(aim, 0.015, change, pairs, Criteria()) for aim, change in aims)

    assert worse_share(needed) >= 0.75
    assert worse_share(needed // 2) < 0.75
    assert Simulation(noise_of(0.5), SUITE).pairs_needed() is None


def test_too_few_pairs_call_nothing_however_quiet_the_benchmark():
    simulation = Simulation(noise_of(1e-4), SUITE)
    assert [simulation.smallest_regression(pairs) for pairs in (0, 1, 2)] == [None] * 3
    assert simulation.smallest_regression(20) == pytest.approx(math.log(1.02), rel=0.01)


def test_noise_known_from_few_pairs_gives_a_more_cautious_figure():
    def in_spreads(noise):
        return Simulation(noise, SUITE).finest_margin(30) / noise.spread

    assert in_spreads(noise_of(0.03, count=4)) > 1.3 * in_spreads(noise_of(0.03))


def test_a_large_suite_shares_simulations_and_stays_close_to_its_own(monkeypatch):
    spreads = np.geomspace(0.004, 0.02, 500)
    cases = {f"b{n}": Case(noise_of(spread, 12), 12) for n, spread in enumerate(spreads)}
    monkeypatch.setattr(forecasting, "_MOST_SIMULATIONS", 6)
    found = forecast(cases, SUITE)
    assert found.keys() == cases.keys()
    assert sum(one.simulated_as is None for one in found.values()) <= 6

    name = next(name for name in list(cases)[300:] if found[name].simulated_as)
    own = forecast({name: cases[name]}, SUITE)[name]
    assert found[name].finest_margin == pytest.approx(own.finest_margin, rel=0.05)
    assert 0.95 < found[name].smallest_regression / own.smallest_regression < 1.4
