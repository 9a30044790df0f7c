"""Whether a change touches any file that is worth measuring."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath
from typing import get_args

from stepwatch.config.project import FILE_NAMES, Config
from stepwatch.config.pytest_paths import SETTINGS_FILES, PytestPaths
from stepwatch.github import names
from stepwatch.github.workflows.written import written_action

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
    prefix = names.prefix()
    guarded = {names.action_file(prefix)}
    guarded |= {f".github/workflows/{names.workflow(kind)}" for kind in get_args(names.Workflow)}
    configs = (config.path.with_name(name) for name in (*FILE_NAMES, config.path.name))
    action = written_action(root, prefix)
    # A committed copy of stepwatch, unless this repository is stepwatch's own.
    source = (action.source if action else None) or ""
    copy = [root / source] if source.startswith("./") else []
    for path in (config.suite_dir, *configs, *copy):
        if path.is_relative_to(root):
            guarded.add(path.relative_to(root).as_posix())
    tests = PytestPaths.read(config.settings.pytest)

    def is_test(path: PurePosixPath) -> bool:
        return path.name not in SETTINGS_FILES and tests.belongs_to_suite(path)

    def is_guarded(path: PurePosixPath) -> bool:
        return any(map(path.is_relative_to, guarded)) or is_test(path)

    return sorted(path for path in changed if is_guarded(PurePosixPath(path)))


def _matches(path: str, patterns: Iterable[str]) -> bool:
    """A pattern that matches a folder matches all that is in it."""
    for pattern in patterns:
        pieces = re.split(r"(\*\*/|\*\*|\*|\?)", pattern.rstrip("/"))
        expression = "".join(_WILDCARDS.get(piece) or re.escape(piece) for piece in pieces)
        if re.fullmatch(f"{expression}(/.*)?", path, re.DOTALL):
            return True
    return False
