"""What the merge box shows after a second run, and while GitHub's listings lag."""

import pytest

from tests.github.stand_in.server import REPOSITORY
from tests.github.workspace import (
    FORK,
    SLOW,
    relay,
    relay_label,
    report,
    result,
    runner,
    shown,
)


@pytest.mark.parametrize(("row", "gate"), [(result(), "passes"), (SLOW, "fails")])
def test_the_verdict_stays_in_the_merge_box_after_a_reopening(
    workspace, github, proposed, row, gate
):
    pull, first = proposed
    workspace.deliver(first, "cpu", result() if row is SLOW else SLOW)
    report(workspace, pull)
    workspace.deliver(github.start_run(pull["head"]), "cpu", row)
    report(workspace, pull)
    assert github.merge_box(pull["head"]["sha"]) == gate
    relay(workspace, first)
    assert github.merge_box(pull["head"]["sha"]) == gate, "the older run has no say"


def run_against(github, pull):
    run = github.start_run(pull["head"])
    run["display_title"] = f"[into {pull['base']['ref']}] [into main] A title"
    return run


@pytest.mark.parametrize("repository", [REPOSITORY, FORK])
def test_a_pass_against_another_base_leaves_a_red_commit_red(workspace, github, repository):
    workspace.set_up(runners=[runner("cpu")])
    pull, _ = workspace.propose(repository=repository)
    sha, twin = pull["head"]["sha"], github.open_pull(pull["head"]["sha"], repository=repository)
    workspace.repo.git("push", github.bare, "main:refs/heads/slow")
    twin["base"]["ref"] = "slow"
    for each, row in ((pull, SLOW), (twin, result())):
        workspace.deliver(run := run_against(github, each), "cpu", row)
        report(workspace, each)
        relay(workspace, run)
    relay_label(workspace, pull)
    assert (github.merge_box(sha), github.merge_box(sha, "stepwatch (slow)")) == ("fails", "passes")
    assert "Failed" in shown(github, pull)[1] and "Passed" in shown(github, twin)[1]


def test_a_changed_base_has_no_verdict_until_it_is_measured(workspace, github):
    workspace.set_up(runners=[runner("cpu")])
    pull, first = workspace.propose()
    first["display_title"], pull["base"]["ref"] = "[into slow] A title", "slow"
    workspace.deliver(first, "cpu", result())
    report(workspace, pull)
    pull["base"]["ref"] = "main"
    relay_label(workspace, pull)
    assert github.merge_box(first["head_sha"]) == "waits"
    workspace.deliver(run_against(github, pull), "cpu", SLOW)
    report(workspace, pull)
    assert github.merge_box(first["head_sha"]) == "fails"


def test_an_edit_of_the_title_voids_no_label(workspace, github, proposed):
    pull, run = proposed
    workspace.deliver(run, "cpu", SLOW)
    github.set_label(pull, "maintainer")
    github.start_run(pull["head"])["display_title"] = "[edit] A title"
    relay_label(workspace, pull)
    assert shown(github, pull)[0] == "neutral" and pull["labels"]


def test_a_forks_verdict_is_posted_although_its_run_is_not_listed_yet(workspace, github):
    workspace.set_up(runners=[runner("cpu")])
    _, run = workspace.propose(repository=FORK)
    github.unindexed.add(run["id"])
    workspace.deliver(run, "cpu", SLOW)
    relay(workspace, run)
    assert github.merge_box(run["head_sha"]) == "fails" and not github.clock.sleeps


def test_a_label_counts_although_the_run_is_not_listed_yet(workspace, github, proposed):
    pull, run = proposed
    github.unindexed.add(run["id"])
    workspace.deliver(run, "cpu", SLOW)
    report(workspace, pull)
    github.set_label(pull, "maintainer")
    relay_label(workspace, pull)
    assert github.merge_box(run["head_sha"]) == "passes" and pull["labels"]
    group, queued = workspace.enqueue(pull)
    workspace.deliver(queued, "cpu", SLOW)
    assert report(workspace, group) == 0


def test_a_label_waits_for_a_run_that_nothing_else_names(workspace, github):
    workspace.set_up(runners=[runner("cpu")])
    pull, run = workspace.propose(repository=FORK)
    workspace.deliver(run, "cpu", SLOW)
    github.clock.sleep(70)
    github.set_label(pull, "maintainer")
    github.unindexed.add(run["id"])
    github.clock.alarms.append((github.clock.now() + 20, github.unindexed.clear))
    relay_label(workspace, pull)
    assert shown(github, pull)[0] == "neutral"


def test_running_the_failed_jobs_again_keeps_what_the_others_measured(workspace, github):
    workspace.set_up(runners=[runner("cpu"), runner("gpu")])
    pull, run = workspace.propose()
    workspace.deliver(run, "cpu", result())
    workspace.deliver(run, "gpu", SLOW)
    assert report(workspace, pull) == 1
    run |= {"run_attempt": 2, "run_started_at": github.stamp()}
    workspace.deliver(run, "gpu", result())
    assert report(workspace, pull) == 0
    assert "2 unchanged" in shown(github, pull)[1]


def test_a_run_that_awaits_approval_takes_back_an_earlier_pass(workspace, github):
    workspace.set_up(runners=[runner("cpu")])
    pull, first = workspace.propose(repository=FORK)
    workspace.deliver(first, "cpu", result())
    relay(workspace, first)
    second = github.start_run(pull["head"])
    second["conclusion"] = "action_required"
    relay(workspace, second)
    assert github.merge_box(first["head_sha"]) == "waits"
