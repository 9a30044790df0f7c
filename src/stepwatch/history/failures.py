"""Records that say why benchmarks failed. asv's own files hold only the fact."""

from pathlib import Path

import msgspec

from stepwatch.history.storage.records import NOW, Moment, Record, Warn, read_records, write_record

_KIND = "failures"


class FailureReason(msgspec.Struct, frozen=True):
    """Why one benchmark gave no value on one commit.

    `kind` is "check" where the benchmark ran and a check of its outcome failed, as when a parity
    error is out of tolerance. "value" is where it gave no finite number, or skipped what it used to
    run. The others are "build", "timeout" and "error", which is any crash.
    """

    kind: str
    message: str  # Users' text, of at most a few hundred characters.


class FailureRecord(Record, frozen=True, kw_only=True):
    machine: str
    environment: str
    measured_at: Moment = NOW
    reasons: dict[str, FailureReason] = {}  # By the benchmark's name, with its parameters.


def write_failure_record(results_dir: Path, record: FailureRecord) -> Path:
    return write_record(results_dir, _KIND, record)


def read_failure_reasons(
    results_dir: Path, warn: Warn
) -> dict[tuple[str, str, str], dict[str, FailureReason]]:
    """The latest reasons, by commit, machine and environment, and then by benchmark."""
    found: dict[tuple[str, str, str], dict[str, FailureReason]] = {}
    records = read_records(results_dir, _KIND, FailureRecord, warn)
    for record in sorted(records, key=lambda record: record.measured_at):
        place = (record.commit, record.machine, record.environment)
        found.setdefault(place, {}).update(record.reasons)
    return found
