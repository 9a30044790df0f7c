"""Where one call of a benchmark spends its time, its work and its memory."""

from __future__ import annotations

import json

from . import recording
from .subjects import Subject
from .wire import Message


def profile_once(subject: Subject, request: Message) -> Message:
    """The mean of several calls, where some costs are periodic."""
    profiles = [_profile(subject, request) for _ in range(subject.allowed_calls(request["calls"]))]
    return profiles[0] if len(profiles) == 1 else _mean(profiles)


def _profile(subject: Subject, request: Message) -> Message:
    if (own := subject.own_profile(request)) is not None:
        return own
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
