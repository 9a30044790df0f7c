"""Two revisions, installed side by side, and the benchmarks that they offer."""

import fnmatch
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from stepwatch.measure.catalog import Catalog, Cell, python_files
from stepwatch.measure.jobs import Job, plan_jobs
from stepwatch.measure.revisions import Revision
from stepwatch.measure.rig import Rig
from stepwatch.measure.side import BASE, HEAD

_DEPENDENCY_FILES = (
    *("*requirements*.txt", "requirements/*", "constraints*.txt", "environment*.y*ml"),
    *("pyproject.toml", "setup.py", "setup.cfg", "Pipfile*", "*.lock", "pylock*.toml"),
)


class Pairing:
    def __init__(self, rig: Rig, base: Revision, head: Revision) -> None:
        self.rig = rig
        self.sides = {BASE: rig.install(BASE, base), HEAD: rig.install(HEAD, head)}
        rig.progress.stage("Finding benchmarks")
        self.catalogs = {label: rig.catalog(side) for label, side in self.sides.items()}

    @cached_property
    def suite_edited(self) -> bool:
        """Whether the working tree's suite, which is the one that runs, differs from base's."""
        own = self.rig.own_suite(self.sides[BASE])
        if own is None:
            return self.rig.config.suite_dir.is_relative_to(self.rig.repository.path)
        return _sources(own) != _sources(self.rig.config.suite_dir)

    @cached_property
    def base_own(self) -> Catalog:
        """What base's own suite offers, where that is another suite."""
        own = self.rig.own_suite(self.sides[BASE])
        return self.rig.catalog(self.sides[BASE], own) if own and self.suite_edited else Catalog()

    @cached_property
    def cells(self) -> dict[str, Cell]:
        """Head's benchmarks, and those that head lost without their being deleted."""
        base, head = self.catalogs[BASE], self.catalogs[HEAD]
        lost = {
            name: cell
            for name, cell in (self.base_own.cells if head.failed_modules else {}).items()
            if cell.module in head.failed_modules
        }
        return lost | base.cells | head.cells

    def jobs(self, cells: Sequence[Cell]) -> list[Job]:
        return plan_jobs(cells, self.catalogs, self.base_own, self.rig.one_at_a_time)

    def changed_dependency_files(self) -> list[str]:
        base, head = self.sides[BASE], self.sides[HEAD]
        between = (base.revision.commit, head.revision.commit)
        changed = self.rig.repository.run("diff", "--name-only", "-z", *between).split("\0")
        return dependency_files([*changed, *head.revision.uncommitted])


def dependency_files(paths: Iterable[str]) -> list[str]:
    return sorted(
        {
            path
            for path in paths
            for pattern in _DEPENDENCY_FILES
            if fnmatch.fnmatch(path, pattern) or fnmatch.fnmatch(path, f"*/{pattern}")
        }
    )


def _sources(suite: Path) -> dict[Path, bytes]:
    return {path.relative_to(suite): path.read_bytes() for path in python_files(suite)}
