"""Running git, and questions to a repository."""

import os
import re
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from stepwatch.errors import UserError
from stepwatch.text import clip

# A git hook exports these, and they would aim every command at the user's own index.
REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
MOST_SUBJECT_CHARACTERS = 500
CHOOSE_A_REMOTE = (
    'Set "remote" under "stepwatch" in asv.conf.json, or run '
    "`git config checkout.defaultRemote NAME`."
)
NO_PROMPT = {"GIT_TERMINAL_PROMPT": "0"}  # for a fetch that we can do without
_LOGIN = re.compile(r"(?<=://)[^/@\s]+@")  # in a URL, where it may be a token
DEEPEN = "Run `git fetch --unshallow`, or set `fetch-depth: 0` on actions/checkout."


class GitError(UserError):
    """A git command failed."""

    def __init__(self, command: str, repo: Path, said: str) -> None:
        super().__init__(f"`git {command}` failed in {repo}: {said}")
        self.cause = clip(_LOGIN.sub("", said.partition("\n")[0]), 200)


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
        raise GitError(" ".join(arguments), repo, os.fsdecode(done.stderr).strip())
    return os.fsdecode(done.stdout).removesuffix("\n")


def null_ended(output: str) -> list[str]:
    """The items that a git command lists with -z."""
    return output.split("\0")[:-1]


def listed_python_files(folder: Path) -> list[str]:
    """The Python files that are tracked or not ignored, by their paths from `folder`."""
    return null_ended(git(folder, "ls-files", "-z", "-co", "--exclude-standard", "*.py"))


def init_like(model: "Repository", path: Path, *options: str) -> None:
    """An empty repository that can hold the objects of `model`, with its refs in plain files."""
    path.mkdir(parents=True)
    hashing = f"--object-format={model.run('rev-parse', '--show-object-format')}"
    plain = {"GIT_DEFAULT_REF_FORMAT": "files"}
    git(path, "init", "--quiet", "--template=", hashing, *options, variables=plain)


