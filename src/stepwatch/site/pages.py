"""Rendering every file of the site."""

import hashlib
import importlib.util
import uuid
from collections.abc import Collection, Generator, Iterator
from pathlib import Path
from typing import Any

import jinja2

from stepwatch.errors import UserError
from stepwatch.history.findings import find_command
from stepwatch.history.series import History
from stepwatch.report.html import describe_ruled_out
from stepwatch.report.plain_text import printable
from stepwatch.report.units import format_value
from stepwatch.report.wording import line as describe_result
from stepwatch.site import list_data, names, urls, wording
from stepwatch.site.badge import badge_of
from stepwatch.site.changes_json import changes_json
from stepwatch.site.chart_data import ChartData
from stepwatch.site.commit_view import commit_views, runs_by_machine
from stepwatch.site.diff_data import DiffData, decisions
from stepwatch.site.embedding import data_script, digest_of, script_json
from stepwatch.site.model import Group, Site
from stepwatch.site.parity import parity_grids
from stepwatch.stats.paired.verdict import Verdict

File = tuple[str, bytes]  # Its path within the site, and its content.

_HERE = Path(__file__).parent


def render(site: Site) -> Iterator[File]:
    assets = {}
    for name, content in _static_files():
        # The digest keeps a browser from pairing a new page with a script that it has cached.
        assets[name] = f"static/{name}?v={hashlib.sha256(content).hexdigest()[:8]}"
        yield f"static/{name}", content
    shared = {"commits": list_data.commits_data(site), "series": list_data.series_data(site)}
    for name, data in shared.items():
        assets[f"{name}-data.js"] = path = f"data/{name}-{digest_of(data)}.js"
        yield path, data_script(name, data)
    yield ".nojekyll", b""
    yield "changes.json", changes_json(site.findings).encode()
    pages = _Pages(site, assets)
    yield from pages.lists()
    yield from pages.diff()
    yield from pages.commits()
    for group in site.groups.values():
        yield from pages.benchmark(group)


class _Pages:
    def __init__(self, site: Site, assets: dict[str, str]) -> None:
        self._site, self._assets = site, assets
        self._templates = _templates(site, assets)
        self._charts = ChartData(site)
        self._views = commit_views(site)

    def lists(self) -> Iterator[File]:
        site, views = self._site, self._views
        changes = list_data.changes_data(site, (finding.changes for finding in site.findings))
        yield self._page("index.html", data=script_json(list_data.overview_data(site)))
        yield self._page("changes.html", data=script_json(changes))
        yield self._page("feed.xml")
        yield self._page("badge.svg", badge=badge_of(site))
        yield self._page("commits.html", views=views)
        yield self._page("machines.html", machines=runs_by_machine(views))
        yield self._page("parity.html", grids=parity_grids(site))

    def commits(self) -> Iterator[File]:
        views = self._views
        for older, view, newer in zip([None, *views], views, [*views[1:], None], strict=False):
            path = urls.commit_url(view.commit)
            yield self._page("commit.html", path, view=view, older=older, newer=newer)

    def benchmark(self, group: Group) -> Iterator[File]:
        parts = list(self._charts.parts(group))
        data, paths = self._charts.outline(group, parts), []
        for lines in parts:
            results = self._charts.part(group, lines)
            if len(parts) == 1:
                data["only"] = results
                continue
            paths.append(part := f"data/results/{digest_of(results)}")
            yield f"{part}.js", data_script(part, results)
        path, text = urls.benchmark_url(group.benchmark.name), script_json(data | {"parts": paths})
        yield self._page("benchmark.html", path, group=group, data=text)

    def diff(self) -> Iterator[File]:
        site = self._site
        hashes = [commit.hash for commit in site.history.timeline.measured]
        data = yield from _comparable(site.history, self._assets["series-data.js"], set(hashes))
        if site.other_branches:
            history, tags = site.other_branches
            # A file for each commit would double the site, and what people compare is releases.
            kept = {*(t.commit for t in tags), *(hashes[t.position] for t in site.tags), hashes[-1]}
            everything = Site(site.project, None, history, ())
            series = list_data.series_data(everything)
            other = yield from _comparable(history, series, kept)
            other |= {
                "allSeries": series,
                "positions": {c: at for c, at in history.timeline.position_of.items() if c in kept},
            }
            name = f"data/branches-{digest_of(other)}"
            yield f"{name}.js", data_script(name, other)
            times = {
                commit.hash: commit.date.timestamp() * 1000 for commit in history.timeline.measured
            }
            listed = [[t.name, t.commit, times[t.commit], t.subject, t.is_measured] for t in tags]
            data["aside"] = {"data": name, "tags": listed}
        text = script_json(data | {"decisions": decisions()})
        yield self._page("diff.html", data=text, verdicts=list(Verdict))

    def _page(self, template: str, path: str | None = None, **context: object) -> File:
        path = path or template
        root = "../" * path.count("/")
        text = self._templates.get_template(template).render(root=root, **context)
        return path, text.encode(errors="backslashreplace")


def _comparable(
    history: History, series: object, commits: Collection[str]
) -> Generator[File, None, dict[str, Any]]:
    """Yields a file for each of `commits`, and returns what the page needs to read them."""
    diffs = DiffData(history)
    results = list(diffs.by_commit())
    # Their entries follow the list of series, so they belong to that list alone.
    folder = f"data/commits-{digest_of([series, *results])}"
    for commit, data in zip(history.timeline.measured, results, strict=True):
        if commit.hash in commits:
            yield f"{folder}/{commit.hash}.js", data_script(f"{folder}/{commit.hash}", data)
    return diffs.shared() | {"folder": folder}


def _static_files() -> Iterator[File]:
    # Only its script is needed, and importing plotly is slow.
    plotly = importlib.util.find_spec("plotly")
    if plotly is None or plotly.origin is None:
        raise UserError("the charts need the plotly package. Run `pip install plotly`.")
    paths = [
        *sorted((_HERE / "static").iterdir()),
        _HERE.parent / "report" / "templates" / "theme.css",
        Path(plotly.origin).parent / "package_data" / "plotly.min.js",
    ]
    return ((path.name, path.read_bytes()) for path in paths)


def _templates(site: Site, assets: dict[str, str]) -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: names.printable(value) if type(value) is str else value,
    )
    templates.globals |= {
        "site": site,
        "assets": assets,
        "names": names,
        "urls": urls,
        "words": wording,
        "change_text": site.text_of,
        "describe_result": describe_result,
        "describe_ruled_out": describe_ruled_out,
        "find_command": find_command,
        "format_value": format_value,
        "feed_id": lambda key: (
            uuid.uuid5(uuid.NAMESPACE_URL, printable(f"stepwatch:{site.project}:{key}")).urn
        ),
    }
    return templates
