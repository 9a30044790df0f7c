"""What the script of a benchmark's page draws from."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from stepwatch.history.series import Series
from stepwatch.site import wording
from stepwatch.site.embedding import Numbering, run_starts
from stepwatch.site.list_data import changes_data
from stepwatch.site.model import Group, Site
from stepwatch.site.series_view import SeriesView

_RESULTS_IN_A_PART = 6000


class ChartData:
    """The data of charts. A large benchmark's is split into parts, which load as needed."""

    def __init__(self, site: Site) -> None:
        self._site = site
        environments = Numbering[str]()
        self._environment_ids = np.array([environments(f.environment) for f in site.history.files])
        self._environments = environments.values

    def parts(self, group: Group) -> Iterator[list[SeriesView]]:
        part: list[SeriesView] = []
        size = 0
        for line in (*group.lines, *group.skipped) if group.lines else ():  # all, for the CSV
            if part and size + len(line.series.values) > _RESULTS_IN_A_PART:
                yield part
                part, size = [], 0
            part.append(line)
            size += len(line.series.values)
        if part:
            yield part

    def outline(self, group: Group, parts: Sequence[Sequence[SeriesView]]) -> dict[str, Any]:
        """Enough of every line to choose among them."""
        return {
            "name": group.benchmark.name,
            "unit": group.benchmark.unit,
            "threshold": min((line.series.rule.threshold for line in group.lines), default=0),
            "lines": [
                {
                    "number": line.number,
                    "part": number,
                    "machine": line.series.machine,
                    "environment": line.environment,
                    "state": line.state,
                    "params": list(line.series.named_params.items()),
                }
                for number, part in enumerate(parts)
                for line in part
            ],
        }

    def part(self, group: Group, lines: Sequence[SeriesView]) -> dict[str, Any]:
        return {
            "lines": [self._results(line, group) for line in lines],
            "changes": changes_data(self._site, (line.changes for line in lines)),
        }

    def _results(self, line: SeriesView, group: Group) -> dict[str, Any]:
        series = line.series
        optional = {
            "low": series.lows,
            "high": series.highs,
            "anchored": series.anchored,
            "error": series.log_errors,
        }
        ids = self._environment_ids[series.files]
        return {
            "name": series.name,
            "news": wording.news(line),
            "at": series.positions,
            "value": series.values,
            **{key: array for key, array in optional.items() if np.isfinite(array).any()},
            "failed": np.flatnonzero(series.failed).tolist(),
            "reasons": _reasons(series),
            "versions": [[e, series.version_at(e)] for e in run_starts(series.versions)],
            "environments": [[e, self._environments[ids[e]]] for e in run_starts(ids)],
            "breaks": list(group.breaks(line).items()),
            "marks": [
                {
                    "entry": change.entry,
                    "glyph": wording.glyph(change),
                    "tone": wording.tone(change),
                    "text": wording.summary(change),
                }
                for change in line.changes
            ],
        }


def _reasons(series: Series) -> list[tuple[int, str]]:
    """Why the failed entries failed, given wherever the reason changes."""
    runs = [(-1, "")]
    for entry in np.flatnonzero(series.failed).tolist() if series.reasons else ():
        if (text := wording.failure(series.reasons.get(entry))) != runs[-1][1]:
            runs.append((entry, text))
    return runs[1:]
