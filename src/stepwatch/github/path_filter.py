"""Whether a change touches any file that is worth measuring."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath

from stepwatch.config.project import FILE_NAMES, Config
from stepwatch.config.pytest_paths import SETTINGS_FILES, PytestPaths
from stepwatch.github import names

_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def is_filtered(config: Config) -> bool:
    return bool(config.settings.github.paths or config.settings.github.paths_ignore)


def is_worth_measuring(config: Config, root: Path, changed: Collection[str]) -> bool:
    service = config.settings.github
    wanted = (path for path in changed if not service.paths or _matches(path, service.paths))
    return any(not _matches(path, service.paths_ignore) for path in wanted) or any(
        gate_edits(config, root, changed)
    )


def gate_edits(config: Config, root: Path, changed: Iterable[str]) -> list[str]:
    """The changed files that a pull request is judged by."""
    guarded = [f"{names.ACTION_FOLDER}/", ".github/workflows/stepwatch-"]
    if config.suite_dir.is_relative_to(root):
        guarded.append(f"{config.suite_dir.relative_to(root).as_posix()}/")
    configs = (*FILE_NAMES, config.path.name)
    tests = PytestPaths.read(config.settings.pytest)

    def is_test(path: PurePosixPath) -> bool:
        return path.name not in SETTINGS_FILES and tests.belongs_to_suite(path)

    return sorted(
        p
        for p in changed
        if p.startswith(tuple(guarded)) or Path(p).name in configs or is_test(PurePosixPath(p))
    )


def _matches(path: str, patterns: Iterable[str]) -> bool:
    """A pattern that matches a folder matches all that is in it."""
    for pattern in patterns:
        pieces = re.split(r"(\*\*/|\*\*|\*|\?)", pattern.rstrip("/"))
        expression = "".join(_WILDCARDS.get(piece) or re.escape(piece) for piece in pieces)
        if re.fullmatch(f"{expression}(/.*)?", path, re.DOTALL):
            return True
    return False
