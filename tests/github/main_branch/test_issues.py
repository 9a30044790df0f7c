import os

import msgspec
import pytest

from stepwatch.github.main_branch import investigations
from stepwatch.github.main_branch.investigations import BranchPositions, ServiceStart
from stepwatch.github.main_branch.issues import update_issues
from stepwatch.history.acceptances import Acceptance, write_acceptance
from stepwatch.history.findings import find_findings
from stepwatch.history.investigations import Investigation, write_investigation
from stepwatch.history.read import read_history
from stepwatch.results.comparison import Cause
from stepwatch.results.search import Culprit, Search
from tests.github.stand_in.server import Fault, Reply
from tests.github.workspace import MACHINE, result
from tests.history.folders import Folder, levels

NAME = "suite.time_step('@octocat')"
CAUSE = Cause("aten::mm", 9, 9, 0.001, 0.004, file="net.py", line=7)
SLOW = result(NAME, "regressed", causes=(CAUSE,))


@pytest.fixture
def folder(workspace):
    """Commit 20 of 40 is slow, and the last ten are not measured yet."""
    folder = Folder(workspace.repo.path)
    folder.add(NAME, levels((20, 1.0), (10, 1.5)))
    return folder


def searched(folder, machine="runner", good=19, bad=20, outcome="found", ends=SLOW):
    hashes = folder.hashes
    culprit = Culprit(commit=hashes[20], parent=hashes[19], subject="Slow", share=1, result=SLOW)
    search = Search(
        outcome=outcome,
        commits=(hashes[20],) if outcome == "found" else tuple(hashes[good + 1 : bad + 1]),
        good=hashes[good],
        bad=hashes[bad],
        benchmark=None if outcome == "no-change" else NAME,
        ends=(ends,),
        culprits=(culprit,) * (outcome == "found"),
        subjects=dict.fromkeys(hashes, "Change"),
        machine=MACHINE,
        versions={},
        budget_s=60,
        elapsed_s=5,
    )
    record = Investigation(commit=hashes[bad], machine=machine, benchmarks=(NAME,), search=search)
    write_investigation(folder.results, record)
    return record


def test_only_a_change_after_the_watch_began_is_searched_and_only_once(folder):
    history = read_history(folder.results, folder.repo)

    def waiting(since, done=(), machine="runner"):
        watch = ServiceStart(commit=folder.hashes[since], machine=machine)
        found = investigations.uninvestigated(
            find_findings(history), BranchPositions(history), watch, done
        )
        return [changes[0].commit.hash for changes in found]

    assert waiting(since=19) == [folder.hashes[20]]
    assert waiting(since=20) == waiting(since=19, machine="other") == []
    assert waiting(since=0, done=[searched(folder, good=15, bad=25)]) == []


def test_a_second_benchmark_needs_its_own_search_where_there_are_several_suspects(folder):
    def settled(good):
        search = searched(folder, good=good).search
        both = msgspec.structs.replace(search, ends=(SLOW, result("other", "regressed")))
        return investigations.settled_by(both, [NAME, "other"])

    assert settled(good=19) == (NAME, "other")
    assert settled(good=15) == (NAME,)


def test_an_issue_gives_the_commit_the_size_the_causes_and_the_page(workspace, github, folder):
    searched(folder)
    update_issues(workspace.job())
    (issue,) = github.issues.values()
    assert "+50.0%" in issue["title"] and "@" not in issue["title"]
    for wanted in (folder.hashes[20], "+50.0%", "aten::mm", "https://octo.example/subject/bench"):
        assert wanted in issue["body"]
    assert f"/blob/{folder.hashes[20]}/net.py#L7)" in issue["body"]


def test_an_issue_loses_its_link_once_the_site_is_withheld(workspace, github, folder):
    searched(folder)
    update_issues(workspace.job())
    (issue,) = github.issues.values()
    assert "octo.example" in issue["body"]
    github.visibility = "private"
    update_issues(workspace.job())
    assert "octo.example" not in issue["body"] and "To reproduce" in issue["body"]


