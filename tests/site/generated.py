"""Random histories, and what their result files say, read without any of stepwatch's code."""

import json
import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from tests.history.folders import Folder

COMMITS, RETIRED_AFTER = 60, 22
CASES = ["1", "2", "3"]
# These repeat exactly, so every change in them is known. Each has a unit, and a way that is worse.
EXACT = {"s.time_a": ("seconds", 1), "s.track_b": ("bytes", 1), "s.track_c": ("tokens/s", -1)}
NOISY, ANCHORED = "t.time_noisy", "t.time_anchored"


def _path(random, level, way):
    """Regressions, reverts of the latest one that stands, failures and skips."""
    stack, values = [level], []
    while len(values) < COMMITS:
        values += [stack[-1]] * random.integers(12, 30)
        if len(stack) > 1 and random.random() < 0.7:
            stack.pop()
        else:
            stack.append(stack[-1] * random.uniform(1.1, 3.5) ** way)
    values = [math.nan if random.random() < 0.05 else value for value in values[:COMMITS]]
    first = random.integers(1, COMMITS)
    start, stop = [(0, 0), (first, first + 3), (first, COMMITS), (0, COMMITS)][
        random.choice(4, p=[0.5, 0.25, 0.15, 0.1])
    ]
    return [None if start <= index < stop else value for index, value in enumerate(values)]


def generate(path, seed):
    """Two machines with gaps, of which one was retired, and benchmarks that were edited."""
    random, folder = np.random.default_rng(seed), Folder(path, commits=COMMITS)
    for name, (unit, _) in EXACT.items():
        folder.describe(name, {"n": CASES}, unit=unit)
    for name in (NOISY, ANCHORED):
        folder.describe(name, {"n": CASES})
    edits = {name: random.choice([COMMITS, random.integers(30, 45)]) for name in EXACT}
    for machine, count in (("runner", COMMITS), ("old", RETIRED_AFTER)):
        paths = {}
        for name, (unit, way) in (EXACT | dict.fromkeys((NOISY, ANCHORED), ("seconds", 1))).items():
            levels = 10 ** random.uniform(*((-7, 1) if unit == "seconds" else (3, 10)), len(CASES))
            paths[name] = [_path(random, float(level), way) for level in levels]
        code = [_path(random, 1.0, 1) for _ in CASES]
        for index in range(count):
            if 0 < index < count - 1 and random.random() < 0.1:
                continue
            rows = {}
            for name, cases in paths.items():
                noise = 1 if name in EXACT else math.exp(random.normal(0, 0.01))
                cells = [case[index] and case[index] * noise for case in cases]
                rows[name] = [cells, [CASES], "1" if index < edits.get(name, COMMITS) else "2"]
            folder.put(index, rows, machine)
            ratios = {f"{ANCHORED}({n})": each[index] for n, each in zip(CASES, code, strict=True)}
            folder.anchor(index, {k: v for k, v in ratios.items() if v and v > 0}, machine=machine)
    return folder


class Stored(NamedTuple):
    commit: str
    value: float | None  # None is a failure, and NaN a skip.
    version: str

    @property
    def is_value(self):
        return self.value is not None and not math.isnan(self.value)


def read_files(folder):
    """By the series' name as the pages spell it, and its machine. Oldest first."""
    found = defaultdict(list)
    files = [(path, json.loads(path.read_text())) for path in folder.results.glob("*/*.json")]
    for path, file in sorted(files, key=lambda each: each[1]["date"]):
        for name, (values, (cases,), version) in file["results"].items():
            for case, value in zip(cases, values, strict=True):
                stored = Stored(file["commit_hash"], value, version)
                found[f"{name} n={case}", path.parent.name].append(stored)
    return found


def is_new_skip(valued, later):
    return later.version == valued.version and not later.is_value


def true_changes(results):
    """For a series that repeats exactly: each change's commit, and its two levels."""
    changes, last, is_failing = {}, None, False
    for each in results:
        if each.value is None or (last and is_new_skip(last, each)):
            if last and not is_failing:
                changes[each.commit] = (last.value, None)
            is_failing = True
        elif each.is_value:
            if last and last.version == each.version and last.value != each.value:
                changes[each.commit] = (last.value, each.value)
            last, is_failing = each, False
    return changes
