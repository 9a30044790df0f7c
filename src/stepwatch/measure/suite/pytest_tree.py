"""The folder in which pytest runs: a commit's files, with one set of tests laid over them.

The tests are copies, and everything else is a link to the commit's own. So a test finds the right
commit's files by any relative path. A large file of the tests is a link to the user's, which the
guard keeps from being changed.
"""

import json
import re
import shutil
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path, PurePosixPath

from stepwatch.config.project import Config
from stepwatch.config.pytest_paths import CONFTEST, SETTINGS_FILES, PytestPaths, is_test_module
from stepwatch.environments import build_detection
from stepwatch.environments.cleanup import remove_tree
from stepwatch.errors import UserError
from stepwatch.git import GitError, Repository, git
from stepwatch.measure.side import Side
from stepwatch.measure.worker.wire import PYTEST_MANIFEST

_MENTIONS = re.compile(rb"(?<!cudnn\.)\b(codspeed_)?benchmark\b")
_LARGEST_COPY_BYTES = 2**20


class PytestFiles:
    """The tests as they are in one tree: the user's own, or a commit's."""

    def __init__(self, config: Config, root: Path) -> None:
        self._listed = PytestPaths.read(config.settings.pytest)
        self._subdir = config.asv.repo_subdir
        self._generated = config.generated_paths
        self._root = root

    @classmethod
    def of_working_tree(cls, config: Config, repository: Repository) -> "PytestFiles":
        root = repository.path
        if config.settings.pytest and root == config.mirror_dir:
            try:
                root = Path(git(config.path.parent, "rev-parse", "--show-toplevel"))
            except GitError:
                raise UserError(
                    f'"pytest" needs a working tree, and {config.path} lies in none. Move it into '
                    "a clone."
                ) from None
        files = cls(config, root)
        for path in files._listed.paths:
            if not any(file.is_relative_to(path) for file in files._candidates):
                raise UserError(
                    f'{config.path}: "pytest" lists {str(path)!r}, but {root / path} holds no '
                    "test_*.py or *_test.py that git would track. Give a folder or a file, from "
                    'the repository\'s root, and an option as one entry, such as "-m slow".'
                )
        return files

    @cached_property
    def modules(self) -> dict[str, PurePosixPath]:
        """The files to collect, by dotted name. Importing every unit test would take long."""
        through_fixtures = any(map(self.mentions_benchmarks, self._helpers))
        return {
            ".".join(file.with_suffix("").parts): file
            for file in self._candidates
            if through_fixtures or self.mentions_benchmarks(file)
        }

    def mentions_benchmarks(self, file: PurePosixPath) -> bool:
        return bool(_MENTIONS.search((self._root / file).read_bytes()))

    def freeze(self, folder: Path) -> None:
        """From now on, read a copy that the user's edits do not reach."""
        self._copy_to(folder)
        self._root = folder

    def sources(self) -> dict[PurePosixPath, bytes]:
        files = (*self.modules.values(), *self._helpers)
        return {file: (self._root / file).read_bytes() for file in files}

    def lay_over(self, side: Side, name: str) -> Path:
        """Make the folder, in the side's own environment."""
        tree = side.checkout.parent / name
        remove_tree(tree)
        (tree.parent / "pytest.ini").touch()  # or pytest may look up as far as the working tree
        roots = build_detection.source_roots(side.checkout / self._subdir)
        inner = [PurePosixPath(root.relative_to(side.checkout)) for root in roots]
        folders = {above for path in (*self._files, *inner) for above in path.parents} | {*inner}
        for folder in folders:
            (tree / folder).mkdir(parents=True, exist_ok=True)
        self._copy_to(tree)
        built = dict(_built_packages(side, inner))
        for folder in folders:
            _link_the_rest(tree, folder, side.checkout, built)
        manifest = {
            "modules": {module: str(file) for module, file in self.modules.items()},
            "options": self._listed.options,
            "project": self._subdir,
            "roots": list(map(str, inner)),
        }
        (tree / PYTEST_MANIFEST).write_text(json.dumps(manifest))
        return tree

    def _copy_to(self, folder: Path) -> None:
        for file in self._files:
            source = self._root / file
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            if file.suffix == ".py" or source.stat().st_size <= _LARGEST_COPY_BYTES:
                shutil.copy(source, folder / file)
            else:
                (folder / file).symlink_to(source.resolve())

    @cached_property
    def _files(self) -> list[PurePosixPath]:
        if not self._listed.paths:
            return []
        names = git(self._root, "ls-files", "-z", "-co", "--exclude-standard").split("\0")[:-1]
        ours = [path for path in self._generated if self._root in path.parents]
        return [
            file
            for file in sorted(map(PurePosixPath, set(names)))
            if self._listed.belongs_to_suite(file)
            and (self._root / file).is_file()
            and not any(map((self._root / file).is_relative_to, ours))
        ]

    @property
    def _candidates(self) -> list[PurePosixPath]:
        return list(filter(self._listed.may_hold_benchmarks, self._files))

    @property
    def _helpers(self) -> list[PurePosixPath]:
        others = (file for file in self._files if file not in self._listed.paths)
        return [file for file in others if file.suffix == ".py" and not is_test_module(file.name)]


def _built_packages(side: Side, roots: list[PurePosixPath]) -> Iterator[tuple[PurePosixPath, Path]]:
    """A built project's sources lack the compiled parts, so its links lead to the build."""
    for site in side.sites:
        for installed in site.iterdir():
            if (installed / "__init__.py").is_file():
                yield from ((root / installed.name, installed) for root in roots)


def _link_the_rest(
    tree: Path, folder: PurePosixPath, checkout: Path, built: Mapping[PurePosixPath, Path]
) -> None:
    package = next((place for place in (folder, *folder.parents) if place in built), None)
    real = built[package] / folder.relative_to(package) if package else checkout / folder
    for entry in real.iterdir() if real.is_dir() else ():
        link = tree / folder / entry.name
        # A conftest.py or a pytest.ini that the tests no longer have would still steer pytest.
        left_out = entry.name in ("__pycache__", ".pytest_cache", CONFTEST, *SETTINGS_FILES)
        if not left_out and not link.is_symlink() and not link.exists():
            link.symlink_to(built.get(folder / entry.name, entry))
