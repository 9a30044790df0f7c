"""What became of a change: its own size, and what undid it."""

import pytest

from tests.history.folders import Folder, levels


def steps(*values):
    return levels(*((8, value) for value in values), noise=0)


def fates(folder):
    """Each change that is worse, as (its commit, the commit that undid it, what is left)."""
    number = folder.hashes.index
    return [
        (number(c.commit.hash), c.undone_by and number(c.undone_by.hash), c.ratio_now)
        for c in folder.changes()
        if c.worse
    ]


def left(ratio):
    return pytest.approx(ratio, rel=0.01)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((100, 110, 220), [(8, None, left(1.1)), (16, None, left(2))]),
        ((1000, 1200, 1800, 1500), [(8, None, left(1.2)), (16, None, left(1.25))]),
        ((1000, 2000, 2200, 1100), [(8, None, left(1.1)), (16, 24, None)]),
        ((1000, 1200, 1800, 1500, 1000), [(8, 32, None), (16, 32, None)]),
        ((1000, 1200, 1800, 1500, 1200), [(8, None, left(1.2)), (16, 32, None)]),
        ((1000, 1100, 1015, 1100, 1030), [(8, 16, None), (24, None, left(1.03))]),
        (
            (187, 196, 252, 238, 283),
            [(8, None, left(196 / 187)), (16, None, left(238 / 196)), (32, None, left(283 / 238))],
        ),
        ((1000, 1200, 1800, 1200), [(8, None, left(1.2)), (16, 24, None)]),
        ((1000, 1200, 1800, 1700), [(8, None, left(1.2)), (16, None, left(1700 / 1200))]),
        ((1000, 1200, 1800, 900), [(8, 24, None), (16, 24, None)]),
        ((1000, 1200, 1440, 1200), [(8, None, left(1.2)), (16, 24, None)]),
        ((0, 2, 7, 5), [(8, None, None), (16, None, left(2.5))]),
    ],
)
def test_a_change_stands_until_the_series_is_back_where_it_was_before(tmp_path, values, expected):
    folder = Folder(tmp_path)
    folder.add("s.a", steps(*values))
    assert fates(folder) == expected


def test_a_rate_is_followed_the_other_way_up(tmp_path):
    folder = Folder(tmp_path)
    folder.describe("s.a", unit="tokens/s")
    folder.add("s.a", steps(1800, 1500, 1000, 1200))
    assert fates(folder) == [(8, None, left(1500 / 1800)), (16, None, left(1200 / 1500))]


@pytest.mark.parametrize("wording", ['Revert "Change 8"', 'Revert "Change 8 (#5)" (#9)', "hash"])
def test_git_tells_which_of_two_equal_regressions_was_reverted(tmp_path, wording):
    if wording == "hash":
        wording = f"Back out\n\nThis reverts commit {Folder(tmp_path / 'twin').hashes[8]}."
    folder = Folder(tmp_path / "project", subjects={24: wording})
    folder.add("s.a", steps(1000, 1200, 1440, 1200))
    assert fates(folder) == [(8, 24, None), (16, None, left(1.2))]


@pytest.mark.parametrize("reverted", [1500, 1600])
def test_a_named_revert_may_take_back_a_factor_or_a_difference(tmp_path, reverted):
    folder = Folder(tmp_path, subjects={24: 'Revert "Change 8"'})
    folder.add("s.a", steps(1000, 1200, 1800, reverted))
    assert fates(folder) == [(8, 24, None), (16, None, left(1.5))]
    (standing,) = folder.standings().values()
    assert (standing.before, standing.now) == pytest.approx((1000, reverted))


def test_a_revert_that_wins_little_back_does_not_undo_a_regression(tmp_path):
    folder = Folder(tmp_path, subjects={16: 'Revert "Change 8"'})
    folder.add("s.a", steps(100, 200, 180))
    assert fates(folder) == [(8, None, left(1.8))]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ((4, 3, 5), [(8, None), (16, None)]),
        ((4, 3, 5, 4), [(8, 24), (16, 24)]),
        ((4, 3, 5, 3), [(8, None), (16, 24)]),
        ((4, 3, 4, 3), [(8, 16), (24, None)]),
    ],
)
def test_a_value_that_must_stay_is_put_right_only_by_returning(tmp_path, values, expected):
    folder = Folder(tmp_path)
    folder.describe("s.loss", better="same")
    folder.add("s.loss", steps(*values))
    assert [fate[:2] for fate in fates(folder)] == expected


def test_a_regression_is_followed_across_an_edit_of_the_benchmark(tmp_path):
    folder = Folder(tmp_path)
    for name, later in (("s.kept", 5.0), ("s.reverted", 5 / 1.2)):
        folder.add(name, steps(1, 1.2))
        folder.add(name, steps(5, later), start=16, version="2")
    found = {c.series.name: (c.status, c.may_be_worse_now) for c in folder.changes() if c.worse}
    assert found == {"s.kept": ("unknown", True), "s.reverted": ("undone", False)}


def test_a_regression_that_faded_without_a_marker_is_not_worse_now(tmp_path):
    folder = Folder(tmp_path)
    folder.describe("s.a", threshold=0.1)
    folder.add("s.a", steps(100, 111, 111, 106, 106))
    assert [(c.kind, c.status) for c in folder.changes()] == [("regression", "standing")]
    folder.add("s.a", steps(100, 111, 111, 101, 101))
    assert [(c.status, c.undone_by) for c in folder.changes()] == [("undone", None)]
