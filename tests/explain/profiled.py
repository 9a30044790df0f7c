"""Two versions of a project, profiled in the test's own process."""

import runpy
import textwrap

import msgspec

from stepwatch.explain.blame import Blame
from stepwatch.measure.processes.replies import Profiled
from stepwatch.measure.processes.requests import ProfileRequest
from stepwatch.measure.worker import recording


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(textwrap.dedent(text).lstrip("\n"))
    return folder


def request_for(folder, kind="time", **options):
    return ProfileRequest(kind, (), [(str(folder), ".")], (), **options)._asdict()


def received(profile):
    return msgspec.json.decode(msgspec.json.encode(profile), type=Profiled)


def profile(folder, step, kind="time", **options):
    started = recording.start(request_for(folder, kind, **options))
    try:
        step()
    finally:
        found = started.stop()
    return received(found)


def load(folder, source):
    """The names of `source`, which is the project's lib.py."""
    return runpy.run_path(str(write(folder, {"lib.py": source}) / "lib.py"))


def blame_of(tmp_path, base, head):
    """Each side is a mapping of file names to their text."""
    sides = {"base": base, "head": head}
    return Blame({s: [(write(tmp_path / s, files), ".")] for s, files in sides.items()}, sides)
