"""Git plumbing that leaves the checkout, the index and the hooks of a repository alone."""

import os
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from stepwatch.files import draft_in, remove_abandoned_drafts
from stepwatch.git import Repository

_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=false",
    "core.splitIndex=false",
    "core.sparseCheckout=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "fetch.writeCommitGraph=false",
)
_IDENTITY = {
    f"GIT_{role}_{part}": text
    for role in ("AUTHOR", "COMMITTER")
    for part, text in (("NAME", "stepwatch"), ("EMAIL", "stepwatch@localhost"))
}
_BLOBS_AT_ONCE = 200
_MOST_LOOSE_COMMITS = 100
# Git holds the lock of a ref for milliseconds.
_ABANDONED_S = 10


class Plumbing(Repository):
    def run(
        self, *arguments: str, stdin: str = "", variables: Mapping[str, str] | None = None
    ) -> str:
        # Git reads this variable as it does -c, and our messages then show the bare command.
        settings = [os.environ.get("GIT_CONFIG_PARAMETERS", ""), *(f"'{s}'" for s in _SETTINGS)]
        own = _IDENTITY | {"GIT_CONFIG_PARAMETERS": " ".join(settings).strip()}
        return super().run(*arguments, stdin=stdin, variables={**(variables or {}), **own})

    def own_dir(self) -> Path:
        return self.common_dir() / "stepwatch"

    def read(self, blobs: Sequence[str]) -> Iterator[bytes]:
        for first in range(0, len(blobs), _BLOBS_AT_ONCE):
            batch = blobs[first : first + _BLOBS_AT_ONCE]
            output = os.fsencode(self.run("cat-file", "--batch", stdin="\n".join(batch) + "\n"))
            position = 0
            for _ in batch:
                start = output.index(b"\n", position) + 1
                size = int(output[position:start].split()[2])
                yield output[start : start + size]
                position = start + size + 1

    def hash_files(self, paths: Mapping[str, str | Path], *, store: bool = False) -> dict[str, str]:
        if not paths:
            return {}
        listing = "".join(f"{path}\n" for path in paths.values())
        options = ["--no-filters", "--stdin-paths", *(["-w"] if store else [])]
        blobs = self.run("hash-object", *options, stdin=listing).split()
        return dict(zip(paths, blobs, strict=True))

    def store(self, text: str) -> str:
        return self.run("hash-object", "-w", "--no-filters", "--stdin", stdin=text)

    def commit(
        self,
        parent: str | None,
        blobs: Mapping[str, str],
        message: str,
        removing: Sequence[str] = (),
    ) -> str:
        """A commit, on no branch yet, that lays these files over its parent's."""
        listing = "".join(f"0 {'0' * len(parent or '')}\t{name}\0" for name in removing)
        listing += "".join(f"100644 {blob}\t{name}\0" for name, blob in blobs.items())
        scratch = draft_in(self.own_dir())
        remove_abandoned_drafts(scratch.parent)
        scratch.mkdir(parents=True)
        try:
            index = {"GIT_INDEX_FILE": str(scratch / "index")}
            self.run("read-tree", parent or "--empty", variables=index)
            self.run("update-index", "-z", "--index-info", stdin=listing, variables=index)
            tree = self.run("write-tree", variables=index)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        parents = ["-p", parent] if parent else []
        return self.run("commit-tree", "--no-gpg-sign", *parents, tree, stdin=message)

    def pack(self, tip: str) -> None:
        """Pack the objects of a line of commits, once many are loose.

        Each commit has a tree that lists every result, so loose ones grow with the square of the
        history. Git's own housekeeping cannot be relied on: actions/checkout turns it off.
        """
        if int(self.run("rev-list", "--count", "--unpacked", tip, "--")) >= _MOST_LOOSE_COMMITS:
            options = ("--quiet", "--revs", "--unpacked", "--incremental", "--delta-base-offset")
            name = self.common_dir() / "objects/pack/pack"
            self.run("pack-objects", *options, str(name), stdin=f"{tip}\n")
            self.run("prune-packed", "--quiet")

    def clear_abandoned_lock(self, ref: str) -> None:
        """Git never removes the lock file that a killed git left on a ref."""
        lock = self.common_dir() / f"{ref}.lock"
        try:
            seen = lock.stat().st_mtime
            deadline = min(seen, time.time()) + _ABANDONED_S
            while lock.stat().st_mtime == seen:
                if time.time() >= deadline:
                    lock.unlink()
                time.sleep(0.02)
        except OSError:
            pass  # It is gone, or git will name it.
