"""The line of commits that a search walks."""

import contextlib

from stepwatch.errors import UserError
from stepwatch.git import Repository


def chain_of(repository: Repository, span: str) -> list[str]:
    """The commits from GOOD to BAD, both included, along first parents where they lead to GOOD."""
    older, dots, newer = span.partition("..")
    if not dots or not older or newer.startswith("."):
        raise UserError(f"{span!r} is not a range. Write GOOD..BAD, as in v1.0..main.")
    newer = newer or "HEAD"
    good, bad = repository.resolve(older), repository.resolve(newer)
    if good == bad:
        raise UserError(f"{older} and {newer} are the same commit. Give an older one as GOOD.")
    if repository.is_ancestor(bad, good):
        raise UserError(f"{span} is reversed: {newer} is the older commit. Write {newer}..{older}.")
    if not repository.is_ancestor(good, bad):
        fork = repository.merge_base(older, newer)
        raise UserError(
            f"{older} is not an ancestor of {newer}. Start where they part: {fork[:12]}..{newer}."
        )
    return _line(repository, good, bad)


def _line(repository: Repository, good: str, bad: str) -> list[str]:
    listed = repository.run("rev-list", "--ancestry-path", "--parents", bad, f"^{good}", "--")
    parents = {line.split()[0]: line.split()[1:] for line in listed.splitlines()}
    chain = [bad]
    while chain[-1] != good:
        chain.append(next(p for p in parents[chain[-1]] if p == good or p in parents))
    return chain[::-1]


def merged_branches(repository: Repository, parent: str, merge: str) -> list[list[str]]:
    """For each other parent of `merge`: where its branch began, then its commits in order."""
    branches = []
    for tip in repository.parents(merge):
        # From where it last met the other side, so that it holds nothing that `parent` had.
        with contextlib.suppress(UserError):  # an unrelated history has no such commit
            if (start := repository.merge_base(parent, tip)) != tip:
                branches.append(_line(repository, start, tip))
    return branches
