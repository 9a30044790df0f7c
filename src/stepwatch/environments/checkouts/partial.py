"""Partial clones, such as `--filter=blob:none` makes, which fetch files only on demand."""

import shlex

from stepwatch.errors import UserError
from stepwatch.git import GitError, Repository

_QUIETLY = ("--quiet", "--no-tags", "--no-write-fetch-head", "--recurse-submodules=no")


def fetch_missing_objects(repository: Repository, commit: str) -> None:
    """Fetch into the repository itself, as its own `git checkout` would, what the commit needs."""
    promisors = [
        key.removeprefix("remote.").removesuffix(".promisor")
        for key in repository.settings(r"^remote\..*\.promisor$")
    ]
    promisors += repository.settings(r"^extensions\.partialclone$").values()
    if not promisors:
        return
    failure: GitError | None = None
    for remote in dict.fromkeys(promisors):
        asked: list[str] = []
        # Twice where the trees are missing too.
        while (missing := _missing(repository, commit)) and missing != asked:
            asked = missing
            try:
                _fetch(repository, remote, missing)
            except GitError as error:
                failure = error
        if not missing:
            return
    refetch = shlex.join(repository.command("fetch", "--refetch", "--no-filter", promisors[0]))
    raise UserError(
        f"this partial clone lacks files of {commit[:8]}, and {promisors[0]} did not give them"
        f"{f' ({failure.cause})' if failure else ''}. When it can be reached, try again, or get "
        f"every file with `{refetch}`."
    )


def _missing(repository: Repository, commit: str) -> list[str]:
    listing = repository.run("rev-list", "--objects", "--no-walk", "--missing=print", commit, "--")
    return [line[1:] for line in listing.split("\n") if line.startswith("?")]


def _fetch(repository: Repository, remote: str, objects: list[str]) -> None:
    settings = ("-c", "fetch.negotiationAlgorithm=noop", "-c", "maintenance.auto=false")
    fetch = ("fetch", *_QUIETLY, "--filter=blob:none", "--stdin", "--", remote)
    repository.run(*settings, *fetch, stdin="\n".join(objects) + "\n")
