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


def read_tags(repository: Repository, timeline: Timeline) -> list[Tag]:
    """Oldest first. A tag on a release branch is placed where that branch forked."""
    fields = "--format=%(refname:strip=2) %(objectname) %(*objectname)"
    listing = repository.run("for-each-ref", "--sort=creatordate", fields, "refs/tags")
    if not listing:
        return []
    edges = repository.run("rev-list", "--first-parent", "--parents", "--tags", "--")
    parents = {row[0]: row[1] for row in map(str.split, edges.splitlines()) if len(row) > 1}
    measured = {commit.hash: position for position, commit in enumerate(timeline.measured)}
    nearest: dict[str, int | None] = dict(measured)
    tags = []
    for line in listing.split("\n"):
        name, *_, commit = line.rstrip(" ").split(" ")
        path = [commit]
        while path[-1] not in nearest and path[-1] in parents:
            path.append(parents[path[-1]])
        position = nearest.get(path[-1])
        nearest |= dict.fromkeys(path, position)
        if position is not None:
            tags.append(Tag(commit_text(name), position, commit in measured))
    return sorted(tags, key=lambda tag: (tag.position, not tag.is_measured))


def last_release(tags: Sequence[Tag], head: int) -> Tag | None:
    """The newest tag before position `head`. One that reads as a final version is preferred."""
    earlier = [tag for tag in tags if tag.position < head]
    releases = [tag for tag in earlier if _RELEASE.search(tag.name)]
    return next(reversed(releases or earlier), None)
