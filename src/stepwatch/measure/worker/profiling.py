"""Where one call of a benchmark spends its time, its work and its memory.

A workload whose code does not run inside `sample` supplies its own profile, by one of these:

- `_record_profile(request)` returns the profile of one call, as from recording.py. It may return
  None for a request that it leaves to us.
- `_count_by_site(locate)` returns a `stepwatch.counting.Count`, for a request to count.
- `_profile_ranks(start, request)` records a call on each of its `_rank_count` ranks.
"""

from __future__ import annotations

import importlib
import json

from . import recording
from .sites import Locator, ProjectFiles
from .subjects import Subject
from .wire import Message


def profile_once(subject: Subject, request: Message) -> Message:
    """The mean of several calls, where some costs are periodic."""
    profiles = [_profile(subject, request) for _ in range(subject.allowed_calls(request["calls"]))]
    return profiles[0] if len(profiles) == 1 else _mean(profiles)


def _profile(subject: Subject, request: Message) -> Message:
    owner = getattr(subject.benchmark.func, "__self__", None)
    if hasattr(owner, "_record_profile") and (own := owner._record_profile(request)) is not None:  # type: ignore[union-attr]
        return dict(own)
    if request["kind"] == "count" and (count := getattr(owner, "_count_by_site", None)):
        return recording.profile_of_count(count(Locator(ProjectFiles(request))))
    if getattr(owner, "_rank_count", 1) > 1 and (ranks := getattr(owner, "_profile_ranks", None)):
        # Under the name by which a rank in a new interpreter can import it.
        return dict(
            ranks(importlib.import_module("stepwatch.measure.worker.recording").start, request)
        )
    call = subject.next_call(request["metrics"])
    started = recording.start(request)
    try:
        call()
    finally:
        profile = started.stop()
    return profile


def _mean(profiles: list[Message]) -> Message:
    merged: dict[str, Message] = {}
    for cost in (cost for profile in profiles for cost in profile["costs"]):
        key = json.dumps([cost["stack"], cost["module"], cost["name"]])
        total = merged.setdefault(key, cost | {"calls": 0, "amounts": {}})
        total["calls"] += cost["calls"] / len(profiles)
        for name, amount in cost["amounts"].items():
            total["amounts"][name] = total["amounts"].get(name, 0) + amount / len(profiles)
    uncounted = sorted({name for profile in profiles for name in profile.get("uncounted", ())})
    return profiles[0] | {"costs": list(merged.values()), "uncounted": uncounted}
