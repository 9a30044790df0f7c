"""Telling a busy runner from a missing one, and ending a run that can bring nothing more."""

import pytest

from tests.github.workspace import (
    FORK,
    planned,
    relay,
    relay_label,
    report,
    result,
    runner,
    shown,
    watch,
)

LABELS = ["self-hosted", "gpu"]
HOSTED = {"name": "cpu", "labels": ["ubuntu-24.04-arm"]}
MINUTE_S = 60


@pytest.fixture
def queued(workspace, github):
    workspace.set_up(runners=[runner("gpu")], github={"deadline": "2m"})
    pull, run = workspace.propose()
    github.set_job(run, "measure gpu", "queued", labels=LABELS)
    return pull, run


def after(github, minutes, happening):
    github.clock.alarms.append((github.clock.now() + minutes * MINUTE_S, happening))


def take(github, run):
    github.set_job(run, "measure gpu", "in_progress", runner_name="box", labels=LABELS)


@pytest.mark.parametrize(
    ("runners", "repository", "attempt", "is_watched"),
    [
        ([HOSTED], "octo/subject", 1, False),
        ([HOSTED, runner("gpu", when=["nightly"])], "octo/subject", 1, False),
        ([HOSTED, runner("gpu")], "octo/subject", 1, True),
        ([runner("gpu")], "octo/subject", 2, False),
        ([runner("gpu")], FORK, 1, False),
    ],
)
def test_a_run_watches_only_what_could_be_offline_and_the_relay_does_not_watch(
    workspace, runners, repository, attempt, is_watched
):
    workspace.set_up(runners=runners)
    pull, run = workspace.propose(repository=repository)
    run["run_attempt"] = attempt
    planned(workspace, pull)
    assert ("watch" in workspace.outputs) == is_watched


def test_the_watcher_leaves_as_soon_as_the_runner_takes_the_job(workspace, github, queued):
    pull, run = queued
    after(github, 0.2, lambda: take(github, run))
    watch(workspace, pull)
    assert sum(github.clock.sleeps) < 20
    assert run["status"] == "in_progress" and github.merge_box(run["head_sha"]) == "waits"


def test_the_relay_does_not_wait_for_githubs_own_runners(workspace, github):
    workspace.set_up(runners=[HOSTED])
    _, run = workspace.propose(repository=FORK)
    github.set_job(run, "measure cpu", "queued")
    github.clock.moment += 60 * MINUTE_S
    assert relay(workspace, run, "in_progress") == 0
    assert not github.clock.sleeps and github.merge_box(run["head_sha"]) == "waits"


def test_a_runner_that_is_busy_with_the_history_is_not_missing(workspace, github, queued):
    pull, run = queued
    history = github.start_own_run("1" * 40)
    github.set_job(history, "record", "in_progress", runner_name="box", labels=LABELS)
    after(github, 7, lambda: take(github, run))
    watch(workspace, pull)
    assert sum(github.clock.sleeps) > 6 * MINUTE_S and run["status"] == "in_progress"


def test_a_runner_that_goes_away_after_other_work_is_missing_a_deadline_later(
    workspace, github, queued
):
    pull, run = queued
    history = github.start_own_run("1" * 40)
    github.set_job(history, "record", "in_progress", runner_name="box", labels=LABELS)
    after(github, 5, lambda: github.set_job(history, "record", "completed", "success", "b", LABELS))
    watch(workspace, pull)
    assert 6.9 < sum(github.clock.sleeps) / MINUTE_S < 8 and run["conclusion"] == "cancelled"


def test_a_run_with_only_a_missing_runner_left_is_failed_and_ended(workspace, github, queued):
    pull, run = queued
    other = github.start_own_run("1" * 40)
    github.set_job(other, "record", "in_progress", runner_name="mac", labels=["self-hosted"])
    github.set_job(other, "record too", "queued", labels=LABELS)
    watch(workspace, pull)
    assert run["conclusion"] == "cancelled" and github.merge_box(run["head_sha"]) == "fails"
    assert workspace.outputs["verdict"] == "incomplete"
    relay(workspace, run)
    assert "**missing**" in shown(github, pull)[1]


def test_an_optional_runner_is_given_up_only_once_the_others_have_reported(workspace, github):
    runners = [runner("gpu"), runner("mac", optional=True)]
    workspace.set_up(runners=runners, github={"deadline": "1m"})
    pull, run = workspace.propose()
    take(github, run)
    github.set_job(run, "measure mac", "queued")
    after(github, 3, lambda: workspace.deliver(run, "gpu", result()))
    watch(workspace, pull)
    assert run["conclusion"] == "cancelled" and shown(github, pull)[0] == "neutral"
    relay(workspace, run)
    assert github.merge_box(run["head_sha"]) == "passes"


def test_closing_the_pull_request_ends_its_run(workspace, github, queued):
    pull, run = queued
    after(github, 0.2, lambda: pull.update(state="closed"))
    watch(workspace, pull)
    assert run["conclusion"] == "cancelled" and sum(github.clock.sleeps) < 20


def test_a_merge_group_is_ended_once_it_is_obsolete(workspace, github, queued):
    group, run = workspace.enqueue(queued[0])
    take(github, run)
    after(github, 1, lambda: github.git("update-ref", "-d", group["head_ref"]))
    watch(workspace, group)
    assert run["conclusion"] == "cancelled" and sum(github.clock.sleeps) > 50


@pytest.mark.parametrize(
    ("ahead", "gate"), [("success", "passes"), ("failure", "fails"), ("dropped", "waits")]
)
@pytest.mark.parametrize("file", ["model.py", "docs/guide.md"])
def test_a_merge_group_waits_for_the_entry_ahead_and_fails_with_it(
    workspace, github, ahead, gate, file
):
    workspace.set_up(runners=[runner("gpu")], github={"paths_ignore": ["docs"]})
    first = workspace.repo.commit({"model.py": "slow"})  # in the queue, and not yet on the branch
    group, run = workspace.enqueue(workspace.propose({file: ""})[0])
    if file == "model.py":
        workspace.deliver(run, "gpu", result())

    def settle():
        assert github.merge_box(group["head_sha"]) == "waits"
        if ahead == "dropped":
            github.git("update-ref", "-d", group["head_ref"])
        else:
            github.statuses[first] = [{"context": "stepwatch", "state": ahead}]

    after(github, 1, settle)
    assert report(workspace, group) == (0 if ahead == "success" else 2)
    assert github.merge_box(group["head_sha"]) == gate
    assert ("the entry ahead" in workspace.summary) == (ahead == "failure")


def test_leaving_the_queue_ends_the_obsolete_groups_that_nobody_watches(workspace, github, queued):
    pull, _ = queued
    group, obsolete = workspace.enqueue(pull)
    _, current = workspace.enqueue(workspace.propose()[0])
    github.git("update-ref", "-d", group["head_ref"])
    relay_label(workspace, pull)
    assert (obsolete["conclusion"], current["conclusion"]) == ("cancelled", None)


def test_a_result_that_is_listed_late_is_waited_for(workspace, github, queued):
    pull, run = queued
    github.set_job(run, "measure gpu", "completed", "success", "box")
    after(github, 0.2, lambda: workspace.deliver(run, "gpu", result()))
    assert report(workspace, pull) == 0
