"""Each story has a repository of its own. test_stories.py runs them where there is no network."""

import json

from tests.github.stories.subject import COUNT, model


def commit(hub, **costs):
    commits = {
        name: hub.repo.commit(model(cost, remark=name), name) for name, cost in costs.items()
    }
    hub.repo.git("push", "origin", "main")
    return commits


def test_results_reach_the_branch_the_site_and_an_issue_by_way_of_a_hosted_job(hub):
    first = hub.set_up(COUNT)
    commits = commit(hub, a=100, accepted=120, b=120, culprit=180, c=180)
    pull = hub.open_pull("1" * 40)
    hub.start_run(pull["head"])
    hub.set_label(pull, "maintainer")
    hub.merge_pull(pull, commits["accepted"])

    # The run starts late: the branch has moved on since its event.
    event = {"ref": "refs/heads/main", "before": first, "after": commits["a"]}
    assert hub.on_main("stepwatch-history.yml", "push", event, commits["a"]).passed
    assert hub.started == ["plan", "record", "publish", "deploy"]
    stored = hub.repo.git("-C", hub.bare, "ls-tree", "-r", "--name-only", "stepwatch-results")
    assert all(f"results/github-hosted/{sha[:8]}-" in stored for sha in commits.values())
    assert hub.artifact_names() == ["stepwatch-pages-github-hosted-1"]

    (issue,) = hub.issues.values()
    assert issue["title"] == f"suite.track_cost regressed (+50.0%) since {commits['culprit'][:8]}"
    assert commits["culprit"] in issue["body"]
    assert (
        issue["body"].partition("(https://octo.example/subject/")[2].partition("#")[0] in hub.site
    )
    changes = {each["commit"]: each for each in json.loads(hub.site["changes.json"])["changes"]}
    assert changes[commits["accepted"]]["accepted"]
    assert not changes[commits["culprit"]].get("accepted")


def test_a_private_repositorys_site_is_an_artifact_after_the_nightly_run(hub):
    hub.visibility = "private"
    hub.set_up(COUNT)
    assert hub.on_main("stepwatch-nightly.yml", "schedule", {"schedule": "23 2 * * *"}).passed
    ((workflow, branch, inputs),) = hub.dispatches
    assert (branch, inputs) == ("main", {"nightly": "true"})
    acted = hub.on_main(workflow, "workflow_dispatch", {"inputs": inputs})
    assert acted.passed and hub.started == ["plan", "record", "publish"] and not hub.deployments
    assert b"track_cost" in hub.artifact(acted.run, "stepwatch-site-github-hosted")["index.html"]
    assert '"public_site": true' in acted.log and "Unpublish site" in acted.log


def test_a_dispatch_bisects_any_range(hub):
    good = hub.set_up(COUNT)
    commits = commit(hub, culprit=180, later=180)
    inputs = {"range": f"{good}..main", "bench": "cost", "tool": "stepwatch"}
    acted = hub.on_main("stepwatch-find.yml", "workflow_dispatch", {"inputs": inputs})
    assert acted.passed and f"Found: {commits['culprit'][:8]}" in acted.log
