"""Every figure on a page, held to the result files. STEPWATCH_HISTORIES sets how many are tried."""

import json
import math
import os
import re
from collections import Counter

import numpy as np
import pytest
from playwright.sync_api import expect

from stepwatch.diff.run import diff_history
from stepwatch.site.publish import publish
from stepwatch.site.urls import benchmark_url
from tests.browser import chromium, page, watched_page  # noqa: F401
from tests.site.browsing import cells, open_chart, open_diff
from tests.site.generated import ANCHORED, EXACT, generate, is_new_skip, read_files, true_changes

# ruff: noqa: F811

SCALES = {"ms": 1e-3, "µs": 1e-6, "ns": 1e-9, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
ROW = ("what", "place", "size", "levels")


@pytest.fixture(scope="module", params=range(int(os.environ.get("STEPWATCH_HISTORIES", "2"))))
def folder(request, tmp_path_factory):
    folder = generate(tmp_path_factory.mktemp("project"), request.param)
    publish(folder.results, folder.repo / "site", repo=folder.repo)
    folder.site, folder.stored = (folder.repo / "site").as_uri(), read_files(folder)
    return folder


def written(text):
    """The first number in `text` at its unit's scale, to within half of its last digit."""
    match = re.search(r"(−?)([\d,]+\.?(\d*))(?: (\S+))?", text)
    scale = SCALES.get(match[4], 1) * (-1 if match[1] else 1)
    slack = abs(scale) * 0.501 * 10 ** -len(match[3])
    return pytest.approx(float(match[2].replace(",", "")) * scale, abs=slack, rel=0)


def assert_value(text, value):
    if value is None or math.isnan(value):
        assert text in (("failed", "fails") if value is None else ("skipped",))
    else:
        assert written(text) == value
        assert written(text).expected == pytest.approx(value, rel=0.0051)


def assert_size(text, before, after):
    if after is None:
        assert text == "✕ fails"
    else:
        assert written(text) == (after / before if "×" in text else (after / before - 1) * 100)


def assert_change(size, levels, before, after):
    assert_size(size, before, after)
    for text, value in zip(levels.split(" → "), (before, after), strict=True):
        assert_value(text, value)


def is_exact(name):
    return name.split()[0] in EXACT


def all_changes(folder):
    return {
        (commit, *series): levels
        for series, results in folder.stored.items()
        if is_exact(series[0])
        for commit, levels in true_changes(results).items()
    }


def assert_rows(rows, commit, truth):
    rows = [row for row in rows if is_exact(row[0])]
    assert sorted(row[:2] for row in rows) == sorted(key[1:] for key in truth if key[0] == commit)
    for name, machine, size, levels in rows:
        assert_change(size, levels, *truth[commit, name, machine])


def assert_news(news, name, results):
    """A series is worse by how far it is from its best level since its benchmark was edited."""
    way = EXACT[name.split()[0]][1]
    values = [each for each in results if each.is_value]
    if results[-1].value is None or (values and is_new_skip(values[-1], results[-1])):
        assert news.startswith("✕ since")
        return
    parts = {v.version: [e.value for e in values if e.version == v.version] for v in values}
    *earlier, (best, now) = [((min, max)[way < 0](part), part[-1]) for part in parts.values()]
    assert bool(re.fullmatch("[▲▼] .* worse", news)) == (now != best)
    if now != best:
        assert_size(news, best, now)
    elif best == parts[values[-1].version][0]:  # or else it undid what came before the edit
        assert (news == "may be worse") == any(first != last for first, last in earlier)


def test_the_overview_and_the_badge(page, folder):
    page.goto(f"{folder.site}/index.html#q=n%3D")
    expect(page.locator("[data-row]")).to_have_count(len(folder.stored))
    worse = 0
    for benchmark in page.locator(".group h3 a").all_text_contents():
        rows = f".group:has(h3:has-text('{benchmark}')) [data-row]"
        for case, machine, value, news in cells(page, rows, "what", "place", "value", "news"):
            results = folder.stored[name := f"{benchmark} {case}", machine]
            if benchmark != ANCHORED:
                assert_value(value, results[-1].value)
            assert (news == "retired machine") == (machine == "old")
            if machine != "old" and is_exact(name):
                assert_news(news, name, results)
            worse += bool(re.fullmatch("✕ since .*|[▲▼] .* worse", news))
    commits = {each.commit for results in folder.stored.values() for each in results}
    expect(page.locator("h1")).to_contain_text(re.compile(f"^{worse} series"))
    expect(page.locator(".heading p")).to_contain_text(
        f"5 benchmarks on 2 machines, over {len(commits)} commits"
    )
    expect(page.locator(".heading p")).to_contain_text("15 series are no longer measured")
    assert f"stepwatch: {worse} worse" in (folder.repo / "site/badge.svg").read_text()

    truth = {(commit[:8], *rest): each for (commit, *rest), each in all_changes(folder).items()}
    rows = "[aria-labelledby=worse] .worse-now > li"
    for name, size, commit in cells(page, rows, "name", "size", "hash"):
        if is_exact(name):
            assert_size(size, *truth[commit, name, "runner"])


def test_the_changes_as_a_list_and_as_json(page, folder):
    truth = all_changes(folder)
    page.goto(f"{folder.site}/changes.html")
    unfold = """() => {
        while (!byId("more").hidden) byId("more").click();
        for (const button of document.querySelectorAll("button.more")) button.click();
        return [...byId("list").children].map((card) => card.id);
    }"""
    cards = page.evaluate(unfold)
    assert set(cards) >= {commit for commit, *_ in truth}
    for card in cards:
        assert_rows(cells(page, f"[id='{card}'] .changes > li", *ROW), card, truth)

    document = json.loads((folder.repo / "site/changes.json").read_text())
    assert truth == {
        (each["commit"], name, each["machine"]): (each["before"], each["after"])
        for each in document["changes"] + document["failures"]
        if is_exact(name := each["name"].replace("(", " n=").removesuffix(")"))
    }


def test_the_pages_of_commits_and_machines(page, folder):
    truth = all_changes(folder)
    for commit, _ in Counter(commit for commit, *_ in truth).most_common(4):
        page.goto(f"{folder.site}/commits/{commit}.html")
        assert_rows(cells(page, ".finding .changes > li", *ROW), commit, truth)
        for name, machine, size, levels in cells(page, ".moves > li", *ROW):
            if not name.startswith(ANCHORED):
                values = [each for each in folder.stored[name, machine] if each.is_value]
                at = [each.commit for each in values].index(commit)
                assert_change(size, levels, values[at - 1].value, values[at].value)
        for run in page.locator("section:last-of-type li").all_inner_texts():
            lines = (each for key, each in folder.stored.items() if key[1] == run.split()[0])
            here = [each for line in lines for each in line if each.commit == commit]
            counts = sum(each.is_value for each in here), sum(each.value is None for each in here)
            shown = re.search(r"(\d+) results?(?:, (\d+) failed)?", run).groups("0")
            assert tuple(map(int, shown)) == counts
    page.goto(f"{folder.site}/machines.html")
    counts = [len(folder.stored["s.time_a n=1", machine]) for machine in ("old", "runner")]
    expect(page.locator("dd:first-of-type")).to_have_text([re.compile(f"^{n} of ") for n in counts])


def test_the_chart_its_legend_and_its_markers(page, folder):
    benchmark, truth = "s.track_c", all_changes(folder)
    url = f"{folder.site}/{benchmark_url(benchmark)}#machine=runner&machine=old&scale=linear"
    open_chart(page, url)
    lines = {key: each for key, each in folder.stored.items() if key[0].startswith(benchmark)}
    commits = [c for c in folder.hashes if any(e.commit == c for x in lines.values() for e in x)]
    traces = page.evaluate("byId('chart').data")
    drawn = [p for t in traces if "line" in t for p in zip(t["x"], t["y"], strict=True)]
    stored = [(commits.index(e.commit), e.value) for x in lines.values() for e in x if e.is_value]
    assert sorted(drawn) == sorted(stored)
    steps = [(key, after) for key, (_, after) in truth.items() if key[1:] in lines and after]
    marked = zip(traces[-2]["x"], traces[-2]["y"], strict=True)
    assert sorted(marked) == sorted((commits.index(key[0]), after) for key, after in steps)

    for commit in commits[::-7]:
        page.goto(f"{url}&at={commit[:8]}")
        expect(page.locator("#readout .hash")).to_have_text(commit[:8])
        for case, machine, value in cells(page, "#legend > li", "what", "place", "value"):
            here = [e.value for e in lines[f"{benchmark} {case}", machine] if e.commit == commit]
            assert (value == "–") == (not here)
            if here:
                assert_value(value, *here)


def test_the_compare_page_agrees_with_the_files_and_with_the_command(page, folder):
    history = folder.read()
    positions = {commit.hash: at for at, commit in enumerate(history.timeline.measured)}
    recorded = [each.commit for each in folder.stored["s.time_a n=1", "runner"]]
    seen = set()
    for base, head in np.random.default_rng(0).choice(recorded, (10, 2)):
        page.goto(f"{folder.site}/diff.html#base={base}&head={head}")
        expect(page.locator("#command")).to_have_text(f"stepwatch diff {base[:12]} {head[:12]}")
        open_diff(page)
        rows = cells(page, "#list > li", "verdict", *ROW)
        found = diff_history(history, positions[base], positions[head]).results
        results = {(r.name.replace("(", " n=").removesuffix(")"), r.machine): r for r in found}
        assert {row[1:3]: row[0] for row in rows} == {k: r.verdict for k, r in results.items()}
        seen |= {row[0] for row in rows}
        for verdict, name, machine, size, levels in rows:
            at = {each.commit: each for each in folder.stored[name, machine]}
            old, new, result = at[base], at[head], results[name, machine]
            values = (result.base, result.head) if result.anchored else (old.value, new.value)
            is_compared = old.is_value and new.is_value and old.version == new.version
            assert bool(size) == is_compared
            if is_compared:
                assert_size(size, *values)
            for text, value in zip(levels.split(" → "), values, strict=True):
                assert_value(text, value)
            if is_compared and is_exact(name):
                way = np.sign(new.value - old.value) * EXACT[name.split()[0]][1]
                assert verdict == {1: "regressed", 0: "unchanged", -1: "improved"}[way]
        tally = Counter(row[0] for row in rows)
        shown = page.locator("#tally a").all_text_contents()
        assert sorted(shown) == sorted(f"{count} {verdict}" for verdict, count in tally.items())
    assert seen >= {"regressed", "improved", "unchanged", "broken", "no-baseline"}
