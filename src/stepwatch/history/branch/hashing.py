"""The blobs of the local files, without reading again those that have not changed."""

import contextlib
import os
import time
from collections.abc import Mapping
from functools import cached_property

import msgspec

from stepwatch.errors import UserError
from stepwatch.files import write_atomically
from stepwatch.history.branch.plumbing import Plumbing

# Within one tick of the coarsest file system's clock, a file can change and keep its times.
_TICK_NS = 2_000_000_000

_Signature = tuple[int, int, int, int]
_Known = dict[str, tuple[_Signature, str]]  # by the file's name on the branch


class BlobCache:
    """Blob hashes by file, as git's index keeps them. The caller holds the repository's lock."""

    def __init__(self, git: Plumbing) -> None:
        self._git = git
        self._path = git.own_dir() / "blobs.json"

    def blobs_of(self, files: Mapping[str, str]) -> dict[str, str]:
        """`files` are paths by their names on the branch, and the blobs come by those names."""
        known, settled_ns = self._known, time.time_ns() - _TICK_NS
        blobs: dict[str, str] = {}
        unknown: dict[str, _Signature] = {}
        for name, path in files.items():
            status = os.stat(path)  # noqa: PTH116 (a Path would cost more than the call)
            signature = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            if (entry := known.get(name)) and entry[0] == signature:
                blobs[name] = entry[1]
            else:
                unknown[name] = signature
        blobs |= self._git.hash_files({name: files[name] for name in unknown})
        if learned := {n: (s, blobs[n]) for n, s in unknown.items() if max(s[2:]) < settled_ns}:
            self._known = {name: known[name] for name in known.keys() & files.keys()} | learned
            with contextlib.suppress(UserError):  # it only saves time
                write_atomically(self._path, msgspec.json.encode(self._known).decode())
        return blobs

    @cached_property
    def _known(self) -> _Known:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=_Known)
        except (OSError, ValueError, RecursionError):
            return {}
