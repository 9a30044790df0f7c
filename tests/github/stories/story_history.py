"""Chapters of one story, in order. test_stories.py runs them where there is no network."""

import json

import pytest

from tests.github.stories.act import ActedGitHub
from tests.github.stories.subject import model

COMMITS = {}


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    hub = ActedGitHub(tmp_path_factory.mktemp("hub"), budget="5m")
    hub.repo.write({"benchmarks/suite.py": "import model\ndef track_cost(): return model.COST"})
    yield hub
    hub.close()


def commit(hub, name, cost):
    COMMITS[name] = hub.repo.commit(model(cost, remark=name), name)


def push(hub, before):
    hub.repo.git("push", "origin", "main")
    event = {"ref": "refs/heads/main", "before": before, "after": hub.tip()}
    assert hub.on_main("stepwatch-history.yml", "push", event).passed


def changes(hub):
    return {change["commit"]: change for change in json.loads(hub.site["changes.json"])["changes"]}


def test_a_push_of_three_commits_records_all_three_and_builds_the_site(hub):
    for name in ("set up", "second", "third"):
        commit(hub, name, 100)
    push(hub, before="0" * 40)
    stored = hub.repo.git("-C", hub.bare, "ls-tree", "-r", "--name-only", "stepwatch-results")
    for sha in COMMITS.values():
        assert f"results/github-hosted/{sha[:8]}-" in stored
    assert b"suite.track_cost" in hub.site["index.html"]
    assert not hub.issues


def test_a_regression_opens_one_issue_that_names_its_commit_and_an_accepted_one_opens_none(hub):
    before = hub.tip()
    for name, cost in [("accepted", 120), ("a", 120), ("b", 120), ("culprit", 180), ("c", 180)]:
        commit(hub, name, cost)
    pull = hub.open_pull("1" * 40)
    hub.start_run(pull["head"])
    hub.set_label(pull, "maintainer")
    hub.merge_pull(pull, COMMITS["accepted"])
    push(hub, before)
    (issue,) = hub.issues.values()
    assert issue["title"] == f"suite.track_cost regressed (+50.0%) since {COMMITS['culprit'][:8]}"
    assert COMMITS["culprit"] in issue["body"]
    page = issue["body"].partition("(https://octo.example/subject/")[2].partition("#")[0]
    assert page in hub.site
    assert changes(hub)[COMMITS["accepted"]]["accepted"]
    assert not changes(hub)[COMMITS["culprit"]].get("accepted")


def test_the_nightly_run_catches_up_and_closes_it_when_the_benchmark_recovers(hub):
    commit(hub, "fix", 120)
    hub.repo.git("push", "origin", "main")
    assert hub.on_main("stepwatch-history.yml", "schedule", {"schedule": "23 2 * * *"}).passed
    (issue,) = hub.issues.values()
    assert issue["state"] == "closed"
    (comment,) = hub.bodies(issue)
    assert f"recovered with {COMMITS['fix']}" in comment


@pytest.mark.parametrize("tool", ["stepwatch", "asv"])
def test_a_dispatch_bisects_any_range(hub, tool):
    inputs = {"range": f"{COMMITS['b']}..{COMMITS['c']}", "bench": "cost", "tool": tool}
    acted = hub.on_main("stepwatch-find.yml", "workflow_dispatch", {"inputs": inputs})
    answer = {"stepwatch": "Found: ", "asv": "Greatest regression found: "}[tool]
    assert acted.passed and answer + COMMITS["culprit"][:8] in acted.log
