"""A history as plain records, for notebooks."""

import math
from os import PathLike
from pathlib import Path
from typing import Any

from stepwatch.config.project import Config
from stepwatch.history.read import read_history


def load_history(
    results_dir: str | PathLike[str],
    repo: str | PathLike[str] | None = None,
    config: Config | None = None,
) -> list[dict[str, Any]]:
    """One record for each result, ready for pandas. docs/reference/python-api.md has the keys.

    Each series is oldest first: in git's order with `repo`, and by date without.
    """
    history = read_history(Path(results_dir), None if repo is None else Path(repo), config=config)
    records = []
    for series in history.series:
        columns = (series.values, series.lows, series.highs, series.anchored, series.log_errors)
        for entry, numbers in enumerate(zip(*(c.tolist() for c in columns), strict=True)):
            value, low, high, anchored, log_error = (None if math.isnan(n) else n for n in numbers)
            commit = series.commit_at(entry)
            missing = "failed" if series.failed[entry] else "skipped"
            records.append(
                {
                    "name": series.name,
                    "benchmark": series.benchmark.name,
                    "params": dict(series.named_params),
                    "version": series.version_at(entry),
                    "machine": series.machine,
                    "environment": series.file_at(entry).environment,
                    "commit": commit.hash,
                    "position": int(series.positions[entry]),
                    "date": commit.date,
                    "subject": commit.subject,
                    "status": missing if value is None else "ok",
                    "unit": series.benchmark.unit,
                    "value": value,
                    "low": low,
                    "high": high,
                    "anchored": anchored,
                    "anchored_log_error": log_error,
                }
            )
    return records
