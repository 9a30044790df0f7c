"""What bisecting a change showed. The GitHub service stores it, and the site shows it."""

from pathlib import Path

from stepwatch.history.storage.records import Record, Warn, read_records, write_record
from stepwatch.results.search import Search

_KIND = "investigations"


class Investigation(Record, frozen=True, kw_only=True):
    """A search for what moved `benchmarks` at `commit`."""

    machine: str
    benchmarks: tuple[str, ...]
    search: Search


def read_investigations(results_dir: Path, warn: Warn) -> list[Investigation]:
    return list(read_records(results_dir, _KIND, Investigation, warn))


def write_investigation(results_dir: Path, investigation: Investigation) -> None:
    write_record(results_dir, _KIND, investigation)
