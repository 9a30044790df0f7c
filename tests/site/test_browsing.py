import csv
import math
import re

import pytest
from playwright.sync_api import expect

from stepwatch.history.failures import FailureReason, FailureRecord, write_failure_record
from stepwatch.site.publish import publish
from stepwatch.site.urls import benchmark_url
from tests.browser import chromium, page, served, watched_page  # noqa: F401
from tests.history.folders import Folder, levels
from tests.site.browsing import MARKUP, cells, open_chart

# ruff: noqa: F811

ODD_NAME = f"=odd.{MARKUP}"
PAGES = ("index", "changes", "diff", "commits", "machines", "parity")
PARITY = "dtype_parity.Parity.track_curve_error"
TRAIN = "train.Step.time_step"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    subjects = {20: "Check every gradient", 21: f"=1+1 {MARKUP}"}
    folder = Folder(tmp_path_factory.mktemp("project"), subjects=subjects)
    folder.describe(TRAIN, {"dtype": ["'fp32'", "'bf16'"], "batch": ["1", "2", "4"]})
    for machine in ("linux", "mac"):
        slow = levels((20, 0.01), (20, 0.012 if machine == "linux" else 0.01))
        rows = [[0.02, 0.03, 0.04, value, 0.05, 0.06] for value in slow]
        folder.add(TRAIN, rows, machine=machine, interval=0.01)
    folder.add_anchored("data.time_load", levels((40, 1.0)), levels((20, 1.0), (20, 2.0), seed=1))
    folder.describe(ODD_NAME, {MARKUP: [MARKUP, "'b'"]}, unit=MARKUP, code=MARKUP)
    folder.add(ODD_NAME, [[v, 1.0] for v in levels((21, 1.0), (19, 2.0))], facts={MARKUP: MARKUP})
    grid = {"backend": ["'cpu'", "'mlx'", "'cuda'"], "dtype": ["'bf16'", "'fp16'", "'fp8'"]}
    tolerances = {"bfloat16": 0.05, "float16": 0.02}
    folder.describe(PARITY, grid, unit="nats", dtype_tolerances=tolerances)
    folder.add(PARITY, [[0.045, None, None, 0.0425, math.nan, None, *[math.nan] * 3]], start=39)
    reasons = {
        f"{PARITY}('cpu', 'fp16')": FailureReason("check", MARKUP),
        f"{PARITY}('cpu', 'fp8')": FailureReason("error", "No kernel"),
    }
    place = {"commit": folder.hashes[39], "machine": "runner", "environment": "py3"}
    write_failure_record(folder.results, FailureRecord(**place, reasons=reasons))
    publish(folder.results, folder.repo / "www/project", repo=folder.repo)
    return folder


@pytest.fixture(scope="module")
def site(folder):
    return (folder.repo / "www/project").as_uri()


def drawn_values(page):
    return page.evaluate("document.getElementById('chart').data.find((t) => t.line?.color).y")


@pytest.mark.parametrize("from_server", [False, True])
def test_search_open_filter_and_reload(page, folder, site, from_server):
    with served(folder.repo / "www") as server:
        page.goto(f"{server}/project/" if from_server else f"{site}/index.html")
        expect(page.locator(".worse-now").first).to_contain_text("Check every gradient")
        rows = page.locator("[data-row]:visible")
        page.keyboard.press("/")
        page.keyboard.type("time_step")
        expect(rows).to_have_count(12)
        page.get_by_label("Machine").select_option("linux")
        page.get_by_label("Parameter").select_option(label="dtype=bf16")
        page.reload()
        expect(rows).to_have_count(3)

        rows.filter(has_text="batch=1").click()
        lines = open_chart(page)
        expect(lines).to_have_count(1)
        page.get_by_label("mac", exact=True).check()
        page.get_by_label("Date", exact=True).check()
        page.get_by_label("Log", exact=True).check()
        page.reload()
        expect(open_chart(page)).to_have_count(2)
        types = "['xaxis', 'yaxis'].map((a) => document.getElementById('chart').layout[a].type)"
        assert page.evaluate(types) == ["date", "log"]


def test_long_groups_unfold_and_filters_clear(page, site):
    page.goto(f"{site}/index.html")
    rows = page.locator("[data-group]").filter(has_text=TRAIN).locator("[data-row]:visible")
    expect(rows).to_have_count(4)
    page.get_by_role("button", name="Show all 12").click()
    expect(rows).to_have_count(12)
    page.get_by_role("searchbox").fill("no such thing")
    expect(rows).to_have_count(0)
    page.get_by_role("button", name="Clear the filters").click()
    expect(rows).to_have_count(4)


