"""The "pytest" setting: which files are pytest benchmarks, and which belong with them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

SETTINGS_FILES = (
    *("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"),
    *("pyproject.toml", "setup.cfg", "tox.ini"),
)
CONFTEST = "conftest.py"
# pytest's own two patterns, and those that projects commonly add under `python_files`.
_TEST_MODULE = re.compile(r"(test_.*|.*_test|bench(mark)?_.*|.*_bench(mark)?s?)\.py")
_HOLDS_NO_PRODUCT = re.compile(r"tests?|bench(es|marks?)?")


def is_test_module(name: str) -> bool:
    return bool(_TEST_MODULE.fullmatch(name))


def is_test_folder(folder: PurePosixPath) -> bool:
    return any(map(_HOLDS_NO_PRODUCT.fullmatch, folder.parts))


@dataclass(frozen=True)
class PytestPaths:
    paths: tuple[PurePosixPath, ...]  # from the repository's root
    options: tuple[str, ...]

    @classmethod
    def read(cls, entries: Sequence[str]) -> "PytestPaths":
        """Raises ValueError."""
        options = tuple(entry for entry in entries if entry.startswith("-"))
        paths = tuple(PurePosixPath(entry) for entry in entries if entry not in options)
        for path in paths:
            if path.is_absolute() or {"..", ".git"} & set(path.parts):
                raise ValueError(f'"pytest" takes paths inside the repository, not {str(path)!r}')
            if "::" in str(path):
                raise ValueError(
                    f'"pytest" takes files and folders, not {str(path)!r}. To choose tests, add an '
                    'entry such as "-k forward"'
                )
        if options and not paths:
            raise ValueError('"pytest" has only options. Add the path of the tests')
        return cls(paths, options)

    def may_hold_benchmarks(self, file: PurePosixPath) -> bool:
        if file in self.paths:
            return file.suffix == ".py"
        # Outside a folder of tests, `bench_x.py` is as likely to be the code under test.
        named = is_test_folder(file.parent) or file.stem.startswith("test_")
        named |= file.stem.endswith("_test")
        return named and is_test_module(file.name) and any(map(file.is_relative_to, self.paths))

    def belongs_to_suite(self, file: PurePosixPath) -> bool:
        """Whether both sides get one copy of it. That must never hold for the code under test."""
        below = [path for path in self.paths if file.is_relative_to(path)]
        above = any(path.is_relative_to(file.parent) for path in self.paths)
        if file.name == CONFTEST or file.name in SETTINGS_FILES:
            return above or bool(below)
        beside = any(path.parent == file.parent for path in self.paths)
        if (below or beside) and is_test_folder(file.parent):
            return True
        return self.may_hold_benchmarks(file)
