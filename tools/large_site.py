#!/usr/bin/env python3
"""Publish a results folder, and time its heaviest pages from file://. See docs/figures.md.

Exits 1 unless the overview loads at most 1.5 MB, is usable in 2 s, and takes 100 ms a keystroke.
"""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit
from urllib.request import url2pathname

from playwright.sync_api import Browser, sync_playwright

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.browser import FLAGS, find_chromium

MAX_MB, MAX_LOAD_S, MAX_KEYSTROKE_MS = 1.5, 2.0, 100.0
# Types "time_sum" and deletes it again. Reading a height makes the layout count.
_TYPE = """() => [1, 2, 3, 4, 5, 6, 7, 8, 7, 6, 5, 4, 3, 2, 1, 0].map((length) => {
    const box = document.querySelector("[type=search]"), started = performance.now();
    box.value = "time_sum".slice(0, length);
    box.dispatchEvent(new Event("input", { bubbles: true }));
    document.body.offsetHeight;
    return performance.now() - started;
})"""


class PageCost(NamedTuple):
    loaded_mb: float
    load_s: float
    keystroke_ms: float  # the slowest, or 0 for a page without a search


def visit(browser: Browser, path: Path, ready: str) -> PageCost:
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        page, urls = context.new_page(), set()
        page.on("request", lambda request: urls.add(request.url))
        started = time.perf_counter()
        page.goto(path.as_uri(), timeout=0)
        page.wait_for_selector(ready, timeout=120_000)
        load_s = time.perf_counter() - started
        keystrokes_ms = page.evaluate(_TYPE) if page.get_by_role("searchbox").count() else [0]
    files = (Path(url2pathname(urlsplit(url).path)) for url in urls if url.startswith("file:"))
    return PageCost(sum(file.stat().st_size for file in files) / 1e6, load_s, max(keystrokes_ms))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("site", type=Path, metavar="SITE")
    parser.add_argument("--results", type=Path, help="publish this folder to SITE first")
    parser.add_argument("--visits", type=int, default=3, help="of each page; the median counts")
    arguments = parser.parse_args()
    site = arguments.site.resolve()
    if arguments.results:
        where = ["--results", arguments.results, "--out", site]
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "stepwatch", "publish", *where], check=True)
        print(f"publish: {time.perf_counter() - started:.1f} s", flush=True)
    largest = max(site.glob("benchmarks/*.html"), key=lambda path: path.stat().st_size)
    pages = {
        site / "index.html": "[data-row]",
        site / "changes.html": "#list li",
        site / "diff.html": "#sides[data-ready]",
        largest: "#chart[data-ready]",
    }
    costs = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=FLAGS)
        for path, ready in pages.items():
            visits = [visit(browser, path, ready) for _ in range(arguments.visits)]
            costs.append(cost := PageCost(*map(statistics.median, zip(*visits, strict=True))))
            figures = "{:.2f} MB, usable in {:.2f} s, slowest keystroke {:.0f} ms".format(*cost)
            print(f"{path.name}: {figures}", flush=True)
    limits = (MAX_MB, MAX_LOAD_S, MAX_KEYSTROKE_MS)
    return int(any(figure > limit for figure, limit in zip(costs[0], limits, strict=True)))


if __name__ == "__main__":
    sys.exit(main())
