"""Real Chromium. Import both fixtures: `from tests.browser import chromium, page  # noqa: F401`."""

import functools
import http.server
import shutil
import threading
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from tests.lacking import lacking

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
TIMEOUT_MS = 60_000


def find_chromium():
    """The headless shell has the same engine, but builds no browser window for each test."""
    names = ("chromium-headless-shell", "chromium", "chromium-browser")
    return next(filter(None, map(shutil.which, names)), None)


@pytest.fixture(scope="module")
def chromium():
    if (executable := find_chromium()) is None:
        lacking("chromium is not on PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def page(chromium):
    with watched_page(chromium) as page:
        yield page


@contextmanager
def watched_page(browser, **options):
    """A page that fails the test on a console error, a dialog or a request off this machine."""
    faults = []

    def is_outside(url):
        return urlsplit(url).hostname not in (None, "127.0.0.1")

    def refuse(route):
        faults.append(f"outside request: {route.request.url}")
        route.abort()

    with browser.new_context(**{"viewport": {"width": 1280, "height": 900}} | options) as context:
        context.set_default_timeout(TIMEOUT_MS)
        context.route(is_outside, refuse)
        page = context.new_page()
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        yield page
    assert not faults, faults


class _QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@contextmanager
def served(folder):
    """Serve `folder` on loopback, and yield its URL."""
    handler = functools.partial(_QuietHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
