import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwatch.stats.change_points.detect import ChangePoint, find_changes
from tests.yardstick.make_history import make_series, score

NAN = math.nan
DRIFT = [0.0] * 30 + [0.005 * i for i in range(1, 21)]


def exact(*values, **options):
    return find_changes(np.array(values, dtype=float), **options)


def noisy(log_levels, seed=0, sigma=0.01):
    return np.exp(np.random.default_rng(seed).normal(log_levels, sigma))


def anchored(log_levels, seed):
    """The stated errors are optimistic, and each commit has a layout bias as well."""
    values = noisy(log_levels, seed, math.hypot(1.3 * 0.004, 0.005))
    return find_changes(values, errors=np.full(len(values), 0.004))


def places(changes):
    return [change.index for change in changes]


def test_the_yardstick_target_holds():
    rng = np.random.default_rng(2718)
    made = [make_series(i, 300, rng) for i in range(400)]
    truth = {i: steps for i, (_, steps) in enumerate(made)}
    scores = score(truth, {i: places(find_changes(values)) for i, (values, _) in enumerate(made)})
    assert scores["f1"] >= 0.93 and scores["precision"] >= 0.95


def test_a_step_across_a_gap_names_both_measured_ends():
    values = 3 * noisy([0] * 40 + [0.2] * 40)
    values[37:43] = NAN
    (change,) = find_changes(values)
    assert (change.previous, change.index, change.gradual) == (36, 43, False)
    assert (change.before, change.after) == pytest.approx((3, 3 * math.exp(0.2)), rel=0.01)


@pytest.mark.parametrize("scale, shift", [(-1, 0), (1, -1), (1e-200, 0), (1e200, 0)])
def test_sign_and_scale_do_not_matter(scale, shift):
    (change,) = find_changes(scale * noisy([0] * 30 + [0.3] * 30) + shift)
    assert change.index == 30
    assert change.after == pytest.approx(scale * math.exp(0.3) + shift, rel=0.03, abs=0)


def test_one_stray_point_is_no_change_but_three_are():
    assert find_changes(noisy([0] * 60 + [0.5])) == []
    assert places(find_changes(noisy([0] * 60 + [0.5] * 3))) == [60]


def test_a_regression_that_was_undone_is_two_changes():
    assert places(find_changes(noisy([0] * 50 + [0.2] * 8 + [0] * 50))) == [50, 58]


def test_a_restless_period_is_no_change():
    sigmas = np.repeat([0.005, 0.06, 0.005], 100)
    assert sum(bool(find_changes(noisy(np.zeros(300), seed, sigmas))) for seed in range(20)) <= 1


def test_a_handful_of_points():
    assert exact() == exact(NAN, 1) == exact(1, 2) == exact(1, 1.1, 0.95) == []
    assert places(exact(1, 1.01, 0.99, 2, 2.01, 1.99)) == [3]


def test_a_deterministic_value_changes_at_once():
    assert exact(2, 2, NAN, 2.5) == [ChangePoint(3, 1, 2, 2.5, False)]
    assert places(exact(2, 2 + 1e-7, 2 - 1e-7, 2.5)) == [3]
    assert places(exact(0, 0, 0, 1, 0, 0, 0)) == [3, 4]
    assert places(exact(2, 2.1, errors=np.zeros(2))) == [1]


def test_threshold_and_tolerance():
    assert places(exact(100, 100, 102)) == places(exact(102, 102, 100)) == [2]
    assert exact(100, 100, 101.9) == exact(100, 100, 104, threshold=0.05) == []
    assert exact(0, 0, 1e-7, tolerance=1e-6) == []


def test_quantised_flicker_is_noise():
    ticks = np.random.default_rng(0).normal(10.2, 0.3, 200)
    assert find_changes(ticks.round()) == []
    assert places(find_changes((ticks + np.repeat([0, 3], 100)).round())) == [100]


def test_small_exact_steps_add_up_to_a_drift():
    values = np.repeat(1.005 ** np.arange(21), 3)
    assert find_changes(values) == [ChangePoint(60, 2, 1, values[-1], True)]


def test_a_ramp_is_one_drift_and_a_later_step_stays_a_step():
    drift, step = find_changes(noisy(DRIFT + [0.1] * 60 + [0.5] * 30, sigma=0.005))
    assert drift.gradual and abs(drift.previous - 29) <= 3 and abs(drift.index - 49) <= 3
    assert drift.after / drift.before == pytest.approx(math.exp(0.1), rel=0.01)
    assert (step.index, step.gradual) == (110, False)


@pytest.mark.parametrize("length", [2, 3, 10, 100])
def test_an_anchored_step_shows_on_the_last_point_without_false_alarms(length):
    stepped = [anchored([0] * (length - 1) + [0.06], seed) for seed in range(200)]
    assert sum(places(changes) == [length - 1] for changes in stepped) >= 190
    assert sum(bool(anchored([0] * length, seed)) for seed in range(500)) <= 2


def test_twenty_anchored_slowdowns_add_up_to_a_drift():
    found = [anchored(DRIFT, seed) for seed in range(100)]
    drifts = [each[0] for each in found if len(each) == 1 and each[0].gradual]
    assert len(drifts) >= 90
    assert np.median([math.log(d.after / d.before) for d in drifts]) == pytest.approx(0.1, abs=0.01)


def test_an_imprecise_anchored_point_proves_nothing():
    assert exact(1, 1, 1.1, errors=np.array([0.003, 0.003, 0.08])) == []
    assert places(exact(1, 1, 1.1, errors=np.array([0, NAN, 0.003]))) == [2]


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.tuples(st.floats(), st.integers(1, 12), st.sampled_from([0, 0.01])), max_size=10),
    st.none() | st.sampled_from([0, 1e-3, 5, NAN, math.inf]),
)
@pytest.mark.filterwarnings("error")
def test_any_series_gives_ordered_finite_changes(runs, error):
    wobbly = [value * (1 - size * math.sin(i) ** 2) for value, n, size in runs for i in range(n)]
    values = np.array(wobbly, dtype=float)
    end = 0
    for change in find_changes(
        values, errors=None if error is None else np.full(len(values), error)
    ):
        assert end <= change.previous < change.index
        assert np.isfinite(
            [change.before, change.after, *values[[change.previous, change.index]]]
        ).all()
        end = change.index
