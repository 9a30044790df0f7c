"""The HTML report in Chromium, and the command that it and the Markdown end with."""

import json
import shlex

import pytest
from playwright.sync_api import expect

from stepwatch.report import html, wording
from stepwatch.results.comparison import FlameFrame, FlameGraph
from stepwatch.stats.paired.verdict import Verdict
from tests.browser import chromium, page, watched_page  # noqa: F401
from tests.report.test_comparison_forms import MIXED, Document, comparison, result

# ruff: noqa: F811

NAME = "benchmarks.train_step.TrainStep.time_step('cuda', 'bfloat16', {})"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    calm = [result(NAME.format(n), Verdict.UNCHANGED) for n in range(296)]
    record = comparison(*calm, result(NAME.format(-1), Verdict.IMPROVED, 0.5), *MIXED.results)
    path = tmp_path_factory.mktemp("report") / "report.html"
    path.write_text(html.render_page(wording.page(record)))
    return path.as_uri()


@pytest.mark.parametrize("width", [360, 1120, 1440])
def test_three_hundred_rows_fit_two_screens_and_names_have_room(page, report, width):
    page.set_viewport_size({"width": width, "height": 900})
    page.goto(report)
    expect(page.locator(".result:visible")).to_have_count(3)
    assert page.evaluate("document.documentElement.scrollHeight") < 1800
    name = page.locator(".improved .name")
    lines = "(e) => (r = new Range(), r.selectNodeContents(e), r.getClientRects().length)"
    assert name.evaluate(lines) <= 2
    page.get_by_text("297 unchanged", exact=True).click()
    expect(page.locator(".result:visible")).to_have_count(300)
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_filter_reaches_folded_rows_and_keeps_a_derived_one_with_its_source(page, report):
    page.goto(report)
    names, box = page.locator(".name:visible"), page.get_by_role("searchbox")
    for words, shown in (
        ("BFLOAT16 295", [NAME.format(295)]),
        ("regressed", ["s.time_bad", "└ track_rate", "s.time_worse"]),
        ("track_rate", ["s.time_bad", "└ track_rate"]),
        ("no such thing", []),
        ("", ["s.time_bad", "└ track_rate", "s.time_worse", NAME.format(-1)]),
    ):
        box.fill(words)
        expect(names).to_have_text(shown)
        expect(page.locator("#no-match")).to_be_visible(visible=not shown)


def opened(page, tmp_path, *results):
    path = tmp_path / "report.html"
    path.write_text(html.render_page(wording.page(comparison(*results))))
    page.goto(path.as_uri())


def test_the_filter_finds_every_match_and_each_has_its_own_reason(page, tmp_path):
    reason = "RuntimeError: " + "the shapes do not match " * 5
    opened(
        page,
        tmp_path,
        *(result(f"s.Step.track_{n}", Verdict.BROKEN, reason=reason) for n in ("time", "loss")),
        result("s.Step.track_cuda", Verdict.SKIPPED, reason="no card"),
    )
    reasons, box = page.locator(".more p:visible"), page.get_by_role("searchbox")
    expect(reasons).to_have_text([reason, "as above"])
    for words, rows in (("track_loss", 1), ("shapes", 2), ("cuda", 0)):
        box.fill(words)
        expect(reasons).to_have_text([reason] * rows)
    expect(page.locator(".skips li")).to_be_visible()
    expect(page.locator("#no-match")).to_be_hidden()


def test_a_row_that_passes_says_what_it_ruled_out(page, tmp_path):
    passed = result("s.time_a", Verdict.UNCHANGED, ruled_out=0.0312, calls_seen=120)
    opened(page, tmp_path, passed, result("s.time_b", Verdict.REGRESSED, 2.0, ruled_out=1.2))
    expect(page.locator(".claim")).to_have_text("not more than 3.2% worse, over 120 calls")


def test_a_flame_graph_gives_its_figures_to_keys_and_to_a_finger(chromium, tmp_path):
    frames = [(0, "step", 4, 8), (1, "forward", 1, 5), (2, "matmul", 1, 4), (1, "backward", 3, 3)]
    graph = FlameGraph("seconds", tuple(FlameFrame(*frame) for frame in frames))
    with watched_page(chromium, has_touch=True) as page:
        opened(page, tmp_path, result("s.time_a", Verdict.REGRESSED, 2.0, flame=graph))
        figures = page.locator(".frame").first
        page.get_by_text("Flame graph", exact=True).focus()
        for key, text in (
            ("Tab", "step: 4 s → 8 s"),
            ("ArrowDown", "forward: 1 s → 5 s"),
            ("ArrowRight", "backward: 3 s → 3 s"),
            ("ArrowUp", "step: 4 s → 8 s"),
        ):
            page.keyboard.press(key)
            expect(figures).to_have_text(text)
        page.get_by_text("matmul").first.tap()
        expect(figures).to_have_text("matmul: 1 s → 4 s")


@pytest.mark.parametrize(
    "arguments", [("compare", "HEAD~1", "HEAD"), ("compare", "HEAD~1"), ("find", "HEAD~1..HEAD")]
)
def test_the_command_at_the_end_gives_the_result_again(repo, tmp_path, arguments):
    suite = "import lib\ndef track_a(): return lib.SIZE\ndef track_b(): return 1"
    for size in (1, 2):
        repo.commit({"benchmarks/s.py": suite, "lib.py": f"SIZE = {size}"})
    if is_uncommitted := arguments == ("compare", "HEAD~1"):
        repo.write({"lib.py": "SIZE = 3"})
    flags = ["--bench", "track_a$|it's <b>", "--threshold", "7%", "--no-explain"]
    files = {form: tmp_path / f"report.{form}" for form in ("json", "markdown", "html")}
    repo.stepwatch(*arguments, *flags, *(f"--{form}={path}" for form, path in files.items()))
    first = json.loads(files["json"].read_text())
    *_, command, fence = files["markdown"].read_text().splitlines()
    assert fence == "```" and command in Document(files["html"].read_text()).text
    assert shlex.split(command)[-len(flags) :] == flags

    if not is_uncommitted:
        repo.commit({"lib.py": "SIZE = 5"})  # HEAD moves on.
    again = json.loads(repo.stepwatch(*shlex.split(command)[1:], "--json", "-").stdout)
    for document in (first, again):
        (row,) = document.get("results") or document["ends"]
        assert (row["base"], row["head"], row["threshold"]) == (1, 2 + is_uncommitted, 0.07)
