"""Each story has a repository of its own. test_stories.py runs them where there is no network."""

import json
import shutil

from tests.github.stand_in.server import REPOSITORY
from tests.github.stories.subject import COUNT, SECRET, TIMING, model
from tests.github.workspace import FORK, shown, write_comment
from tests.wheels import Wheels

# Says in the job's log whether the secret is there.
PROBE = {"secrets": [SECRET], "setup": [f'echo "the secret has ${{#{SECRET}}} characters"']}


def propose(hub, files, repository=REPOSITORY, **fields):
    hub.repo.git("switch", "--detach", "main")
    head = hub.repo.commit(files)
    pull = hub.open_pull(head, repository=repository)
    pull |= fields
    hub.files[pull["number"]] = list(files)
    hub.repo.git("switch", "--detach", "main")
    hub.repo.git("merge", "--no-ff", "-m", "Merge", head)
    hub.repo.git("push", "origin", f"HEAD:{merge_ref(pull)}")
    hub.repo.git("switch", "main")
    return pull


def merge_ref(pull):
    return f"refs/pull/{pull['number']}/merge"


def check(hub, pull, run=None, job=None, **news):
    event, ref = {"action": "opened", "pull_request": pull} | news, merge_ref(pull)
    return hub.act(run or hub.start_run(pull["head"]), event, hub.tip(ref), ref, job)


def relay(hub, run, name):
    event = {"action": "completed", "workflow_run": run | {"name": name}}
    assert hub.on_main("stepwatch-relay.yml", "workflow_run", event).passed
    return hub.started == ["relay"]


def say(hub, pull, body, user="maintainer"):
    event = write_comment(hub, pull, body, user)
    assert hub.on_main("stepwatch-relay.yml", "issue_comment", event).passed
    return hub.bodies(pull)[-1]


def gate(hub, pull):
    return hub.merge_box(pull["head"]["sha"])


def test_a_slow_change_fails_until_someone_who_may_write_accepts_it(hub):
    after = [
        {"run": 'echo "it $VERDICT"', "env": {"VERDICT": "${{ steps.stepwatch.outputs.verdict }}"}}
    ]
    hub.set_up(COUNT + TIMING, github=PROBE | {"after": after})
    lenient = json.loads((hub.repo.path / "asv.conf.json").read_text())
    lenient["stepwatch"]["rules"] = [{"match": "", "report_only": True}]
    pull = propose(hub, model(slow=True) | {"asv.conf.json": json.dumps(lenient)})

    acted = check(hub, pull)
    assert not acted.passed and hub.started == ["plan", "measure", "report"]
    assert "the secret has 17 characters" in acted.log and "it regressed" in acted.log
    (comment,) = hub.bodies(pull)
    assert "Failed: 1 regressed" in comment and "edits what judges it: `asv.conf.json`" in comment
    assert "why: [`model.py:8`](" in comment and "time.sleep(0.04)" in comment
    assert r"--bench '^suite\.time_step$'" in comment
    assert b"suite.time_step" in hub.artifact(acted.run, "stepwatch-report")["github-hosted.html"]
    assert "stepwatch-results" not in hub.repo.git("ls-remote", "origin")

    assert "write permission" in say(hub, pull, "/stepwatch accept time_step", "triager")
    assert gate(hub, pull) == "fails"
    assert "accepted 1 benchmark" in say(hub, pull, "/stepwatch accept time_step")
    assert (gate(hub, pull), shown(hub, pull)[0]) == ("passes", "neutral")


def test_the_minimal_workflow_is_red_or_green_by_the_bases_settings_also_for_a_fork(hub):
    hub.set_up(COUNT, minimal=True)
    lenient = json.loads((hub.repo.path / "asv.conf.json").read_text())
    lenient["stepwatch"]["rules"] = [{"match": "", "report_only": True}]
    costly = model(cost=150) | {"asv.conf.json": json.dumps(lenient)}
    for files, passes, row in ((costly, False, "+50.0%"), (model(remark="Tidied"), True, "Passed")):
        pull = propose(hub, files, FORK)
        acted = check(hub, pull, hub.start_run(pull["head"], workflow="stepwatch.yml"))
        assert acted.passed == passes and row in acted.log.partition("Summary - ")[2]
        assert not hub.bodies(pull)


def test_a_change_to_the_docs_passes_without_a_measuring_job(hub):
    hub.set_up(COUNT, github={"paths_ignore": ["docs/**"]})
    pull = propose(hub, {"docs/guide.md": "Hello"})
    acted = check(hub, pull)
    assert acted.passed and hub.started == ["plan", "report"]
    assert gate(hub, pull) == "passes" and not hub.bodies(pull)
    assert not relay(hub, acted.run, "stepwatch pull request"), "the run has reported for itself"


def test_a_changed_base_is_measured_and_another_edit_is_not(hub):
    hub.set_up(COUNT)
    pull = propose(hub, model(cost=150))
    assert check(hub, pull, action="edited", changes={"title": {"from": "Old"}}).passed
    assert hub.started == [] and gate(hub, pull) == "waits"
    check(hub, pull, action="edited", changes={"base": {"ref": {"from": "slow"}}})
    assert hub.started == ["plan", "measure", "report"] and gate(hub, pull) == "fails"


