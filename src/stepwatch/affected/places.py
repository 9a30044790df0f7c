"""Where the repository's files lie while a side runs."""

from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from stepwatch.affected.footprint import Usages
from stepwatch.affected.snapshot import Snapshot
from stepwatch.environments.build_detection import source_roots, top_level_names
from stepwatch.measure.processes.replies import Traced
from stepwatch.measure.session import Session
from stepwatch.measure.side import Side
from stepwatch.measure.suite.discovery import Cell, suite_sources

_SUITE_ELSEWHERE = "<suite>"


def suite_files(session: Session) -> dict[str, bytes]:
    """The working tree's benchmark files, which run on every commit, by their paths."""
    suite, folder = session.config.suite_dir, _suite_folder(session)
    files = {folder / path: text for path, text in suite_sources(suite).items()}
    return {str(path): text for path, text in (files | session.tests.sources()).items()}


class Places:
    def __init__(self, session: Session, side: Side, cell: Cell, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        is_test = cell.description.is_test  # its folder mirrors the whole repository
        installed = dict(_installed(side, side.checkout / session.config.asv.repo_subdir))
        self._is_built = side.layout_file is None or bool(top_level_names(side.sites))
        folders = {
            cell.suite: PurePosixPath() if is_test else _suite_folder(session),
            side.checkout: PurePosixPath(),
            **installed,
            session.repository.path: PurePosixPath(),
        }
        self._folders = [(f"{real.resolve()}/", name) for real, name in folders.items()]

    @property
    def roots(self) -> list[str]:
        return [root for root, _ in self._folders]

    def usages(self, traced: Traced) -> Usages:
        modules, functions = set(), set()
        for file, lines in traced.ran.items():
            for path in self._tracked([file]):
                modules.add(path)
                if outline := self._snapshot.outline(path):
                    names = filter(None, map(outline.function_at, lines))
                    functions |= {(path, name) for name in names}
        return Usages(
            modules=frozenset(modules),
            functions=frozenset(functions),
            read=frozenset(self._paths(traced.read)),
            probed=frozenset(self._paths(traced.probed)),
            listed=frozenset(self._paths(traced.listed)),
            searched=frozenset(self._paths(traced.searched)),
            built=self._is_built or traced.compiled,
            opaque=traced.opaque,
        )

    def own_file(self, cell: Cell) -> Usages:
        """The least that importing the benchmark's module uses."""
        stem = cell.suite.resolve().joinpath(*cell.module.split("."))
        return Usages(modules=frozenset(self._tracked([f"{stem}.py", f"{stem}/__init__.py"])))

    def _tracked(self, files: Iterable[str]) -> Iterator[str]:
        """The commit's own files, and not those of an environment inside the working tree."""
        return (path for path in self._paths(files) if path in self._snapshot.contents)

    def _paths(self, files: Iterable[str]) -> Iterator[str]:
        for file in files:
            for root, name in self._folders:
                if f"{file}/".startswith(root):
                    yield str(name / file[len(root) :])
                    break


def _suite_folder(session: Session) -> PurePosixPath:
    if not session.suite_is_tracked:
        return PurePosixPath(_SUITE_ELSEWHERE)
    return PurePosixPath(session.config.suite_dir.relative_to(session.repository.path))


def _installed(side: Side, project: Path) -> Iterator[tuple[Path, PurePosixPath]]:
    """The packages and modules that a build has copied, each with its source."""
    for site in side.sites:
        for source in (entry for root in source_roots(project) for entry in root.iterdir()):
            if (site / source.name).exists():
                yield site / source.name, PurePosixPath(source.relative_to(side.checkout))
