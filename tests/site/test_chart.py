import csv
import math
import re

import pytest
from playwright.sync_api import expect

from stepwatch.history.table import load_history
from stepwatch.site.publish import publish
from stepwatch.site.urls import benchmark_url
from tests.browser import chromium, page, watched_page  # noqa: F401
from tests.history.folders import START_S, Folder, levels
from tests.site.browsing import cells, open_chart

# ruff: noqa: F811

STEPS = [1.0] * 10 + [1.5] * 15 + [2.0] * 15


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("project"))
    folder.add("s.time_steps", STEPS)
    folder.add("s.time_steps", [7.0] * 39, machine="behind")
    folder.describe("s.track_loss", unit="loss", better="same", threshold=1e-6)
    folder.add("s.track_loss", [4.5] * 20 + [4.50002] * 20)
    folder.add_anchored("s.time_anchored", levels((40, 1.0)), [1.0] * 40)
    folder.describe("s.time_many", {"n": list(map(str, range(200)))})
    folder.add("s.time_many", [[n + 1.0 for n in range(200)]] * 40)
    folder.add("s.time_many", [[1.0] * 200, [None] * 200], machine="ancient")
    folder.git("tag", "v1.0<b>", folder.hashes[12])
    publish(folder.results, folder.repo / "site", repo=folder.repo)
    return folder


@pytest.fixture(scope="module")
def url(folder):
    return lambda name, view="": f"{(folder.repo / 'site').as_uri()}/{benchmark_url(name)}#{view}"


def plot_area(page):
    return page.locator(".nsewdrag").first.bounding_box()


def test_the_legend_shows_the_values_of_the_commit_that_it_names(page, folder, url):
    open_chart(page, url("s.time_steps"))
    expect(page.locator("#readout")).to_contain_text("Change 39")
    assert cells(page, "#legend > li", "what", "value", "interval") == [
        ("behind", "–", f"7 s at {folder.hashes[38][:8]}"),
        ("runner", "2 s", ""),
    ]


def test_keys_jump_between_markers_and_zoom_around_the_cursor(page, folder, url):
    open_chart(page, url("s.time_steps", f"at={folder.hashes[3][:8]}"))
    page.locator("#chart").focus()
    page.keyboard.press("+")
    expect(page).to_have_url(re.compile(f"from={folder.hashes[0][:8]}"))
    expect(page.locator("#reset")).to_be_visible()
    expect(page.locator("#readout")).to_contain_text("Change 3")
    page.keyboard.press("Escape")
    expect(page.locator("#reset")).to_be_hidden()
    for key, commit in (("Right", 10), ("Right", 25), ("Right", 25), ("Left", 10)):
        page.keyboard.press(f"Shift+Arrow{key}")
        expect(page.locator("#readout .clip")).to_have_text(f"Change {commit}")


def test_an_axis_label_and_the_skip_link_leave_the_address_alone(page, url):
    address = url("s.time_steps", "scale=log")
    open_chart(page, address)
    area = plot_area(page)
    page.mouse.click(area["x"] + 200, area["y"] + area["height"] + 14)
    page.mouse.click(area["x"] - 20, area["y"] + 50)
    page.locator(".skip").focus()
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_be_focused()
    assert page.url == address


def test_commits_of_one_timestamp_are_told_apart_on_the_date_axis(page, tmp_path):
    folder = Folder(tmp_path, commits=3)
    folder.add("s.time_a", [1.0, 2.0, 3.0], date=START_S * 1000)
    publish(folder.results, tmp_path / "site")
    for commit, height in ((2, 0.05), (0, 0.95), (1, 0.5)):
        open_chart(page, f"{(tmp_path / 'site').as_uri()}/{benchmark_url('s.time_a')}#axis=date")
        area = plot_area(page)
        page.mouse.click(area["x"] + area["width"] / 2, area["y"] + area["height"] * height)
        expect(page).to_have_url(re.compile(folder.hashes[commit]))


def test_a_small_move_in_a_loss_shows_in_the_legend_and_on_the_axis(page, folder, url):
    open_chart(page, url("s.track_loss"))
    assert [float(value) for (value,) in cells(page, "#legend > li", "value")] == [4.50002]
    ticks = page.locator(".ytick").all_text_contents()
    assert len(set(ticks)) == len(ticks) > 2


def test_a_swipe_up_scrolls_and_one_sideways_zooms(chromium, url):
    phone = {"has_touch": True, "is_mobile": True, "viewport": {"width": 390, "height": 640}}
    with watched_page(chromium, **phone) as page:
        open_chart(page, url("s.time_steps"))
        device = page.context.new_cdp_session(page)

        def swipe(across, down):
            area = plot_area(page)
            x, y = area["x"] + 40, area["y"] + 150
            points = [[{"x": x + across * i / 8, "y": y + down * i / 8}] for i in range(9)]
            kinds = ["touchStart", *["touchMove"] * 8, "touchEnd"]
            for kind, touches in zip(kinds, [*points, []], strict=True):
                device.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touches})

        swipe(120, 0)
        expect(page).to_have_url(re.compile("from="))
        zoomed = page.url
        assert page.evaluate("scrollY") == 0
        swipe(0, -120)
        page.wait_for_function("scrollY > 50")
        assert page.url == zoomed
        expect(page.locator("#cursor")).to_be_hidden()


