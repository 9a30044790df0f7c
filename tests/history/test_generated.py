"""Over generated histories, every statement is held to what really happened.

STEPWATCH_HISTORIES sets how many are tried, in twenties.
"""

import json
import math
import os
from itertools import combinations, pairwise

from hypothesis import given, settings
from pytest import approx

from stepwatch.diff.run import diff_history
from stepwatch.history.findings import find_findings
from stepwatch.site import wording
from stepwatch.site.badge import badge_of
from stepwatch.site.changes_json import changes_json
from stepwatch.site.commit_view import commit_views
from stepwatch.site.model import Site
from tests.history.stories import STRETCH, stories

EXAMPLES = 20 * int(os.environ.get("STEPWATCH_HISTORIES", "2"))
SAME = 1 + 1e-9


@settings(max_examples=EXAMPLES, deadline=None, derandomize=True, database=None)
@given(stories())
def test_a_history_tells_the_story_that_made_it(tmp_path_factory, story):
    folder = story.write(tmp_path_factory.mktemp("story"))
    history, number = folder.read(), folder.hashes.index
    site = Site("toy", None, history, find_findings(history))
    old, line = site.lines.values()
    moves = [c for c in line.changes if c.kind != "failure" and not c.is_machine_speed]

    check_steps(story, moves, number)
    check_fates(story, moves, number)
    check_failures(story, [change for change in line.changes if change.kind == "failure"], number)
    check_standing(story, line)
    check_counts(site, line)
    check_upgrades(story, site, number)
    check_diffs(story, history, number)

    assert len(old.changes) == 2 and not any(change.is_worse_now for change in old.changes)
    assert (old.series.retirement, old.state) == ("machine", "retired")
    assert len(folder.warnings) == bool(story.branches)


def check_steps(story, moves, number):
    """One for each step, with its own size. Only an upgrade's is the environment's."""
    for change, step in zip(moves, story.steps, strict=True):
        last = max(each for each in story.valued if each < step.commit)
        suspects = [number(each.hash) for each in change.suspects]
        assert suspects == list(range(last + 1, story.seen_at(step.commit) + 1))
        kind = {"slow": "regression", "revert": "improvement", "upgrade": "environment"}[step.kind]
        assert (change.kind, change.worse) == (kind, step.factor > 1)
        assert change.ratio == approx(story.ratio(step.factor))
        torch = story.count("upgrade", step.commit)
        assert change.causes == (f"torch {torch - 1} → {torch}",) * (step.kind == "upgrade")
        assert story.is_anchored or change.after == approx(story.value_at(step.commit))


def fate_of(story, step):
    """The commit that undid a step for the worse, or else the factor that is left of it."""
    later = [each for each in story.steps if each.commit > step.commit]
    if story.says_revert:
        return next(
            (each.commit for each in later if each.reverts == step.commit), None
        ), step.factor
    floor = story.cost_at(step.commit - 1)
    back = (each.commit for each in later if story.cost_at(each.commit) <= floor * SAME)
    return next(back, None), min(story.cost_at(each.commit) for each in [step, *later]) / floor


def is_attributable(story):
    """A faster library and a named revert may both take back one step, so that its fate is moot."""
    return not (
        story.says_revert and any(s.kind == "upgrade" and s.factor < 1 for s in story.steps)
    )


def check_fates(story, moves, number):
    for change, step in zip(moves, story.steps, strict=True):
        if step.factor < 1 or not is_attributable(story):
            continue
        undone_at, left = fate_of(story, step)
        if undone_at:
            fix = change.undone_by and number(change.undone_by.hash)
            assert (change.status, fix) == ("undone", story.seen_at(undone_at))
            by_upgrade = story.events.get(undone_at) == "upgrade"
            assert bool(change.undone_by_environment) == by_upgrade
        elif story.count("edit", step.commit) < story.count("edit"):
            assert (change.status, change.may_be_worse_now) == ("unknown", True)
        else:
            assert change.is_worse_now
            assert change.ratio_now == approx(story.ratio(left))


def check_failures(story, failures, number):
    faulty = [at for at in range(0, story.length, STRETCH) if story.fault_at(at)]
    starts = [commit for commit in faulty if commit - STRETCH not in faulty]
    assert [number(each.commit.hash) for each in failures] == list(map(story.seen_at, starts))
    for failure, start in zip(failures, starts, strict=True):
        assert failure.is_worse_now == (story.valued[-1] < start)
        if failure.is_worse_now:
            last = story.measured[-1]
            said = f"error {last}" if story.fault_at(last) == "fail" else "skipped"
            assert failure.reason.message.startswith(said)


def check_standing(story, line):
    """Today's value against the best earlier one, of which the steps that stand are the parts."""
    standing, edits = line.standing, story.count("edit")
    if story.fault_at(story.measured[-1]):
        assert standing.state == "failing"
        return
    if standing.state == "worse":
        total = standing.now / standing.before
        assert math.prod(change.ratio_now for change in standing.changes) == approx(total)
        assert wording.size_in_all(line) in wording.news(line).text
    if story.says_revert and edits:
        return  # A named revert reaches behind an edit, which values cannot.
    costs = [story.cost_at(c) for c in story.valued if story.count("edit", c) == edits]
    assert (standing.state == "worse") == (costs[-1] > min(costs) * SAME)
    if standing.state == "worse":
        assert total == approx(story.ratio(costs[-1] / min(costs)))
    else:
        is_open = any(s.factor > 1 and not fate_of(story, s)[0] for s in story.steps)
        assert standing.state == ("maybe-worse" if edits and is_open else "fine")


def check_counts(site, line):
    document = json.loads(changes_json(site.findings))
    listed = [each for each in document["changes"] + document["failures"] if each["worse_now"]]
    assert {each["finding"] for each in listed} == {finding.id for finding in site.worse_now}
    assert bool(listed) == line.is_worse == (badge_of(site).message == "1 worse")
    sizes = [abs(math.log(f.gravest.ratio_now)) for f in site.worse_now if f.gravest.now]
    assert sizes == sorted(sizes, reverse=True)


def check_upgrades(story, site, number):
    """The Machines page has each upgrade once, and nothing else."""
    runs = [run for view in commit_views(site) for run in view.runs if run.differences]
    upgrades = [at for at, event in sorted(story.events.items()) if event == "upgrade"]
    assert [(number(run.commit.hash), run.differences) for run in runs] == [
        (story.seen_at(at), [f"torch {n} → {n + 1}"]) for n, at in enumerate(upgrades)
    ]


def check_diffs(story, history, number):
    positions = {number(c.hash): at for at, c in enumerate(history.timeline.measured)}
    middles = [commit for commit in story.valued if commit % STRETCH == 2]
    for base, head in [*pairwise(middles), *combinations(middles[::3], 2)]:
        (result,) = diff_history(history, positions[base], positions[head], "runner").results
        if story.count("edit", base) != story.count("edit", head):
            assert result.verdict == "no-baseline"
            continue
        factor = story.cost_at(head) / story.cost_at(base)
        verdict = "regressed" if factor > SAME else "improved" if factor < 1 / SAME else "unchanged"
        assert (result.verdict, result.ratio) == (verdict, approx(story.ratio(factor)))
        is_upgraded = story.count("upgrade", base) != story.count("upgrade", head)
        assert ("torch" in (result.reason or "")) == (is_upgraded and verdict != "unchanged")
