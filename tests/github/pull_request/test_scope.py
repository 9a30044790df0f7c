"""Which runners measure a change. One that is skipped still gets a verdict."""

import json

import pytest

from stepwatch.config.project import load_config
from stepwatch.github.path_filter import is_worth_measuring
from tests.github.workspace import (
    FORK,
    SLOW,
    planned,
    relay,
    relay_label,
    report,
    result,
    runner,
    shown,
)

DOCS_IGNORED = {"paths_ignore": ["docs/**"]}
READY_TRIGGER = {".github/workflows/stepwatch-pull-request.yml": "types: [ready_for_review]"}


@pytest.mark.parametrize(
    ("filters", "measured", "skipped"),
    [
        ({"paths_ignore": ["**/*.md"]}, ["a.mdx", "md"], ["README.md", "a/b/c.md", "a\nb.md"]),
        ({"paths_ignore": ["*.md", "docs/"]}, ["a/b.md", "docs.py"], ["a.md", "docs/a/b"]),
        ({"paths": ["src"], "paths_ignore": ["src/?"]}, ["src/ab"], ["src/a", "srcs/a", "a"]),
        ({"paths": ["a+[b].py"]}, ["a+[b].py"], ["aab.py"]),
        (
            {"paths_ignore": ["**"]},
            ["asv.conf.json", "benchmarks/a.md", ".github/actions/stepwatch/action.yml"],
            ["model.py", ".github/workflows/docs.yml"],
        ),
    ],
)
def test_one_file_that_passes_the_filters_is_enough(repo, filters, measured, skipped):
    repo.configure(stepwatch={"github": filters})
    config = load_config(repo.path / "asv.conf.json")
    assert not is_worth_measuring(config, repo.path, skipped)
    assert all(is_worth_measuring(config, repo.path, [*skipped, path]) for path in measured)


def test_a_filtered_change_passes_in_the_queue_too_and_gets_no_comment(workspace, github):
    workspace.set_up(runners=[runner("gpu")], github=DOCS_IGNORED)
    pull, run = workspace.propose({"docs/a.md": ""})
    for change, sha in (
        (pull, run["head_sha"]),
        ((g := workspace.enqueue(pull)[0]), g["head_sha"]),
    ):
        assert planned(workspace, change) == {} and "watch" not in workspace.outputs
        assert report(workspace, change) == 0 and workspace.outputs["verdict"] == "skipped"
        assert github.merge_box(sha) == "passes"
        assert "path filters" in github.check_on(sha)["output"]["title"]
    assert not github.bodies(pull)


def test_moving_code_into_an_ignored_folder_is_measured(workspace):
    workspace.set_up({"model.py": "A = 1"}, runners=[runner("gpu")], github=DOCS_IGNORED)
    pull, _ = workspace.propose({"model.py": None, "docs/model.py": "A = 1"})
    assert planned(workspace, pull) == {"gpu": ""}


def test_a_pull_request_cannot_exempt_itself(workspace):
    workspace.set_up(READY_TRIGGER, runners=[runner("gpu")])
    config = json.loads((workspace.repo.path / "asv.conf.json").read_text())
    config["stepwatch"] = {"runners": [runner("gpu", when=[])], "github": {"skip_drafts": True}}
    pull, _ = workspace.propose({"asv.conf.json": json.dumps(config)})
    pull["draft"] = True
    assert planned(workspace, pull) == {"gpu": ""}


@pytest.mark.parametrize(("path", "gate"), [("docs/a.md", "passes"), ("model.py", "fails")])
def test_the_relay_does_not_take_a_forks_word_that_there_was_nothing_to_measure(
    workspace, github, path, gate
):
    workspace.set_up(runners=[runner("gpu")], github=DOCS_IGNORED)
    _, run = workspace.propose({path: ""}, repository=FORK)
    assert relay(workspace, run) == 0
    assert github.merge_box(run["head_sha"]) == gate


def test_a_skipped_draft_loses_its_pass_once_it_is_ready(workspace, github):
    workspace.set_up(READY_TRIGGER, runners=[runner("gpu")], github={"skip_drafts": True})
    pull, run = workspace.propose()
    pull["draft"] = True
    assert planned(workspace, pull) == {} and report(workspace, pull) == 0
    assert github.merge_box(run["head_sha"]) == "passes"
    pull["draft"] = False
    github.start_run(pull["head"])
    assert planned(workspace, pull) == {"gpu": ""}
    assert github.merge_box(run["head_sha"]) == "waits"


def test_drafts_are_measured_where_nothing_would_start_when_they_are_ready(workspace, capsys):
    workspace.set_up(runners=[runner("gpu")], github={"skip_drafts": True})
    pull, _ = workspace.propose()
    pull["draft"] = True
    assert planned(workspace, pull) == {"gpu": ""}
    assert "stepwatch init --force" in capsys.readouterr().out


def test_each_runner_works_only_when_it_is_meant_to_and_the_rest_are_named(workspace, github):
    occasions = ("pull_request", "label", "merge_queue", "nightly")
    workspace.set_up(runners=[runner(name, when=[name]) for name in occasions])
    pull, run = workspace.propose()
    assert list(planned(workspace, pull)) == ["pull_request"]
    workspace.deliver(run, "pull_request", result())
    assert report(workspace, pull) == 0
    comment = shown(github, pull)[1]
    assert "`nightly` was left out, because the runner measures only nightly." in comment
    assert "only with the label `stepwatch:label`" in comment
    github.set_label(pull, "maintainer", "stepwatch:label")
    assert list(planned(workspace, pull)) == ["pull_request", "label"]
    assert list(planned(workspace, workspace.enqueue(pull)[0])) == ["merge_queue"]


def test_a_runners_label_starts_the_run_again_and_its_result_gates(workspace, github):
    workspace.set_up(runners=[runner("cpu"), runner("gpu", when=["label"])])
    pull, run = workspace.propose()
    workspace.deliver(run, "cpu", result())
    report(workspace, pull)
    run["status"] = "completed"

    def take_the_jobs():
        for name in ("measure cpu", "measure gpu"):
            github.set_job(run, name, "in_progress", runner_name="box")

    github.set_label(pull, "maintainer", "stepwatch:gpu")
    github.clock.alarms.append((github.clock.now() + 30, take_the_jobs))
    relay_label(workspace, pull)
    assert run["run_attempt"] == 2 and github.merge_box(run["head_sha"]) == "waits"
    relay_label(workspace, pull)
    assert run["run_attempt"] == 2, "the runner has its job already"
    workspace.deliver(run, "cpu", result())
    workspace.deliver(run, "gpu", SLOW)
    assert report(workspace, pull) == 1


@pytest.mark.parametrize(("repository", "is_fork"), [("octo/subject", False), (FORK, True)])
def test_a_forks_job_is_marked_as_such_in_the_merge_queue_too(workspace, repository, is_fork):
    workspace.set_up(runners=[runner("gpu", group="lab", container={"image": "cuda"})])
    pull, _ = workspace.propose(repository=repository)
    for change in (pull, workspace.enqueue(pull)[0]):
        planned(workspace, change)
        (entry,) = json.loads(workspace.outputs["result"])
        assert entry["fork"] is is_fork and entry["container"] == {"image": "cuda"}
        assert entry["labels"] == {"group": "lab", "labels": ["self-hosted", "gpu"]}
