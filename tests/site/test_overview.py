"""What the first page and the badge claim."""

import re
from xml.etree import ElementTree

import pytest

from stepwatch.history.acceptances import Acceptance, write_acceptance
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
