"""Replacing the site's folder so that a failure leaves the previous site whole."""

import fcntl
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stepwatch.errors import UserError
from stepwatch.files import explaining_errors

MARKER = ".stepwatch-site"


def check_output(out_dir: Path, results_dir: Path) -> None:
    """Refuse a folder that is not ours to replace."""
    out_dir, results_dir = out_dir.resolve(), results_dir.resolve()
    if out_dir.is_relative_to(results_dir) or results_dir.is_relative_to(out_dir):
        raise UserError(
            f"the site's folder {out_dir} overlaps the results in {results_dir}. Choose another "
            "with --out."
        )
    try:
        names = [entry.name for entry in out_dir.iterdir()]
    except FileNotFoundError:
        return
    except NotADirectoryError:
        raise UserError(f"{out_dir} is a file. Choose a folder with --out.") from None
    if names and MARKER not in names:
        raise UserError(
            f"{out_dir} holds files that stepwatch did not publish, so it was left as it is. "
            "Choose another folder with --out, or delete that one yourself."
        )


@contextmanager
def replacing(out_dir: Path) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `out_dir` if the block succeeds.

    What someone added at the top of the old site, such as CNAME or .git, moves to the new one.
    """
    out_dir = out_dir.resolve()
    stage = out_dir.with_name(f".{out_dir.name}-staging")
    with explaining_errors(f"cannot write the site to {out_dir}"), _alone_in(stage):
        try:
            _settle(stage, out_dir)  # after a publish that was killed
            (stage / ".gitignore").write_text("*\n")
            (draft := stage / "new").mkdir()
            yield draft
            (draft / MARKER).write_text(json.dumps({"format": 1}))
            if out_dir.exists():
                out_dir.rename(stage / "old")
            draft.rename(out_dir)
        finally:
            _settle(stage, out_dir)


def _settle(stage: Path, out_dir: Path) -> None:
    """Undo a swap that got half way, or finish one that got further. It may be cut short too."""
    old = stage / "old"
    if old.exists() and not out_dir.exists():
        old.rename(out_dir)
    elif old.exists():
        for entry in list(old.iterdir()):
            if not os.path.lexists(out_dir / entry.name):
                entry.rename(out_dir / entry.name)
        shutil.rmtree(stage / "new", ignore_errors=True)
        old.rename(stage / "new")  # half deleted, it must not pass for a site
    with suppress(FileNotFoundError):
        shutil.rmtree(stage / "new")
    (stage / ".gitignore").unlink(missing_ok=True)


@contextmanager
def _alone_in(stage: Path) -> Iterator[None]:
    """A lock that leaves no file beside the site. The last holder removes it and the folder."""
    path = stage / "lock"
    stage.parent.mkdir(parents=True, exist_ok=True)
    while True:
        with suppress(FileExistsError):
            stage.mkdir()
        try:
            lock = path.open("a")
        except FileNotFoundError:
            if stage.is_symlink():
                raise
            continue
        with lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not _is_still_at(path, lock.fileno()):
                continue
            try:
                yield
            finally:
                path.unlink()
                with suppress(OSError):  # the next holder has moved in
                    stage.rmdir()
            return


def _is_still_at(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except FileNotFoundError:
        return False
