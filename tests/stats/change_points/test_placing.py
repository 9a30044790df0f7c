"""A marker agrees with the points beside it, and spans every place where it may lie."""

import numpy as np
import pytest

from stepwatch.stats.change_points.detect import find_changes
from stepwatch.stats.change_points.drifts import LevelShift
from stepwatch.stats.change_points.placing import agree_with_neighbours


def agreed(stretches, shift):
    values = np.concatenate([np.full(length, level, float) for length, level in stretches])
    values *= np.random.default_rng(0).normal(1, 0.002, len(values))
    found = agree_with_neighbours(values, [shift], lambda old, new: abs(new / old - 1) > 0.02)
    return [(each.index, round(each.before), round(each.after)) for each in found]


def test_a_marker_has_the_levels_beside_it_and_not_those_of_its_whole_stretch():
    stretches = [(50, 115), (15, 132), (100, 110)]
    assert agreed(stretches, LevelShift(49, 50, 115, 110)) == [(50, 115, 132)]


def test_a_marker_that_its_neighbours_do_not_show_is_moved_or_dropped():
    assert agreed([(50, 108), (50, 86)], LevelShift(41, 42, 108, 86)) == [(50, 108, 86)]
    assert agreed([(70, 108), (50, 86)], LevelShift(29, 30, 108, 86)) == []


@pytest.mark.parametrize("seed", range(4))
def test_no_marker_on_a_restless_machine_goes_against_its_neighbours(seed):
    rng, markers = np.random.default_rng(seed), 0
    for _ in range(25):
        stretches = np.repeat(rng.normal(0, 0.1, 30), rng.geometric(0.1, 30))
        values = np.exp(stretches + rng.normal(0, 0.02, len(stretches)))
        changes = find_changes(values)
        starts = [0, *(change.index for change in changes)]
        stops = [*(change.previous + 1 for change in changes), len(values)]
        for i, change in enumerate(changes):
            old = np.median(values[starts[i] : stops[i]][-10:])
            new = np.median(values[starts[i + 1] : stops[i + 1]][:10])
            assert (new > old) == (change.after > change.before)
        markers += len(changes)
    assert markers > 100


def test_an_anchored_step_spans_its_true_place_though_a_point_beside_it_is_vague():
    rng, covered, narrow = np.random.default_rng(0), 0, 0
    for _ in range(300):
        errors = np.full(10, 0.004)
        errors[rng.integers(4, 6)] = 0.03
        logs = rng.normal(np.repeat([0, 0.06], 5), errors)
        found = find_changes(np.exp(logs), errors=errors)
        covered += any(change.previous < 5 <= change.index for change in found)
        narrow += all(change.index - change.previous <= 2 for change in found)
    assert covered >= 297 and narrow >= 285
