"""Failures that are the machine's, and must not be held against a commit."""

import errno
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from stepwatch.config.project import Config
from stepwatch.disk import refuse_full_disk
from stepwatch.errors import UserError
from stepwatch.guard.rules import REFUSAL
from stepwatch.measure.sampling.jobs import Job
from stepwatch.measure.side import BASE, HEAD, Problem, Side
from stepwatch.measure.suite.discovery import Catalog, module_label

_ROOM_TO_SPARE_BYTES = 2**30
# What a private view answers where it cannot take a change.
_OF_A_VIEW = (*map(os.strerror, (errno.EROFS, errno.EOVERFLOW)), r"resource busy: '(?!/dev/)")
_REFUSED = re.compile("|".join([REFUSAL, *_OF_A_VIEW]))


def refuse(
    config: Config,
    sides: Mapping[str, Side],
    catalogs: Mapping[str, Catalog],
    jobs: Iterable[Job],
    refused: Sequence[Path],
    suite_files: Sequence[Path],
) -> None:
    """Raise UserError for a failure that may not be the commit's, before it can be stored."""
    named = [(metric.name, metric.problems) for job in jobs for metric in job.metrics]
    for label, catalog in catalogs.items():
        named += [(module_label(name), {label: p}) for name, p in catalog.failed_modules.items()]
    failures = [(n, label, p) for n, own in named for label, p in own.items() if not p.skipped]
    folders = config.scratch_dirs
    # With room to spare here, what filled up was the benchmark's own affair, such as /dev/shm.
    cramped = any(shutil.disk_usage(folder).free < _ROOM_TO_SPARE_BYTES for folder in folders)
    for name, _, problem in failures:
        if cramped:
            refuse_full_disk(f"{name} failed: {problem.reason}", *folders, output=problem.output)
        else:
            refuse_full_disk(f"{name} failed", *folders)
        folders = []  # they have room
    gone = {path.name: path for path in suite_files if failures and not os.path.lexists(path)}
    for name, label, problem in failures:
        if path := next((gone[each] for each in gone if each in problem.reason), None):
            raise UserError(f"{path} went away while {name} needed it. Put it back, and try again.")
        _refuse_guarded_writes(name, label, problem, refused)
        refuse_gaps(name, problem, sides[label], sides[HEAD if label == BASE else BASE])


def _refuse_guarded_writes(
    name: str, label: str, problem: Problem, refused: Sequence[Path]
) -> None:
    # The last lines of its output are nearest to the failure, and are not cut short.
    lines = [*reversed(problem.output.splitlines()[-3:]), problem.reason]
    said, whole = next(filter(_REFUSED.search, lines), None), problem.output + problem.reason
    if not said and os.strerror(errno.EACCES) in whole:  # all that compiled code learns
        said = next((f"{REFUSAL}{path}" for path in refused if path.name in whole), None)
    if said:
        raise UserError(
            f"{name} was stopped on {label}, before it changed a file of yours: "
            f"{said.strip()}\nHave it write somewhere else, such as its working folder. If it may "
            'really change that file, pass --writable PATH, or list the path under "writable" in '
            "asv.conf.json."
        )


def refuse_gaps(name: str, problem: Problem, side: Side, other: Side | None = None) -> None:
    its_gaps = {path for gap in other.gaps for path in gap.paths} if other else set()
    for gap in side.gaps:
        if gap.may_explain(other.checkout if other else None, its_gaps):
            raise UserError(
                f"{name} failed on {side.revision.commit[:8]} ({problem.reason}), "
                f"perhaps because its checkout is not complete.\n{gap}"
            )
