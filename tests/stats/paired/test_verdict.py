import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwatch.stats.direction import default_better
from stepwatch.stats.paired.estimate import Pair, estimate_change, summarize_turns
from stepwatch.stats.paired.precision import need_for_precision
from stepwatch.stats.paired.verdict import Criteria, Status, Verdict, judge, judge_statuses


def noisy_pairs(ratio, count=30, spread=0.005, seed=0, level=1.0):
    noise = np.exp(np.random.default_rng(seed).normal(0, spread, (count, 2)))
    return [(level * base, level * ratio * head) for base, head in noise]


@pytest.mark.parametrize(
    ("ratio", "better", "verdict"),
    [
        (1.05, "lower", Verdict.REGRESSED),
        (0.95, "lower", Verdict.IMPROVED),
        (0.95, "higher", Verdict.REGRESSED),
        (1.05, "higher", Verdict.IMPROVED),
        (1.05, "same", Verdict.REGRESSED),
        (0.95, "same", Verdict.REGRESSED),
        (1.01, "lower", Verdict.UNCHANGED),
        (1.0, "same", Verdict.UNCHANGED),
    ],
)
def test_direction_and_threshold_decide_the_verdict(ratio, better, verdict):
    assert judge(noisy_pairs(ratio), Criteria(better)).verdict is verdict


def test_noise_wider_than_the_threshold_is_inconclusive_and_asks_for_more():
    judgement = judge(noisy_pairs(1.0, count=6, spread=0.2), Criteria())
    assert judgement.verdict is Verdict.INCONCLUSIVE
    assert judgement.need > 0


@pytest.mark.parametrize(
    ("ratio", "timed", "benchmarks", "needed"),
    [
        (2, "in turns", 10, 2),
        (1.5, "in turns", 10, 3),
        (2, "in turns", 200, 3),
        (2, "apart", 10, 3),
        (1.5, "apart", 10, 4),
        (1.2, "in turns", 10, 5),
        (2, None, 10, 5),
    ],
)
def test_a_large_change_in_a_time_needs_fewer_pairs(ratio, timed, benchmarks, needed):
    pairs = [Pair(1, ratio + n / 1000, 0.001) for n in range(needed)]
    verdicts = [judge(p, Criteria(timed=timed), benchmarks).verdict for p in (pairs[:-1], pairs)]
    assert verdicts == [Verdict.INCONCLUSIVE, Verdict.REGRESSED]


def test_one_pair_decides_nothing():
    assert judge([(1.0, 9.0)], Criteria()).verdict is Verdict.INCONCLUSIVE
    assert judge([(1.0, 1.0)], Criteria()).verdict is Verdict.INCONCLUSIVE


@pytest.mark.parametrize(
    ("pair", "criteria", "verdict"),
    [
        ((3.0, 3.0), {}, Verdict.UNCHANGED),
        ((0.0, 0.0), {}, Verdict.UNCHANGED),
        ((3.0, 3.0), {"threshold": 0}, Verdict.UNCHANGED),
        ((100.0, 102.0), {}, Verdict.REGRESSED),
        ((0.0, 1e-9), {}, Verdict.REGRESSED),
        ((5.0, 0.0), {}, Verdict.IMPROVED),
        ((-10.0, -9.0), {}, Verdict.REGRESSED),
        ((-10.0, -11.0), {}, Verdict.IMPROVED),
        ((-1.0, 1.0), {}, Verdict.REGRESSED),
        ((1e-7, 2e-7), {"tolerance": 1e-5}, Verdict.UNCHANGED),
        ((0.0, 1.0), {"tolerance": 1}, Verdict.UNCHANGED),
        ((1e-7, 1e-3), {"tolerance": 1e-5}, Verdict.REGRESSED),
    ],
)
def test_a_value_that_does_not_vary_is_settled_at_once(pair, criteria, verdict):
    judgement = judge([pair] * 2, Criteria(deterministic=True, **criteria), benchmarks=200)
    assert (judgement.verdict, judgement.need) == (verdict, 0)


def test_an_undeclared_constant_must_repeat_more_often_than_a_coin_could():
    assert judge([(10.0, 11.0)] * 3, Criteria(), 10).verdict is Verdict.INCONCLUSIVE
    assert judge([(10.0, 11.0)] * 5, Criteria(), 10).verdict is Verdict.REGRESSED


def test_noisy_values_around_zero_are_judged_by_their_tolerance():
    pairs = [tuple(pair) for pair in np.random.default_rng(1).normal(0, 0.01, (20, 2))]
    assert judge(pairs, Criteria(tolerance=0.1)).verdict is Verdict.UNCHANGED
    shifted = [(base, head + 0.2) for base, head in pairs]
    assert judge(shifted, Criteria(tolerance=0.1)).verdict is Verdict.REGRESSED


@pytest.mark.parametrize(
    ("base", "head", "verdict"),
    [
        (Status.VALUE, Status.VALUE, None),
        (Status.VALUE, Status.FAILURE, Verdict.BROKEN),
        (Status.VALUE, Status.SKIP, Verdict.BROKEN),
        (Status.FAILURE, Status.FAILURE, Verdict.BROKEN),
        (Status.FAILURE, Status.VALUE, Verdict.NO_BASELINE),
        (Status.SKIP, Status.VALUE, Verdict.NO_BASELINE),
        (Status.SKIP, Status.SKIP, Verdict.SKIPPED),
    ],
)
def test_a_side_without_a_value(base, head, verdict):
    assert judge_statuses(base, head) is verdict


