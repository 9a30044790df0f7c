"""Records that say who accepted a commit's slowdown, and where."""

from pathlib import Path

from stepwatch.history.storage.records import (
    NOW,
    Moment,
    Record,
    Warn,
    read_records,
    warn_on_stderr,
    write_record,
)

_KIND = "acceptances"


class Acceptance(Record, frozen=True, kw_only=True):
    """`commit` is the one that landed on the main branch, not the pull request's head."""

    user: str
    pull_request: int
    benchmarks: tuple[str, ...] | None = None  # None accepts them all.
    accepted_at: Moment = NOW

    def covers(self, name: str) -> bool:
        """Whether it accepts this benchmark. One listed without parameters stands for all."""
        listed = self.benchmarks
        return listed is None or name in listed or name.partition("(")[0] in listed


def write_acceptance(results_dir: Path, acceptance: Acceptance) -> Path:
    return write_record(results_dir, _KIND, acceptance)


def read_acceptances(results_dir: Path, warn: Warn = warn_on_stderr) -> list[Acceptance]:
    """Every readable record, oldest first."""
    records = read_records(results_dir, _KIND, Acceptance, warn)
    return sorted(records, key=lambda record: record.accepted_at)
