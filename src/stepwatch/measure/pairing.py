"""Two revisions, installed side by side, and the benchmarks that they offer."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import PurePosixPath

from stepwatch.config.pytest_paths import PytestPaths
from stepwatch.environments.checkouts.gaps import merged
from stepwatch.environments.dependencies import dependency_files
from stepwatch.environments.packages.store import Package
from stepwatch.environments.revisions import Revision
from stepwatch.measure import machine_faults
from stepwatch.measure.budget import Budget
from stepwatch.measure.own_packages import own_packages, pin_files
from stepwatch.measure.sampling.jobs import Job, plan_jobs
from stepwatch.measure.sampling.lengths import WindowShare
from stepwatch.measure.sampling.pool import Pool
from stepwatch.measure.sampling.scheduler import Goal, Scheduler
from stepwatch.measure.session import Session
from stepwatch.measure.side import BASE, HEAD
from stepwatch.measure.suite.discovery import Catalog, Cell, suite_sources
from stepwatch.measure.suite.matching import named_as_in
from stepwatch.measure.suite.pytest_tree import PytestFiles
from stepwatch.text import some_of


class Pairing:
    def __init__(
        self,
        session: Session,
        base: Revision | None,
        head: Revision,
        packages: Mapping[str, Sequence[Package]] | None = None,
        newest: str | None = None,
    ) -> None:
        """With no base, head is paired with itself. With no `packages`, each side gets those that
        it pins otherwise than the other or the `newest` commit, or raises SideLacksPackages.
        """
        self.session = session
        older = session.install(BASE, base) if base else None
        newer = session.install(HEAD, head)
        self.sides = {BASE: older or dataclasses.replace(newer, label=BASE), HEAD: newer}
        laid = packages or own_packages(session, self.sides, self.changed_files(), newest)
        self.sides = {key: session.with_packages(s, laid[key]) for key, s in self.sides.items()}
        older, newer = self.sides[BASE] if base else None, self.sides[HEAD]
        session.progress.stage("Finding benchmarks")
        offered, on_base = session.catalogs(newer, older or newer)
        matched, self.lost_cases = named_as_in(offered, on_base)
        self.catalogs = {HEAD: offered, BASE: matched}

    @cached_property
    def suite_edited(self) -> bool:
        """Whether the working tree's suite, which is the one that runs, differs from base's."""
        session = self.session
        if not session.suite_is_tracked:
            own_tests = PytestFiles(session.config, self.sides[BASE].checkout)
            return own_tests.sources() != session.tests.sources()
        used = suite_sources(session.launcher.as_frozen(session.config.suite_dir))
        return self._own_sources(BASE) != (used, session.tests.sources())

    @cached_property
    def head_edits_rules(self) -> bool:
        """Whether the sides differ in their configuration or their suite."""
        base, head = (self.session.own_config(self.sides[label]) for label in (BASE, HEAD))
        if base.settings != head.settings or self._edits_suite_data:
            return True
        return self._own_sources(BASE) != self._own_sources(HEAD)

    @cached_property
    def base_own(self) -> Catalog:
        """What base's own suite offers, where that is another suite."""
        own = self.session.own_suite(self.sides[BASE])
        if not (own and (self.suite_edited or self._edits_suite_data)):
            return Catalog()
        return named_as_in(self.catalogs[HEAD], self.session.catalog(self.sides[BASE], own))[0]

    @property
    def _edits_suite_data(self) -> bool:
        """Whether head changes a file that may choose the suite's cases, such as pytest.ini."""
        config, root = self.session.config, self.session.repository.path
        tests = PytestPaths.read(config.settings.pytest)
        return any(
            (root / file).is_relative_to(config.suite_dir) or tests.belongs_to_suite(file)
            for file in map(PurePosixPath, self.changed_files())
        )

    def _own_sources(self, label: str) -> tuple[object, object]:
        session, side = self.session, self.sides[label]
        if (suite := session.own_suite(side)) is None:
            return None, None
        return suite_sources(suite), PytestFiles(session.own_config(side), side.checkout).sources()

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

    def jobs(self, cells: Sequence[Cell], *, one_suite: bool = False) -> list[Job]:
        """With `one_suite`, base never falls back on its own."""
        base_own = Catalog() if one_suite else self.base_own
        session = self.session
        is_first = session.suite_is_tracked and not session.own_suite(self.sides[BASE])
        return plan_jobs(cells, self.catalogs, base_own, session.keeps_sides_apart, is_first)

    def sample(
        self,
        jobs: Sequence[Job],
        goal: Goal,
        budget: Budget,
        pool: Pool | None = None,
        *,
        alone: bool = False,
    ) -> None:
        """Pass a `pool` in order to go on using its `setup_cache` results."""
        with contextlib.nullcontext(pool) if pool else self.session.pool() as used:
            traced = sum(job.cell.description.is_traced for job in jobs)
            settings = self.session.config.settings
            windows = WindowShare(settings.budget_s, max(len(jobs) - traced, 1), traced)
            at_once = 1 if alone else settings.pairs_at_once
            scheduler = Scheduler(used, self.sides, goal, budget, windows, at_once)
            scheduler.run(jobs, self.session.progress)
        config, refused = self.session.config, self.session.guard.refused()
        files = self.session.suite_files
        machine_faults.refuse(config, self.sides, self.catalogs, jobs, refused, files)

    def gap_notes(self) -> list[str]:
        return list(map(str, merged(gap for side in self.sides.values() for gap in side.gaps)))

    def changed_files(self) -> list[str]:
        base, head = self.sides[BASE].revision, self.sides[HEAD].revision
        uncommitted = () if base == head else (*base.uncommitted, *head.uncommitted)
        return [*self.session.repository.files_between(base.commit, head.commit), *uncommitted]

    @cached_property
    def moved_packages(self) -> dict[str, tuple[str | None, str | None]]:
        """Base's version and head's, of each package that differs."""
        session = self.session
        is_alike = session.shares_packages and not any(s.packages for s in self.sides.values())
        if is_alike or any(each.host_python is None for each in session.environments.values()):
            return {}
        old, new = (
            session.store(label).installed | {each.name: each.version for each in side.packages}
            for label, side in self.sides.items()
        )
        versions = {name: (old.get(name), new.get(name)) for name in {*old, *new}}
        return {name: both for name, both in versions.items() if both[0] != both[1]}

    def dependency_note(self) -> str | None:
        """A warning where the sides may ask for different packages, and get the same."""
        changed = self.changed_files() if self.session.shares_packages else []
        files = [f for f in dependency_files(changed) if f not in pin_files(self.session, changed)]
        if not files:
            return None
        return (
            f"{some_of(files)} changed, and was not read for pins, so a change of dependencies "
            "there was not measured. `compare --base-with` or `--base-python` can measure it."
        )
