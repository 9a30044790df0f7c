import msgspec
import pytest

from stepwatch.github.pull_request.part_file import MOST_BYTES, PartFile
from tests.github.stand_in.server import Fault, Reply
from tests.github.workspace import (
    FORK,
    SLOW,
    archive,
    comparison,
    relay,
    report,
    result,
    runner,
    shown,
)


def part(sha, **fields):
    return msgspec.json.encode(
        PartFile(**{"part": "cpu", "head": sha, "comparison": comparison(result())} | fields)
    )


UNSOUND = {
    "not an archive": lambda sha: b"PK nonsense",
    "no part file": lambda sha: archive(part(sha), "../part.json"),
    "not JSON": lambda sha: archive(b"\xff{"),
    "a wrong type": lambda sha: archive(part(sha, comparison=[1])),
    "a later format": lambda sha: archive(part(sha, format=2)),
    "another commit": lambda sha: archive(part("c" * 40)),
    "another runner": lambda sha: archive(part(sha, part="gpu")),
    "a command for a hash": lambda sha: archive(
        part(sha, comparison=comparison(result(), head="x; rm"))
    ),
    "not a number": lambda sha: archive(part(sha).replace(b'"ratio":1.0', b'"ratio":NaN')),
    "no results": lambda sha: archive(part(sha, comparison=comparison())),
    "too large": lambda sha: bytes(MOST_BYTES + 1),
    "too large once unpacked": lambda sha: archive(part(sha) + b" " * MOST_BYTES),
}


@pytest.mark.parametrize("fault", UNSOUND)
def test_an_unsound_artifact_fails_the_check(workspace, github, fault):
    workspace.set_up(runners=[runner("cpu")])
    pull, run = workspace.propose(repository=FORK)
    github.add_artifact(run["id"], "stepwatch-part-cpu", UNSOUND[fault](run["head_sha"]))
    assert relay(workspace, run) == 0
    conclusion, comment = shown(github, pull)
    assert conclusion == "failure" and "its result was refused" in comment


def test_a_run_reaches_only_the_pull_request_with_its_head_and_repository(workspace, github):
    workspace.set_up(runners=[runner("cpu")])
    pull, run = workspace.propose(repository=FORK)
    others = [
        github.open_pull(run["head_sha"], repository=name)
        for name in ("octo/subject", "stranger/other")
    ]
    others.append(github.open_pull("c" * 40, repository=FORK))
    workspace.deliver(run, "cpu", result())
    assert relay(workspace, run) == 0
    assert shown(github, pull)[0] == "success"
    assert not any(map(github.bodies, others))


@pytest.mark.parametrize("branch", [None, "HEAD", "origin/main"])
def test_of_two_pull_requests_with_one_head_that_into_the_main_branch_is_told(
    workspace, github, branch
):
    workspace.set_up(runners=[runner("cpu")])
    backport = github.open_pull("c" * 40, repository=FORK)
    pull, run = workspace.propose(repository=FORK)
    backport["head"], backport["base"]["ref"] = pull["head"], "release"
    workspace.repo.configure(branches=[branch], stepwatch={"runners": [runner("cpu")]})
    workspace.deliver(run, "cpu", result())
    assert relay(workspace, run) == 0
    assert github.bodies(pull) and not github.bodies(backport)


@pytest.mark.parametrize(
    ("user", "conclusion", "words"),
    [("maintainer", "neutral", "accepted this"), ("triager", "failure", "has no write permission")],
)
def test_the_label_counts_only_from_someone_who_may_write(
    workspace, github, proposed, user, conclusion, words
):
    pull, run = proposed
    workspace.deliver(run, "cpu", SLOW)
    report(workspace, pull)
    github.set_label(pull, user)
    relay(workspace, run)
    assert shown(github, pull)[0] == conclusion and words in shown(github, pull)[1]
    pull["labels"] = []
    relay(workspace, run)
    assert shown(github, pull)[0] == "failure"


@pytest.mark.parametrize(("waited_s", "conclusion"), [(5, "failure"), (70, "neutral")])
def test_a_label_does_not_accept_what_a_fork_pushed_just_before(
    workspace, github, waited_s, conclusion
):
    workspace.set_up(runners=[runner("cpu")])
    pull, run = workspace.propose(repository=FORK)
    workspace.deliver(run, "cpu", SLOW)
    github.clock.sleep(waited_s)
    github.set_label(pull, "maintainer")
    relay(workspace, run)
    assert shown(github, pull)[0] == conclusion


def test_the_label_holds_for_one_head_and_is_taken_off_by_the_next(workspace, github, proposed):
    pull, _ = proposed
    github.set_label(pull, "maintainer")
    _, run = workspace.propose(pull=pull)
    workspace.deliver(run, "cpu", SLOW)
    assert report(workspace, pull) == 1
    assert "was set before this commit could be seen" in shown(github, pull)[1]
    assert pull["labels"] == []


def test_the_label_does_not_excuse_a_runner_that_failed(workspace, github):
    workspace.set_up(runners=[runner("cpu"), runner("gpu", optional=True)])
    pull, run = workspace.propose()
    workspace.deliver(run, "cpu", SLOW)
    workspace.deliver(run, "gpu", error="the runner gpu lacks cuda")
    github.set_label(pull, "maintainer")
    assert report(workspace, pull) == 2
    assert shown(github, pull)[0] == "failure" and "lacks cuda" in shown(github, pull)[1]


def test_an_optional_runners_late_regression_fails_the_check(workspace, github):
    workspace.set_up(runners=[runner("cpu"), runner("gpu", optional=True)], github={"deadline": 5})
    pull, run = workspace.propose()
    workspace.deliver(run, "cpu", result())
    assert report(workspace, pull) == 0
    workspace.deliver(run, "gpu", SLOW)
    relay(workspace, run)
    assert shown(github, pull)[0] == "failure"


def test_a_check_that_may_not_be_changed_is_replaced(workspace, github, proposed):
    pull, run = proposed
    workspace.deliver(run, "cpu", SLOW)
    report(workspace, pull)
    github.set_label(pull, "maintainer")
    refusal = Reply({"message": "can only be updated internally by GitHub Actions"}, 403)
    github.faults.append(Fault(f"PATCH check-runs/{github.checks[0]['id']}", refusal))
    assert relay(workspace, run) == 0
    assert [check["conclusion"] for check in github.checks] == ["failure", "neutral"]
