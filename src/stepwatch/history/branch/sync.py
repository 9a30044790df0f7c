"""Results kept on an orphan git branch. docs/results-branch.md has the layout and the rules."""

import contextlib
import json
import random
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from stepwatch.config.settings import DEFAULT_RESULTS_BRANCH
from stepwatch.disk import needing_room
from stepwatch.errors import UserError
from stepwatch.git import CHOOSE_A_REMOTE, GitError, Repository, main_names
from stepwatch.history.branch.merge import LISTING, Mirror, is_description
from stepwatch.history.branch.plumbing import Entry, Plumbing
from stepwatch.history.storage.records import Warn, warn_on_stderr
from stepwatch.history.storage.storing import locked

_MARKER = "stepwatch-results.json"
_FORMAT = 1
# Losing a race means that another writer got through, so many tries are safe.
_MAX_TRIES = 100
_MAX_REFUSALS = 4


@dataclass(frozen=True)
class ResultsBranch:
    """At `remote`, or else the repository's usual one, or a local branch if it has none."""

    repo: Path
    results_dir: Path
    name: str = DEFAULT_RESULTS_BRANCH
    remote: str | None = None
    warn: Warn = warn_on_stderr
    main_branch: str | None = None  # git's settings for it may tell the remote

    def fetch(self) -> str | None:
        """Merge the branch into the local folders. Returns its commit, if it exists."""
        with self._syncing() as remote:
            tip = self._tip(remote)
            if tip:
                with locked(self.results_dir):
                    self._merge(self._entries(tip))
            return tip

    def push(self, message: str = "Add results") -> str | None:
        """Fetch, then add what the branch lacks. Returns the new commit, if one was needed."""
        with self._syncing() as remote:
            tip = self._tip(remote)
            refusals = 0
            for attempt in range(1, _MAX_TRIES + 1):
                additions = self._additions(tip)
                if not additions:
                    return None
                commit = self._git.commit(tip, additions, message)
                try:
                    self._advance(remote, tip, commit)
                except GitError as error:
                    failure = error
                else:
                    with locked(self.results_dir):
                        self._remember(additions)
                    with contextlib.suppress(GitError):  # the results are through
                        self._git.pack(commit)
                    return commit
                time.sleep(random.uniform(0, min(0.15 * attempt, 2)))
                previous, tip = tip, self._tip(remote)
                refusals = refusals + 1 if tip == previous else 0
                if refusals == _MAX_REFUSALS:
                    break
            raise UserError(
                f"cannot push to the branch {self.name}: {failure}\nThe results are safe in "
                f"{self.results_dir}. Check that you may write to the branch (in GitHub Actions, "
                "`permissions: contents: write`), and push again."
            )

    @contextlib.contextmanager
    def _syncing(self) -> Iterator[str | None]:
        """Gives the remote. One fetch or push at a time runs in a repository."""
        remote, own_dir = self._prepare(), self._git.own_dir()
        with needing_room(own_dir, self.results_dir), locked(own_dir):
            yield remote

    @property
    def _git(self) -> Plumbing:
        return Plumbing(self.repo)

    @property
    def _mirror(self) -> Mirror:
        return Mirror(self.results_dir, self.warn)

    @property
    def _ref(self) -> str:
        return f"refs/heads/{self.name}"

    def _prepare(self) -> str | None:
        """Check the names, and return the remote to use."""
        remotes = self._git.run("remote").splitlines()
        try:
            self._git.run("check-ref-format", self._ref)
        except GitError:
            raise UserError(f"{self.name!r} cannot name a git branch. Choose another.") from None
        if local := Repository(self.repo).find(self._ref):
            self._entries(local)  # even if the remote lacks it, the name may be taken by code
        if self.remote and self.remote not in remotes:
            choice = f"Name one of {', '.join(remotes)}" if remotes else "Add it, or name none"
            raise UserError(
                f"{self.repo} has no remote {self.remote!r} for the results. {choice} as "
                '"remote" in asv.conf.json.'
            )
        branches = (self.name, *main_names(self.main_branch))
        remote = Repository(self.repo, self.remote).remote(*branches, pushing=True)
        if remotes and not remote:
            raise UserError(f"the results could go to {' or '.join(remotes)}. {CHOOSE_A_REMOTE}")
        return remote

    def _tip(self, remote: str | None) -> str | None:
        if remote is None:
            return Repository(self.repo).find(self._ref)
        tracking = f"refs/remotes/{remote}/{self.name}"
        self._git.clear_abandoned_lock(tracking)
        try:
            lines = self._git.run("ls-remote", "--", remote, self._ref).splitlines()
            tip = {ref: commit for commit, ref in map(str.split, lines)}.get(self._ref)
            if tip is None or tip == Repository(self.repo).find(tracking):
                return tip
            options = ("tags", "prune", "write-fetch-head", "recurse-submodules", "filter")
            switches = ["--quiet", "--refmap=", *(f"--no-{option}" for option in options)]
            self._git.run("fetch", *switches, "--", remote, f"+{self._ref}:{tracking}")
        except GitError as error:
            raise UserError(
                f"cannot fetch the branch {self.name}: {error}\nCheck that `git fetch {remote}` "
                "works. Local results are unchanged."
            ) from None
        return Repository(self.repo).resolve(tracking)

    def _entries(self, tip: str) -> dict[str, Entry]:
        """The files of a results branch. Any other branch is refused."""
        entries = self._git.entries(tip)
        if marker := entries.get(_MARKER):
            try:
                found = json.loads(self._git.run("cat-file", "blob", marker.blob))["format"]
            except (GitError, ValueError, KeyError, TypeError, RecursionError):
                found = "unknown"
            if found != _FORMAT:
                raise UserError(f"the branch {self.name} has format {found}. Upgrade stepwatch.")
        elif entries:
            tops = {name.partition("/")[0] for name in entries}
            if LISTING not in entries or tops - {"results", "stepwatch", "README.md"}:
                raise UserError(
                    f"the branch {self.name} is not a results branch, so it was left alone. "
                    f"Name one that does not exist yet, such as {DEFAULT_RESULTS_BRANCH}."
                )
        return entries

    def _merge(self, entries: dict[str, Entry]) -> None:
        mirror = self._mirror
        ours = self._git.hash_files(mirror.files())
        wanted = {}
        for name, entry in entries.items():
            if ours.get(name) == entry.blob:
                continue
            if entry.is_file and (path := mirror.path(name)):
                wanted[name] = path
            elif name.startswith(("results/", "stepwatch/")):
                self.warn(f"skipped {name!r} on the results branch: it is not a plain result file.")
        # Descriptions first, so that an interruption never leaves a result that asv cannot place.
        names = sorted(wanted, key=lambda name: not is_description(name))
        texts = self._git.read([entries[name].blob for name in names])
        for name, text in zip(names, texts, strict=True):
            mirror.take(name, wanted[name], text)
        self._remember({name: entry.blob for name, entry in entries.items() if entry.is_file})

    def _remember(self, blobs: dict[str, str]) -> None:
        if names := [name for name in blobs if is_description(name)]:
            texts = self._git.read([blobs[name] for name in names])
            self._mirror.remember(dict(zip(names, texts, strict=True)))

    def _additions(self, tip: str | None) -> dict[str, str]:
        """After merging `tip` into the folders, the blobs by which they differ from it."""
        entries = self._entries(tip) if tip else {}
        mirror = self._mirror
        with locked(self.results_dir):
            self._merge(entries)
            files = mirror.files()
            changed = {
                name: files[name]
                for name, blob in self._git.hash_files(files).items()
                if name not in entries
                or (name.startswith("results/") and entries[name].blob != blob)
            }
            sound = {name: path for name, path in changed.items() if mirror.is_sound(name, path)}
            blobs = self._git.hash_files(sound, store=True)
        if blobs and _MARKER not in entries:
            blobs[_MARKER] = self._git.store(json.dumps({"format": _FORMAT}) + "\n")
        return blobs

    def _advance(self, remote: str | None, tip: str | None, commit: str) -> None:
        """Move the branch to `commit`, or fail if it is no longer at `tip`."""
        if remote is None:
            worktrees = self._git.run("worktree", "list", "--porcelain").splitlines()
            if f"branch {self._ref}" in worktrees:
                raise UserError(
                    f"the branch {self.name} is checked out, and results would change it under "
                    "you. Switch to another branch, or name another for the results."
                )
            self._git.clear_abandoned_lock(self._ref)
            self._git.run("update-ref", self._ref, commit, tip or "")
            return
        # A remote on this disk is served by our own child, which may have been killed with us.
        url = self._git.run("remote", "get-url", "--push", "--", remote)
        if (folder := self.repo / url.removeprefix("file://")).is_dir():
            with contextlib.suppress(GitError):
                Plumbing(folder).clear_abandoned_lock(self._ref)
        switches = ["--quiet", "--no-follow-tags", "--no-signed", "--recurse-submodules=no"]
        unmirrored = ["-c", f"remote.{remote}.mirror=false"]
        self._git.run(*unmirrored, "push", *switches, "--", remote, f"{commit}:{self._ref}")
