"""Writing files so that a reader sees the old content or the new, never a part."""

import contextlib
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from stepwatch.disk import DiskFullError, is_full_disk
from stepwatch.errors import UserError

_DRAFT_PATTERN = f".{'[0-9a-f]' * 32}.tmp"
_ABANDONED_S = 3600


def write_atomically(path: Path, text: str) -> None:
    draft = draft_in(path.parent)
    with explaining_errors(f"cannot write {path}"):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("w", encoding="utf-8", errors="backslashreplace") as stream:
                stream.write(text)
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def draft_in(folder: Path) -> Path:
    """A new name for a short-lived file or folder."""
    return folder / f".{uuid.uuid4().hex}.tmp"


def remove_abandoned_drafts(folder: Path) -> None:
    """Those that killed processes left in the folder, or one level below it."""
    for draft in [*folder.glob(_DRAFT_PATTERN), *folder.glob(f"*/{_DRAFT_PATTERN}")]:
        with contextlib.suppress(OSError):
            if time.time() - draft.stat().st_mtime > _ABANDONED_S:
                (shutil.rmtree if draft.is_dir() else Path.unlink)(draft)


@contextlib.contextmanager
def explaining_errors(failure: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if is_full_disk(error):
            raise DiskFullError(f"{failure}: {error.strerror}") from error
        raise UserError(
            f"{failure}: {error.strerror}. Check the path and its permissions."
        ) from error
