"""A copy of the measured commit for one run of a script, so that what it writes goes nowhere."""

import contextlib
import functools
import os
import re
import shutil
import sys
from pathlib import Path

from stepwatch.files import copy_file
from stepwatch.git import GitError, git
from stepwatch.guard.view import inner_view
from stepwatch.workloads.script.launchers import MeasuredEnvironment
from stepwatch.workloads.script.surroundings import LEVELS, links_around

_NOT_DATA = re.compile(r"(^|/)(\.[^/]*|__pycache__|[^/]*\.egg-info|venv)(/|$)")
_MOST_NAMED = 4


class WorkingCopy:
    def __init__(self, scratch: Path, folder: str, has_view: bool) -> None:
        checkout = measured_checkout()
        path = scratch.joinpath(*["above"] * LEVELS, "project")
        # In a view of its own, a run can use the checkout as it is, however large that is.
        self.path = checkout if has_view and checkout.is_dir() else path
        self.cwd = self.path / folder
        configured_in = Path(os.environ.get("ASV_CONF_DIR", "."))
        self._tree = Path(_git(configured_in, "rev-parse", "--show-toplevel").strip() or ".")
        self._tree = self._tree.resolve()
        self.typed_in = self._tree / folder
        self._source = checkout if checkout.is_dir() else self._tree
        if not checkout.is_dir():  # asv's `existing` environment has none
            self._copy_tree()
        elif not has_view:
            self._copy_checkout(checkout)

    def links(self, environment: MeasuredEnvironment) -> dict[str, str]:
        return links_around(self.path, self._tree, environment.home, environment.host)

    def relocate(self, word: str) -> str:
        """Turns a path into the user's working tree into the same path of the commit."""
        tree = re.escape(str(self._tree))
        return re.sub(rf"(?:^|(?<=[=:,\s])){tree}(?=[/\s]|$)", lambda _: str(self.path), word)

    def original(self, file: str) -> str:
        """The file that this one of the copy was made from."""
        inside = Path(file).is_relative_to(self.path)
        return str(self._source / Path(file).relative_to(self.path)) if inside else file

    def shorten(self, text: str) -> str:
        return text.replace(f"{self.path}/", "")

    def advice_on_links(self, error: str, started: bool) -> str:
        """What to add to an error that may come from the files which git ignores."""
        listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        ignored = [name.rstrip("/") for name in _git(self._tree, *listing).split("\0")[:-1]]
        absent = [name for name in ignored if not os.path.lexists(self.path / name)]
        if named := [name for name in absent if self._is_named(name, error)]:
            path = Path(max(named, key=len))
            # The whole folder, since a script may only look whether the files beside it exist.
            whole = path.parent if (self._tree / path).is_file() and path.parent.name else path
            return (
                f" Git ignores {path}, so no commit has it. Pass --link {whole}, or list that "
                'under "link" in asv.conf.json.'
            )
        if started or not (data := [name for name in absent if not _NOT_DATA.search(name)]):
            return ""
        return (
            f" If it needs files that git ignores ({', '.join(data[:_MOST_NAMED])}), pass --link "
            'PATH, or list them under "link" in asv.conf.json.'
        )

    def _is_named(self, name: str, error: str) -> bool:
        for spelling in (name, os.path.relpath(self.path / name, self.cwd)):
            # A folder called `out` is not meant by "out of memory".
            end = r"['\"/]" if re.fullmatch(r"\w+", spelling) else r"(?![\w-])"
            if re.search(rf"(?<![\w.-]){re.escape(spelling)}{end}", error):
                return True
        return False

    def _copy_checkout(self, checkout: Path) -> None:
        left_out = shutil.ignore_patterns(".git", "__pycache__")
        shutil.copytree(checkout, self.path, True, left_out, copy_function=copy_file)
        if (checkout / ".git").exists():  # scripts like to log their commit
            (self.path / ".git").symlink_to(checkout / ".git")

    def _copy_tree(self) -> None:
        self.path.mkdir(parents=True)
        listing = _git(self._tree, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        for name in listing.split("\0")[:-1]:
            if (self._tree / name).is_file():
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                copy_file(self._tree / name, self.path / name)


def fresh_view(folder: Path) -> contextlib.AbstractContextManager[dict[str, str]]:
    """A view in which no earlier run has left anything, but bytecode and compiled kernels."""
    home = measured_checkout().parent
    kept = [entry for entry in sys.path if entry.endswith("-packages")] + [str(home / "lib")]
    if cache := os.environ.get("TORCHINDUCTOR_CACHE_DIR"):
        Path(cache).mkdir(parents=True, exist_ok=True)
        kept.append(cache)
    return inner_view(folder, kept, str(measured_checkout().parents[LEVELS - 1]))


def measured_checkout() -> Path:
    return Path(os.environ.get("ASV_ENV_DIR", os.devnull), "project")


def project_mentions(pattern: str) -> bool:
    """Whether the working tree's Python has the pattern, so that both sides get one answer."""
    return _mentions(Path(os.environ.get("ASV_CONF_DIR", ".")).resolve(), pattern)


@functools.cache
def _mentions(folder: Path, pattern: str) -> bool:
    return bool(_git(folder, "grep", "-lE", "--untracked", pattern, "--", ":/*.py"))


def _git(folder: Path, *arguments: str) -> str:
    """What git prints, or nothing outside a repository."""
    try:
        return git(folder, *arguments)
    except GitError:
        return ""
