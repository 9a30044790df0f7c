"""Each side's `setup_cache` results. As in asv, its benchmarks run in the folder that it ran in."""

import contextlib
import dataclasses
import hashlib
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from stepwatch.measure.processes.replies import Observations
from stepwatch.measure.shared_files import SharedFiles
from stepwatch.measure.side import Problem, Side, SideError
from stepwatch.measure.suite.discovery import Cell

_Key = tuple[Side, Path, str | None, str]


@dataclass(frozen=True)
class FilledCache:
    folder: Path
    observed: Observations
    elsewhere: dict[Path, bytes]  # digests of the files that it wrote outside its folder


class SetupCaches:
    def __init__(self, shared_files: SharedFiles) -> None:
        self._shared_files = shared_files
        self._filled: dict[_Key, FilledCache | Problem] = {}
        self._latest: dict[Path, bytes] = {}  # what each of those files holds now

    def get(
        self, side: Side, cell: Cell, fill: Callable[[], tuple[Path, Observations]], refresh: bool
    ) -> FilledCache:
        """A side's cache. With `refresh`, one whose files were overwritten is filled again."""
        # Two classes that inherit one `setup_cache` may each have it build something else.
        key = (side, cell.suite, cell.description.cache_key, cell.cache_owner)
        cache = self._filled.get(key)
        if refresh and isinstance(cache, FilledCache) and self.overwritten(cache):
            shutil.rmtree(cache.folder, ignore_errors=True)
            cache = None
        if cache is None:
            self._filled.pop(key, None)
            cache = self._filled[key] = self._fill(fill)
        if isinstance(cache, Problem):
            raise SideError(side, cache)
        return cache

    def overwritten(self, cache: FilledCache) -> list[Path]:
        return [path for path, digest in cache.elsewhere.items() if self._latest[path] != digest]

    def close(self) -> None:
        for cache in self._filled.values():
            if isinstance(cache, FilledCache):
                shutil.rmtree(cache.folder, ignore_errors=True)

    def _fill(self, fill: Callable[[], tuple[Path, Observations]]) -> FilledCache | Problem:
        before = self._shared_files.beside_suite()
        try:
            folder, observed = fill()
        except SideError as error:
            if error.problem.skipped:
                return error.problem
            return dataclasses.replace(error.problem, reason=f"setup_cache: {error}")
        changed = dict(self._shared_files.beside_suite().items() - before.items())
        written = _digests({*changed, *self._shared_files.written(observed)})
        self._shared_files.remember(written)
        self._latest |= written
        return FilledCache(folder, observed, written)


def _digests(paths: Iterable[Path]) -> dict[Path, bytes]:
    digests = {}
    for path in filter(Path.is_file, paths):
        with contextlib.suppress(OSError), path.open("rb") as file:
            digests[path] = hashlib.file_digest(file, "sha256").digest()
    return digests
