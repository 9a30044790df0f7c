"""Putting the measured commits in order: git's where there is a repository, else by date."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from stepwatch.errors import UserError
from stepwatch.git import Repository, commit_text, git
from stepwatch.history.storage.records import Warn


@dataclass(frozen=True)
class Commit:
    hash: str
    date: datetime
    subject: str | None = None  # Unknown without the repository, as is the author.
    author: str | None = None

    @property
    def short(self) -> str:
        return self.hash[:8]


@dataclass(frozen=True)
class Timeline:
    measured: tuple[Commit, ...]  # Oldest first. A position in a series is an index into this.
    branch: tuple[Commit, ...] = ()  # Every first-parent commit, measured or not, oldest first.

    @cached_property
    def _places(self) -> dict[str, int]:
        return {commit.hash: place for place, commit in enumerate(self.branch)}

    def between(self, good: Commit, bad: Commit) -> tuple[Commit, ...] | None:
        """The commits of `good..bad`, or None where the repository does not know them."""
        if good.hash not in self._places or bad.hash not in self._places:
            return None
        return self.branch[self._places[good.hash] + 1 : self._places[bad.hash] + 1]


def order_commits(
    dates: Mapping[str, datetime], repo: Repository | None, branch: str | None, warn: Warn
) -> Timeline:
    by_date = [Commit(*item) for item in sorted(dates.items(), key=lambda item: item[::-1])]
    if repo is None:
        return Timeline(tuple(by_date))
    lines = (_first_parents(repo, tip) for tip in _tips(repo, branch, warn))
    line = max(lines, key=lambda line: sum(commit.hash in dates for commit in line), default=[])
    ordered = [commit for commit in line if commit.hash in dates]
    if not ordered:
        warn(f"no result is of a commit on the branch in {repo.path}, so the order is by date")
        return Timeline(tuple(by_date))

    placed = {commit.hash for commit in ordered}
    others = [commit for commit in by_date if commit.hash not in placed]
    unknown = _unknown_to(repo, others)
    if aside := len(others) - len(unknown):
        warn(f"left out {aside} measured commit(s) that are not on the branch's first-parent line")
    if unknown:
        warn(f"{len(unknown)} measured commit(s) are not in {repo.path}, and are placed by date")
    merged: list[Commit] = []
    for commit in ordered:
        while unknown and unknown[0].date <= dates[commit.hash]:
            merged.append(unknown.pop(0))
        merged.append(commit)
    return Timeline((*merged, *unknown), tuple(line))


def _tips(repo: Repository, branch: str | None, warn: Warn) -> list[str]:
    """The local branch and the remote's: either may be the one that is behind."""
    try:
        name = repo.main_branch(branch)
    except UserError:
        if branch not in (None, "HEAD"):
            warn(f"{repo.path} has no branch {branch}, so HEAD stands in for it")
        name = "HEAD"
    at_remote = f"{repo.remote(name) or 'origin'}/{name}"
    return list(dict.fromkeys(filter(None, map(repo.find, (name, at_remote)))))


def _first_parents(repo: Repository, tip: str) -> list[Commit]:
    options = ("--first-parent", "--reverse", "--no-show-signature", "--encoding=UTF-8")
    log = repo.run("log", *options, "--format=%H%x00%ct%x00%an%x00%s", tip, "--")
    rows = (row.split("\0", 3) for row in log.split("\n"))
    return [
        Commit(
            commit,
            datetime.fromtimestamp(int(date_s or 0), UTC),
            *map(commit_text, (subject, author)),
        )
        for commit, date_s, author, subject in rows
    ]


def _unknown_to(repo: Repository, commits: list[Commit]) -> list[Commit]:
    asked = "".join(f"{commit.hash}\n" for commit in commits)
    answers = git(
        repo.path, "cat-file", "--batch-check", stdin=asked, variables={"GIT_NO_LAZY_FETCH": "1"}
    )
    return [
        commit
        for commit, answer in zip(commits, answers.splitlines(), strict=True)
        if answer.split()[1] != "commit"
    ]
