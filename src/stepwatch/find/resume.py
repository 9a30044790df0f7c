"""What an unfinished search has measured, so that the next one need not. It is only a cache."""

import json
import time
from pathlib import Path

import msgspec

from stepwatch.files import write_atomically
from stepwatch.stats.paired.estimate import Pair
from stepwatch.text import digest

_KEPT_S = 7 * 24 * 3600


class Measurements(msgspec.Struct):
    followed: str | None = None
    window_calls: int | None = None  # that it took to see the change, as for a Job
    pairs: dict[str, list[Pair]] = {}  # by "old new purpose"
    states: dict[str, str] = {}  # by commit: how it fails, or "" if it works


class SavedSearch:
    def __init__(self, folder: Path, *identity: object) -> None:
        """Measurements are reused only where everything in `identity` is equal."""
        for stale in folder.glob("*"):
            if stale.stat().st_mtime < time.time() - _KEPT_S:
                stale.unlink()
        self._path = folder / f"{digest(*identity)}.json"
        try:
            self.notes = msgspec.convert(json.loads(self._path.read_bytes()), Measurements)
        except (OSError, ValueError, RecursionError):
            self.notes = Measurements()

    def save(self) -> None:
        write_atomically(self._path, json.dumps(msgspec.to_builtins(self.notes)))

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)
