"""What bisecting a change showed. The GitHub service stores it, and the site shows it."""

from pathlib import Path

from stepwatch.history.storage.records import Record, Warn, read_records
from stepwatch.results.search import Search


class Investigation(Record, frozen=True, kw_only=True):
    """A search for what moved `benchmarks` at `commit`."""

    machine: str
    benchmarks: tuple[str, ...]
    search: Search


def read_investigations(results_dir: Path, warn: Warn) -> list[Investigation]:
    return list(read_records(results_dir, "investigations", Investigation, warn))
