"""`python -m tests.faults.stories STORY FOLDER`. test_stories.py runs each of them."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

from tests.faults.project import SUITE, Project, cli

# Like many programs, it does not say why it could not write.
QUIETLY_FILLS = "sh -c 'cat /dev/zero > big 2> /dev/null'"
FILLS_AND_TIDIES_UP = """
    import os, tempfile
    def track_saves():
        with tempfile.TemporaryFile(dir=".") as checkpoint:
            checkpoint.write(bytes(2**25))
"""


def two_at_once(project):
    def together(*commands):
        before = project.stored()
        codes = [project.wait(pid) for pid in list(map(project.start, commands))]
        assert not any(codes), project.log()
        assert before <= project.stored()

    (run, check_run), (push, check_push) = project.run(), project.push()
    together(run, run, push, push)
    check_run()
    check_push()

    (publish, check_publish), (find, check_find) = project.publish(), project.find()
    together(publish, publish, find, cli("compare", "HEAD", "HEAD"))
    check_publish()
    check_find()

    run, check_run = project.run()
    together(run, publish)
    check_run()
    assert len(list(project.results.parent.glob("*/anchors/*"))) == len(project.costs)


def full_disk(project):
    """Needs a mount namespace of its own."""
    disk = project.results.parent
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "small", disk], check=True)
    project.finish(*project.run())
    project.finish(*project.publish())
    run, check_run = project.run()

    def refused(command, cause):
        before, site = project.stored(), sorted(project.site.rglob("*"))
        assert project.execute(command) == 2, project.log()
        message = project.log().partition("error: ")[2]
        assert all(words in message for words in ("is full", cause, "Free some space")), message
        assert (project.stored(), sorted(project.site.rglob("*"))) == (before, site)

    with contextlib.suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
        while True:
            filler.write(os.urandom(2**12))
    for command in (run, project.find()[0], cli("publish")):
        refused(command, str(disk))
    (disk / "filler").unlink()

    project.repo.write({"benchmarks/s.py": FILLS_AND_TIDIES_UP})
    measure = cli("run", "--machine", "box")
    for command in (measure, project.find()[0], cli("compare", "HEAD")):
        refused(command, "s.track_saves failed")
    on_import = f"{FILLS_AND_TIDIES_UP}    track_saves()"
    project.repo.write({"benchmarks/s.py": SUITE, "benchmarks/fresh.py": on_import})
    refused(cli("compare", "HEAD", "--bench", "fresh"), "fresh failed")
    project.repo.write({"benchmarks/fresh.py": None})

    project.repo.configure(build_command=[QUIETLY_FILLS], install_command=[])
    refused(measure, "building")
    project.repo.git("restore", "asv.conf.json")
    project.finish(run, check_run)


if __name__ == "__main__":
    globals()[sys.argv[1]](Project(Path(sys.argv[2]).resolve(), pace=1))
