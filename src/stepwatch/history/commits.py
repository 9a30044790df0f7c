"""Putting the measured commits in order: git's where there is a repository, else by date."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from stepwatch.errors import UserError
from stepwatch.git import GitError, Repository, commit_text
from stepwatch.history.storage.records import Warn

_LOG_OPTIONS = ("--first-parent", "--reverse", "--no-show-signature", "--encoding=UTF-8", "-z")
_REVERTED_HASH = re.compile(r"[Rr]everts commit ([0-9a-f]{7,64})")
_REVERTED_SUBJECT = re.compile(r'Revert "(.+)"')
_PULL_REQUEST = re.compile(r" \(#\d+\)$")


@dataclass(frozen=True)
class Commit:
    hash: str
    date: datetime
    subject: str | None = None  # Unknown without the repository, as is the author.
    author: str | None = None
    reverts: tuple[str, ...] = ()  # The earlier commits that its message says it reverts.

    @property
    def short(self) -> str:
        return self.hash[:8]


@dataclass(frozen=True)
class Timeline:
    measured: tuple[Commit, ...]  # Oldest first. A position in a series is an index into this.
    branch: tuple[Commit, ...] = ()  # Every first-parent commit, measured or not, oldest first.
    aside: frozenset[str] = frozenset()  # The measured commits of other branches.

    @cached_property
    def position_of(self) -> dict[str, int]:
        """Each measured commit's position, by its hash."""
        return {commit.hash: position for position, commit in enumerate(self.measured)}

    @cached_property
    def _places(self) -> dict[str, int]:
        return {commit.hash: place for place, commit in enumerate(self.branch)}

    def between(self, good: str, bad: str) -> tuple[Commit, ...] | None:
        """The commits of `good..bad`, or None where the repository does not know them."""
        if good not in self._places or bad not in self._places:
            return None
        return self.branch[self._places[good] + 1 : self._places[bad] + 1]


def order_commits(
    dates: Mapping[str, datetime],
    parents: Mapping[str, str],
    repo: Repository | None,
    branch: str | None,
    warn: Warn,
    through: str | None = None,
) -> Timeline:
    """`parents` has each commit's first parent, where our records tell it.

    If the branch does not run `through` that commit, the line that ends there stands in for it.
    """
    by_date = [Commit(*item) for item in sorted(dates.items(), key=lambda item: item[::-1])]
    if repo is None:
        return Timeline(tuple(by_date))
    lines = [_first_parents(repo, tip) for tip in _tips(repo, branch, warn)]
    if through:
        lines = [line for line in lines if any(commit.hash == through for commit in line)]
        lines = lines or [_first_parents(repo, through)]
    line = max(lines, key=lambda line: sum(commit.hash in dates for commit in line), default=[])
    ordered = [commit for commit in line if commit.hash in dates]
    if not ordered:
        warn(f"no result is of a commit on the branch in {repo.path}, so the order is by date")
        return Timeline(tuple(by_date))

    placed = {commit.hash for commit in ordered}
    others = [commit for commit in by_date if commit.hash not in placed]
    unknown = _unknown_to(repo, others)
    older = _beyond_the_clone(repo, line, others, unknown, parents) if others else []
    placed.update(commit.hash for commit in older)
    if older:
        warn(
            f"{len(older)} measured commit(s) lie beyond the shallow clone {repo.path}, so their "
            "order may be a guess. `git fetch --unshallow` settles it."
        )
    if through:  # whoever asks for one line expects the others to be left out
        return Timeline((*older, *ordered), tuple(line))
    if aside := frozenset({commit.hash for commit in others} - placed - unknown):
        warn(
            f"left out {len(aside)} measured commit(s) that are not on the branch's "
            "first-parent line"
        )
    if dropped := len(unknown - placed):
        warn(
            f"left out {dropped} measured commit(s) that are not in {repo.path}. Either a rebase "
            "or a force push dropped them, or `git fetch` will bring them."
        )
    return Timeline((*older, *ordered), tuple(line), aside)


