"""Setting up the guard on the user's files, for the processes that a command starts."""

import contextlib
import itertools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from stepwatch.disk import needing_room
from stepwatch.environments.caches import make_shared_caches, shared_caches
from stepwatch.environments.cleanup import remove_tree
from stepwatch.errors import UserError
from stepwatch.guard import supervisor
from stepwatch.guard.ledger import Ledger
from stepwatch.guard.mounts import PRIVATE
from stepwatch.guard.plan import is_private, mount_points, plan
from stepwatch.guard.rules import Rules, is_within
from stepwatch.guard.view import NoView, private_view

VIEWS_VARIABLE = "STEPWATCH_PRIVATE_VIEWS"
_UNUSED = ""  # the label of the view that was made as a trial, until the first side takes it


@dataclass(frozen=True)
class GuardedPaths:
    tree: Path  # the user's working tree
    own: Sequence[Path]
    linked: Sequence[Path] = ()
    writable: Sequence[Path] = ()
    shared: Sequence[Path] = ()


class _OpenView(NamedTuple):
    variables: dict[str, str]  # that send a process into it
    close: Callable[[], None]


class Guard:
    """Gives each side a private view where the system allows, and else the portable guard."""

    def __init__(self, paths: GuardedPaths, folder: Path, ledger: Path) -> None:
        self._folder = folder
        self._views: dict[str, _OpenView] = {}  # by label
        self._numbers = itertools.count()
        self._rules = _rules(paths, folder, ledger)
        self._steps: list[tuple[str, str]] = []
        with needing_room(folder):
            self.why_no_views = self._try_views(paths)
            self._supervisor = self._try_supervising() if self.why_no_views else None
            self._variables = self._rules.save(folder / "rules.json")

    def enclose(self, label: str) -> dict[str, str]:
        """The variables that guard a side. What it changed under this label before is gone."""
        if self.why_no_views:
            return self._variables
        if old := self._views.pop(label, None):
            old.close()
        trial = self._views.pop(_UNUSED, None)
        try:
            self._views[label] = trial or self._new_view()
        except NoView as error:
            raise UserError(
                f"cannot give {label} a private view of your files: {error}. Set "
                f"{VIEWS_VARIABLE}=0 to use the portable guard."
            ) from None
        return self._variables | self._views[label].variables

    @property
    def watches_only_python(self) -> bool:
        return bool(self.why_no_views) and not self._supervisor

    def keeps_private(self, path: Path) -> bool:
        """Whether a write there stays in the side's view."""
        return is_private(path, self._steps)

    def is_shared(self, path: Path) -> bool:
        """Whether new files in this folder are meant to be really made."""
        return is_within(str(path), self._rules.writable) or str(path) in self._rules.open_folders

    def refused(self) -> list[Path]:
        """What the portable guard has kept measured code from changing."""
        names = Path(self._rules.refusals).read_bytes().split(b"\0")[:-1]
        return [Path(os.fsdecode(name)) for name in dict.fromkeys(names)]

    def close(self) -> None:
        for view in self._views.values():
            view.close()
        if self._supervisor:
            self._supervisor.close()

    def _try_supervising(self) -> supervisor.Supervisor | None:
        rules = self._rules._replace(supervisor=str(self._folder))
        if supervisor.is_offered():
            with contextlib.suppress(OSError):  # some network disks hold no socket
                if (started := supervisor.Supervisor(rules)).works():
                    self._rules = rules
                    return started
                started.close()
        return None

    def _try_views(self, paths: GuardedPaths) -> str | None:
        if sys.platform != "linux":
            return "they need Linux"
        if os.environ.get(VIEWS_VARIABLE) == "0":
            return f"{VIEWS_VARIABLE} is 0"
        mounts = mount_points()
        used = [Path.home(), paths.tree, *paths.linked, Path("/var/tmp")]
        self._steps = plan(self._rules, mounts, [path.resolve() for path in used])
        try:
            self._views[_UNUSED] = self._new_view()
        except NoView as error:
            self._steps = []
            return f"the system refused one ({error})"
        # A disk that is mounted on demand comes after the view is made, and so is not in it.
        audits = any(k == "autofs" and not p.is_relative_to("/proc") for p, k in mounts.items())
        private = [path for kind, path in self._steps if kind == PRIVATE]
        self._rules = self._rules._replace(private=private, audits=audits)
        return None

    def _new_view(self) -> _OpenView:
        folder = self._folder / f"{next(self._numbers):08}"  # of one length for both sides
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(remove_tree, folder)
            variables = cleanup.enter_context(private_view(folder, self._steps))
            return _OpenView(variables, cleanup.pop_all().close)


@contextlib.contextmanager
def guarding(paths: GuardedPaths, folder: Path, ledger: Path) -> Iterator[Guard]:
    """A guard, with `folder` and `ledger` in one of `paths.own`. The caller deletes `folder`."""
    folder.mkdir()
    make_shared_caches()
    (made := Ledger(str(ledger))).begin()
    try:
        with contextlib.closing(Guard(paths, folder, ledger)) as guard:
            yield guard
    finally:
        made.close()


def _rules(paths: GuardedPaths, folder: Path, ledger: Path) -> Rules:
    writable, shared = ([path.resolve() for path in own] for own in (paths.writable, paths.shared))
    # A variable may have made a cache of a folder that holds much else.
    precious = (Path.home().resolve(), paths.tree.resolve())
    caches = [c for c in shared_caches() if not any(p.is_relative_to(c) for p in precious)]
    # To make or replace a file is to change its folder.
    opened = [_nearest_folder(path) for path in writable if not path.is_dir()]
    opened += [_nearest_folder(path) for path in shared if not path.is_file()]
    (refusals := folder / "refusals").touch()
    return Rules(
        own=[str(path.resolve()) for path in paths.own],
        writable=list(map(str, [*writable, *caches])),
        open_folders=list(map(str, opened)),
        linked=[str(path.resolve()) for path in paths.linked],
        private=[],
        audits=True,
        ledger=str(ledger),
        refusals=str(refusals),
    )


def _nearest_folder(path: Path) -> Path:
    return next(filter(Path.is_dir, (path, *path.parents)))