def config_variables(settings: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Settings for git's environment. Unlike `-c`, that shows no secret in a message."""
    variables: dict[str, str] = {}
    for number, (key, value) in enumerate(settings, int(os.environ.get("GIT_CONFIG_COUNT", "0"))):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        variables["GIT_CONFIG_COUNT"] = str(number + 1)
    return variables


def main_names(configured: str | None) -> list[str]:
    return [configured] if configured and configured != "HEAD" else ["main", "master"]


def commit_text(text: str) -> str:
    """A subject or an author's name, fit for a report. Git puts no limit on either."""
    return clip(os.fsencode(text).decode(errors="replace"), MOST_SUBJECT_CHARACTERS)


class TreeEntry(NamedTuple):
    mode: str
    blob: str

    @property
    def is_file(self) -> bool:
        return self.mode.startswith("100")  # not a link or a submodule


@dataclass(frozen=True)
class Repository:
    path: Path
    chosen_remote: str | None = None  # the "remote" setting
    options: tuple[str, ...] = ()  # git's own, before the command

    def run(
        self, *arguments: str, stdin: str = "", variables: Mapping[str, str] | None = None
    ) -> str:
        return git(self.path, *self.options, *arguments, stdin=stdin, variables=variables)

    def command(self, *arguments: str) -> list[str]:
        """The git command as the user would type it, from any folder."""
        return ["git", "-C", str(self.path), *self.options, *arguments]

    def is_shallow(self) -> bool:
        return self.run("rev-parse", "--is-shallow-repository") == "true"

    def is_bare(self) -> bool:
        return self.run("rev-parse", "--is-bare-repository") == "true"

    def common_dir(self) -> Path:
        """Where the objects are, which linked worktrees share."""
        return (self.path / self.run("rev-parse", "--git-common-dir")).absolute()

    def has(self, commit: str) -> bool:
        return self.find(commit) is not None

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
            raise UserError(f"{ref!r} is not in this shallow clone. {DEEPEN}")
        if ref == "HEAD":
            raise UserError(f"{self.path} has no commits yet. Make one first.")
        raise UserError(
            f"{ref!r} names no commit in {self.path}. Check it against `git log --oneline --all`, "
            "or fetch it first."
        )

    def subject(self, commit: str) -> str:
        options = ("-1", "--no-show-signature", "--encoding=UTF-8", "--format=%s")
        return commit_text(self.run("log", *options, commit))

    def parents(self, commit: str) -> list[str]:
        return self.run("rev-list", "--parents", "-1", commit).split()[1:]

    def author_date_s(self, commit: str) -> int:
        return int(self.run("log", "-1", "--no-show-signature", "--format=%at", commit))

    def files_between(self, old: str, new: str) -> list[str]:
        # Looking for renames would read the files, which a partial clone may not have.
        return null_ended(self.run("diff", "--name-only", "--no-renames", "-z", old, new))

    def entries(self, commit: str) -> dict[str, TreeEntry]:
        """Every file, link and submodule of the commit, by its path from the root."""
        entries = {}
        for line in null_ended(self.run("ls-tree", "-r", "-z", "--full-tree", commit)):
            details, _, path = line.partition("\t")
            mode, _, blob = details.split()
            entries[path] = TreeEntry(mode, blob)
        return entries

    def first_parents(self, *revisions: str) -> list[str]:
        """The first-parent commits, newest first. `revisions` are as `git rev-list` takes them."""
        return self.run("rev-list", "--first-parent", *revisions, "--").split()

    def is_ancestor(self, older: str, newer: str) -> bool:
        return not self.run("rev-list", "-1", older, f"^{newer}", "--")

    def setting(self, key: str) -> str | None:
        try:
            return self.run("config", "--get", key)
        except GitError:
            return None

    def settings(self, pattern: str, *options: str) -> dict[str, str]:
        """The settings whose key matches."""
        try:
            listing = self.run("config", *options, "-z", "--get-regexp", pattern)
        except GitError:
            return {}
        return dict(entry.partition("\n")[::2] for entry in null_ended(listing))

    def remotes(self) -> list[str]:
        return self.run("remote").splitlines()

    def remote(self, *branches: str, pushing: bool = False) -> str | None:
        """The chosen one, or origin, or the only one, or the one that git's settings give to
        `branches` or to the current branch. None where that leaves it open.
        """
        remotes = self.remotes()
        if self.chosen_remote in remotes:
            return self.chosen_remote
        if "origin" in remotes:
            return "origin"
        if len(remotes) < 2:
            return remotes[0] if remotes else None
        names = [*branches, self.run("branch", "--show-current")]
        keys = []
        if pushing:
            keys += [*(f"branch.{name}.pushRemote" for name in names), "remote.pushDefault"]
        keys += [f"branch.{name}.remote" for name in branches]
        keys += ["checkout.defaultRemote", f"branch.{names[-1]}.remote", "clone.defaultRemoteName"]
        return next((name for name in map(self.setting, keys) if name in remotes), None)

    def main_branch(self, configured: str | None) -> str:
        """The configured branch, or else the usual ones, locally or at the remote."""
        names = main_names(configured)
        remote = self.remote(*names)
        remotes = [remote] if remote else self.remotes() or ["origin"]
        choices = [
            [name] if local else [f"{each}/{name}" for each in remotes]
            for name in names
            for local in (True, False)
        ]
        if len(names) > 1:
            choices.append([f"{each}/HEAD" for each in remotes])
        for candidates in choices:
            found = {commit: name for name in candidates if (commit := self.find(name))}
            if len(found) > 1:
                either = " or ".join(found.values())
                raise UserError(f"the main branch may be {either}. {CHOOSE_A_REMOTE}")
            if found:
                return found.popitem()[1]
        tried = ", ".join(name for candidates in choices for name in candidates)
        fix = DEEPEN if self.is_shallow() else 'Set "branches" in asv.conf.json, or name a commit.'
        raise UserError(f"found no main branch (tried {tried}). {fix}")

    def merge_base(self, first: str, second: str) -> str:
        try:
            return self.run("merge-base", first, second)
        except GitError:
            fix = DEEPEN if self.is_shallow() else "Name the base commit yourself."
            raise UserError(f"{first} and {second} share no history here. {fix}") from None
