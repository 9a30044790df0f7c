"""What the first page and the badge claim."""

import re
from xml.etree import ElementTree

import pytest

from stepwatch.history.acceptances import Acceptance, write_acceptance
from stepwatch.history.failures import FailureReason, FailureRecord, write_failure_record
from stepwatch.site.list_data import overview_data
from stepwatch.site.publish import publish
from tests.history.folders import Folder

GREEN, AMBER, RED, GREY = "#14703f", "#855a00", "#b5301f", "#61666e"
STEP = [1.0] * 5 + [2.0] * 5


def retired(folder):
    folder.add("s.time_a", [*STEP, None], machine="old")
    folder.add("s.time_a", [1.0] * 10, step=6, start=5)


def edited(folder):
    folder.add("s.time_a", STEP)
    folder.add("s.time_a", [2.0] * 5, start=10, version="2")


def accepted(folder):
    folder.add("s.time_a", STEP)
    write_acceptance(folder.results, Acceptance(commit=folder.hashes[5], user="u", pull_request=7))


@pytest.mark.parametrize(
    ("story", "heading", "message", "colour"),
    [
        ([1.0] * 3, "No change is known yet", "too few results", GREY),
        ([*STEP, *[1.0] * 5], "Nothing is worse now", "nothing worse", GREEN),
        (retired, "Nothing is worse now", "nothing worse", GREEN),
        (STEP, "1 series is worse than before", "1 worse", RED),
        ([None] * 5, "1 series is worse or failing", "1 worse", RED),
        (accepted, "1 series is worse than before", "1 worse", AMBER),
        (edited, "1 series may be worse than before", "1 may be worse", AMBER),
    ],
)
def test_the_heading_and_the_badge_say_what_holds_now(tmp_path, story, heading, message, colour):
    folder = Folder(tmp_path, commits=60)
    story(folder) if callable(story) else folder.add("s.time_a", story)
    publish(folder.results, tmp_path / "site", repo=folder.repo)
    assert re.findall("<h1>(.*)</h1>", (tmp_path / "site/index.html").read_text()) == [heading]
    badge = ElementTree.parse(tmp_path / "site/badge.svg")
    assert [text.text for text in badge.findall(".//{*}text")] == ["stepwatch", message]
    assert badge.find("{*}path").get("fill") == colour


def test_a_benchmark_that_is_no_longer_measured_is_listed_last(tmp_path):
    folder = Folder(tmp_path, commits=30)
    folder.add("s.time_a", [1.0] * 5)
    folder.add("s.time_b", [1.0] * 30)
    site = publish(folder.results, tmp_path / "site", repo=folder.repo)
    listed = [site.history.series[rows[0][0]].name for rows in overview_data(site)["groups"]]
    assert listed == ["s.time_b", "s.time_a"]


def published(folder, page):
    publish(folder.results, folder.repo / "site", repo=folder.repo)
    text = (folder.repo / "site" / page).read_text()
    return " ".join(re.sub(r"(?s)<script.*?</script>|<[^>]*>", "", text).split())


def test_the_largest_of_what_is_left_comes_first_whatever_brought_it(tmp_path):
    folder = Folder(tmp_path, commits=40)
    folder.add("s.time_upgraded", [1.0] * 5, facts={"torch": "1"})
    folder.add("s.time_upgraded", [10.0] * 35, start=5, facts={"torch": "2"})
    folder.add("s.time_mended", [1.0] * 10 + [50.0] * 10 + [1.1] * 20)
    folder.add("s.time_recent", [1.0] * 30 + [1.5] * 10)
    text = published(folder, "index.html")
    assert re.findall(r"[◇▲] (\S+) s.time_", text) == ["×10", "+50.0%", "+10.0%"]
    assert "torch 1 → 2" in text


def test_a_failure_is_given_with_the_reason_that_holds_now(tmp_path):
    folder = Folder(tmp_path, commits=3)
    folder.add("s.time_a", [1.0, None, None])
    for index, message in ((1, "wrong shape"), (2, "no weights")):
        place = {"commit": folder.hashes[index], "machine": "runner", "environment": "py3"}
        reasons = {"s.time_a": FailureReason("error", message)}
        write_failure_record(folder.results, FailureRecord(**place, reasons=reasons))
    overview = published(folder, "index.html")
    assert "no weights" in overview and "wrong shape" not in overview
    both = "crashed: no weights (at first, crashed: wrong shape)"
    assert both in published(folder, f"commits/{folder.hashes[1]}.html")


def test_a_card_gives_the_suspects_of_each_of_its_rows(tmp_path):
    folder = Folder(tmp_path, commits=13)
    folder.add("s.time_often", [1.0] * 8 + [3.0] * 5)
    folder.add("s.time_seldom", [1.0, 1.0, 1.5, 1.5], step=4)
    text = published(folder, f"commits/{folder.hashes[8]}.html")
    assert "For the first row: This commit is the only suspect" in text
    assert "4 suspects" in text and f"{folder.hashes[5][:8]} Change 5" in text


def test_a_parity_cell_that_is_worse_names_the_limit_that_it_passed(tmp_path):
    folder, name = Folder(tmp_path), "dtype_parity.P.track_error"
    grid = {"backend": ["'cpu'"], "dtype": ["'bf16'"]}
    folder.describe(name, grid, unit="loss", threshold=0.5, tolerance=0.01)
    folder.add(name, [0.00125] * 5 + [0.0375] * 5)
    assert "0.0375was 0.00125, and may move by 50% and 0.0100" in published(folder, "parity.html")
