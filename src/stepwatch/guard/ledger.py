"""The files that measured code has really made. One becomes the user's once they edit it."""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
from pathlib import Path


class Ledger:
    """An entry is a link to its path, named after that path and, once closed, its state."""

    def __init__(self, folder: str) -> None:
        self._open, self._closed = Path(folder, "open"), Path(folder, "closed")

    def begin(self) -> None:
        """Entries that a killed command left open are dropped: anyone may have written since."""
        for folder in (self._open, self._closed):
            folder.mkdir(parents=True, exist_ok=True)
        for entry in self._open.iterdir():
            entry.unlink()

    def add(self, path: str) -> None:
        with contextlib.suppress(FileExistsError):
            (self._open / _digest(path)).symlink_to(path)

    def holds(self, path: str) -> bool:
        """All that is in a new folder counts, since compiled code may have put it there unseen."""
        new = (self._open / _digest(str(place)) for place in (path, *Path(path).parents))
        if any(map(os.path.lexists, new)):
            return True
        is_as_left = os.path.lexists(self._closed / _state(path))
        inside = Path(path).iterdir() if is_as_left and _is_folder(path) else ()
        return is_as_left and all(self.holds(str(child)) for child in inside)

    def close(self) -> None:
        for entry in [*self._closed.iterdir()]:
            if entry.name != _state(str(entry.readlink())):
                entry.unlink()
        for entry in [*self._open.iterdir()]:
            if os.path.lexists(path := str(entry.readlink())):
                entry.replace(self._closed / _state(path))
            else:
                entry.unlink()


def _state(path: str) -> str:
    with contextlib.suppress(OSError):
        status = os.lstat(path)
        changed_ns = 0 if _is_folder(path) else status.st_ctime_ns
        return _digest(f"{path}\0{status.st_ino} {changed_ns}")
    return "absent"


def _is_folder(path: str) -> bool:
    return stat.S_ISDIR(os.lstat(path).st_mode)


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]
