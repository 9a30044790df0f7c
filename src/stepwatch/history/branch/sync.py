"""Results kept on an orphan git branch. docs/how-it-works/results-branch.md has the rules."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from stepwatch.config.settings import DEFAULT_RESULTS_BRANCH
from stepwatch.disk import needing_room
from stepwatch.errors import UserError
from stepwatch.git import CHOOSE_A_REMOTE, GitError, TreeEntry, main_names
from stepwatch.history.branch.hashing import BlobCache
from stepwatch.history.branch.merge import LISTING, Mirror, is_description
from stepwatch.history.branch.plumbing import Plumbing
from stepwatch.history.branch.pushing import PushRefusedError, SharedBranch
from stepwatch.history.storage.records import Warn, warn_on_stderr
from stepwatch.history.storage.storing import locked

_MARKER = "stepwatch-results.json"
_FORMAT = 1


@dataclass(frozen=True)
class ResultsBranch:
    """The branch at `remote`, or else at the usual remote, or a local one if there is none."""

    repo: Path
    results_dir: Path
    name: str = DEFAULT_RESULTS_BRANCH
    remote: str | None = None
    warn: Warn = warn_on_stderr
    main_branch: str | None = None  # git's settings for it may tell the remote

    def fetch(self) -> str | None:
        """Merge the branch into the local folders. Returns its commit, if it exists."""
        with self._syncing() as branch:
            tip = branch.fetch_tip()
            if tip:
                with locked(self.results_dir):
                    self._merge(self._entries(tip), self._blobs.blobs_of(self._mirror.files()))
            return tip

    def push(self, message: str = "Add results") -> str | None:
        """Fetch, then add what the branch lacks. Returns the new commit, if one was needed."""
        additions: dict[str, str] = {}

        def commit_on(tip: str | None) -> str | None:
            nonlocal additions
            additions = self._additions(tip)
            return self._git.commit(tip, additions, message) if additions else None

        with self._syncing() as branch:
            try:
                commit = branch.push(commit_on)
            except PushRefusedError as error:
                raise UserError(f"{error} The results are safe in {self.results_dir}.") from None
            if commit:
                with locked(self.results_dir):
                    self._remember(additions)
                with contextlib.suppress(GitError):  # the results are through
                    self._git.pack(commit)
            return commit

    @contextlib.contextmanager
    def _syncing(self) -> Iterator[SharedBranch]:
        """One fetch or push at a time runs in a repository."""
        remote, own_dir = self._prepare(), self._git.own_dir()
        with needing_room(own_dir, self.results_dir), locked(own_dir):
            yield SharedBranch(self._git, remote, self.name)

    @property
    def _git(self) -> Plumbing:
        return Plumbing(self.repo, self.remote)

    @cached_property
    def _blobs(self) -> BlobCache:
        return BlobCache(self._git)

    @property
    def _mirror(self) -> Mirror:
        return Mirror(self.results_dir, self.warn)

    def _prepare(self) -> str | None:
        """Check the names, and return the remote to use."""
        remotes, ref = self._git.remotes(), f"refs/heads/{self.name}"
        try:
            self._git.run("check-ref-format", ref)
        except GitError:
            raise UserError(f"{self.name!r} cannot name a git branch. Choose another.") from None
        if local := self._git.find(ref):
            self._entries(local)  # even if the remote lacks it, the name may be taken by code
        if self.remote and self.remote not in remotes:
            choice = f"Name one of {', '.join(remotes)}" if remotes else "Add it, or name none"
            raise UserError(
                f"{self.repo} has no remote {self.remote!r} for the results. {choice} as "
                '"remote" in asv.conf.json.'
            )
        branches = (self.name, *main_names(self.main_branch))
        remote = self._git.remote(*branches, pushing=True)
        if remotes and not remote:
            raise UserError(f"the results could go to {' or '.join(remotes)}. {CHOOSE_A_REMOTE}")
        return remote

    def _entries(self, tip: str) -> dict[str, TreeEntry]:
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

    def _merge(self, entries: dict[str, TreeEntry], ours: dict[str, str]) -> dict[str, str]:
        """Take in the entries that differ from `ours`, the local blobs. Returns the paths taken."""
        mirror = self._mirror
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
        return {name: str(path) for name, path in wanted.items() if path.is_file()}

    def _remember(self, blobs: dict[str, str]) -> None:
        if names := [name for name in blobs if is_description(name)]:
            texts = self._git.read([blobs[name] for name in names])
            self._mirror.remember(dict(zip(names, texts, strict=True)))

    def _additions(self, tip: str | None) -> dict[str, str]:
        """After merging `tip` into the folders, the blobs by which they differ from it."""
        entries = self._entries(tip) if tip else {}
        mirror = self._mirror
        with locked(self.results_dir):
            files = mirror.files()
            ours = self._blobs.blobs_of(files)
            merged = self._merge(entries, ours)
            files, ours = files | merged, ours | self._git.hash_files(merged)
            changed = {
                name: files[name]
                for name, blob in ours.items()
                if name not in entries
                or (entries[name].blob != blob and name.startswith("results/"))
            }
            sound = {n: path for n, path in changed.items() if mirror.is_sound(n, Path(path))}
            blobs = self._git.hash_files(sound, store=True)
        if blobs and _MARKER not in entries:
            blobs[_MARKER] = self._git.store(json.dumps({"format": _FORMAT}) + "\n")
        return blobs