def first_parent(repo: Repository, commit: str) -> str | None:
    """The commit's first parent, from the object itself, since a shallow clone hides it."""
    header = repo.run("cat-file", "commit", commit).partition("\n\n")[0]
    return found[1] if (found := re.search(r"(?m)^parent (\w+)$", header)) else None


def _beyond_the_clone(
    repo: Repository,
    line: Sequence[Commit],
    others: Sequence[Commit],
    unknown: set[str],
    parents: Mapping[str, str],
) -> list[Commit]:
    """Those of `others` that are ancestors of a shallow clone's oldest commit, oldest first."""
    if not (commit := first_parent(repo, line[0].hash)):
        return []
    chain: dict[str, None] = {}
    while commit and commit not in chain:
        chain[commit], commit = None, parents.get(commit)

    # What grew out of the known line, and is not part of it, was dropped.
    children: dict[str, list[str]] = {}
    for child, parent in parents.items():
        children.setdefault(parent, []).append(child)
    waiting, descendants = [*chain, *(commit.hash for commit in line)], set()
    while waiting:
        descendants.add(each := waiting.pop())
        waiting += children.pop(each, ())
    # Nothing is written later than a descendant of it is committed.
    undecided = unknown - descendants
    guessed = [each for each in others if each.hash in undecided and each.date <= line[0].date]
    measured = {each.hash: each for each in others}
    return [*guessed, *(measured[each] for each in reversed(chain) if each in measured)]


def _tips(repo: Repository, branch: str | None, warn: Warn) -> list[str]:
    """The local branch and the remote's, since either may be behind, less one that was replaced."""
    try:
        name = repo.main_branch(branch)
    except UserError:
        if branch not in (None, "HEAD"):
            warn(f"{repo.path} has no branch {branch}, so HEAD stands in for it")
        name = "HEAD"
    remote_name = f"{repo.remote(name) or 'origin'}/{name}"
    local, remote = repo.find(name), repo.find(remote_name)
    if local and remote and local != remote:
        if not repo.is_ancestor(local, remote):
            if _once_held(repo, remote_name, local):
                return [remote]
            if not repo.is_ancestor(remote, local) and _once_held(repo, name, remote):
                return [local]
        return [local, remote]
    return [tip] if (tip := local or remote) else []


def _once_held(repo: Repository, ref: str, commit: str) -> bool:
    """Whether the reflog shows that `ref` was at `commit`."""
    try:
        return repo.run("merge-base", "--fork-point", ref, commit) == commit
    except GitError:
        return False


def _first_parents(repo: Repository, tip: str) -> list[Commit]:
    log = repo.run("log", *_LOG_OPTIONS, "--format=%H%x00%ct%x00%an%x00%s%x00%b", tip, "--")
    fields = iter(log.split("\0"))
    line: list[Commit] = []
    named: dict[str, str] = {}  # by abbreviation and by subject
    for commit, date_s, author, subject, body in zip(*[fields] * 5, strict=False):
        date = datetime.fromtimestamp(int(date_s or 0), UTC)
        reverts = _reverted(subject, body, named)
        line.append(Commit(commit, date, commit_text(subject), commit_text(author), reverts))
        named[commit[:7]] = named[_PULL_REQUEST.sub("", subject)] = commit
    return line


def _reverted(subject: str, body: str, named: Mapping[str, str]) -> tuple[str, ...]:
    """The commits that a message reverts. A squash or a rebase may leave only the subject true."""
    hashes = (named.get(short[:7]) for short in _REVERTED_HASH.findall(body))
    quoted = (_REVERTED_SUBJECT.match(text) for text in (subject, body))
    subjects = (named.get(_PULL_REQUEST.sub("", match[1])) for match in quoted if match)
    return tuple(filter(None, hashes)) or tuple(filter(None, subjects))


def _unknown_to(repo: Repository, commits: list[Commit]) -> set[str]:
    asked = "".join(f"{commit.hash}\n" for commit in commits)
    offline = {"GIT_NO_LAZY_FETCH": "1"}
    answers = repo.run("cat-file", "--batch-check", stdin=asked, variables=offline)
    return {
        commit.hash
        for commit, answer in zip(commits, answers.splitlines(), strict=True)
        if answer.split()[1] != "commit"
    }
