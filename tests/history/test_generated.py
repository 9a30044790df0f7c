"""Over generated histories, every change and standing is held to what really happened."""

import math

import pytest
from hypothesis import given, settings

from stepwatch.history.changes import changes_of
from stepwatch.history.standing import standing_of
from tests.history.stories import STRETCH, stories


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(stories())
def test_a_history_tells_the_story_that_made_it(tmp_path_factory, story):
    folder = story.write(tmp_path_factory.mktemp("story"))
    history, number = folder.read(), folder.hashes.index
    old, series = history.series
    changes = [change for change in changes_of(series, history) if change.kind != "environment"]

    check_steps(story, [change for change in changes if change.kind != "failure"], number)
    check_fates(story, [change for change in changes if change.kind == "regression"], number)
    check_failures(story, [change for change in changes if change.kind == "failure"], number)
    check_standing(story, standing_of(series, changes, history), number)

    retired = changes_of(old, history)
    assert len(retired) == 2 and not any(change.is_worse_now for change in retired)
    assert (old.retirement, standing_of(old, retired, history).state) == ("machine", "retired")
    assert folder.warnings == []


def check_steps(story, steps, number):
    """One for each slowdown and revert, with its own size, and with its commit as a suspect."""
    events = {each.commit: ("regression", each.factor) for each in story.slowdowns}
    events |= {
        s.reverted_at: ("improvement", 1 / s.factor) for s in story.slowdowns if s.reverted_at
    }
    assert len(steps) == len(events)
    for step, (commit, (kind, factor)) in zip(steps, sorted(events.items()), strict=True):
        last = max(each for each in story.measured if each < commit and not story.fails_at(each))
        suspects = [number(each.hash) for each in step.suspects]
        assert suspects == list(range(last + 1, story.seen_at(commit) + 1))
        assert (step.kind, step.ratio) == (kind, pytest.approx(story.ratio(factor)))
        assert story.is_anchored or step.after == pytest.approx(story.value_at(commit))


def check_fates(story, regressions, number):
    for change, slowdown in zip(regressions, story.slowdowns, strict=True):
        if slowdown.reverted_at:
            fix = change.undone_by and number(change.undone_by.hash)
            assert (change.status, fix) == ("undone", story.seen_at(slowdown.reverted_at))
        elif story.version_at(slowdown.commit) < len(story.edits):
            assert (change.status, change.may_be_worse_now) == ("unknown", True)
        else:
            assert change.is_worse_now
            assert change.ratio_now == pytest.approx(story.ratio(slowdown.factor))


def check_failures(story, failures, number):
    starts = [commit for commit in story.failing if commit - STRETCH not in story.failing]
    assert [number(each.commit.hash) for each in failures] == list(map(story.seen_at, starts))
    for failure, start in zip(failures, starts, strict=True):
        assert failure.is_worse_now == all(map(story.fails_at, range(start, story.length)))


def check_standing(story, standing, number):
    left = [each for each in story.slowdowns if not each.reverted_at]
    visible = [each for each in left if story.version_at(each.commit) == len(story.edits)]
    if story.fails_at(story.length - 1):
        assert standing.state == "failing"
    elif visible:
        assert standing.state == "worse"
        assert number(standing.since.hash) == story.seen_at(visible[0].commit)
        assert standing.now / standing.before == pytest.approx(
            story.ratio(math.prod(s.factor for s in visible))
        )
    else:
        assert standing.state == ("maybe-worse" if left else "fine")