def test_a_click_on_a_marker_among_many_commits_opens_its_commit_and_suspects(page, tmp_path):
    folder = Folder(tmp_path, commits=900)
    folder.add("s.time_a", [1.0] * 300)
    folder.add("s.time_a", [2.0] * 300, start=314)
    publish(folder.results, tmp_path / "site", repo=folder.repo)
    page.goto((tmp_path / "site/index.html").as_uri())
    page.locator(".worse-now .name").click()
    expect(open_chart(page)).to_contain_text("15 suspects")
    marker = page.locator(".scatterlayer .point").last.bounding_box()
    page.mouse.click(marker["x"] + 2, marker["y"] + marker["height"] - 1)
    expect(page.locator("h1")).to_have_text("Change 314")
    expect(page.locator(".suspects").get_by_text("Change 310")).to_be_visible()


@pytest.mark.parametrize("width", [360, 1280])
def test_the_date_axis_cuts_off_no_marker_and_no_label(page, tmp_path, width):
    folder = Folder(tmp_path, commits=60)
    folder.add("s.time_a", [1.0] * 59 + [2.0])
    publish(folder.results, tmp_path / "site", repo=folder.repo)
    page.set_viewport_size({"width": width, "height": 800})
    open_chart(page, f"{(tmp_path / 'site').as_uri()}/{benchmark_url('s.time_a')}#axis=date")
    outside = """(parts, frame) => parts.filter((part) => {
        const own = part.getBoundingClientRect();
        const all = document.querySelector(frame).getBoundingClientRect();
        return own.left < all.left || own.right > all.right || own.bottom > all.bottom;
    }).length"""
    assert page.locator(".scatterlayer .point").evaluate_all(outside, ".nsewdrag") == 0
    assert page.locator(".xtick text").evaluate_all(outside, "#chart") == 0
    assert len(set(page.locator(".xtick text").all_text_contents())) >= 2


def test_the_csv_has_what_load_history_has(page, tmp_path):
    folder = Folder(tmp_path, commits=3)
    folder.describe("s.time_a", {"on": ["'cuda'", "'cpu'"]})
    folder.add("s.time_a", [[math.nan, 1.0], [None, None], [math.nan, 2.0]])
    publish(folder.results, tmp_path / "site", repo=folder.repo)
    lines = open_chart(page, f"{(tmp_path / 'site').as_uri()}/{benchmark_url('s.time_a')}")
    expect(lines).to_have_count(1)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    with download.value.path().open(newline="") as stream:
        rows = list(csv.DictReader(stream))
    found = [(r["name"], r["commit"], r["status"], r["value"] and float(r["value"])) for r in rows]
    stored = load_history(folder.results, folder.repo)
    assert found == [(r["name"], r["commit"], r["status"], r["value"] or "") for r in stored]


def test_a_line_keeps_its_colour_when_another_is_added(page, url):
    lines = open_chart(page, url("s.time_many", "machine=runner&p.n=9"))
    colour = lines.locator(".swatch").get_attribute("style")
    page.get_by_label("1", exact=True).check()
    expect(lines).to_have_count(2)
    first, second = (each.get_attribute("style") for each in lines.locator(".swatch").all())
    assert first != second == colour


def test_it_says_what_the_values_are_and_where_the_tags_lie(page, folder, url):
    view = f"scale=relative&from={folder.hashes[5][:8]}&at={folder.hashes[12][:8]}"
    lines = open_chart(page, url("s.time_anchored", view))
    expect(page.locator("#basis")).to_contain_text("Anchored")
    expect(page.locator("#basis")).to_contain_text(f"in view, at {folder.hashes[5][:8]}")
    expect(lines).to_contain_text("anchored")
    expect(page.locator("#tags")).to_have_text("v1.0<b>")
    expect(page.locator("#readout")).to_contain_text("v1.0<b>")
    page.get_by_label("Raw").check()
    expect(lines).not_to_contain_text("anchored")


def test_a_large_benchmark_loads_only_what_it_shows_but_downloads_whole(page, folder, url):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    lines = open_chart(page, url("s.time_many"))
    expect(lines.locator(".place")).to_have_text(["runner"])  # and not the retired machine
    assert sum("data/results/" in each for each in requested) == 1
    assert len(list((folder.repo / "site/data/results").iterdir())) > 1
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    with download.value.path().open(newline="") as stream:
        rows = [row for row in csv.DictReader(stream) if row["machine"] == "runner"]
    assert [float(row["value"]) for row in rows] == [n + 1 for n in range(200) for _ in range(40)]
