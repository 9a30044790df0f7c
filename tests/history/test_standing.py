"""What is worse now, and what is only no longer measured."""

import pytest

from stepwatch.history.failures import FailureReason, FailureRecord, write_failure_record
from tests.history.folders import Folder, levels

STEP = levels((5, 1.0), (200, 2.0), noise=0)


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path, commits=60)


def test_a_series_stands_at_the_sum_of_its_changes(folder):
    folder.add("s.a", levels((9, 100), (9, 110), (9, 220), noise=0))
    (standing,) = folder.standings().values()
    assert (standing.state, standing.since.hash) == ("worse", folder.hashes[9])
    assert (standing.before, standing.now) == pytest.approx((100, 220))
    assert [change.ratio for change in standing.changes] == pytest.approx([1.1, 2])


def test_an_upgrade_adds_to_what_the_commits_did(folder):
    folder.add("s.a", levels((10, 1.0), (10, 1.2), noise=0), facts={"os": "1"})
    folder.add("s.a", levels((10, 2.4), (10, 3.0), noise=0), start=20, facts={"os": "2"})
    (standing,) = folder.standings().values()
    assert (standing.before, standing.now) == pytest.approx((1.0, 3.0))


def test_neither_a_benchmark_that_never_ran_nor_an_edited_one_is_fine(folder):
    folder.add("s.never", [None] * 12)
    folder.add("s.mended", [None] * 6 + [1.0] * 6)
    folder.add("s.edited", STEP[:9])
    folder.add("s.edited", [7.0] * 3, start=9, version="2")
    states = {series.name: standing.state for series, standing in folder.standings().items()}
    assert states == {"s.never": "failing", "s.mended": "fine", "s.edited": "maybe-worse"}


def test_a_broken_build_does_not_leave_what_is_skipped_failing(folder):
    skip = float("nan")
    folder.add("s.unsupported", [None, skip, None, skip])
    folder.add("s.dropped", [1.0, skip, None, skip])
    folder.add("s.silenced", [1.0, 1.0, None, skip])
    folder.add("s.broken", [skip, skip, skip, None])
    failing = {series.name for series, each in folder.standings().items() if each.is_worse}
    assert failing == {"s.dropped", "s.silenced", "s.broken"}
    assert [change.series.name for change in folder.changes()] == ["s.dropped", "s.silenced"]


def test_a_failure_has_the_reason_that_was_stored_for_its_machine(folder):
    for machine in ("runner", "other"):
        folder.add("s.a", [1.0, None, None], machine=machine)
    reasons = [FailureReason("error", "ValueError: <b>"), FailureReason("check", "too far")]
    for commit, reason in zip(folder.hashes[1:], reasons, strict=False):
        place = {"commit": commit, "machine": "runner", "environment": "py3"}
        write_failure_record(folder.results, FailureRecord(**place, reasons={"s.a": reason}))
    found = {
        s.machine: (x.changes[0].first_reason, x.reason) for s, x in folder.standings().items()
    }
    assert found == {"runner": tuple(reasons), "other": (None, None)}


@pytest.mark.parametrize(
    ("results", "where", "retirement"),
    [
        (20, {"machine": "old"}, "machine"),
        (45, {"machine": "old"}, None),  # two weeks
        (45, {"environment": "py2"}, "environment"),
        (55, {"environment": "py2"}, None),
        (45, {}, "benchmark"),
        (2, {"machine": "monthly", "step": 25}, None),
    ],
)
def test_what_is_no_longer_measured_is_set_apart(folder, results, where, retirement):
    folder.add("s.kept", [1.0] * 60)
    folder.add("s.a", [*STEP[: results - 1], None], **where)
    (series, standing), _ = folder.standings().items()
    assert (series.retirement, standing.state) == (
        retirement,
        "retired" if retirement else "failing",
    )
    assert any(change.is_worse_now for change in folder.changes()) == (retirement is None)
