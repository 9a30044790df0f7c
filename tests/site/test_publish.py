import errno
import json
import re
from pathlib import Path
from urllib.parse import urlsplit
from xml.etree import ElementTree

import pytest

from stepwatch.config.project import load_config
from stepwatch.errors import UserError
from stepwatch.history.acceptances import Acceptance, write_acceptance
from stepwatch.site.publish import publish
from tests.history.folders import Folder, levels
from tests.repos import run_module

ATOM = "{http://www.w3.org/2005/Atom}"


@pytest.fixture
def folder(tmp_path):
    folder = Folder(tmp_path / "project", commits=30, subjects={10: "a <b> & \x1b[31m"})
    folder.add("s.time_a", levels((10, 1.0), (10, 1.2), (10, 1.0)))
    return folder


@pytest.fixture
def out(tmp_path):
    return tmp_path / "site"


def snapshot(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def configure(folder, **keys):
    document = {"version": 1, "repo": ".", "project": "subject", "results_dir": ".asv/results"}
    (folder.repo / "asv.conf.json").write_text(json.dumps(document | keys))
    return load_config(folder.repo / "asv.conf.json")


def test_the_command_follows_the_configuration_and_leaves_the_results_alone(folder):
    configure(folder, html_dir="public")
    folder.path(3).write_text("{")
    before = snapshot(folder.results.parent)
    done = run_module("stepwatch", "publish", cwd=folder.repo)
    assert done.returncode == 0
    assert "1 benchmark over 29 commits: 2 findings, 0 still worse" in done.stdout
    assert folder.path(3).name in done.stderr
    assert "Change 29" in (folder.repo / "public/commits.html").read_text()
    assert snapshot(folder.results.parent) == before


def test_the_command_needs_no_configuration_but_does_need_results(folder, tmp_path):
    done = run_module("stepwatch", "publish", cwd=tmp_path)
    assert (done.returncode, "--results" in done.stderr) == (2, True)
    done = run_module("stepwatch", "publish", "--results", folder.results, cwd=tmp_path)
    assert (done.returncode, (tmp_path / "html/index.html").is_file()) == (0, True)


def test_changes_json_marks_what_was_undone_or_accepted(folder, out):
    folder.add("s.time_b", [1.0] * 29 + [None])
    write_acceptance(folder.results, Acceptance(commit=folder.hashes[10], user="u", pull_request=7))
    publish(folder.results, out, repo=folder.repo)
    document = json.loads((out / "changes.json").read_text(), parse_constant=pytest.fail)
    improvement, regression = document["changes"]
    expected = {
        "name": "s.time_a",
        "machine": "runner",
        "commit": folder.hashes[10],
        "kind": "regression",
        "ratio": pytest.approx(1.2, rel=0.01),
        "undone": True,
        "undone_by": folder.hashes[20],
        "accepted": {"user": "u", "pull_request": 7},
    }
    assert {key: regression[key] for key in expected} == expected
    assert (document["format"], improvement["kind"]) == (1, "improvement")
    assert [failure["name"] for failure in document["failures"]] == ["s.time_b"]
    assert "accepted by u in #7" in (out / regression["url"]).read_text()


def test_the_feed_is_valid_whatever_the_subject_and_keeps_its_ids(folder, out):
    def entries():
        publish(folder.results, out, repo=folder.repo)
        return ElementTree.parse(out / "feed.xml").findall(f"{ATOM}entry")

    first = entries()
    assert "a <b> & " in "".join(first[1].itertext())
    folder.add("s.time_b", [1.0] * 29 + [None])
    assert [e.findtext(f"{ATOM}id") for e in entries()[1:]] == [
        e.findtext(f"{ATOM}id") for e in first
    ]


def test_a_commits_page_says_where_lines_break(folder, out):
    folder.add("s.time_a", [1.0], start=29, version="2")
    folder.add("s.time_b", [1.0] * 5)
    folder.describe("s.time_b", {"n": ["1"]})
    folder.add("s.time_b", [[1.0]] * 5, start=5)
    publish(folder.results, out)
    pages = [(out / f"commits/{commit}.html").read_text() for commit in folder.hashes]
    assert [i for i, page in enumerate(pages) if "parameters changed" in page] == [5]
    assert [i for i, page in enumerate(pages) if "benchmark changed" in page] == [29]


def test_every_link_leads_to_a_file_inside_the_site(folder, out):
    for name in ("../../up", "s.Time_A", "con", "x" * 400, "日本/語#?"):
        folder.add(name, [1.0, 1.1])
    publish(folder.results, out, repo=folder.repo)
    assert len({path.name.lower() for path in (out / "benchmarks").iterdir()}) == 6
    for page in out.rglob("*.html"):
        for link in re.findall(r'(?:href|src)="([^"#]+)', page.read_text()):
            target = (page.parent / urlsplit(link).path).resolve()
            assert target.is_file() and target.is_relative_to(out), (page, link)


@pytest.mark.parametrize(
    ("configured", "origin", "link"),
    [
        ("https://example.com/c/", "", "https://example.com/c/"),
        ("javascript:alert(1)//", "", None),
        ("#", "https://x:token@github.com/o/r.git", "https://github.com/o/r/commit/"),
        ("#", "git@github.com:o/r.git", "https://github.com/o/r/commit/"),
    ],
)
def test_commits_link_to_their_host(folder, out, configured, origin, link):
    if origin:
        folder.git("remote", "add", "origin", origin)
    config = configure(folder, show_commit_url=configured)
    assert publish(folder.results, out, config=config).commit_link == link


def test_another_projects_results_do_not_take_this_ones_name(folder, out, tmp_path):
    other = Folder(tmp_path / "other", commits=1, subjects={0: "Unrelated"})
    other.add("s.time_a", [1.0])
    site = publish(other.results, out, config=configure(folder), warn=other.warnings.append)
    assert site.project == "other"


def test_a_folder_that_is_not_ours_is_left_alone(folder, out):
    out.mkdir()
    (out / "index.html").write_text("mine")
    with pytest.raises(UserError, match="did not publish"):
        publish(folder.results, out)
    assert snapshot(out) == {out / "index.html": b"mine"}
    for overlapping in (folder.results / "html", folder.repo):
        with pytest.raises(UserError, match="overlaps"):
            publish(folder.results, overlapping)


def test_publishing_again_drops_stale_pages_and_keeps_what_was_added(folder, out):
    publish(folder.results, out)
    (out / "CNAME").write_text("example.com")
    folder.path(0).unlink()
    publish(folder.results, out)
    assert (out / "CNAME").read_text() == "example.com"
    assert not (out / f"commits/{folder.hashes[0]}.html").exists()
    assert sorted(path.name for path in out.parent.iterdir()) == ["project", "site"]


@pytest.mark.parametrize(("method", "when"), [("write_bytes", "feed.xml"), ("rename", "new")])
def test_a_failed_publish_leaves_the_previous_site_whole(folder, out, monkeypatch, method, when):
    publish(folder.results, out)
    before, real = snapshot(out), getattr(Path, method)

    def full_disk(path, argument):
        if path.name.endswith(when):
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(path, argument)

    folder.add("s.time_b", [1.0])
    monkeypatch.setattr(Path, method, full_disk)
    with pytest.raises(UserError, match="No space"):
        publish(folder.results, out)
    assert snapshot(out) == before
    assert sorted(path.name for path in out.parent.iterdir()) == ["project", "site"]
