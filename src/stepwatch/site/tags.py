"""The repository's tags, placed among the measured commits."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from stepwatch.git import Repository, commit_text
from stepwatch.history.commits import Timeline

_RELEASE = re.compile(r"(^v|\d\.)\d+$")


@dataclass(frozen=True)
class Tag:
    name: str
    position: int  # Of its own commit or, if that has no results, of the last before it that has.
    is_measured: bool


@dataclass(frozen=True)
class AsideTag:
    """A tag whose results are those of a commit on another branch, which only Compare shows."""

    name: str
    commit: str  # Its own or, if that has no results, the last before it that has.
    subject: str
    is_measured: bool


def read_tags(repository: Repository, timeline: Timeline) -> tuple[list[Tag], list[AsideTag]]:
    """The tags, oldest first. One on a branch without results is placed where that forked."""
    fields = "--format=%(refname:strip=2) %(objectname) %(*objectname)"
    listing = repository.run("for-each-ref", "--sort=creatordate", fields, "refs/tags")
    if not listing:
        return [], []
    edges = repository.run("rev-list", "--first-parent", "--parents", "--tags", "--")
    parents = {row[0]: row[1] for row in map(str.split, edges.splitlines()) if len(row) > 1}
    positions = timeline.position_of
    nearest: dict[str, str | None] = {commit: commit for commit in (*positions, *timeline.aside)}
    tags, aside = [], []
    for line in listing.split("\n"):
        name, *_, commit = line.rstrip(" ").split(" ")
        path = [commit]
        while path[-1] not in nearest and path[-1] in parents:
            path.append(parents[path[-1]])
        found = nearest.get(path[-1])
        nearest |= dict.fromkeys(path, found)
        if found in positions:
            tags.append(Tag(commit_text(name), positions[found], found == commit))
        elif found:
            subject = repository.subject(found)
            aside.append(AsideTag(commit_text(name), found, subject, found == commit))
    return sorted(tags, key=lambda tag: (tag.position, not tag.is_measured)), aside


def last_release(tags: Sequence[Tag], head: int) -> Tag | None:
    """The newest tag before position `head`. One that reads as a final version is preferred."""
    earlier = [tag for tag in tags if tag.position < head]
    releases = [tag for tag in earlier if _RELEASE.search(tag.name)]
    return next(reversed(releases or earlier), None)