@pytest.mark.parametrize(("author", "named"), [("ada", "@org/ml, @ada."), ("a[bot]", "@org/ml.")])
def test_an_issue_gets_a_label_and_mentions_who_is_asked_for(
    workspace, github, folder, author, named
):
    service = {"issue_label": "speed", "mention": ["org/ml"], "mention_author": True}
    workspace.repo.configure(stepwatch={"github": service})
    github.authors[folder.hashes[20]] = author
    searched(folder)
    update_issues(workspace.job())
    (issue,) = github.issues.values()
    assert issue["labels"] == [{"name": "speed"}] and f"For {named}" in issue["body"]


def test_a_drift_since_the_service_began_has_one_issue_until_it_is_undone(workspace, github):
    folder = Folder(workspace.repo.path, commits=50)
    ramp = [value * 1.005 ** min(max(n - 10, 0), 20) for n, value in enumerate(levels((40, 1.0)))]
    folder.add_anchored(NAME, ramp, 1.0)
    for began, issues in ((39, 0), (5, 1), (5, 1)):
        start = ServiceStart(commit=folder.hashes[began], machine="runner")
        investigations.write_start(folder.results, start)
        update_issues(workspace.job())
        assert len(github.issues) == issues
    (issue,) = github.issues.values()
    assert "drifted (+" in issue["title"] and "stepwatch compare" in issue["body"]
    assert issue["state"] == "open"
    folder.add(NAME, [1.0] * 10, start=40)
    for index, ratio in enumerate(levels((10, 1.0)), 40):
        folder.anchor(index, {NAME: ratio / ramp[0]})
    update_issues(workspace.job())
    assert issue["state"] == "closed"


def test_it_is_never_duplicated(workspace, github, folder):
    searched(folder)
    github.faults.append(Fault("POST issues", Reply(b"", 502), after=True))
    update_issues(workspace.job())
    folder.add(NAME, levels((7, 1.0), (3, 1.5)), step=3, machine="second")
    searched(folder, "second", good=18, bad=21, outcome="ambiguous")
    update_issues(workspace.job())
    (issue,) = github.issues.values()
    assert "On `runner`" in issue["body"] and "On `second`" in issue["body"]
    issue["state"] = "closed"
    update_issues(workspace.job())
    assert [each["state"] for each in github.issues.values()] == ["closed"]


def test_it_is_closed_once_every_machine_has_recovered(workspace, github, folder):
    folder.add(NAME, levels((20, 1.0), (10, 1.5)), machine="second")
    states = []
    for machine in ("runner", "second"):
        searched(folder, machine)
    update_issues(workspace.job())
    (issue,) = github.issues.values()
    for machine in ("runner", "second"):
        folder.add(NAME, levels((10, 1.0)), start=30, machine=machine)
        update_issues(workspace.job())
        states.append(issue["state"])
    assert states == ["open", "closed"]
    assert folder.hashes[30] in github.bodies(issue)[0]


def test_a_later_acceptance_closes_it(workspace, github, folder):
    searched(folder)
    update_issues(workspace.job())
    write_acceptance(folder.results, Acceptance(commit=folder.hashes[20], user="a", pull_request=1))
    update_issues(workspace.job())
    (issue,) = github.issues.values()
    assert (issue["state"], issue["state_reason"]) == ("closed", "not_planned")


def test_a_change_that_was_not_confirmed_opens_none(workspace, github, folder):
    searched(folder, outcome="no-change", ends=result(NAME))
    update_issues(workspace.job())
    assert not github.issues


def test_projects_that_blame_one_commit_each_have_an_issue(workspace, github, folder):
    searched(folder)
    for prefix in ("stepwatch", "stepwatch-b", "stepwatch"):
        os.environ["STEPWATCH_PREFIX"] = prefix
        update_issues(workspace.job())
    plain, named = (issue["title"] for issue in github.issues.values())
    assert named == f"stepwatch-b: {plain}"
