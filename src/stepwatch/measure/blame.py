"""Failures that are the machine's, and must not be held against a commit."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

from stepwatch.config import Config
from stepwatch.disk import refuse_full_disk
from stepwatch.measure.jobs import Job


def refuse_machine_faults(config: Config, jobs: Iterable[Job]) -> None:
    """Call this before the jobs' failures are stored or reported."""
    folders = [config.work_dir, Path(tempfile.gettempdir())]
    for track in (track for job in jobs for track in job.tracks):
        for problem in track.problems.values():
            if not problem.skipped:
                failure = f"{track.name} failed: {problem.reason}"
                refuse_full_disk(failure, *folders, output=problem.output)
                folders = []  # they have room
