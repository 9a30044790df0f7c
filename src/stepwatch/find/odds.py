"""Which commits of a range touch what a benchmark runs. A search tries those first."""

import contextlib
import functools
import itertools
import os
from collections.abc import Sequence

from stepwatch.affected.difference import Difference, Reach
from stepwatch.affected.places import suite_files
from stepwatch.affected.snapshot import Outlines, Snapshot, snapshot_of
from stepwatch.affected.survey import footprints_on_base, is_traceable
from stepwatch.git import GitError, Repository
from stepwatch.measure.budget import Budget
from stepwatch.measure.pairing import Pairing
from stepwatch.measure.sampling.jobs import Job
from stepwatch.measure.side import BASE

_FEWEST_COMMITS = 5
# Against 1 for a commit that edits what the benchmark runs, if the whole range were of this kind.
_SHARED_WEIGHTS = {Reach.POSSIBLE: 0.5, Reach.NONE: 0.05}


def weigh_commits(
    ends: Pairing, job: Job, chain: Sequence[str], budget: Budget
) -> dict[str, float]:
    """Each commit's odds of being the culprit, where they are not 1. `ends` is still installed.

    None is ruled out: an earlier commit may have made the benchmark run more than it did on GOOD.
    """
    if len(chain) < _FEWEST_COMMITS or not is_traceable(job) or job.is_costly:
        return {}
    repository = ends.session.repository
    outlines: Outlines = {}
    good = snapshot_of(repository, ends.sides[BASE], outlines).with_files(suite_files(ends.session))
    footprint = footprints_on_base(ends, good, [job], budget, needs_exact=lambda _: True).get(job)
    weights = {}
    for parent, commit in itertools.pairwise(chain if footprint else ()):
        if budget.is_spent:
            break
        old, new = _edited_files(repository, parent, commit, outlines)
        reach = Difference(old, new, good).reach(footprint)
        weights[commit] = 1.0 if reach is Reach.DIRECT else _SHARED_WEIGHTS[reach] / len(chain)
    return weights


def _edited_files(
    repository: Repository, parent: str, commit: str, outlines: Outlines
) -> tuple[Snapshot, Snapshot]:
    fields = repository.run("diff-tree", "-r", "-z", "--no-renames", parent, commit).split("\0")
    old: dict[str, str] = {}
    new: dict[str, str] = {}
    for details, path in zip(fields[::2], fields[1::2], strict=False):
        old_mode, new_mode, old_id, new_id, _ = details.removeprefix(":").split()
        for contents, mode, object_id in ((old, old_mode, old_id), (new, new_mode, new_id)):
            if int(mode):
                contents[path] = f"{mode} {object_id}"

    def read(contents: dict[str, str], path: str) -> bytes | None:
        with contextlib.suppress(GitError):  # a partial clone may be unable to fetch it
            return os.fsencode(repository.run("cat-file", "blob", contents[path].split()[1]))
        return None

    return (
        Snapshot(old, functools.partial(read, old), outlines),
        Snapshot(new, functools.partial(read, new), outlines),
    )
