"""Files in Git LFS. They are copied from the repository's own store, which needs no git-lfs."""

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from stepwatch.environments.checkouts.gaps import Gap
from stepwatch.files import copy_file
from stepwatch.git import NO_PROMPT, GitError, Repository

_POINTER = re.compile(rb"version \S+\r?\noid sha256:([0-9a-f]{64})\r?\nsize (\d+)\s*")
_MOST_POINTER_BYTES = 1024  # by its specification
_MOST_NAMED = 200  # on a command line


def replace_pointers(
    repository: Repository, commit: str, checkout: Path, names: Iterable[str]
) -> list[Gap]:
    """Fetches what the store lacks, unless the user's own checkout does without that file too."""
    pointers = {name: found for name in names if (found := _read_pointer(checkout / name))}
    if not pointers:
        return []
    store = repository.common_dir() / (repository.setting("lfs.storage") or "lfs") / "objects"

    def stored(name: str) -> Path | None:
        oid, size_bytes = pointers[name]
        path = store / oid[:2] / oid[2:4] / oid
        return path if path.is_file() and path.stat().st_size == size_bytes else None

    remote, why = repository.remote() or "REMOTE", ""
    wanted = [n for n in pointers if not stored(n) and not _read_pointer(repository.path / n)]
    if wanted and os.environ.get("GIT_LFS_SKIP_SMUDGE", "0").lower() in ("", "0", "false"):
        try:
            _fetch(repository, remote, commit, wanted)
        except GitError as error:
            why = f"Fetching failed ({error.cause}). "
    for name in pointers:
        if content := stored(name):
            mode = (checkout / name).stat().st_mode
            (checkout / name).unlink()
            copy_file(content, checkout / name)
            (checkout / name).chmod(mode)
    if not (lacking := tuple(name for name in pointers if not stored(name))):
        return []
    install = "" if shutil.which("git-lfs") else "install git-lfs and "
    fetch = repository.command("lfs", "fetch", remote, commit[:12])
    return [Gap("pointer", lacking, f"{why}If a benchmark needs it, {install}run", tuple(fetch))]


def _read_pointer(path: Path) -> tuple[str, int] | None:
    if path.is_symlink() or not path.is_file() or path.stat().st_size > _MOST_POINTER_BYTES:
        return None
    found = _POINTER.fullmatch(path.read_bytes())
    return (found[1].decode(), int(found[2])) if found else None


def _fetch(repository: Repository, remote: str, commit: str, names: list[str]) -> None:
    patterns = ",".join(re.sub(r"[][*,\\ !#]", "?", name) for name in names)
    only = [f"--include={patterns}"] if len(names) <= _MOST_NAMED else []
    repository.run("lfs", "fetch", *only, "--", remote, commit, variables=NO_PROMPT)
