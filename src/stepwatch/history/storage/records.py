"""Our own files, beside asv's folder. Each is written once under a name of its own, so the
folders of two writers merge by union."""

import sys
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec

from stepwatch.config.project import records_dir
from stepwatch.files import write_atomically
from stepwatch.text import decode_json

FORMAT = 1

Warn = Callable[[str], None]
CommitHash = Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{7,64}$")]
R = TypeVar("R", bound="Record")


class Record(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    commit: CommitHash


class _RecordFormat(msgspec.Struct):
    format: int


def warn_on_stderr(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)


def write_record(results_dir: Path, kind: str, record: Record) -> Path:
    content = msgspec.json.encode(record)
    msgspec.json.decode(content, type=type(record))  # Never store what cannot be read back.
    path = records_dir(results_dir) / kind / f"{record.commit[:12]}-{uuid.uuid4().hex}.json"
    write_atomically(path, content.decode() + "\n")
    return path


def read_records(results_dir: Path, kind: str, shape: type[R], warn: Warn) -> Iterator[R]:
    for path in sorted((records_dir(results_dir) / kind).glob("*.json")):
        try:
            content = decode_json(path.read_bytes())
            if (found := msgspec.json.decode(content, type=_RecordFormat).format) == FORMAT:
                yield msgspec.json.decode(content, type=shape)
            else:
                warn(f"skipped {path}: it has format {found}. Upgrade stepwatch to read it.")
        except (OSError, ValueError, RecursionError) as error:
            warn(f"skipped {path}: {error}")
