"""Clearing up after a command that was killed, and after years of commands that were not."""

import contextlib
import os
import shutil
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import psutil

_TOKEN = "STEPWATCH_TASK"
_DYING_S = 10
_SPARE_ENVIRONMENTS = 2
_RECENT_S = 24 * 3600


@contextlib.contextmanager
def repairable(marker: Path, repair: Callable[[], None]) -> Iterator[None]:
    """If the last such block did not reach its end, kill what it started and `repair` first.

    asv gives each git and each build a process group of its own, so they outlive a kill of ours.
    A daemon that left our session, such as a compiler cache, may serve others and is spared. The
    caller holds a lock.
    """
    if marker.is_symlink():
        _kill_processes_with(str(marker.readlink()))
        repair()
        marker.unlink()
    token = f"{os.getsid(0)}-{uuid.uuid4().hex}"
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.symlink_to(token)  # a link, unlike a file, appears together with its content
    os.environ[_TOKEN] = token
    try:
        yield
    finally:
        os.environ.pop(_TOKEN, None)
    marker.unlink()


def _kill_processes_with(token: str) -> None:
    def has_token(process: psutil.Process) -> bool:
        try:
            in_session = token.startswith(f"{os.getsid(process.pid)}-")
            return in_session and process.environ().get(_TOKEN) == token
        except (OSError, psutil.Error):
            return False

    deadline = time.monotonic() + _DYING_S
    # Again and again, since one may have forked meanwhile.
    while (alive := list(filter(has_token, psutil.process_iter()))) and time.monotonic() < deadline:
        for process in alive:
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.01)


def remove_tree(folder: Path) -> None:
    """Delete a folder, even a read-only one, or the file or link that is in its place."""
    if folder.is_symlink() or not folder.is_dir():
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            folder.unlink()
        return
    try:
        shutil.rmtree(folder)
    except PermissionError:
        for parent, names, _ in os.walk(folder):
            for inner in (Path(parent, name) for name in names):
                if not inner.is_symlink():
                    inner.chmod(0o700)
        shutil.rmtree(folder)


def prune_environments(folder: Path, wanted: Collection[Path]) -> None:
    """Delete old environments. Each edit of "matrix" makes a new one, and asv deletes none."""
    used_at = {}
    for home in folder.glob("*/"):
        if home.is_dir() and home not in wanted:
            info = home / "asv-env-info.json"  # asv rewrites it at every use
            used_at[home] = info.stat().st_mtime if info.exists() else 0.0
    for home in sorted(used_at, key=used_at.__getitem__)[:-_SPARE_ENVIRONMENTS]:
        if time.time() - used_at[home] > _RECENT_S:
            (home / "asv-env-info.json").unlink(missing_ok=True)  # half of one must not be used
            shutil.rmtree(home, ignore_errors=True)
