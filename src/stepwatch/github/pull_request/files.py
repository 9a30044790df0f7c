"""A pull request's changed files, from GitHub's own listing, which its code cannot alter."""

import hashlib
import json
from collections.abc import Iterable

from stepwatch.github.api import Api
from stepwatch.github.models import ChangedFile, PullRequest

_MOST_LISTED = 3000


def changed_files(api: Api, number: int) -> list[ChangedFile]:
    return list(api.items(f"pulls/{number}/files", ChangedFile))


def paths_of(files: Iterable[ChangedFile]) -> set[str]:
    return {path for file in files for path in (file.filename, file.previous_filename) if path}


def all_changed_paths(api: Api, number: int) -> set[str] | None:
    """None where there are more than GitHub lists."""
    files = changed_files(api, number)
    return paths_of(files) if len(files) < _MOST_LISTED else None


def diff_digest(api: Api, pull: PullRequest) -> str | None:
    """The same while the pull request adds and removes the same lines, on whatever base."""
    files = changed_files(api, pull.number)
    if not 0 < len(files) < _MOST_LISTED or not all(file.patch or file.sha for file in files):
        return None
    if api.get(f"pulls/{pull.number}", PullRequest).head.sha != pull.head.sha:
        return None  # the listing may be the newer head's
    edits = {
        file.filename: [line for line in file.patch.split("\n") if line.startswith(("+", "-"))]
        if file.patch
        else [file.sha]
        for file in files
    }
    return hashlib.sha256(json.dumps(edits, sort_keys=True).encode()).hexdigest()
