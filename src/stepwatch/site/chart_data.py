"""What the script of a benchmark's page draws from."""

from typing import Any

import msgspec
import numpy as np
from markupsafe import Markup

from stepwatch.history.series import History, Integers, Series
from stepwatch.site import wording
from stepwatch.site.model import Group, SeriesView


def script_json(data: object) -> Markup:
    """JSON that cannot end the <script> that holds it. NaN becomes null."""
    return Markup(msgspec.json.encode(data).decode().replace("<", "\\u003c"))


def commits_script(history: History) -> str:
    """One script for all pages: `fetch` does not work from file://."""
    commits = [[c.hash, c.date.timestamp() * 1000, c.subject] for c in history.timeline.measured]
    return f"window.stepwatchCommits = {script_json(commits)};\n"


def chart_data(group: Group, history: History) -> Markup:
    return script_json(
        {
            "name": group.benchmark.name,
            "unit": group.benchmark.unit,
            "lines": [_line(line, group, history) for line in group.lines],
        }
    )


def _line(line: SeriesView, group: Group, history: History) -> dict[str, Any]:
    series = line.series
    optional = {
        "low": series.lows,
        "high": series.highs,
        "anchored": series.anchored,
        "error": series.log_errors,
    }
    return {
        "name": series.name,
        "machine": series.machine,
        "environment": series.environment if line.shares_machine else None,
        "isWorse": line.is_worse,
        "params": list(series.named_params.items()),
        "at": series.positions.tolist(),
        "value": series.values.tolist(),
        **{key: array.tolist() for key, array in optional.items() if np.isfinite(array).any()},
        "failed": np.flatnonzero(series.failed).tolist(),
        "versions": [[e, history.versions[series.versions[e]]] for e in _starts(series.versions)],
        "environments": _environments(series, history),
        "breaks": list(group.breaks(line).items()),
        "changes": [
            {
                "entry": change.entry,
                "glyph": wording.glyph(change),
                "tone": wording.tone(change),
                "text": f"{wording.label(change)} {wording.size(change) if change.after else ''}",
            }
            for change in line.changes
        ],
    }


def _environments(series: Series, history: History) -> list[tuple[int, str]]:
    names = np.array([history.files[file].environment for file in series.files.tolist()], object)
    return [(entry, names[entry]) for entry in _starts(names)]


def _starts(labels: Integers) -> list[int]:
    """Where each run of equal labels begins."""
    return [0, *(np.flatnonzero(labels[1:] != labels[:-1]) + 1).tolist()]
