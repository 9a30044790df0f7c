"""`/stepwatch run` and `/stepwatch accept`."""

import pytest

from stepwatch.errors import UserError
from stepwatch.github.pull_request.command_text import CommentCommand, is_command, parse_command
from tests.github.workspace import (
    FORK,
    answer,
    command,
    planned,
    relay_label,
    report,
    result,
    runner,
    shown,
    write_comment,
)

HOSTED = {"name": "cpu", "labels": ["ubuntu-latest"]}
TRAIN, SERVE = (result(f"suite.time_{name}", "regressed") for name in ("train", "serve"))
CALM = result("suite.time_calm")


@pytest.fixture
def failed(workspace, github):
    workspace.set_up(runners=[HOSTED, runner("gpu", when=["merge_queue"])])
    pull, run = workspace.propose()
    workspace.deliver(run, "cpu", TRAIN, SERVE, CALM)
    assert report(workspace, pull) == 1
    run["status"] = "completed"
    return pull, run


def gate(github, pull):
    return github.merge_box(pull["head"]["sha"])


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("/stepwatch run", ("run",)),
        ("/Stepwatch RUN  a b \r\nPlease", ("run", "a b")),
        ("/stepwatch run --runner=h100 `^a$`", ("run", "^a$", "h100")),
        ("/stepwatch accept $(a)|b", ("accept", "$(a)|b")),
    ],
)
def test_the_first_line_is_the_command(text, meaning):
    assert is_command(text) and parse_command(text) == CommentCommand(*meaning)


@pytest.mark.parametrize(
    ("rest", "advice"),
    [
        *(
            (rest, "write /stepwatch run")
            for rest in ("", "help", "accept", "accept --runner a b", "run --runner", "run --x")
        ),
        ("run (", "regular expression"),
        ("run ${{ secrets.A }}", "neither"),
        ("run a\x1bb", "cannot be seen"),
        ("run " + "a" * 300, "at most 300"),
    ],
)
def test_a_wrong_command_is_told_how_to_be_right(rest, advice):
    with pytest.raises(UserError, match=advice):
        parse_command(f"/stepwatch {rest}")


def test_accepting_one_benchmark_leaves_the_rest_gating(workspace, github, failed):
    pull, _ = failed
    assert "accepted 1 benchmark" in command(workspace, pull, "/stepwatch accept train")
    assert gate(github, pull) == "fails"
    assert "`maintainer` accepted `suite.time_train`" in shown(github, pull)[1]
    assert r"/stepwatch accept ^suite\.time_serve$" in shown(github, pull)[1]
    command(workspace, pull, "/stepwatch accept serve")
    assert gate(github, pull) == "passes" and workspace.outputs["verdict"] == "accepted"


@pytest.mark.parametrize(("row", "status"), [(TRAIN, 0), (SERVE, 1)])
def test_the_merge_queue_honours_just_what_was_accepted(workspace, failed, row, status):
    command(workspace, failed[0], "/stepwatch accept train")
    group, run = workspace.enqueue(failed[0])
    workspace.deliver(run, "cpu", CALM)
    workspace.deliver(run, "gpu", row)
    assert report(workspace, group) == status


def test_deleting_the_command_withdraws_the_acceptance(workspace, github, failed):
    pull, _ = failed
    event = write_comment(github, pull, "/stepwatch accept .")
    answer(workspace, event)
    github.comments[pull["number"]].remove(event["comment"])
    answer(workspace, event | {"action": "deleted"})
    assert gate(github, pull) == "fails"


def test_removing_the_label_withdraws_every_acceptance_for_good(workspace, github, failed):
    pull, _ = failed
    command(workspace, pull, "/stepwatch accept .")
    github.remove_label(pull, "maintainer", "stepwatch-accepted")
    relay_label(workspace, pull)
    assert gate(github, pull) == "fails"
    github.set_label(pull, "triager", "stepwatch-accepted")
    relay_label(workspace, pull)
    assert gate(github, pull) == "fails"


def test_a_copy_of_our_reply_accepts_nothing(workspace, github, failed):
    pull, _ = failed
    command(workspace, pull, "/stepwatch accept .")
    github.comments[pull["number"]][-1]["user"] = {"login": "stranger"}
    relay_label(workspace, pull)
    assert gate(github, pull) == "fails"


def test_someone_who_may_not_write_is_refused_and_told_so_once(workspace, github, failed):
    pull, run = failed
    assert "write permission" in command(workspace, pull, "/stepwatch accept .", "triager")
    assert command(workspace, pull, "/stepwatch run", "triager") == "/stepwatch run"
    assert gate(github, pull) == "fails" and run["run_attempt"] == 1


