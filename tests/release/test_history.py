"""A release's results branch is read whole, and added to, by today's workflow steps."""

import json
import platform

import pytest

import stepwatch
from tests.release.contents import broken_fields, json_fields, lost
from tests.release.project import MACHINE, read_json

SIZE = "suite.track_size(1)"


def history(project):
    """By series and commit."""
    rows = stepwatch.load_history(repo=project.path)
    return keyed([row | {"date": row["date"].isoformat()} for row in rows])


def keyed(rows):
    found = {f"{row['name']} {row['machine']} {row['commit']}": row for row in rows}
    assert len(found) == len(rows)
    return found


def by_kind(files):
    """The records and results, by the folder that holds them."""
    kinds = {}
    for name, text in files.items():
        if name.count("/") == 2 and not name.endswith("/machine.json"):
            kinds.setdefault(name.split("/")[1], []).append(json.loads(text))
    return kinds


def anchors_of(name, kinds):
    return {each["anchor"] for each in kinds["anchors"] for r in each["rows"] if r["name"] == name}


def require_the_same_python(release):
    python = read_json(release / "release.json")["python"]
    if not platform.python_version().startswith(f"{python}."):
        pytest.skip(f"to asv, only Python {python} is the environment of these results")


def test_every_value_and_change_is_read_as_the_release_read_it(release, project, github, capfd):
    site = project.folder / "site"
    done = project.step("site", out=site, github=github)
    assert "warning" not in done.log
    changes = read_json(site / "changes.json")
    assert lost(read_json(release / "reports/changes.json"), changes) == []
    pages = {each["url"].partition("#")[0] for each in changes["changes"] + changes["failures"]}
    assert all((site / page).is_file() for page in pages)

    before, today = keyed(read_json(release / "load_history.json")), history(project)
    assert list(today) == list(before)
    assert lost(before, today) == []
    assert capfd.readouterr().err == ""


def test_every_record_is_read(release, project):
    """The site shows what the records say, and warns of one that it cannot read."""
    kinds, site = by_kind(project.stored()), project.folder / "site"
    project.fetch_results()
    assert "warning" not in project.stepwatch("publish", "--out", site).stderr
    text = "".join(path.read_text() for path in site.glob("commits/*.html"))
    for record in kinds["acceptances"]:
        assert f"accepted by {record['user']} in #{record['pull_request']}" in text
    for record in kinds.get("failures", []):
        assert [each for each in record["reasons"].values() if each["message"] not in text] == []


def test_there_is_nothing_to_measure_again(release, project):
    require_the_same_python(release)
    before = project.stored()
    # With a range, each commit is checked for each benchmark.
    project.stepwatch("run", "main", "--machine", MACHINE, "--sync")
    assert project.stored() == before


def test_a_history_job_adds_to_the_branch_and_loses_nothing(release, project, github):
    require_the_same_python(release)
    before, old_tip = project.stored(), project.git("rev-parse", "HEAD")
    for acceptance in by_kind(before)["acceptances"]:
        github.accept(acceptance["pull_request"], acceptance["commit"])
    github.accept(8, old_tip)
    with (project.path / "model.py").open("a") as model:
        model.write("SIZE *= 2\n")
    project.git("commit", "--all", "--message", "Double the model")
    tip = project.git("rev-parse", "HEAD")

    assert "warning" not in project.record(github, {"before": old_tip})
    assert list((project.folder / "locks").iterdir()), "STEPWATCH_LOCK_DIR was not used"
    after = project.stored()
    listing = "results/benchmarks.json"  # the one file that is rewritten
    assert lost(json.loads(before.pop(listing)), json.loads(after.pop(listing))) == []
    assert lost(before, after) == []
    # No second watch, acceptance or search for what the release had recorded.
    added = by_kind({name: text for name, text in after.items() if name not in before})
    counts = {kind: len(records) for kind, records in added.items()}
    assert counts.pop("anchors") >= 1
    assert counts == {MACHINE: 1, "acceptances": 1, "investigations": 1}
    assert added["investigations"][0]["search"]["commits"] == [tip]
    old = by_kind(before)
    assert anchors_of(SIZE, added) == anchors_of(SIZE, old)
    for kind in ("anchors", "acceptances"):  # whose fields are documented
        assert set(json_fields(old[kind])) <= set(json_fields(added[kind]))
        assert broken_fields(json_fields(old[kind]), json_fields(old[kind] + added[kind])) == []

    released, today = keyed(read_json(release / "load_history.json")), history(project)
    # A new ratio may refine the anchored values of older commits.
    raw = {
        key: {k: v for k, v in row.items() if "anchored" not in k} for key, row in released.items()
    }
    assert lost(raw, today) == []
    new, last = (today[f"{SIZE} {MACHINE} {commit}"] for commit in (tip, old_tip))
    assert new["version"] == last["version"]
    assert new["anchored"] == pytest.approx(2 * last["anchored"])


def test_the_released_search_has_one_issue(release, project, github):
    project.fetch_results()
    assert "warning" not in project.step("issues", github=github).log
    (record,) = by_kind(project.stored())["investigations"]
    (opened,) = github.sent("POST", "issues")
    assert record["search"]["commits"][0] in opened["body"]

    # Where the release has opened it, it is neither opened again nor closed.
    issue = read_json(release / "issue.json") | {"number": 1, "state": "open"}
    github.answers["issues?state=all"] = [issue]
    project.step("issues", github=github)
    assert github.sent("POST", "issues") == [opened]
    assert all("state" not in each for each in github.sent("PATCH", "issues/1"))
