"""What every writer of a results folder shares: its lock, and care for damaged files."""

import json
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from stepwatch.files import explaining_errors
from stepwatch.history.storage.reader import DamagedError, Json
from stepwatch.history.storage.records import Warn

T = TypeVar("T")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Lock the folder for writing. The kernel holds the lock, so it ends with its process."""
    with explaining_errors(f"cannot use {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".stepwatch.lock"):
            yield


def read_or_set_aside(path: Path, parse: Callable[[bytes, str], T], warn: Warn) -> T | None:
    """The content of a file that is about to be replaced. A damaged one is kept, renamed."""
    try:
        return parse(path.read_bytes(), str(path))
    except FileNotFoundError:
        return None
    except DamagedError as error:
        warn(f"{path} is damaged: {error}. It is kept as {set_aside(path).name}.")
        return None


def set_aside(path: Path) -> Path:
    return path.rename(name_beside(path, "damaged"))


def name_beside(path: Path, ending: str) -> Path:
    return path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.{ending}")


def dump_object(content: Json) -> str:
    """JSON, as asv lays out machine.json and benchmarks.json."""
    return json.dumps(content, indent=4, sort_keys=True)


def is_plain_name(name: str) -> bool:
    """Whether this is one visible part of a path, which cannot lead out of its folder."""
    return bool(name) and name.isprintable() and name[0] != "." and "/" not in name