def test_a_filtered_link_opens_on_its_results(page, site):
    page.goto(f"{site}/machines.html")
    page.locator(".machine").filter(has_text="mac").get_by_text("Its benchmarks").click()
    expect(page.locator("#count")).to_contain_text("6 of")
    expect(page.locator(".worse-now").first).not_to_be_in_viewport()
    expect(page.locator("[data-row]").first).to_be_in_viewport()


def test_a_filtered_card_shows_the_rows_that_matched_each_with_its_command(page, tmp_path):
    folder = Folder(tmp_path, commits=12)
    folder.describe("s.time_a", {"n": list("123456")})
    folder.add("s.time_a", [[1.0] * 6] * 6 + [[7.0, 6.0, 5.0, 4.0, 3.0, 2.0]] * 6)
    publish(folder.results, tmp_path / "site", repo=folder.repo)
    span = f"{folder.hashes[5][:12]}..{folder.hashes[6][:12]}"
    page.goto((tmp_path / "site/changes.html").as_uri())
    page.get_by_role("button", name="Show all 6 changes").click()
    listed = cells(page, ".changes > li", "size", "what", "place", "levels", "fate")
    page.get_by_role("searchbox").fill("n=6")
    assert cells(page, ".changes > li", "what", "size") == [("s.time_a n=6", "▲ +100.0%")]
    command = page.locator("code:visible")
    expect(command).to_have_text(rf"stepwatch find {span} --bench '^s\.time_a\(6\)$'")

    page.locator(".finding h2 a").click()
    page.locator(".changes > li").nth(4).get_by_role("button", name="find").click()
    expect(command.first).to_have_text(rf"stepwatch find {span} --bench '^s\.time_a\(5\)$'")
    assert cells(page, ".changes > li", "size", "what", "place", "levels", "fate") == listed


def test_each_count_on_the_overview_is_that_of_the_list_behind_it(page, tmp_path):
    folder = Folder(tmp_path, commits=40)
    folder.describe("s.time_never", {"n": list("1234567")})
    folder.add("s.time_never", [[None] * 7] * 40)
    folder.add("s.time_twice", [1.0] * 10 + [2.0] * 10 + [9.0] * 20)
    folder.add("s.time_back", [1.0] * 15 + [2.0] * 10 + [1.0] * 15)
    folder.add("s.time_gone", [1.0] * 3)
    folder.add("s.time_gone_and_skipped", [math.nan] * 3)
    publish(folder.results, tmp_path / "site", repo=folder.repo)
    for text in ("8 series", "2 findings", "All 4 findings", "All 7 series", "1 series is no"):
        page.goto((tmp_path / "site/index.html").as_uri())
        page.get_by_role("link", name=re.compile(f"^{text}")).click()
        number = re.search(r"\d+", text)[0]
        expect(page.locator("#count")).to_have_text(re.compile(f"^{number} (of|findings)"))


def test_a_long_list_is_built_a_page_at_a_time_and_searched_whole(page, tmp_path):
    folder = Folder(tmp_path, commits=1)
    folder.put(0, {f"s.time_{n:03}": [[1.0], [], "1"] for n in range(100)})
    publish(folder.results, tmp_path / "site", warn=folder.warnings.append)
    page.goto((tmp_path / "site/index.html").as_uri())
    rows = page.locator("[data-row]")
    expect(page.locator("#count")).to_have_text("100 series")
    assert rows.count() < 100
    page.wait_for_function("scrollTo(0, 1e6), document.querySelectorAll('.line').length == 100")
    page.get_by_role("searchbox").fill("time_099")
    expect(rows).to_have_count(1)


@pytest.mark.parametrize("axis", ["commit", "date"])
def test_a_drag_zooms_the_url_keeps_it_and_a_click_opens_the_commit(chromium, folder, site, axis):
    with watched_page(chromium, timezone_id="Pacific/Auckland") as page:
        open_chart(page, f"{site}/{benchmark_url(TRAIN)}#axis={axis}")
        box = page.locator(".nsewdrag").first.bounding_box()

        def move_to(commit, first=0, last=39):
            share = ((commit - first) / (last - first) + 0.025) / 1.05
            page.mouse.move(box["x"] + box["width"] * share, box["y"] + 60, steps=3)

        move_to(14.7)
        page.mouse.down()
        move_to(25.3)
        page.mouse.up()
        expect(page).to_have_url(
            re.compile(f"from={folder.hashes[15][:8]}&to={folder.hashes[25][:8]}")
        )
        page.reload()
        open_chart(page)
        move_to(20, 15, 25)
        expect(page.locator("#readout")).to_contain_text("Check every gradient")
        page.mouse.down()
        page.mouse.up()
        expect(page.locator("h1")).to_have_text("Check every gradient")
        expect(page.locator(".finding")).to_contain_text(["stepwatch find", "the anchor moved"])


