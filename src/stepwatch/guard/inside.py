"""Puts this process under the guard, before any measured code runs in it."""

from __future__ import annotations

import errno
import functools
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .rules import STEPS_VARIABLE, SUPERVISED_VARIABLE, VIEW_VARIABLE, Rules

_STARTED = "_stepwatch_guarded"  # on `sys`, since this module may be loaded under two names


def start() -> None:
    """Does nothing outside a stepwatch command, or the second time."""
    if namespaces := os.environ.pop(VIEW_VARIABLE, None):  # children are born there
        from .mounts import join

        try:
            join(namespaces.split())
        except OSError as error:  # `site` would print this one, and go on unguarded
            sys.exit(f"stepwatch could not enter the private view of your files: {error}")
    if hasattr(sys, _STARTED) or not (rules := Rules.in_force()):
        return
    setattr(sys, _STARTED, True)
    if STEPS_VARIABLE in os.environ:
        os.rename, os.replace = _across_mounts(os.rename), _across_mounts(os.replace)
    if rules.audits:
        from .portable import PortableGuard

        PortableGuard(rules).install()
    if rules.supervisor and SUPERVISED_VARIABLE not in os.environ:
        from .seccomp import hand_over

        if hand_over(rules.supervisor):
            os.environ[SUPERVISED_VARIABLE] = "1"


def _across_mounts(rename: Callable[..., None]) -> Callable[..., None]:
    """A view splits a disk into several mounts, and cannot rename a folder of the user's."""

    @functools.wraps(rename)
    def move(src: Any, dst: Any, **folders: int | None) -> None:
        try:
            rename(src, dst, **folders)
        except OSError as error:
            if error.errno != errno.EXDEV or any(each is not None for each in folders.values()):
                raise
            source, target = Path(os.fsdecode(src)), Path(os.fsdecode(dst))
            draft = target.with_name(f".{os.urandom(8).hex()}.tmp")
            if source.is_dir() and not source.is_symlink():
                shutil.copytree(source, draft, symlinks=True)
                rename(draft, target)
                shutil.rmtree(source)
            else:
                shutil.copy2(source, draft, follow_symlinks=False)
                rename(draft, target)
                source.unlink()

    return move
