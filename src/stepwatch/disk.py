"""Telling a full disk from a fault of the commit, the benchmark or the remote that ran into it."""

import contextlib
import errno
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from stepwatch.errors import UserError

_CODES = (errno.ENOSPC, errno.EDQUOT)
# The last is git's own wording.
_SYMPTOM = re.compile("|".join([*map(os.strerror, _CODES), "Out of diskspace"]), re.IGNORECASE)
_LEAST_ROOM_BYTES = 2**20


class DiskFullError(UserError):
    def __init__(self, failure: str, folder: Path | None = None) -> None:
        disk = f"the disk that holds {folder}" if folder else "a disk"
        super().__init__(
            f"{disk} is full: {failure}\nFree some space, and run the command again. No stored "
            "result was lost."
        )


def is_full_disk(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in _CODES


def refuse_full_disk(failure: str, *folders: Path, output: str = "") -> None:
    """Call this before blaming anyone for `failure`. Many programs do not say why a write failed,
    so the `folders` that they write to are tried as well."""
    full = next(filter(_lacks_room, folders), None)
    said = [line.strip() for line in f"{failure}\n{output}".splitlines() if _SYMPTOM.search(line)]
    if full or said:
        summary = failure.partition("\n")[0]
        cause = said[-1] if said and not _SYMPTOM.search(summary) else ""
        raise DiskFullError(f"{summary} ({cause[:300]})" if cause else summary, full) from None


@contextlib.contextmanager
def needing_room(*folders: Path) -> Iterator[None]:
    try:
        yield
    except DiskFullError:
        raise
    except (UserError, OSError) as error:
        refuse_full_disk(str(error), *folders)
        raise


def _lacks_room(folder: Path) -> bool:
    """Whether a write fails there. The free space knows nothing of quotas and inodes."""
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(os.urandom(_LEAST_ROOM_BYTES))  # zeros might be compressed away
    except OSError as error:
        return is_full_disk(error)
    return False
