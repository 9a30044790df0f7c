"""Failures that are the machine's, and must not be held against a commit."""

import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from stepwatch.config import Config
from stepwatch.disk import refuse_full_disk
from stepwatch.measure.jobs import Job

_ROOM_TO_SPARE_BYTES = 2**30


def refuse_machine_faults(config: Config, jobs: Iterable[Job]) -> None:
    """Call this before the jobs' failures are stored or reported."""
    problems = [(t, problem) for job in jobs for t in job.tracks for problem in t.problems.values()]
    folders = [config.work_dir, Path(tempfile.gettempdir())]
    # With room to spare here, what filled up was the benchmark's own affair, such as /dev/shm.
    cramped = any(shutil.disk_usage(folder).free < _ROOM_TO_SPARE_BYTES for folder in folders)
    for track, problem in problems:
        if not problem.skipped:
            if cramped:
                failure = f"{track.name} failed: {problem.reason}"
                refuse_full_disk(failure, *folders, output=problem.output)
            else:
                refuse_full_disk(f"{track.name} failed", *folders)
            folders = []  # they have room