def test_rates_are_better_when_higher():
    for unit in ("tokens/s", "tokens/s/gpu", "images per second", "Hz", "fps", "TFLOPS"):
        assert default_better(unit) == "higher"
    for unit in ("seconds", "s/token", "bytes/step", "FLOPs", "steps"):
        assert default_better(unit) == "lower"


def test_turns_cancel_drift_and_ignore_bursts():
    speed = np.exp(0.02 * np.arange(40))
    leader, follower = speed[0::2], 1.05 * speed[1::2]
    follower[3] *= 4
    pair = summarize_turns(leader, follower, base_leads=True)
    assert pair.head / pair.base == pytest.approx(1.05, abs=0.005)
    swapped = summarize_turns(follower, leader, base_leads=False)
    assert swapped == pytest.approx((pair.head, pair.base, pair.scatter))


def test_a_pair_measured_in_a_storm_counts_for_little():
    calm = [Pair(base, head, 0.005) for base, head in noisy_pairs(1.05, count=6)]
    assert judge([*calm, Pair(1.0, 0.8, 0.2)], Criteria()).verdict is Verdict.REGRESSED
    assert judge([*calm, Pair(1.0, 0.8, 0.005)], Criteria()).verdict is Verdict.INCONCLUSIVE


def test_pairs_of_little_weight_do_not_make_up_the_number_that_a_change_needs():
    unlucky = [Pair(1.0, head, 0.003) for head in (1.1, 1.101, 1.099)]
    assert (
        judge([*unlucky, *[Pair(1.0, 1.0, 0.03)] * 2], Criteria(), 10).verdict
        is not Verdict.REGRESSED
    )


def test_pairs_that_agree_more_than_their_samples_allow_are_not_believed():
    lucky = [Pair(base, head, 0.1) for base, head in noisy_pairs(1.05, count=6, spread=0.001)]
    assert judge(lucky, Criteria()).verdict is Verdict.INCONCLUSIVE
    assert judge([pair[:2] for pair in lucky], Criteria()).verdict is Verdict.REGRESSED


def test_recording_stops_at_the_precision():
    assert need_for_precision(noisy_pairs(1.3, count=8, spread=0.05), 0.01)
    assert not need_for_precision(noisy_pairs(1.3, count=8, spread=0.002), 0.01)
    assert not need_for_precision([(0.0, 0.0)] * 2, 0.01)


def sampled_pairs(ratio, count, spread, seed, level):
    """From samples, on a machine whose noise comes and goes."""
    rng = np.random.default_rng(seed)
    samples = np.exp(rng.normal(0, spread * rng.lognormal(0, 0.7, (count, 1, 1)), (count, 2, 8)))
    luck = np.exp(rng.normal(0, spread / 3, (count, 2, 1)))
    return [
        summarize_turns(level * base, level * ratio * head, base_leads=True)
        for base, head in samples * luck
    ]


examples = st.builds(
    sampled_pairs,
    ratio=st.sampled_from([0.5, 0.97, 1.0, 1.015, 1.03, 2.0, -1.0]),
    count=st.integers(1, 25),
    spread=st.sampled_from([0, 0.001, 0.01, 0.1]),
    seed=st.integers(0, 1000),
    level=st.sampled_from([1.0, -1.0]),
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(examples)
def test_swapping_base_and_head_mirrors_the_verdict(pairs):
    mirror = {Verdict.REGRESSED: Verdict.IMPROVED, Verdict.IMPROVED: Verdict.REGRESSED}
    forward = judge(pairs, Criteria(), 10).verdict
    swapped = [pair._replace(base=pair.head, head=pair.base) for pair in pairs]
    assert judge(swapped, Criteria(), 10).verdict is mirror.get(forward, forward)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(examples, st.sampled_from([1e-9, 1e-3, 1024.0, 1e12]), st.sampled_from([0, 0.1]))
def test_a_change_of_unit_changes_nothing(pairs, factor, tolerance):
    scaled = judge(np.multiply(pairs, factor), Criteria(tolerance=tolerance * factor))
    assert scaled.verdict is judge(pairs, Criteria(tolerance=tolerance)).verdict


@pytest.mark.parametrize("count", [5, 12, 40])
def test_the_interval_covers_the_truth_as_often_as_it_claims(count):
    bounds = (
        estimate_change(noisy_pairs(1.05, count, 0.02, seed)).bounds() for seed in range(1500)
    )
    assert 0.93 < np.mean([low <= math.log(1.05) <= high for low, high in bounds]) < 0.97


@pytest.mark.parametrize("count", [5, 20])
def test_weighted_pairs_cover_the_truth_too(count):
    drawn = np.random.default_rng(0).choice(
        sampled_pairs(1.05, 10_000, 0.05, 0, 1.0), (2000, count)
    )
    bounds = (estimate_change(pairs).bounds() for pairs in drawn)
    assert 0.93 < np.mean([low <= math.log(1.05) <= high for low, high in bounds]) < 0.98


@pytest.mark.parametrize(("sign", "absolute"), [(1, False), (-1, False), (1, True)])
def test_a_noisy_side_does_not_move_the_level_of_a_steady_one(sign, absolute):
    pairs = [Pair(sign * base, sign * (300 + base / 100)) for base in (40, 41, 42, 90, 100)]
    found = estimate_change(pairs, absolute=absolute)
    assert 40 <= sign * found.base <= 100
    assert 300.39 < sign * found.head < 301.01
    assert found.head == pytest.approx(found.head_after(found.change))
