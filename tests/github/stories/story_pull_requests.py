"""Chapters of one story, in order. test_stories.py runs them where there is no network."""

import json

import pytest

from tests.github.stand_in.server import REPOSITORY
from tests.github.stories.act import BOX, ActedGitHub
from tests.github.stories.subject import SUITE, model

FORK = "stranger/subject"


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    hub = ActedGitHub(tmp_path_factory.mktemp("hub"), runners=[BOX], budget="5m")
    hub.repo.commit(message="Set up stepwatch")
    hub.repo.git("push", "origin", "main")
    yield hub
    hub.close()


def pull_named(hub, branch):
    return next((pull for pull in hub.pulls.values() if pull["head"]["ref"] == branch), None)


def merged(hub, head, ref):
    hub.repo.git("switch", "--detach", "main")
    hub.repo.git("merge", "--no-ff", "-m", "Merge", head)
    hub.repo.git("push", "--force", "origin", f"HEAD:{ref}")
    return hub.tip(ref)


def check(hub, run, event, sha, ref):
    """act starts no job until those without `needs` have ended, so the watcher goes last."""
    measured = hub.act(run, event, sha, ref, job="measure")
    assert measured.passed and "❗" not in measured.log  # act's mark for an ::error:: it obeyed
    reported = hub.act(run, event, sha, ref, job="report")
    hub.repo.git("switch", "main")
    return reported


def propose(hub, branch, files, repository=REPOSITORY):
    pull = pull_named(hub, branch) or hub.open_pull(hub.tip(), branch, repository)
    hub.repo.git("switch", "--detach", pull["head"]["sha"])
    pull["head"]["sha"] = head = hub.repo.commit(files)
    hub.files[pull["number"]] = hub.repo.git("diff", "--name-only", f"main...{head}").split()
    ref = f"refs/pull/{pull['number']}/merge"
    merge = merged(hub, head, ref)
    event = {"action": "synchronize", "pull_request": pull}
    return pull, check(hub, hub.start_run(pull["head"]), event, merge, ref)


def relay(hub, run, name, conclusion):
    run["status"] = action = "completed" if conclusion else "in_progress"
    woke = run | {"name": name, "conclusion": conclusion, "actor": {"type": "User"}}
    return hub.on_main(
        "stepwatch-relay.yml", "workflow_run", {"action": action, "workflow_run": woke}
    )


def conclusion(hub, pull):
    return hub.check_on(pull["head"]["sha"])["conclusion"]


def test_a_harmless_pull_request_passes(hub):
    pull, acted = propose(hub, "harmless", model(remark="Tidied"))
    assert acted.passed
    assert conclusion(hub, pull) == "success"
    (comment,) = hub.bodies(pull)
    assert "No regression" in comment and "2 unchanged" in comment
    assert b"suite.time_step" in hub.unpacked(acted.run, "stepwatch-report")["box.html"]
    requests = len(hub.requests)
    assert relay(hub, acted.run, "stepwatch pull request", None).passed
    assert len(hub.requests) == requests, "the run reports for itself, so the relay is skipped"
    assert relay(hub, acted.run, "stepwatch pull request", "success").passed
    assert len(hub.requests) > requests, "a run that succeeded may hold a late result"
    assert (conclusion(hub, pull), hub.bodies(pull)) == ("success", [comment])


def test_a_slow_one_fails_with_one_comment_though_it_loosens_its_own_gate(hub):
    lenient = json.loads((hub.repo.path / "asv.conf.json").read_text())
    lenient["stepwatch"]["rules"] = [{"match": "", "report_only": True}]
    files = model(slow=True) | {"asv.conf.json": json.dumps(lenient)}
    pull, acted = propose(hub, "slow", files)
    assert not acted.passed
    assert conclusion(hub, pull) == "failure"
    (comment,) = hub.bodies(pull)
    assert "Failed: 1 regressed" in comment and "edits what judges it: `asv.conf.json`" in comment
    assert "why: `" in comment and "sleep" in comment
    assert r"--bench '^suite\.time_step$'" in comment


def test_a_second_push_updates_the_comment_and_cannot_hide_the_regression(hub):
    first = dict(hub.comments[pull_named(hub, "slow")["number"]][0])
    hostile = """
    def track_noise():
        print("::error::obeyed", "##[error]obeyed", sep="\\n")
        raise ValueError("@everyone |\\n::error::obeyed")
    """
    pull, acted = propose(hub, "slow", {"benchmarks/suite.py": SUITE + hostile})
    (comment,) = hub.comments[pull["number"]]
    assert comment["id"] == first["id"] and pull["head"]["sha"][:8] in comment["body"]
    assert "1 regressed" in comment["body"] and "@everyone" in comment["body"]
    assert not acted.passed and conclusion(hub, pull) == "failure"


def test_a_forks_is_reported_through_workflow_run(hub):
    pull, acted = propose(hub, "costly", model(cost=150), FORK)
    assert not acted.passed and "Failed: 1 regressed" in acted.log
    assert not hub.bodies(pull)
    # At the run's start, since an offline runner would put off its end by a day.
    assert relay(hub, acted.run, "stepwatch pull request", None).passed
    assert conclusion(hub, pull) == "failure"
    (comment,) = hub.bodies(pull)
    assert "`suite.track_cost` | 100 | 150 | +50.0%" in comment


def test_the_label_accepts_it(hub):
    pull = pull_named(hub, "costly")
    hub.set_label(pull, "maintainer")
    run = hub.start_run(pull["head"], workflow="stepwatch-label.yml")
    event = {"action": "labeled", "label": pull["labels"][0], "pull_request": pull}
    labelled = hub.act(run, event, pull["head"]["sha"], f"refs/pull/{pull['number']}/merge")
    assert "Job succeeded" in labelled.log
    assert relay(hub, run, "stepwatch label", "success").passed
    assert conclusion(hub, pull) == "neutral"
    (comment,) = hub.bodies(pull)
    assert "`maintainer` accepted this" in comment


def test_the_acceptance_follows_it_into_the_queue_where_an_offline_runner_is_missing(hub):
    offline = {"name": "gpu", "labels": ["cuda"], "optional": True}
    settings = {
        "runners": [BOX | {"shards": 2}, offline],
        "budget": "5m",
        "github": {"deadline": 1},
    }
    hub.repo.configure(stepwatch=settings)
    base = hub.repo.commit()
    hub.repo.git("push", "origin", "main")
    pull = pull_named(hub, "costly")
    ref = f"refs/heads/gh-readonly-queue/main/pr-{pull['number']}-{base}"
    sha = merged(hub, pull["head"]["sha"], ref)
    run = hub.start_run({"sha": sha, "ref": ref, "repo": {"full_name": REPOSITORY}}, "merge_group")
    event = {"merge_group": {"head_sha": sha, "head_ref": ref, "base_sha": base}}
    assert check(hub, run, event, sha, ref).passed
    posted = hub.check_on(sha)
    assert posted["conclusion"] == "neutral"
    assert posted["output"]["title"] == "Accepted: 1 regressed; 1 runner did not measure"
    assert (
        "| `box` | 1 regressed, 1 unchanged |\n| `gpu` | **missing**" in posted["output"]["summary"]
    )


def test_no_pull_request_entered_the_history(hub):
    assert "stepwatch-results" not in hub.repo.git("ls-remote", "origin")
