import re

import pytest
from playwright.sync_api import expect

from stepwatch.diff.run import run_diff
from stepwatch.site.publish import publish
from tests.browser import chromium, page, served, watched_page  # noqa: F401
from tests.history.folders import Folder
from tests.site.browsing import MARKUP, cells, open_chart, open_diff

# ruff: noqa: F811


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("project"), commits=20, subjects={19: MARKUP})
    folder.describe("s.track_rate", unit="tokens/s")
    folder.add("s.track_rate", [100] * 10 + [80] * 10, start=1)
    folder.add(f"s.{MARKUP}", [2.0] * 10 + [1.0] * 10, start=1)
    folder.add("s.time_old", [1.0] * 6, machine="old")
    for index in range(1, 20):
        code = 1.1 if index > 10 else 1.0
        folder.add("s.time_a", [code * (1 + index)], start=index)
        folder.anchor(index, {"s.time_a": code}, to=1, value=code * 2)
    folder.git(
        "-c", "user.name=t", "-c", "user.email=t@t", "tag", "-m", "1", "v1.0", folder.hashes[5]
    )
    folder.git("tag", "nightly", folder.hashes[15])
    identity = ("-c", "user.name=t", "-c", "user.email=t@t")
    fork = folder.git(*identity, "commit-tree", "-p", folder.hashes[2], "-m", "Fix", "main^{tree}")
    folder.git("tag", "v0.9", fork.strip())
    publish(folder.results, folder.repo / "www/site", repo=folder.repo)
    return folder


@pytest.fixture(scope="module")
def site(folder):
    return (folder.repo / "www/site").as_uri()


@pytest.mark.parametrize("from_server", [False, True])
def test_what_changed_since_the_last_release_is_one_click(page, folder, site, from_server):
    with served(folder.repo / "www") as server:
        page.goto(f"{server}/site/" if from_server else f"{site}/index.html")
        page.get_by_role("link", name="What changed since v1.0?").click()
        open_diff(page)
        assert cells(page, "#list > li", "verdict", "what", "levels", "size") == [
            ("regressed", "s.track_rate", "100 tokens/s → 80 tokens/s", "−20.0%"),
            ("regressed", "s.time_a", "2 s → 2.20 s", "+10.0%"),
            ("improved", f"s.{MARKUP}", "2 s → 1 s", "−50.0%"),
        ]
        expect(page.locator("#tally a")).to_have_text(["2 regressed", "1 improved"])
        expect(page.locator("#notes")).to_contain_text("old is left out")
        expect(page.locator("#head-commit")).to_contain_text(MARKUP)
        hashes = (folder.hashes[index][:12] for index in (5, 19))
        expect(page.locator("#command")).to_have_text(f"stepwatch diff {' '.join(hashes)}")


def test_the_address_holds_the_commits_and_the_filters(page, folder, site):
    rows = open_diff(page, f"{site}/diff.html")
    expect(page).to_have_url(re.compile(f"#base=v1.0&head={folder.hashes[19][:8]}$"))
    page.get_by_label("Head").fill("nightly")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Swap").click()
    page.get_by_role("link", name="2 improved").click()
    page.get_by_role("searchbox").fill("rate")
    page.reload()
    expect(rows).to_have_count(1)
    expect(rows).to_contain_text("+25.0%")
    page.get_by_role("searchbox").fill("no such thing")
    page.get_by_role("button", name="Clear the filters").click()
    expect(page).to_have_url(re.compile("#base=nightly&head=v1.0$"))
    rows.get_by_role("link", name="s.track_rate").click()
    open_chart(page)
    expect(page.locator("#readout")).to_contain_text("Change 15")


def test_it_says_why_two_commits_cannot_be_compared_as_asked(page, folder, site):
    rows = open_diff(page, f"{site}/diff.html#base=v0.9")
    notes = page.locator("#notes")
    expect(notes).to_contain_text(f"v0.9 has no results, so {folder.hashes[2][:8]}")
    expect(rows).to_have_count(3)
    for base, note in ((folder.hashes[0], "different machines"), (MARKUP, f"“{MARKUP}” is not")):
        page.get_by_label("Base").fill(base)
        page.keyboard.press("Enter")
        expect(notes).to_contain_text(note)
        expect(page.locator("#results")).to_be_hidden()


def test_old_verdicts_are_gone_while_another_pair_loads(page, folder):
    with served(folder.repo / "www") as server:
        rows, held = open_diff(page, f"{server}/site/diff.html"), []
        page.route(f"**/{folder.hashes[15]}.js", lambda route: held.append(route))
        with page.expect_request(f"**/{folder.hashes[15]}.js"):
            page.get_by_label("Base").fill("nightly")
            page.keyboard.press("Enter")
        expect(page.locator("#loading")).to_be_visible()
        expect(page.locator("#results")).to_be_hidden()
        held[0].continue_()
        expect(rows.locator(".verdict:visible")).to_have_text(["unchanged"] * 3)
        expect(page.locator("#loading")).to_be_hidden()


def test_a_tag_of_a_release_branch_gets_the_verdicts_of_the_command(page, tmp_path):
    folder = Folder(tmp_path, commits=4)
    folder.describe("s.track_rate", unit="steps/s", derived_from="time_a")
    backport, unrecorded = folder.branch_off(1), folder.branch_off(0)
    for name, index in (("v1.0", 1), ("v1.0.1", backport), ("v0.9", 0), ("v0.9.1", unrecorded)):
        folder.git("tag", name, folder.hashes[index])
    for name, slow in (("s.time_a", 2.0), ("s.track_rate", 0.5)):
        folder.add(name, [1.0] * 4, facts={"torch": "1"})
        folder.add(name, [slow], start=backport, facts={"torch": "2"})
    publish(folder.results, tmp_path / "site", repo=folder.repo, warn=folder.warnings.append)
    url = (tmp_path / "site/diff.html").as_uri()
    rows = open_diff(page, f"{url}#base=v1.0&head=v1.0.1")
    found = run_diff(folder.results, "v1.0", "v1.0.1", repo=folder.repo).results
    expect(rows.locator(".verdict")).to_have_text([result.verdict for result in found])
    expect(rows.filter(has_not_text="restates").locator(".what small")).to_have_text(
        found[0].reason
    )
    assert found[0].verdict == "regressed" and "torch 1 → 2" in found[0].reason
    page.get_by_role("link", name="1 regressed").click()
    expect(rows).to_have_count(1)
    for view, note in (
        (f"base={folder.hashes[2]}&head=v1.0.1", "Run “stepwatch diff"),
        ("base=v0.9&head=v0.9.1", "nothing to compare"),
    ):
        page.goto(f"{url}#{view}")
        expect(page.locator("#notes")).to_contain_text(note)
        expect(page.locator("#results")).to_be_hidden()


def test_tags_are_listed_with_their_commits(page, site):
    page.goto(f"{site}/commits.html#state=tagged")
    expect(page.locator("#list .tag")).to_have_text(["nightly", "v1.0", "before v0.9"])
