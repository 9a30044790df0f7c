"""SIGKILL `run`, a results push, `find` and `publish` at random moments, and check what is left.

Exits 1 at the first thing that is lost, wrong or stuck.
"""

import argparse
import collections
import random
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from stepwatch.git import git
from tests.faults.project import Project

COLD_SHARE = 0.3  # of `run` and `find`, which then start by making their environments


def trials(project: Project, kills: int, rng: random.Random) -> None:
    tasks = (project.run, project.push, project.find, project.publish)
    project.finish(*project.run())
    working_s = {task: project.finish(*task()) for task in tasks}
    counts: collections.Counter[str] = collections.Counter()
    while counts.total() < kills:
        task = tasks[counts.total() % len(tasks)]
        share, group, cold = rng.random(), rng.random() < 0.5, rng.random() < COLD_SHARE
        if cold and task in (project.run, project.find):
            shutil.rmtree(project.repo.path / ".asv/env")
        command, check = task()
        before = project.stored()
        began = time.monotonic()
        code = project.execute(command, share * working_s[task], group)
        if code != -signal.SIGKILL:  # it was quicker this time
            assert code == 0, project.log()
            working_s[task] = time.monotonic() - began
            continue
        counts[f"{task.__name__}, {'whole group' if group else 'process alone'}"] += 1
        print(f"killed {task.__name__} at {share:.0%} of {working_s[task]:.2f} s", file=sys.stderr)
        project.wait_for_end_of("boot.py")  # an orphaned git or build is the next command's lot
        after = project.stored()
        project.finish(command, check)
        assert before <= after <= project.stored(), "a stored result was lost or changed"
        project.wait_for_end_of()
    for repository in (project.remote, project.repo.path, project.other.repo):
        git(repository, "fsck", "--full")
    assert not project.repo.git("status", "--porcelain")
    for kind, count in sorted(counts.items()):
        print(f"{count:4} {kind}")
    print(f"{kills} kills: nothing was lost, wrong or stuck")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pace", type=int, default=2, help="new commits for each `run`")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder).resolve(), arguments.pace)
        trials(project, arguments.kills, random.Random(arguments.seed))


if __name__ == "__main__":
    main()
