import pytest

from stepwatch.git import Repository
from stepwatch.github.main_branch.accepted import merged_acceptances
from tests.github.workspace import SLOW, command, result


def accepted(api, repo, known=()):
    found = merged_acceptances(api, Repository(repo.path), "accept-slowdown", set(known))
    return {each.commit for each in found}


@pytest.mark.parametrize("landed", [1, 3], ids=["squashed", "rebased"])
def test_an_acceptance_follows_the_commits_that_landed(github, api, repo, landed):
    commits = [repo.commit(message=str(number)) for number in range(5)]
    pull = github.open_pull("1" * 40)
    github.start_run(pull["head"])
    github.set_label(pull, "maintainer")
    github.merge_pull(pull, *commits[-landed:])
    assert accepted(api, repo) == set(commits[-landed:])
    assert accepted(api, repo, known=[pull["number"]]) == set()


def test_a_head_that_was_pushed_again_after_the_label_is_not_accepted(github, api, repo):
    pull = github.open_pull("1" * 40)
    github.start_run(pull["head"])
    github.set_label(pull, "maintainer")
    github.start_run(pull["head"])
    github.merge_pull(pull, repo.commit())
    assert accepted(api, repo) == set()


def test_a_command_accepts_in_the_history_just_the_benchmarks_that_it_named(
    workspace, github, api, proposed
):
    pull, run = proposed
    workspace.deliver(run, "cpu", SLOW, result("suite.time_other", "regressed"))
    command(workspace, pull, "/stepwatch accept time_step")
    github.merge_pull(pull, workspace.repo.commit())
    workspace.enter("machine", "publish")
    (found,) = merged_acceptances(api, Repository(workspace.repo.path), "accept-slowdown", set())
    assert (found.user, found.benchmarks) == ("maintainer", ("suite.time_step",))
