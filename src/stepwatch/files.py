"""Writing and copying files, and saying why that failed."""

import contextlib
import fcntl
import os
import shutil
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from stepwatch.disk import DiskFullError, is_full_disk
from stepwatch.errors import UserError

_DRAFT_PATTERN = f".{'[0-9a-f]' * 32}.tmp"
_ABANDONED_S = 3600
_FICLONE = 0x40049409  # `fcntl` names it from Python 3.12


def write_atomically(path: Path, text: str) -> None:
    """Write so that a reader sees the old content or the new, never a part."""
    draft = draft_in(path.parent)
    with explaining_errors(f"cannot write {path}"):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("w", encoding="utf-8", errors="backslashreplace") as stream:
                stream.write(text)
                stream.flush()
                os.fsync(stream.fileno())
            with contextlib.suppress(OSError):  # there is none yet, or the disk keeps no modes
                shutil.copymode(path, draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def copy_file(source: str | Path, target: str | Path) -> None:
    """Copy a file with its mode. On Btrfs, XFS, ZFS and APFS the two share their blocks."""
    if not _cloned(source, target):
        shutil.copyfile(source, target)
    shutil.copymode(source, target)


def _cloned(source: str | Path, target: str | Path) -> bool:
    if sys.platform == "darwin":
        import ctypes

        return not ctypes.CDLL(None).clonefile(os.fsencode(source), os.fsencode(target), 0)
    try:
        with Path(source).open("rb") as old, Path(target).open("wb") as new:
            fcntl.ioctl(new, _FICLONE, old.fileno())
    except OSError:
        return False
    return True


def check_writable_folder(folder: Path, failure: str) -> None:
    """Try a write, since permissions do not tell for root or a network disk. It need not exist."""
    with explaining_errors(failure):
        nearest = next(place for place in (folder, *folder.parents) if os.path.lexists(place))
        tempfile.TemporaryFile(dir=nearest).close()


def draft_in(folder: Path) -> Path:
    """A new name for a short-lived file or folder."""
    return folder / f".{uuid.uuid4().hex}.tmp"


def remove_abandoned_drafts(folder: Path) -> None:
    """Delete the drafts that killed processes left in the folder, or one level below it."""
    for draft in [*folder.glob(_DRAFT_PATTERN), *folder.glob(f"*/{_DRAFT_PATTERN}")]:
        with contextlib.suppress(OSError):
            if time.time() - draft.stat().st_mtime > _ABANDONED_S:
                (shutil.rmtree if draft.is_dir() else Path.unlink)(draft)


@contextlib.contextmanager
def explaining_errors(failure: str | None = None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise explained(error, failure) from error


def explained(error: OSError, failure: str | None = None) -> UserError:
    """The error for a user. `failure` says what was being done, by default to the error's file."""
    failure = failure or (error.filename and f"cannot use {error.filename}")
    cause = f"{failure}: {error.strerror or error}" if failure else str(error)
    if is_full_disk(error):
        return DiskFullError(cause)
    return UserError(f"{cause}. Check the path and its permissions." if failure else cause)
