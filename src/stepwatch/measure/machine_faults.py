"""Failures that are the machine's, and must not be held against a commit."""

import errno
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from stepwatch.config.project import Config
from stepwatch.disk import refuse_full_disk
from stepwatch.errors import UserError
from stepwatch.guard.rules import REFUSAL
from stepwatch.measure.discovery import Catalog, module_label
from stepwatch.measure.jobs import Job
from stepwatch.measure.side import Problem, Side

_ROOM_TO_SPARE_BYTES = 2**30
# What a private view answers where it cannot take a change.
_OF_A_VIEW = (*map(os.strerror, (errno.EROFS, errno.EOVERFLOW)), r"resource busy: '(?!/dev/)")
_REFUSED = re.compile("|".join([REFUSAL, *_OF_A_VIEW]))


class Failure(NamedTuple):
    name: str
    side: str
    problem: Problem


def failures(catalogs: Mapping[str, Catalog], jobs: Iterable[Job]) -> Iterator[Failure]:
    named = [(metric.name, metric.problems) for job in jobs for metric in job.metrics]
    for side, catalog in catalogs.items():
        named += [(module_label(name), {side: p}) for name, p in catalog.failed_modules.items()]
    for name, problems in named:
        yield from (Failure(name, side, p) for side, p in problems.items() if not p.skipped)


def refuse_full_disks(config: Config, failed: Iterable[Failure]) -> None:
    folders = config.scratch_dirs
    # With room to spare here, what filled up was the benchmark's own affair, such as /dev/shm.
    cramped = any(shutil.disk_usage(folder).free < _ROOM_TO_SPARE_BYTES for folder in folders)
    for name, _, problem in failed:
        if cramped:
            refuse_full_disk(f"{name} failed: {problem.reason}", *folders, output=problem.output)
        else:
            refuse_full_disk(f"{name} failed", *folders)
        folders = []  # they have room


def refuse_guarded_writes(failure: Failure) -> None:
    # The last lines of its output are nearest to the failure, and are not cut short.
    lines = [*reversed(failure.problem.output.splitlines()[-3:]), failure.problem.reason]
    if said := next(filter(_REFUSED.search, lines), None):
        raise UserError(
            f"{failure.name} was stopped on {failure.side}, before it changed a file of yours: "
            f"{said.strip()}\nHave it write somewhere else, such as its working folder. If it may "
            'really change that file, pass --writable PATH, or list the path under "writable" in '
            "asv.conf.json."
        )


def refuse_gaps(failure: Failure, side: Side, other: Side | None = None) -> None:
    its_gaps = {path for gap in other.gaps for path in gap.paths} if other else set()
    for gap in side.gaps:
        if gap.may_explain(other.checkout if other else None, its_gaps):
            raise UserError(
                f"{failure.name} failed on {side.revision.commit[:8]} ({failure.problem.reason}), "
                f"perhaps because its checkout is not complete.\n{gap}"
            )