def test_what_cannot_be_done_is_answered_with_the_reason(workspace, github, failed):
    pull, run = failed
    for text, why in {
        "accept calm": "no benchmark that had failed",
        "run --runner cpu nothing": "no benchmark matches",
        "run --runner tpu": "Use one of cpu, gpu",
    }.items():
        assert why in command(workspace, pull, f"/stepwatch {text}")
    github.clock.moment += 31 * 86_400
    assert "30 days" in command(workspace, pull, "/stepwatch run")
    pull["state"] = "closed"
    assert "closed" in command(workspace, pull, "/stepwatch run")
    assert run["run_attempt"] == 1 and not pull["labels"]


def test_a_command_does_not_cover_a_commit_that_was_pushed_after_it(workspace, github, failed):
    pull, _ = failed
    events = [write_comment(github, pull, f"/stepwatch {verb} .") for verb in ("accept", "run")]
    _, newer = workspace.propose(pull=pull)
    workspace.deliver(newer, "cpu", TRAIN)
    assert all("pushed after your comment" in answer(workspace, event) for event in events)
    assert report(workspace, pull) == 1 and newer["run_attempt"] == 1


def test_an_acceptance_does_not_cover_a_result_that_came_after_it(workspace, github, proposed):
    pull, run = proposed
    event = write_comment(github, pull, "/stepwatch accept .")
    workspace.deliver(run, "cpu", TRAIN)
    assert "had failed the check by then" in answer(workspace, event)


def test_a_forks_command_needs_time_to_see_the_push_and_is_followed_to_its_end(workspace, github):
    workspace.set_up(runners=[HOSTED])
    pull, run = workspace.propose(repository=FORK)
    assert "or just before it" in command(workspace, pull, "/stepwatch run")
    github.clock.moment += 60
    github.clock.alarms.append(
        (github.clock.now() + 30, lambda: workspace.deliver(run, "cpu", TRAIN))
    )
    command(workspace, pull, "/stepwatch run")
    assert run["run_attempt"] == 2 and gate(github, pull) == "fails"


def test_measuring_one_benchmark_again_leaves_the_rest_gating(workspace, github, failed):
    pull, run = failed
    for name, status in (("train", 1), ("serve", 0)):
        assert f"`{name}` at" in command(workspace, pull, f"/stepwatch run {name}")
        assert gate(github, pull) == "waits" and planned(workspace, pull) == {"cpu": name}
        workspace.deliver(run, "cpu", result(f"suite.time_{name}"), only=name)
        assert report(workspace, pull) == status
    assert "3 unchanged" in shown(github, pull)[1]


def test_a_pattern_cannot_stand_in_for_a_suite_that_was_never_measured(workspace, github):
    workspace.set_up(runners=[HOSTED])
    pull, run = workspace.propose()
    command(workspace, pull, "/stepwatch run calm")
    assert planned(workspace, pull) == {"cpu": ""}
    workspace.deliver(run, "cpu", CALM, only="calm")
    assert report(workspace, pull) == 2


def test_an_opt_in_runner_is_measured_on_request_and_the_others_are_not(workspace, github, failed):
    pull, run = failed
    taken = ("measure gpu", "in_progress", None, "box")
    github.clock.alarms.append((github.clock.now() + 30, lambda: github.set_job(run, *taken)))
    command(workspace, pull, "/stepwatch run --runner gpu calm")
    assert planned(workspace, pull) == {"gpu": "calm"}
    workspace.deliver(run, "gpu", CALM, only="calm")
    assert report(workspace, pull) == 1
    comment = shown(github, pull)[1]
    assert "| `cpu` | 2 regressed, 1 unchanged |\n| `gpu` | 1 unchanged |" in comment
    assert "On `gpu`, every benchmark that does not match `calm`" in comment


def test_a_regression_on_an_opt_in_runner_outlasts_a_request_that_it_never_took(workspace, github):
    runners = [HOSTED, runner("gpu", when=["label"], optional=True)]
    workspace.set_up(runners=runners, github={"deadline": 5})
    pull, run = workspace.propose()
    workspace.deliver(run, "cpu", CALM)
    workspace.deliver(run, "gpu", TRAIN)
    command(workspace, pull, "/stepwatch run --runner gpu")
    assert run["conclusion"] == "cancelled" and gate(github, pull) == "fails"


def test_a_name_that_is_not_utf_8_is_reported_and_can_be_accepted(workspace, github):
    workspace.set_up(runners=[HOSTED])
    pull, run = workspace.propose()
    odd = "caf\udce9"
    row = result(f"{odd}.time_train", "regressed", unit=odd, reason=odd, output=odd)
    workspace.deliver(run, "cpu", row)
    assert report(workspace, pull) == 1
    assert r"caf\udce9.time_train" in shown(github, pull)[1]
    run["status"] = "completed"
    assert "accepted 1 benchmark" in command(workspace, pull, "/stepwatch accept train")
    assert gate(github, pull) == "passes"


def test_an_error_that_is_not_utf_8_is_reported(workspace, github):
    workspace.set_up(runners=[HOSTED])
    pull, run = workspace.propose()
    workspace.deliver(run, "cpu", error="cannot read caf\udce9")
    report(workspace, pull)
    assert r"cannot read caf\udce9" in shown(github, pull)[1]
