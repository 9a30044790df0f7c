"""An acceptance survives "Update branch" while the slowdown stays the same size."""

import os

import pytest

from stepwatch.github.pull_request.slowdown import Slowdown
from tests.github.workspace import command, relay_label, report, result, shown


def slower(ratio, spread=0.01):
    interval = (ratio - spread, ratio + spread)
    return result(verdict="regressed", head=ratio, ratio=ratio, interval=interval)


@pytest.fixture(params=["label", "command"])
def accepted(request, workspace, github, proposed):
    pull, run = proposed
    github.files[pull["number"]], github.patches[pull["number"]] = ["a.py"], "@@ -1 +1 @@\n-a\n+b"
    workspace.deliver(run, "cpu", slower(1.2))
    if request.param == "label":
        github.set_label(pull, "maintainer")
        relay_label(workspace, pull)
    else:
        command(workspace, pull, "/stepwatch accept step")
    assert github.merge_box(run["head_sha"]) == "passes"
    return pull


def push(workspace, pull, patch, row):
    _, run = workspace.propose({"a.py": ""}, pull)
    workspace.github.patches[pull["number"]] = patch
    workspace.deliver(run, "cpu", row)
    return report(workspace, pull)


def test_it_holds_for_the_same_edit_until_the_slowdown_grows(workspace, github, accepted):
    moved = "@@ -7,2 +7,2 @@\n context\n-a\n+b"
    assert push(workspace, accepted, moved, slower(1.21)) == 0
    assert push(workspace, accepted, moved, slower(1.3)) == 1
    assert "Worse than when it was accepted" in shown(github, accepted)[1]


def test_it_ends_with_another_edit(workspace, accepted):
    assert push(workspace, accepted, "@@ -1 +1 @@\n-a\n+c", slower(1.2)) == 1


BROKEN = result(verdict="broken", head=None, ratio=None)


def from_zero(head):
    return result(verdict="regressed", base=0.0, head=head, ratio=None)


@pytest.mark.parametrize(
    ("before", "now", "is_included"),
    [
        (slower(1.2), slower(1.05), True),
        (slower(1.2), slower(1.3, spread=0.1), True),
        (slower(1.2), slower(1.6, spread=0.5), False),
        (slower(1.2), slower(0.9), False),
        (slower(0.8), slower(0.7), False),
        (slower(1.2), BROKEN, False),
        (BROKEN, slower(1.2), False),
        (BROKEN, BROKEN, True),
        (from_zero(2.0), from_zero(2.0), True),
        (from_zero(2.0), from_zero(3.0), False),
    ],
)
def test_the_same_size_allows_for_noise_and_no_more(before, now, is_included):
    assert Slowdown.of(before).includes(now) == is_included


def test_each_project_has_its_own_acceptances_and_leaves_the_shared_label_alone(
    workspace, github, accepted
):
    same, labels = "@@ -7 +7 @@\n-a\n+b", list(accepted["labels"])
    assert push(workspace, accepted, same, slower(1.2)) == 0

    def neighbour_reports(row):
        os.environ["STEPWATCH_PREFIX"] = "stepwatch-b"
        run = github.start_run(accepted["head"], workflow="stepwatch-b-pull-request.yml")
        workspace.deliver(run, "cpu", row)
        return report(workspace, accepted)

    assert neighbour_reports(result()) == 0 and accepted["labels"] == labels
    assert neighbour_reports(slower(1.2)) == 1
