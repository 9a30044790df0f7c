"""Failures that are the machine's, and must not be held against a commit."""

import shutil
from collections.abc import Iterable

from stepwatch.config import Config
from stepwatch.disk import refuse_full_disk
from stepwatch.measure.catalog import Catalog
from stepwatch.measure.jobs import Job

_ROOM_TO_SPARE_BYTES = 2**30


def refuse_machine_faults(config: Config, catalogs: Iterable[Catalog], jobs: Iterable[Job]) -> None:
    """Call this before their failures are stored or reported."""
    tracks = (track for job in jobs for track in job.tracks)
    problems = [(track.name, problem) for track in tracks for problem in track.problems.values()]
    problems += [failed for catalog in catalogs for failed in catalog.failed_modules.items()]
    folders = config.scratch_dirs
    # With room to spare here, what filled up was the benchmark's own affair, such as /dev/shm.
    cramped = any(shutil.disk_usage(folder).free < _ROOM_TO_SPARE_BYTES for folder in folders)
    for name, problem in problems:
        if problem.skipped:
            continue
        failure = f"{name or '__init__'} failed"
        if cramped:
            refuse_full_disk(f"{failure}: {problem.reason}", *folders, output=problem.output)
        else:
            refuse_full_disk(failure, *folders)
        folders = []  # they have room
