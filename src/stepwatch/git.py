"""Read-only questions to a git repository."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from stepwatch.errors import UserError

# A git hook exports these, and they would aim every command at the user's own index.
REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_DEEPEN = "Run `git fetch --unshallow`, or set `fetch-depth: 0` on actions/checkout."


class GitError(UserError):
    """A git command failed."""


def git(
    repo: Path, *arguments: str, stdin: str = "", variables: Mapping[str, str] | None = None
) -> str:
    """Run git in `repo` and return its output, less the final newline."""
    inherited = {key: text for key, text in os.environ.items() if key not in REPOSITORY_VARIABLES}
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", "-C", str(repo), *arguments],
            input=os.fsencode(stdin),
            capture_output=True,
            env={**inherited, **(variables or {})},
        )
    except FileNotFoundError:
        raise UserError("git was not found. Install it and put it on PATH.") from None
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip()
        raise GitError(f"`git {' '.join(arguments)}` failed in {repo}: {reason}")
    return os.fsdecode(done.stdout).removesuffix("\n")


@dataclass(frozen=True)
class Repository:
    path: Path

    def run(self, *arguments: str) -> str:
        return git(self.path, *arguments)

    def is_shallow(self) -> bool:
        return self.run("rev-parse", "--is-shallow-repository") == "true"

    def is_bare(self) -> bool:
        return self.run("rev-parse", "--is-bare-repository") == "true"

    def find(self, ref: str) -> str | None:
        """The full hash of the commit that `ref` names, if any."""
        try:
            return self.run(
                "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}"
            )
        except GitError:
            return None

    def resolve(self, ref: str) -> str:
        """The full hash of the commit that `ref` names."""
        if commit := self.find(ref):
            return commit
        if self.is_shallow():
            raise UserError(f"{ref!r} is not in this shallow clone. {_DEEPEN}")
        if ref == "HEAD":
            raise UserError(f"{self.path} has no commits yet. Make one first.")
        raise UserError(
            f"{ref!r} names no commit in {self.path}. Check it against `git log --oneline --all`, "
            "or fetch it first."
        )

    def subject(self, commit: str) -> str:
        subject = self.run("log", "-1", "--no-show-signature", "--format=%s", commit)
        return os.fsencode(subject).decode(errors="replace")

    def parents(self, commit: str) -> list[str]:
        return self.run("rev-list", "--parents", "-1", commit).split()[1:]

    def author_date_s(self, commit: str) -> int:
        return int(self.run("log", "-1", "--no-show-signature", "--format=%at", commit))

    def first_parents(self, *revisions: str) -> list[str]:
        """Newest first. `revisions` are as `git rev-list` takes them."""
        return self.run("rev-list", "--first-parent", *revisions, "--").split()

    def is_ancestor(self, older: str, newer: str) -> bool:
        return not self.run("rev-list", "-1", older, f"^{newer}", "--")

    def main_branch(self, configured: str | None) -> str:
        """The configured branch, or else the usual ones, locally or at origin."""
        names = [configured] if configured not in (None, "HEAD") else ["main", "master"]
        candidates = [f"{prefix}{name}" for name in names for prefix in ("", "origin/")]
        if len(names) > 1:
            candidates.append("origin/HEAD")
        for candidate in candidates:
            if self.find(candidate):
                return candidate
        fix = _DEEPEN if self.is_shallow() else 'Set "branches" in asv.conf.json, or name a commit.'
        raise UserError(f"found no main branch (tried {', '.join(candidates)}). {fix}")

    def merge_base(self, first: str, second: str) -> str:
        try:
            return self.run("merge-base", first, second)
        except GitError:
            fix = _DEEPEN if self.is_shallow() else "Name the base commit yourself."
            raise UserError(f"{first} and {second} share no history here. {fix}") from None
