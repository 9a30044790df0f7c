"""What the long lists are drawn from. A page builds only the rows that are in view."""

from collections.abc import Iterable
from typing import Any

from stepwatch.history.series_change import SeriesChange
from stepwatch.site import urls, wording
from stepwatch.site.embedding import Numbering
from stepwatch.site.model import Site
from stepwatch.site.series_view import SeriesView


def commits_data(site: Site) -> dict[str, Any]:
    commits = site.history.timeline.measured
    return {
        "commits": [[c.hash, c.date.timestamp() * 1000, c.subject] for c in commits],
        "tags": [[tag.name, tag.position, tag.is_measured] for tag in site.tags],
    }


def series_data(site: Site) -> dict[str, Any]:
    """Every series, in the history's order. The other data refer to one by its place here."""
    benchmarks = Numbering[tuple[str, str]]()
    places = Numbering[tuple[str, str | None]]()
    params = Numbering[tuple[str, str]]()
    rows = [
        [
            benchmarks((series.benchmark.name, urls.benchmark_url(series.benchmark.name))),
            places((series.machine, line.environment)),
            *map(params, series.named_params.items()),
        ]
        for series, line in site.lines.items()
    ]
    return {
        "benchmarks": benchmarks.values,
        "places": places.values,
        "params": params.values,
        "series": rows,
    }


def overview_data(site: Site) -> dict[str, Any]:
    """For each benchmark, its rows. Those that need attention are first, and retired ones last."""
    words = Numbering[object]()

    def row(line: SeriesView) -> list[object]:
        texts = (
            line.state,
            line.has_never_passed,
            line.latest,
            line.is_anchored,
            *wording.news(line),
        )
        return [line.number, line.sparkline, *map(words, texts)]

    def urgency(line: SeriesView) -> int:
        return ("worse", "maybe-worse", "fine", "retired", "skipped").index(line.state)

    lists = [
        sorted(group.lines, key=urgency) or group.skipped[:1] for group in site.groups.values()
    ]
    lists.sort(key=lambda lines: lines[0].series.retired)
    groups = [list(map(row, lines)) for lines in lists]
    return {"groups": groups, "words": words.values}


def changes_data(site: Site, lists: Iterable[Iterable[SeriesChange]]) -> dict[str, Any]:
    """Lists of changes, as static/change-rows.js reads them."""
    words = Numbering[object]()

    def row(change: SeriesChange) -> list[int]:
        text = site.text_of(change)
        # The range repeats within a finding, and the pattern within a series.
        span, flag, pattern = text.command.partition(" --bench ")
        cells = (change.kind, _states(change), *text._replace(command=span), flag + pattern)
        position = int(change.series.positions[change.entry])
        return [site.lines[change.series].number, position, *map(words, cells)]

    rows = [[row(change) for change in changes] for changes in lists]
    return {"lists": rows, "words": words.values}


def _states(change: SeriesChange) -> tuple[str, ...]:
    holds = {
        "worse": change.is_worse_now,
        "maybe-worse": change.may_be_worse_now,
        "accepted": change.accepted is not None,
        "retired": change.series.retired,
        change.status: True,
    }
    return tuple(state for state in holds if holds[state])
