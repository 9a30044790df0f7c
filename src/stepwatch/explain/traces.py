"""Keeps each side's profile in the Trace Event format, which Perfetto opens."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from stepwatch.files import write_atomically
from stepwatch.measure.processes.replies import Profiled

_SUFFIX = ".trace.json"
_UNSAFE = re.compile(r"[^A-Za-z0-9_.]+")
_LONGEST_NAME = 100


def keep_traces(
    folder: Path, name: str, profiles: Mapping[str, Sequence[Profiled]]
) -> dict[str, str] | None:
    """Writes each side's timeline, and returns their files."""
    plain = _UNSAFE.sub("-", name)[:_LONGEST_NAME].strip("-.")
    if plain != name:  # two names must not share a file
        plain += f"-{hashlib.sha256(name.encode(errors='surrogatepass')).hexdigest()[:6]}"
    files = {}
    for side, own in profiles.items():
        if timed := next((profile for profile in own if profile.timeline), None):
            path = folder.absolute() / f"{plain}.{side}{_SUFFIX}"
            write_atomically(path, json.dumps(_trace(timed, f"{side}: {name}")))
            files[side] = str(path)
    return files or None


def _trace(profile: Profiled, title: str) -> dict[str, object]:
    tracks = {track: n for n, track in enumerate(sorted({s[0] for s in profile.timeline}), 1)}
    labels = [("process_name", 0, title), *(("thread_name", n, t) for t, n in tracks.items())]
    events: list[dict[str, object]] = [
        {"ph": "M", "name": kind, "pid": 1, "tid": tid, "args": {"name": text}}
        for kind, tid, text in labels
    ]
    for track, name, start_us, length_us in sorted(profile.timeline, key=lambda s: (s[2], -s[3])):
        times = {"ts": round(start_us, 3), "dur": round(length_us, 3)}
        events.append({"ph": "X", "name": name, "pid": 1, "tid": tracks[track], **times})
    return {"traceEvents": events}