def test_the_chart_works_by_keyboard(page, folder, site):
    open_chart(page, f"{site}/{benchmark_url(TRAIN)}")
    page.get_by_role("button", name="Download CSV").focus()
    for key in ("Tab", "Tab", "End", "ArrowLeft", "+"):
        page.keyboard.press(key)
    expect(page).to_have_url(re.compile(f"from={folder.hashes[20][:8]}"))
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Change 38")


def test_a_tap_reads_a_value_without_leaving_the_page(chromium, site):
    with watched_page(chromium, has_touch=True, viewport={"width": 390, "height": 900}) as page:
        open_chart(page, f"{site}/{benchmark_url(TRAIN)}")
        box = page.locator(".nsewdrag").first.bounding_box()
        page.touchscreen.tap(box["x"] + 3, box["y"] + 50)
        expect(page.locator("#readout")).to_contain_text("Change 0")


def test_the_anchored_line_stays_level_where_the_raw_one_doubles(page, site):
    open_chart(page, f"{site}/{benchmark_url('data.time_load')}")
    anchored = drawn_values(page)
    page.get_by_label("Raw").check()
    expect(page.locator("#basis")).to_contain_text("Raw")
    raw = drawn_values(page)
    assert (anchored[-1] / anchored[0], raw[-1] / raw[0]) == pytest.approx((1, 2), rel=0.03)


def test_an_empty_choice_or_a_stale_address_draws_without_error(page, site):
    lines = open_chart(page, f"{site}/{benchmark_url(TRAIN)}#machine=gone&from=zzz&scale=x")
    expect(page.locator("#readout")).to_contain_text("No line")
    page.get_by_label("mac", exact=True).check()
    expect(lines).to_have_count(6)


def test_names_and_subjects_stay_text_in_the_chart_and_its_csv(page, folder, site):
    open_chart(page, f"{site}/{benchmark_url(ODD_NAME)}#at={folder.hashes[21][:8]}")
    expect(page.locator("h1")).to_have_text(ODD_NAME)
    expect(page.locator("#readout")).to_contain_text(MARKUP)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    with download.value.path().open(newline="") as stream:
        rows = list(csv.DictReader(stream))
    assert len(rows) == 80
    assert (rows[21]["name"], rows[21]["subject"]) == (f"'{ODD_NAME}({MARKUP})", f"'=1+1 {MARKUP}")
    assert float(rows[21]["value"]) == levels((21, 1.0), (19, 2.0))[21]


def test_changes_are_filtered_and_their_command_copied(chromium, site):
    with watched_page(chromium, permissions=["clipboard-read", "clipboard-write"]) as page:
        page.goto(f"{site}/changes.html")
        page.get_by_label("Kind").select_option("regression")
        page.get_by_role("searchbox").fill("gradient")
        finding = page.locator(".finding:visible")
        expect(finding).to_have_count(1)
        finding.get_by_role("button", name="Copy").click()
        copied = page.evaluate("navigator.clipboard.readText()")
        assert copied == finding.locator("code").text_content()


def test_the_parity_grid_shows_tolerances_and_tells_each_kind_of_failure_apart(page, site):
    page.goto(f"{site}/parity.html")
    grid = page.locator(".parity tr + tr td")
    assert [" ".join(text.split()) for text in grid.all_inner_texts()] == [
        "0.0450 tolerance 0.05",
        f"out of tolerance {MARKUP} ✕ since 23 Dec 2023",
        "crashed No kernel ✕ since 23 Dec 2023",
        "0.0425 tolerance 0.05",
        "skipped",
        "failed ✕ since 23 Dec 2023",
    ]
    expect(page.locator("main")).to_contain_text("Skipped here: cuda")
    grid.nth(2).get_by_role("link").click()
    expect(open_chart(page).locator(".reason")).to_have_text("crashed: No kernel")


def test_the_chosen_theme_follows_to_the_next_page(page, site):
    page.goto(f"{site}/index.html")
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.locator("#theme").click()
    page.get_by_role("link", name="Machines").click()
    expect(page.locator("h1")).to_have_text("Machines")
    expect(page.locator("body")).not_to_have_css("background-color", light)


def test_every_page_fits_a_phone_and_shows_markup_as_text(chromium, folder, site):
    paths = [f"{name}.html" for name in PAGES]
    paths += [f"commits/{folder.hashes[21]}.html", benchmark_url(ODD_NAME)]
    with watched_page(chromium, viewport={"width": 360, "height": 700}) as page:
        for path in paths:
            page.goto(f"{site}/{path}")
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
            expect(page.get_by_role("link", name="Parity").first).to_be_in_viewport(ratio=0.99)
            assert page.locator("main img").count() == 0, path
