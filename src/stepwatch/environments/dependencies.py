"""The files in which a project names the packages that it needs."""

import fnmatch
from collections.abc import Iterable

DEPENDENCY_FILES = (
    *("*requirements*.txt", "requirements/*", "constraints*.txt", "environment*.y*ml"),
    *("pyproject.toml", "setup.py", "setup.cfg", "Pipfile*", "*.lock", "pylock*.toml"),
)


def dependency_files(paths: Iterable[str]) -> list[str]:
    return sorted(
        {
            path
            for path in paths
            for pattern in DEPENDENCY_FILES
            if fnmatch.fnmatch(path, pattern) or fnmatch.fnmatch(path, f"*/{pattern}")
        }
    )
