"""Our own files, beside asv's folder. Each is written once under a name of its own, so the
folders of two writers merge by union."""

import json
import os
import sys
import uuid
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from stepwatch.config.project import records_dir
from stepwatch.files import write_atomically

FORMAT = 1

Warn = Callable[[str], None]
CommitHash = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{7,64}$")]
Moment = Annotated[datetime, msgspec.Meta(tz=True)]
NOW = msgspec.field(default_factory=lambda: datetime.now(UTC))  # the default for a Moment
R = TypeVar("R", bound="Record")


class Record(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    commit: CommitHash


class _RecordFormat(msgspec.Struct):
    format: int


def warn_on_stderr(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)


def commit_prefix(commit: str) -> str:
    """How the names of the commit's records begin, up to a dash."""
    return commit[:12]


def write_record(results_dir: Path, kind: str, record: Record) -> Path:
    content = _parse(json.dumps(msgspec.to_builtins(record)))
    msgspec.convert(content, type(record))  # Never store what cannot be read back.
    name = f"{commit_prefix(record.commit)}-{uuid.uuid4().hex}.json"
    path = records_dir(results_dir) / kind / name
    write_atomically(path, json.dumps(content, separators=(",", ":")) + "\n")
    return path


def read_records(
    results_dir: Path, kind: str, shape: type[R], warn: Warn, damaged: list[Path] | None = None
) -> Iterator[R]:
    """The records of one kind. An unreadable file goes to `warn` and, if damaged, to `damaged`."""
    folder = records_dir(results_dir) / kind
    try:
        names = sorted(entry.name for entry in os.scandir(folder) if entry.name.endswith(".json"))
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        warn(f"skipped {folder}: {error.strerror}")
        return
    for name in names:
        try:
            with open(f"{folder}/{name}", "rb") as stream:  # noqa: PTH123 (half the time of a Path)
                content = _parse(stream.read())
            if (found := msgspec.convert(content, _RecordFormat).format) == FORMAT:
                yield msgspec.convert(content, shape)
            else:
                warn(
                    f"skipped {folder / name}: it has format {found}. Upgrade stepwatch to read it."
                )
        except (OSError, ValueError, RecursionError) as error:
            warn(f"skipped {folder / name}: {error}")
            if damaged is not None and not isinstance(error, OSError):
                damaged.append(folder / name)


def _parse(text: str | bytes) -> Any:
    """NaN and the infinities, which strict JSON lacks, become None."""
    return json.loads(text, parse_constant=lambda _: None)
