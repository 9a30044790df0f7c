"""Adding a commit to a branch that other writers also push to."""

import contextlib
import random
import time
from collections.abc import Callable
from dataclasses import dataclass

from stepwatch.errors import UserError
from stepwatch.git import GitError
from stepwatch.history.branch.plumbing import Plumbing

# Losing a race means that another writer got through, so many tries are safe.
_MAX_TRIES = 100
_MAX_REFUSALS = 4


class PushRefusedError(UserError):
    """The branch stayed where it was, and still would not take the commit."""


@dataclass(frozen=True)
class SharedBranch:
    git: Plumbing
    remote: str | None  # None for a local branch
    name: str

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.name}"

    def fetch_tip(self) -> str | None:
        """Fetch the branch and return its commit, or None if it does not exist yet."""
        git, remote = self.git, self.remote
        if remote is None:
            return git.find(self.ref)
        tracking = f"refs/remotes/{remote}/{self.name}"
        git.clear_abandoned_lock(tracking)
        try:
            lines = git.run("ls-remote", "--", remote, self.ref).splitlines()
            tip = {ref: commit for commit, ref in map(str.split, lines)}.get(self.ref)
            if tip is None or tip == git.find(tracking):
                return tip
            options = ("tags", "prune", "write-fetch-head", "recurse-submodules", "filter")
            switches = ["--quiet", "--refmap=", *(f"--no-{option}" for option in options)]
            git.run("fetch", *switches, "--", remote, f"+{self.ref}:{tracking}")
        except GitError as error:
            raise UserError(
                f"cannot fetch the branch {self.name}: {error}\nCheck that `git fetch {remote}` "
                "works. Local results are unchanged."
            ) from None
        return git.resolve(tracking)

    def push(self, commit_on: Callable[[str | None], str | None]) -> str | None:
        """Push what `commit_on` builds on the tip, and start again if another writer came first.

        Returns the commit, or None as soon as `commit_on` does because there is nothing to add.
        """
        tip, refusals = self.fetch_tip(), 0
        for attempt in range(1, _MAX_TRIES + 1):
            if (commit := commit_on(tip)) is None:
                return None
            try:
                self._advance(tip, commit)
            except GitError as error:
                failure = error
            else:
                return commit
            time.sleep(random.uniform(0, min(0.15 * attempt, 2)))
            previous, tip = tip, self.fetch_tip()
            refusals = refusals + 1 if tip == previous else 0
            if refusals == _MAX_REFUSALS:
                break
        raise PushRefusedError(
            f"cannot push to the branch {self.name}: {failure}\nCheck that you may write to the "
            "branch (in GitHub Actions, `permissions: contents: write`), and push again."
        )

    def _advance(self, tip: str | None, commit: str) -> None:
        """Move the branch to `commit`, or fail if it is no longer at `tip`."""
        git, remote = self.git, self.remote
        if remote is None:
            if f"branch {self.ref}" in git.run("worktree", "list", "--porcelain").splitlines():
                raise UserError(
                    f"the branch {self.name} is checked out, and results would change it under "
                    "you. Switch to another branch, or name another for the results."
                )
            git.clear_abandoned_lock(self.ref)
            git.run("update-ref", self.ref, commit, tip or "")
            return
        # A remote on this disk is served by our own child, which may have been killed with us.
        url = git.run("remote", "get-url", "--push", "--", remote)
        if (folder := git.path / url.removeprefix("file://")).is_dir():
            with contextlib.suppress(GitError):
                Plumbing(folder).clear_abandoned_lock(self.ref)
        switches = ["--quiet", "--no-follow-tags", "--no-signed", "--recurse-submodules=no"]
        unmirrored = ["-c", f"remote.{remote}.mirror=false"]
        git.run(*unmirrored, "push", *switches, "--", remote, f"{commit}:{self.ref}")
