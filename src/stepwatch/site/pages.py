"""Rendering every file of the site."""

import hashlib
import importlib.util
import re
import uuid
from collections.abc import Iterator
from pathlib import Path

import jinja2
from markupsafe import Markup

from stepwatch.errors import UserError
from stepwatch.history.findings import find_command
from stepwatch.report.units import format_value
from stepwatch.site import urls, wording
from stepwatch.site.changes_json import changes_json
from stepwatch.site.chart_data import chart_data, commits_script
from stepwatch.site.commit_view import commit_views, runs_by_machine
from stepwatch.site.model import Site
from stepwatch.site.parity import parity_grids

_HERE = Path(__file__).parent
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def render(site: Site) -> Iterator[tuple[str, bytes]]:
    """Each file's path within the site, and its content."""
    assets = _assets(site)
    yield from ((f"static/{name}", content) for name, content in assets.items())
    yield ".nojekyll", b""
    yield "changes.json", changes_json(site.findings).encode()
    templates = _templates(site, assets)

    def page(template: str, path: str | None = None, **context: object) -> tuple[str, bytes]:
        path = path or template
        text = templates.get_template(template).render(root="../" * path.count("/"), **context)
        return path, text.encode()

    views = commit_views(site)
    yield page("index.html")
    yield page("changes.html")
    yield page("feed.xml")
    yield page("commits.html", views=views)
    yield page("machines.html", machines=runs_by_machine(views))
    yield page("parity.html", grids=parity_grids(site))
    for name, group in site.groups.items():
        data = chart_data(group, site.history)
        yield page("benchmark.html", urls.benchmark_url(name), group=group, data=data)
    for older, view, newer in zip([None, *views], views, [*views[1:], None], strict=False):
        yield page("commit.html", urls.commit_url(view.commit), view=view, older=older, newer=newer)


def _assets(site: Site) -> dict[str, bytes]:
    # Only its script is needed, and importing plotly is slow.
    plotly = importlib.util.find_spec("plotly")
    if plotly is None or plotly.origin is None:
        raise UserError("the charts need the plotly package. Run `pip install plotly`.")
    paths = [
        *sorted((_HERE / "static").iterdir()),
        _HERE.parent / "report" / "templates" / "theme.css",
        Path(plotly.origin).parent / "package_data" / "plotly.min.js",
    ]
    assets = {path.name: path.read_bytes() for path in paths}
    return assets | {"commits.js": commits_script(site.history).encode()}


def _templates(site: Site, assets: dict[str, bytes]) -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable,
    )
    templates.globals |= {
        "site": site,
        "urls": urls,
        "words": wording,
        "find_command": find_command,
        "format_value": format_value,
        # The digest keeps a browser from pairing a new page with a script that it has cached.
        "assets": {
            name: f"static/{name}?v={hashlib.sha256(content).hexdigest()[:8]}"
            for name, content in assets.items()
        },
        "feed_id": lambda key: (
            uuid.uuid5(uuid.NAMESPACE_URL, f"stepwatch:{site.project}:{key}").urn
        ),
    }
    return templates


def _printable(value: object) -> object:
    """XML cannot hold control characters, even escaped."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return _NOT_XML.sub("\ufffd", value)
    return value