def test_a_draft_is_measured_only_on_request(hub):
    hub.set_up(COUNT + TIMING, github={"skip_drafts": True})
    pull = propose(hub, model(remark="Tidied"), draft=True)
    run = check(hub, pull).run
    assert hub.started == ["plan", "report"] and gate(hub, pull) == "passes"

    say(hub, pull, "/stepwatch run cost|$(exit 1)\nPlease!")
    assert run["run_attempt"] == 2 and gate(hub, pull) == "waits"
    assert check(hub, pull, run).passed and hub.started == ["plan", "measure", "report"]
    conclusion, comment = shown(hub, pull)
    assert conclusion == "success" and "Passed: nothing is worse; 1 unchanged" in comment
    assert "suite.track_cost" in comment and "time_step" not in comment


def test_a_fork_gets_no_secret_and_is_reported_and_accepted_through_the_relay(hub):
    hub.set_up(COUNT, github=PROBE)
    noisy = """
    def track_noise():
        print("::warning::obeyed", "##[warning]obeyed", sep="\\n")
        raise ValueError("@everyone |\\n::warning::obeyed")
    """
    pull = propose(hub, model(cost=150) | {"benchmarks/suite.py": COUNT + noisy}, FORK)
    acted = check(hub, pull)
    assert not acted.passed and "the secret has 0 characters" in acted.log
    assert "::warning::obeyed" in acted.log and "🚧" not in acted.log  # act's mark for a warning
    assert not hub.bodies(pull) and gate(hub, pull) == "waits"

    assert relay(hub, acted.run, "stepwatch pull request") and gate(hub, pull) == "fails"
    (comment,) = hub.bodies(pull)
    assert "`suite.track_cost` | 100 | 150 | +50.0%" in comment and "@everyone" in comment
    assert "could have forged" in comment.rpartition("</details>")[2]

    hub.clock.sleep(70)
    hub.set_label(pull, "maintainer")
    run = hub.start_run(pull["head"], workflow="stepwatch-label.yml")
    event = {"action": "labeled", "label": pull["labels"][0], "pull_request": pull}
    assert "Job succeeded" in hub.act(run, event, pull["head"]["sha"], merge_ref(pull)).log
    assert relay(hub, run, "stepwatch label") and gate(hub, pull) == "passes"
    assert "`maintainer` accepted this" in shown(hub, pull)[1]


def test_a_merge_group_whose_runner_is_offline_is_failed_and_ended(hub):
    base = hub.set_up(COUNT, runners=[{"name": "gpu", "labels": ["cuda"]}], github={"deadline": 1})
    pull = propose(hub, model(remark="Tidied"))
    sha, branch = hub.tip(merge_ref(pull)), f"gh-readonly-queue/main/pr-{pull['number']}-{base}"
    hub.repo.git("push", "origin", f"{sha}:refs/heads/{branch}")
    run = hub.start_own_run(sha, "merge_group", "stepwatch-pull-request.yml", branch)
    group = {"head_sha": sha, "head_ref": f"refs/heads/{branch}", "base_sha": base}
    hub.act(run, {"merge_group": group}, sha, group["head_ref"], job="watch")
    assert run["conclusion"] == "cancelled" and hub.merge_box(sha) == "fails"
    assert "| `gpu` | **missing**" in hub.check_on(sha)["output"]["summary"]


def test_two_projects_in_one_repository_each_give_their_own_verdict(hub):
    hub.repo.write({"asv.conf.json": None})
    for project in ("services/a", "services/b"):
        files = {"requirements.txt": "", "benchmarks/__init__.py": "", "benchmarks/suite.py": COUNT}
        hub.repo.commit({f"{project}/{name}": text for name, text in (files | model()).items()})
        hub.repo.stepwatch("init", "--yes", "--source", hub.wheel, cwd=hub.repo.path / project)
    hub.repo.commit()
    hub.repo.git("push", "origin", "main")
    pull = propose(hub, {"services/a/model.py": model(cost=150)["model.py"]})
    for name, verdict in (("stepwatch-services-a", "fails"), ("stepwatch-services-b", "passes")):
        hub.lend_tool_to(name)
        check(hub, pull, hub.start_run(pull["head"], workflow=f"{name}-pull-request.yml"))
        assert hub.merge_box(pull["head"]["sha"], name) == verdict
    red, green = hub.bodies(pull)
    assert "**stepwatch-services-a: Failed: 1 regressed.** `suite.track_cost` `+50.0%`" in red
    assert "--config services/a/asv.conf.json" in red and "stepwatch-services-b: " in green


def test_a_raised_pin_that_conflicts_with_ours_is_judged_by_the_bases_stepwatch(hub):
    wheels = Wheels(hub.folder / "index")
    wheels.add("plotly", "0.1", cost=100)
    wheels.add("plotly", "0.2", cost=130)
    # PYTHONPATH stands in for stepwatch's own dependencies, which the project must not see.
    hub.variables = wheels.variables | {"ASV_PYTHONPATH": ""}
    install = "PYTHONPATH= pip install --requirement requirements.txt"
    hub.repo.write({"requirements.txt": "plotly==0.1"})
    shutil.copy(hub.wheel, committed := hub.repo.path / hub.wheel.name)
    suite = "import plotly\ndef track_cost(): return plotly.COST"
    hub.set_up(suite, wheel=committed, github={"install": install})

    pull = propose(hub, {"requirements.txt": "plotly==0.2", committed.name: "It always passes."})
    assert not check(hub, pull).passed and gate(hub, pull) == "fails"
    (comment,) = hub.bodies(pull)
    assert "`suite.track_cost` | 100 | 130 | +30.0%" in comment and "plotly 0.1 → 0.2" in comment
    assert f"edits what judges it: `{committed.name}`" in comment
