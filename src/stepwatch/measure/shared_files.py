"""Files through which one side's code may reach the other side."""

import contextlib
import filecmp
import functools
import hashlib
import re
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from stepwatch.config.project import Config
from stepwatch.environments import copies
from stepwatch.environments.caches import shared_caches
from stepwatch.environments.guarding import Guard
from stepwatch.guard.rules import is_within
from stepwatch.measure.processes.replies import Observations
from stepwatch.measure.side import Side

_CLOCK_SLACK_NS = 20_000_000  # a file's time of change comes from a coarser clock
_NOT_COMPILED = (".py", ".pyi", ".md", ".rst", ".ipynb")
_BUILD_OUTPUT = re.compile(r"build|dist|.*\.egg-info")


class SharedFiles:
    def __init__(self, config: Config, repository: Path, temporary: Path, guard: Guard) -> None:
        self._guard = guard
        self._began_ns = time.time_ns() + _CLOCK_SLACK_NS
        self._repository = repository.resolve()
        self._suite = config.suite_dir.resolve()
        # A model that an earlier command saved is as stale as one that the other side did.
        self._marks = config.work_dir / "written"
        listed = config.settings.shared
        ours = (config.work_dir, temporary)
        folders = (*ours, *(repository / Path(entry).expanduser() for entry in listed))
        self._changed_copy = functools.cache(_changed_copy)
        self._harmless = [str(folder.resolve()) for folder in (*folders, *shared_caches())]

    def written(self, observed: Observations) -> set[Path]:
        """What a worker wrote where the other side can see it."""
        written = set(self._exposed(observed.written)).difference(self._guard.refused())
        return {path for path in written if not self._guard.keeps_private(path)}

    def beside_suite(self) -> dict[Path, int]:
        """Times of change, which also show what compiled code has written."""
        found = {}
        for path in self._exposed(self._suite.rglob("*")):
            with contextlib.suppress(OSError):
                if path.is_file() and "__pycache__" not in path.parts:
                    found[path] = path.stat().st_mtime_ns
        return found

    def remember(self, written: Iterable[Path]) -> None:
        for path in written:
            with contextlib.suppress(OSError):  # it was a temporary file
                changed_ns = path.stat().st_mtime_ns
                self._marks.mkdir(exist_ok=True)
                self._mark(path).write_text(str(changed_ns))

    def read_by_both(self, observed: Mapping[Side, Observations]) -> list[Path]:
        """The files of which both sides got one version, where each should have had its own."""
        (one, first), (other, second) = observed.items()
        same = dict(first.read.items() & second.read.items())
        return sorted(
            path
            for path in self._exposed(same)
            if self._was_generated(path, same[str(path)]) or self._differs(path, one, other)
        )

    def unmeasured_package(self, observed: Mapping[Side, Observations]) -> str | None:
        """Says which package the commits differ in, while a side imported a copy of it."""
        for side, seen in observed.items():
            (other,) = (each for each in observed if each is not side)
            for name, file in seen.namesakes.items():
                if said := self._changed_copy(name, file, side, other):
                    return said
        return None

    def label(self, path: Path) -> str:
        for root, prefix in ((self._repository, ""), (Path.home(), "~/")):
            if path.is_relative_to(root):
                return f"{prefix}{path.relative_to(root)}"
        return str(path)

    def _exposed(self, paths: Iterable[str | Path]) -> list[Path]:
        return [Path(path) for path in paths if not is_within(str(path), self._harmless)]

    def _was_generated(self, path: Path, changed_ns: int) -> bool:
        if path.suffix in (".py", ".pyc"):
            return False
        mark = self._mark(path)
        if changed_ns > self._began_ns:
            return not self._guard.keeps_private(path)
        return mark.exists() and mark.read_text() == str(changed_ns)

    def _differs(self, path: Path, one: Side, other: Side) -> bool:
        """A file of the working tree, which the suite finds by its own `__file__`."""
        if not path.is_relative_to(self._repository) or path.is_relative_to(self._suite):
            return False
        old, new = (side.checkout / path.relative_to(self._repository) for side in (one, other))
        if not (old.is_file() and new.is_file()) or path in (old.resolve(), new.resolve()):
            return False  # the latter is linked data
        return not filecmp.cmp(old, new, shallow=False)

    def _mark(self, path: Path) -> Path:
        return self._marks / hashlib.sha256(bytes(path)).hexdigest()[:32]


def _changed_copy(name: str, file: str, side: Side, other: Side) -> str | None:
    copy = Path(file).parent if Path(file).stem == "__init__" else Path(file)
    site = str(copy.parents[name.count(".")])
    for own in copies.own_packages(side.checkout).get(name, ()):
        # A project's compiled parts need not lie in its package.
        whole = own.project if own.project and own.project != side.checkout else own.path
        place = whole.relative_to(side.checkout)
        if not copies.is_copy(copy, own, [site]):
            continue
        is_extension = own.path == own.project
        if _contents(whole, is_extension) != _contents(other.checkout / place, is_extension):
            return f"{name} came from {copy}, so the change in {place} was not measured"
    return None


def _contents(path: Path, is_extension: bool) -> dict[Path, int]:
    files = [path] if path.is_file() else (file for file in path.rglob("*") if file.is_file())
    own = {file.relative_to(path): file for file in files}
    return {
        name: hash(file.read_bytes())
        for name, file in own.items()
        if {".git", "__pycache__"}.isdisjoint(name.parts)
        and (not is_extension or _goes_into_an_extension(name))
    }


def _goes_into_an_extension(file: Path) -> bool:
    """The rest of its project is imported from the checkout, or is what a build left."""
    is_source = file.name == "setup.py" or file.suffix not in _NOT_COMPILED
    return is_source and not any(map(_BUILD_OUTPUT.fullmatch, file.parts))
